"""What the counters and the metrics cost.

A hop is counted as it is encoded and as it is decoded. That is too little to see in a hop's own
spread, so both calls are timed alone, counted and bare by turns, and their difference is set beside
the median hop of the same batches, back to back, which is the quickest. The metrics cost a frame
nothing: a thread copies the counters once a second, and the last table has that.
"""

import asyncio
import functools
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

from sglang.srt.managers import io_struct

from bench import hop, messages
from bench.harness import figure, print_table, select, summary
from tokenwire import _stats
from tokenwire.sglang._monitoring import _metrics

ROUNDS = 400
BATCHES = 50


def _trip_ns(encode: Callable[..., bytes], decode: Callable[..., Any], stream: list[Any]) -> float:
    start = time.perf_counter_ns()
    for batch in stream:
        decode(encode(batch))
    return (time.perf_counter_ns() - start) / len(stream)


def _row(rows: int) -> list[str]:
    stream = messages.batches(rows, 200)
    transport, some = io_struct._tokenwire, stream[-BATCHES:]
    core = transport.callbacks.core
    counted = functools.partial(_trip_ns, transport.encode, transport.decode, some)
    bare = functools.partial(_trip_ns, core.encode, core.decode, some)
    # In this order a drift of the machine's speed cancels.
    added = statistics.median((counted() - bare() - bare() + counted()) / 2 for _ in range(ROUNDS))
    route = functools.partial(hop.through_sglang, "tokenwire", stream, blocks=True)
    hops = [hop.measure(route, asyncio.run, *hop.PACES["back to back"])[0] for _ in range(5)]
    share = added / 10 / statistics.median(hops)
    return [f"{rows}", summary(hops), f"{added:.0f}", f"{share:.2f}%"]


def main() -> None:
    select("tokenwire")
    header = ["rows in the batch", "hop, µs", "counting adds, ns", "of the hop"]
    print_table("Counting a hop", header, [_row(rows) for rows in (1, 32, 256)])

    def export() -> None:
        _stats.count_change([0] * 6, [1] * 6)  # as if there had been traffic
        _metrics.export(_stats.own())

    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        seconds = statistics.median(timeit.repeat(export, number=1, repeat=200))
    row = [figure(1e6 * seconds), f"{seconds / _stats.PERIOD_S:.4%}"]
    print_table("Copying the counters to Prometheus", ["µs each second", "of a core"], [row])
