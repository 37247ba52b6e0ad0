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
from bench.harness import (
    COMPARED,
    TRANSPORTS,
    compare,
    open_sockets,
    peer,
    print_table,
    select,
    summary,
)
from tokenwire._transport._frames import async_receive_frame, async_send_frame

ROUNDS = 7
TRIPS = 600
WARM_UP = 50
FLOOR = "frames alone"  # tokenwire's, made beforehand and never decoded


async def _send(push: Any, batch: Any, blocking: bool, bare: bool) -> None:
    if bare and blocking:
        push.send(batch)
    elif bare:
        await async_send_frame(push, batch, 0)
    elif blocking:
        io_struct.sock_send(push, batch)
    else:
        await io_struct.async_sock_send(push, batch)


async def _receive(pull: Any, blocking: bool, bare: bool) -> Any:
    if bare:
        return pull.recv() if blocking else await async_receive_frame(pull, 0, 0)
    return io_struct.sock_recv(pull) if blocking else await io_struct.async_sock_recv(pull)


async def _play(
    stream: list[Any], blocking: bool, leads: bool, there: str, back: str
) -> list[float]:
    """The two sides send batches by turns. Returns the times at which the leader's arrived."""
    context: Any = zmq.Context() if blocking else zmq.asyncio.Context()
    push, pull = open_sockets(context, *((there, back) if leads else (back, there)))
    wrapped, bare = hasattr(stream[0], "time_stats"), isinstance(stream[0], bytes)
    times: list[float] = []
    for turn, batch in enumerate(stream):
        if turn > 0 or not leads:
            got = await _receive(pull, blocking, bare)
            if wrapped:
                got.time_stats = io_struct.unwrap_from_pickle(got.time_stats)
            times.append(time.perf_counter())
        if leads and turn == WARM_UP + TRIPS:
            break
        if wrapped:
            stats = batch.time_stats
            batch.time_stats = io_struct.wrap_as_pickle(stats)
        await _send(push, batch, blocking, bare)
        if wrapped:
            batch.time_stats = stats
    context.destroy()
    return times[WARM_UP:]


def _run(stream: list[Any], blocking: bool, leads: bool, there: str, back: str) -> Any:
    return asyncio.run(_play(stream, blocking, leads, there, back))


def main() -> None:
    stream = messages.batches(32, WARM_UP + TRIPS + 1)
    select("tokenwire")
    streams = dict.fromkeys(TRANSPORTS, stream)
    streams[FLOOR] = [io_struct.msgpack_encode(batch) for batch in stream]
    gc.freeze()  # or each fork would copy the heap at its first full collection
    rows = []
    for blocking in (True, False):
        percentiles: dict[str, list[list[float]]] = {name: [] for name in streams}
        for name in ROUNDS * list(streams):
            select("tokenwire" if name == FLOOR else name)
            with peer(functools.partial(_run, streams[name], blocking, False)) as endpoints:
                times = _run(streams[name], blocking, True, *endpoints)
            took = [1e6 * (b - a) / 2 for a, b in itertools.pairwise(times)]
            percentiles[name].append(statistics.quantiles(took, n=100))

        for label, index in (("median", 49), ("99th percentile", 98)):
            *samples, floor = ([cuts[index] for cuts in each] for each in percentiles.values())
            title = f"{'blocking' if blocking else 'asyncio'}, {label}"
            rows.append([title, *compare(samples), summary(floor)])
    print_table("One hop between processes, µs", ["token batch, 32 rows", *COMPARED, FLOOR], rows)
