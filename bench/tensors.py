"""A tensor to another process: from the send until the receiver has it and has answered."""

import functools
import gc
import pickle
import resource
import statistics
import time
from typing import Any

import msgspec
import numpy as np
import torch
import zmq
from sglang.srt.managers import io_struct
from sglang.srt.managers.mm_utils import ShmPointerMMData

from bench.harness import TRANSPORTS, open_sockets, peer, print_table, select

SIZES = {"64 KB": 1 << 16, "1 MB": 1 << 20, "16 MB": 1 << 24, "64 MB": 1 << 26, "256 MB": 1 << 28}
ROUTES = (*TRANSPORTS, "ShmPointerMMData", "multipart ZeroMQ")
WARM_UP = 2

_EMPTY_BATCH: dict[str, Any] = {
    field.name: []
    for field in msgspec.structs.fields(io_struct.BatchEmbeddingOutput)
    if field.required
}


def _send(route: str, socket: Any, tensor: torch.Tensor) -> None:
    if route in TRANSPORTS:
        message = io_struct.BatchEmbeddingOutput(**_EMPTY_BATCH, pooled_hidden_states=[tensor])
        io_struct.sock_send(socket, message)
    elif route == "ShmPointerMMData":
        socket.send(pickle.dumps(ShmPointerMMData(tensor)))
    else:
        socket.send_multipart([b"float32", tensor.numpy()], copy=False)


def _receive(route: str, socket: Any) -> Any:
    if route in TRANSPORTS:
        return io_struct.sock_recv(socket).pooled_hidden_states[0]
    if route == "ShmPointerMMData":
        return pickle.loads(socket.recv()).materialize()
    return torch.frombuffer(socket.recv_multipart(copy=False)[1].buffer, dtype=torch.float32)


def _checksum(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.numpy().view(np.uint64).sum().tobytes())


def _serve(route: str, there: str, back: str) -> None:
    push, pull = open_sockets(zmq.Context(), back, there)
    while True:
        tensor = _receive(route, pull)
        push.send(b"")
        checksum = _checksum(tensor)  # not timed
        del tensor
        push.send(checksum)


def _milliseconds(route: str, tensor: torch.Tensor, count: int) -> list[float]:
    select(route if route in TRANSPORTS else "pickle")
    times, expected = [], _checksum(tensor)
    with peer(functools.partial(_serve, route)) as endpoints:
        push, pull = open_sockets(context := zmq.Context(), *endpoints)
        for _ in range(WARM_UP + count):
            start = time.perf_counter()
            _send(route, push, tensor)
            pull.recv()
            times.append(1e3 * (time.perf_counter() - start))
            if pull.recv() != expected:
                raise SystemExit(f"{route} delivered another tensor")
        context.destroy()
    return times[WARM_UP:]


def _memcpy_milliseconds(tensor: torch.Tensor, count: int) -> list[float]:
    source = tensor.numpy().data.cast("B")
    target, times = np.ones(len(source), np.uint8).data, []
    for _ in range(count):
        start = time.perf_counter()
        target[:] = source
        times.append(1e3 * (time.perf_counter() - start))
    return times


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    torch.set_num_threads(1)
    gc.freeze()

    # First, while the peak is still that of an idle process.
    tensor = torch.rand(SIZES["16 MB"] // 4)
    peaks = [_peak_megabytes()]
    for count in (10, 1000):
        _milliseconds("tokenwire", tensor, count)
        peaks.append(_peak_megabytes())

    rows = []
    for name, size in SIZES.items():
        tensor, count = torch.rand(size // 4), max(5, min(200, (1 << 29) // size))
        ms = {route: statistics.median(_milliseconds(route, tensor, count)) for route in ROUTES}
        memcpy = statistics.median(_memcpy_milliseconds(tensor, count))
        ratios = ms["tokenwire"] / memcpy, ms["ShmPointerMMData"] / ms["tokenwire"]
        rows.append([name, *(f"{t:.3g}" for t in (*ms.values(), memcpy))])
        rows[-1] += [f"{ratio:.2f}x" for ratio in ratios]
    header = ["size", *ROUTES, "memcpy", "tokenwire / memcpy", "ShmPointer / tokenwire"]
    print_table("A tensor to another process, median ms", header, rows)
    print(
        f"\nSending 16 MB tensors, the sender's peak memory grew {peaks[1] - peaks[0]:.0f} MB over "
        f"10 sends, and {peaks[2] - peaks[1]:.0f} MB more over the next 1,000."
    )
