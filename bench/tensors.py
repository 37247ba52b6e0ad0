"""A tensor to another process: from the send until the receiver has it and has answered.

The receiver then reads every byte, which is not timed. For several readers, the message is encoded
once and sent on a link to each, as a scheduler's first rank does, and the time runs until the last
has answered.
"""

import functools
import gc
import multiprocessing
import os
import pickle
import resource
import socket
import statistics
import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
import zmq
from sglang.srt.managers import io_struct
from sglang.srt.managers.mm_utils import ShmPointerMMData

from bench.harness import TRANSPORTS, open_sockets, peer, print_table, select
from tokenwire import Codec
from tokenwire._transport._links import direct

SIZES = {"64 KB": 1 << 16, "1 MB": 1 << 20, "16 MB": 1 << 24, "64 MB": 1 << 26, "256 MB": 1 << 28}
ROUTES = (*TRANSPORTS, "ShmPointerMMData", "multipart ZeroMQ")
WARM_UP = 2
LINKING = 8  # small messages, by when the two have a link
READERS = 4

_CODEC = Codec(torch.Tensor)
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
        for _ in range(LINKING):
            _send(route, push, tensor[:1024])
            pull.recv()
            pull.recv()
        for _ in range(WARM_UP + count):
            start = time.perf_counter()
            _send(route, push, tensor)
            pull.recv()
            times.append(1e3 * (time.perf_counter() - start))
            if pull.recv() != expected:
                raise SystemExit(f"{route} delivered another tensor")
        context.destroy()
    return times[WARM_UP:]


def _read(connection: socket.socket, answers: int) -> None:
    link = direct(connection, sends=False)
    while frame := link.receive():
        tensor = _CODEC.decode(frame)
        os.write(answers, b"received")
        time.sleep(0.02)  # so that it takes no core from a reader that has yet to answer
        checksum = _checksum(tensor)
        del tensor, frame
        os.write(answers, checksum)


def _milliseconds_to_readers(tensor: torch.Tensor, count: int) -> list[float]:
    readers, links, pipes, times = [], [], [], []
    for _ in range(READERS):
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        heard, answers = os.pipe()
        readers.append(
            multiprocessing.get_context("fork").Process(target=_read, args=(theirs, answers))
        )
        readers[-1].start()
        theirs.close()
        os.close(answers)
        links.append(direct(ours, sends=True))
        pipes.append(heard)
    expected = _checksum(tensor)
    for _ in range(WARM_UP + count):
        start = time.perf_counter()
        frame = _CODEC._core.encode(tensor, links[0])
        for link in links:
            link.send(frame)
        del frame
        for pipe in pipes:
            os.read(pipe, 8)
        times.append(1e3 * (time.perf_counter() - start))
        if any(os.read(pipe, 8) != expected for pipe in pipes):
            raise SystemExit("a reader got another tensor")
    for reader, link, pipe in zip(readers, links, pipes, strict=True):
        link.send(b"")
        reader.join()
        os.close(pipe)
    return times[WARM_UP:]


def _several_readers() -> None:
    tensor = torch.rand(SIZES["64 MB"] // 4)
    _CODEC.decode(_CODEC.encode(tensor[:1]))  # so that the readers inherit a warm codec
    times, copies = _milliseconds_to_readers(tensor, 50), _memcpy_milliseconds(tensor, 50)
    median, memcpy = statistics.median(times), statistics.median(copies)
    figures = median, statistics.quantiles(times, n=100, method="inclusive")[98], memcpy
    header = ["size", "median", "99th percentile", "memcpy", "median / memcpy"]
    row = ["64 MB", *(f"{t:.3g}" for t in figures), f"{median / memcpy:.2f}x"]
    print_table(f"A tensor to {READERS} processes, ms", header, [row])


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
    select("tokenwire")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of reading SGLang's source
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
    _several_readers()
