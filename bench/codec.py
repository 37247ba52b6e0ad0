"""Wrap, encode, decode and unwrap, through SGLang's own functions, in one process."""

import pickle
import statistics
import time
from collections.abc import Callable
from typing import Any

from sglang.srt.managers import io_struct

from bench import messages
from bench.harness import TRANSPORTS, print_table, select, spread
from dev.oracle import describe

ROUNDS = 15
ROUND_SECONDS = 0.03

STREAMS: dict[str, Callable[[], list[Any]]] = {
    "request, 128 tokens": lambda: messages.requests(128, 256),
    "request, 4k tokens": lambda: messages.requests(4096, 16),
    "request, 128k tokens": lambda: messages.requests(131072, 2),
    "token batch, 1 row": lambda: messages.batches(1, 256),
    "token batch, 32 rows": lambda: messages.batches(32, 64),
    "token batch, 256 rows": lambda: messages.batches(256, 16),
    "the same, metrics on": lambda: messages.batches(256, 16, metrics=True),
    "the same, no time_stats": lambda: messages.batches(256, 16, stats=False),
    "text batch, 256 rows": lambda: messages.batches(256, 16, text=True),
    "64 rows, top-5 logprobs": lambda: messages.batches(64, 16, logprobs=True),
    "16 embeddings of 1,024": lambda: messages.embeddings(16, 1024, 4),
    "abort": lambda: [io_struct.AbortReq(rid=r.rid) for r in messages.requests(1, 256)],
}

Trip = Callable[[Any], Any]


def _dumps(message: Any) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)  # as send_pyobj does


def functions(transport: str) -> tuple[Callable[[Any], bytes], Callable[[bytes], Any]]:
    if transport == "pickle":
        return _dumps, pickle.loads
    return io_struct.msgpack_encode, io_struct.msgpack_decode


def trip_for(sample: Any, encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> Trip:
    """What the sender and the receiver of such a message do between them."""
    wrap, unwrap = io_struct.wrap_as_pickle, io_struct.unwrap_from_pickle

    def request(message: Any) -> Any:
        stats = message.time_stats
        message.wrap_pickle_fields()
        frame = encode(message)
        message.time_stats = stats
        received = decode(frame)
        received.unwrap_pickle_fields()
        return received

    def wrapped_batch(message: Any) -> Any:
        stats = message.time_stats
        message.time_stats = wrap(stats)
        frame = encode(message)
        message.time_stats = stats
        received = decode(frame)
        received.time_stats = unwrap(received.time_stats)
        return received

    if hasattr(sample, "wrap_pickle_fields"):
        return request
    return wrapped_batch if hasattr(sample, "time_stats") else lambda m: decode(encode(m))


def _microseconds(trip: Trip, stream: list[Any]) -> float:
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        for message in stream:
            trip(message)
        count += len(stream)
    return 1e6 * elapsed / count


def _frame_size(transport: str, sample: Any) -> int:
    encode, decode = functions(transport)
    frames: list[bytes] = []
    trip_for(sample, lambda m: frames.append(encode(m)), lambda _: decode(frames[0]))(sample)
    return len(frames[0])


def main() -> None:
    streams = {name: make() for name, make in STREAMS.items()}
    times: dict[tuple[str, str], list[float]] = {(s, t): [] for s in streams for t in TRANSPORTS}
    sizes: dict[tuple[str, str], int] = {}
    delivered: dict[str, object] = {}
    for _ in range(ROUNDS):  # by turns, so that a slow moment falls on every peer
        for transport in TRANSPORTS:
            select(transport)
            for name, stream in streams.items():
                trip = trip_for(stream[0], *functions(transport))
                arrived = describe(trip(stream[0]))
                if delivered.setdefault(name, arrived) != arrived:
                    raise SystemExit(f"{transport} delivers another value than pickle for: {name}")
                sizes[name, transport] = _frame_size(transport, stream[0])
                times[name, transport].append(_microseconds(trip, stream))

    rows = []
    for name in streams:
        pickled, stock, native = (statistics.median(times[name, t]) for t in TRANSPORTS)
        rows.append(
            [name]
            + [
                f"{statistics.median(times[name, t]):.1f} {spread(times[name, t])}"
                for t in TRANSPORTS
            ]
            + [f"{pickled / native:.1f}x", f"{stock / native:.1f}x"]
            + [f"{sizes[name, 'tokenwire'] - sizes[name, 'stock msgpack']:+,}"]
        )
    header = [
        "message",
        *(f"{t}, µs" for t in TRANSPORTS),
        "vs pickle",
        "vs stock",
        "bytes vs stock",
    ]
    print_table("Wrap + encode + decode + unwrap", header, rows)
