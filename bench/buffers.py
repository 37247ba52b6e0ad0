"""A large array on each route that a service has, beside pyzmq and torch.multiprocessing.

A *trip* runs from the send until a worker has the array and has answered. The worker then reads
every byte and sends their sum, which is checked. The routes take turns for several rounds.
"""

import contextlib
import functools
import gc
import pickle
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.multiprocessing
import zmq

import tokenwire
from bench.harness import forked, print_table, ratios, summary

SIZES = {"64 KB": 1 << 16, "1 MB": 1 << 20, "16 MB": 1 << 24, "64 MB": 1 << 26, "1 GB": 1 << 30}
ROUNDS = 7
KEPT = 2000  # small arrays in a replay buffer

_CODEC = tokenwire.Codec(Any)


class Ends(NamedTuple):
    put: Callable[[Any], object]
    get: Callable[[], Any]


Open = Callable[[str, str, bool], Ends]
"""Opens the ends that send to one endpoint and receive from another. The last says to bind."""


def _channels(out: str, back: str, binds: bool) -> Ends:
    attach = tokenwire.bind if binds else tokenwire.connect
    return Ends(attach("push", out, codec=_CODEC).send, attach("pull", back, codec=_CODEC).recv)


def _sockets(out: str, back: str, binds: bool) -> tuple[Any, Any]:
    context = zmq.Context()
    context.linger = 0
    pair = context.socket(zmq.PUSH), context.socket(zmq.PULL)
    for each, endpoint in zip(pair, (out, back), strict=True):
        (each.bind if binds else each.connect)(endpoint)
    return pair


def _sock_send(out: str, back: str, binds: bool) -> Ends:
    push, pull = _sockets(out, back, binds)
    return Ends(
        functools.partial(tokenwire.sock_send, push, transport="msgpack", codec=_CODEC),
        functools.partial(tokenwire.sock_recv, pull, codec=_CODEC),
    )


def _pyzmq(out: str, back: str, binds: bool) -> Ends:
    push, pull = _sockets(out, back, binds)

    def put(value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        push.send_multipart(
            [pickle.dumps(value, 5, buffer_callback=buffers.append), *buffers], copy=False
        )

    def get() -> Any:
        first, *buffers = pull.recv_multipart(copy=False)
        return pickle.loads(first, buffers=buffers)

    return Ends(put, get)


def _torch_queues() -> Open:
    """Each send is of a new tensor, since the first send of one moves it to shared memory."""
    there, back = (torch.multiprocessing.get_context("fork").SimpleQueue() for _ in range(2))
    sender = Ends(lambda array: there.put(torch.from_numpy(array)), back.get)
    return lambda _out, _back, binds: sender if binds else Ends(back.put, there.get)


def _sum_of(value: Any) -> int:
    buffers = value.values() if type(value) is dict else [value]
    return sum(int(np.asarray(buffer).view(np.uint64).sum()) for buffer in buffers)


def _work(open_ends: Open, there: str, back: str) -> None:
    put, get = open_ends(back, there, False)
    put("ready")
    kept = []
    while True:
        value = get()
        put(None)
        if type(value) is list:
            kept += value
        else:
            total = _sum_of(value)
            del value
            put(total)


def _free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def _workers(open_ends: Open, count: int, scheme: str) -> Iterator[Ends]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        there, back = (_free_port() if scheme == "tcp" else f"ipc://{folder}/{n}" for n in "ab")
        for _ in range(count):
            stack.enter_context(forked(_work, open_ends, there, back))
        ends = open_ends(there, back, True)
        for _ in range(count):
            ends.get()
        yield ends


class Times(NamedTuple):
    """In milliseconds, for each round."""

    trip: list[float]
    read: list[float]


def _trip(ends: Ends, value: Any, expected: int) -> tuple[float, float]:
    start = time.perf_counter()
    ends.put(value)
    ends.get()
    answered = time.perf_counter()
    if ends.get() != expected:
        raise SystemExit("a worker got another value")
    return 1e3 * (answered - start), 1e3 * (time.perf_counter() - start)


def _race(routes: list[Ends], value: Any, size: int) -> list[Times]:
    """Each round starts with a trip that is not timed, as a pool forgets its files when idle."""
    expected, count = _sum_of(value), max(1, min(100, (1 << 28) // size))
    results = [Times([], []) for _ in routes]
    for _ in range(ROUNDS if count > 1 else 4):
        for ends, times in zip(routes, results, strict=True):
            _, *trips = (_trip(ends, value, expected) for _ in range(1 + count))
            for samples, column in zip(times, zip(*trips, strict=True), strict=True):
                samples.append(statistics.median(column))
    return results


def _array(size: int) -> Any:
    return np.arange(size // 8, dtype=np.int64)


def _cell(samples: list[float]) -> str:
    return summary([1e3 * ms for ms in samples])


def _table(title: str, ours: Open, workers: int, scheme: str) -> None:
    candidates = {"tokenwire": ours, "pyzmq": _pyzmq}
    if scheme == "ipc" and ours is _channels:
        candidates["torch"] = _torch_queues()
    rows = []
    with contextlib.ExitStack() as stack:
        routes = [stack.enter_context(_workers(c, workers, scheme)) for c in candidates.values()]
        for name, size in SIZES.items():
            own, *others = _race(routes, _array(size), size)
            rows.append([name, *(_cell(times.trip) for times in (own, *others))])
            rows[-1] += [summary(ratios(other.trip, own.trip), "x") for other in others]
            rows[-1].append(summary(ratios(others[0].read, own.read), "x"))
    peers = list(candidates)[1:]
    header = ["size", *candidates, *(f"vs {peer}" for peer in peers), "vs pyzmq, read too"]
    print_table(f"{title}, µs a trip", header, rows)


def _memcpy(size: int) -> list[float]:
    source, target, times = _array(size).data, _array(size).data, []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        target[:] = source
        times.append(1e3 * (time.perf_counter() - start))
    return times


def _state_dict() -> dict[str, torch.Tensor]:
    """300 tensors and 500 MB: an embedding, and layers of weights and of small norms."""
    kilobytes = [62_000, *[700, 2_100, 2_100, 8, 2_400] * 60][:300]
    return {f"layer.{i}": torch.from_numpy(_array(kb * 1000)) for i, kb in enumerate(kilobytes)}


def _shapes() -> None:
    def row(name: str, value: Any, size: int) -> list[str]:
        trips = [_race([ends], value, size)[0].trip[-1] for _ in range(ROUNDS)]
        copies = _memcpy(size)
        return [name, _cell(trips), _cell(copies), summary(ratios(trips, copies), "x")]

    with _workers(_channels, 1, "ipc") as ends:
        weights = _state_dict()
        size = sum(tensor.nbytes for tensor in weights.values())
        rows = [
            row(f"a state dict of {len(weights)} tensors and {size / 1e6:.0f} MB", weights, size)
        ]
        for _ in range(KEPT):
            ends.put([_array(100_000)])
            ends.get()
        size = SIZES["16 MB"]
        rows.append(row(f"16 MB, to a worker that keeps {KEPT:,} small arrays", _array(size), size))
    print_table("Other shapes of work, µs a trip", ["", "tokenwire", "memcpy", "over memcpy"], rows)


def main() -> None:
    torch.set_num_threads(1)
    gc.freeze()
    _table("A channel to one worker on the host", _channels, 1, "ipc")
    _table("A channel to one of three workers", _channels, 3, "ipc")
    _table("A channel over TCP", _channels, 1, "tcp")
    _table("sock_send over TCP", _sock_send, 1, "tcp")
    _shapes()
