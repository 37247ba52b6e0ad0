"""A whole hop between two processes, through SGLang's socket functions: half a round trip."""

import asyncio
import functools
import gc
import itertools
import statistics
import time
from typing import Any

import zmq
import zmq.asyncio
from sglang.srt.managers import io_struct

from bench import messages
from bench.harness import TRANSPORTS, open_sockets, peer, print_table, select

ROUNDS = 5
TRIPS = 600
WARM_UP = 50


async def _play(
    stream: list[Any], blocking: bool, leads: bool, there: str, back: str
) -> list[float]:
    """The two sides send batches by turns. Returns the times at which the leader's arrived."""
    context: Any = zmq.Context() if blocking else zmq.asyncio.Context()
    push, pull = open_sockets(context, *((there, back) if leads else (back, there)))
    wrapped = hasattr(stream[0], "time_stats")
    times: list[float] = []
    for turn, batch in enumerate(itertools.cycle(stream)):
        if turn > 0 or not leads:
            got = io_struct.sock_recv(pull) if blocking else await io_struct.async_sock_recv(pull)
            if wrapped:
                got.time_stats = io_struct.unwrap_from_pickle(got.time_stats)
            times.append(time.perf_counter())
        if leads and turn == WARM_UP + TRIPS:
            break
        if wrapped:
            stats = batch.time_stats
            batch.time_stats = io_struct.wrap_as_pickle(stats)
        if blocking:
            io_struct.sock_send(push, batch)
        else:
            await io_struct.async_sock_send(push, batch)
        if wrapped:
            batch.time_stats = stats
    context.destroy()
    return times[WARM_UP:]


def _run(stream: list[Any], blocking: bool, leads: bool, there: str, back: str) -> Any:
    return asyncio.run(_play(stream, blocking, leads, there, back))


def main() -> None:
    stream = messages.batches(32, 64)
    gc.freeze()  # or each fork would copy the heap at its first full collection
    rows = []
    for blocking in (True, False):
        hops: dict[str, list[float]] = {transport: [] for transport in TRANSPORTS}
        for transport in ROUNDS * list(TRANSPORTS):
            select(transport)
            with peer(functools.partial(_run, stream, blocking, False)) as endpoints:
                times = _run(stream, blocking, True, *endpoints)
            hops[transport] += [1e6 * (b - a) / 2 for a, b in itertools.pairwise(times)]

        for label, percentile in (("median", 50), ("99th percentile", 99)):
            us = [statistics.quantiles(hops[t], n=100)[percentile - 1] for t in TRANSPORTS]
            name = f"{'blocking' if blocking else 'asyncio'}, {label}"
            rows.append([name, *(f"{t:.0f}" for t in us), *(f"{t / us[2]:.1f}x" for t in us[:2])])
    header = ["token batch, 32 rows", *(f"{t}, µs" for t in TRANSPORTS), "vs pickle", "vs stock"]
    print_table("One hop between processes", header, rows)
