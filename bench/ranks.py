"""A scheduler's broadcast to a second rank, through SGLang's `broadcast_pyobj`.

A broadcast lasts from the leader's call until both ranks have returned. Steps are a millisecond
apart, so that the follower has gone to sleep, or back to back, where the time is that between one
step and the next. CPU is that of both processes. Stock SGLang pickles here in either transport.
"""

import gc
import importlib
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

import torch.distributed as dist

from bench import messages
from bench.harness import print_table, ratios, select, summary

ROUNDS = 7
STEPS = 300
WARM_UP = 20
PAUSE_S = 0.001
PEERS = ("pickle", "tokenwire")
CASES = [(requests, pause) for pause in (PAUSE_S, 0.0) for requests in (0, 1)]

_MODULE = "sglang.srt.utils.process_group"
_hops = importlib.import_module(
    _MODULE if importlib.util.find_spec(_MODULE) else "sglang.srt.utils.common"
)

Round = tuple[list[float], list[float], float]  # when each call began and ended, and the CPU time


def _round(rank: int, steps: list[Any], pause: float) -> Round:
    for step in steps[:WARM_UP]:
        _hops.broadcast_pyobj(step, rank)
    began, ended, cpu, napping = [], [], time.process_time(), 0.0
    for step in steps[WARM_UP:]:
        if pause and rank == 0:
            napping -= time.thread_time()
            time.sleep(pause)
            napping += time.thread_time()
        began.append(time.perf_counter())
        got = _hops.broadcast_pyobj(step if rank == 0 else None, rank)
        ended.append(time.perf_counter())
        if len(got) != len(step):
            raise RuntimeError("a request was lost")
    return began, ended, time.process_time() - cpu - napping


def _rank(rank: int, store: str, requests: list[Any], results: Connection) -> None:
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    rounds: dict[Any, list[Round]] = {}
    for peer in ROUNDS * PEERS:
        select(peer)
        for count, pause in CASES:
            steps = [[request] * count for request in requests]
            rounds.setdefault((peer, count, pause), []).append(_round(rank, steps, pause))
    results.send(rounds)


def _figures(leader: Round, follower: Round, pause: float) -> tuple[float, float, float]:
    """The median, the 99th percentile and the CPU time, in microseconds."""
    ended = list(map(max, leader[1], follower[1]))
    began = leader[0] if pause else [leader[0][0], *ended[:-1]]
    took = [1e6 * (end - start) for start, end in zip(began, ended, strict=True)]
    cuts = statistics.quantiles(took, n=100)
    return (
        cuts[49] if pause else statistics.mean(took),
        cuts[98],
        1e6 * (leader[2] + follower[2]) / STEPS,
    )


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    requests = messages.requests(128, WARM_UP + STEPS)
    gc.freeze()
    fork = multiprocessing.get_context("fork")
    pipes = [fork.Pipe(duplex=False) for _ in range(2)]
    with tempfile.TemporaryDirectory() as folder:
        for rank, (_, results) in enumerate(pipes):
            arguments = rank, f"{folder}/store", requests, results
            fork.Process(target=_rank, args=arguments, daemon=True).start()
            results.close()
        leader, follower = (results.recv() for results, _ in pipes)

    rows = []
    for count, pause in CASES:
        theirs, ours = (
            zip(
                *(_figures(*pair, pause) for pair in zip(leader[key], follower[key], strict=True)),
                strict=True,
            )
            for key in ((peer, count, pause) for peer in PEERS)
        )
        row = [f"{'one request' if count else 'empty'}, {'spaced' if pause else 'back to back'}"]
        for their, our in zip(theirs, ours, strict=True):
            row += [summary(their), summary(our), summary(ratios(their, our), "x")]
        rows.append(row)
    columns = [
        c for what in ("time", "99th", "CPU") for c in (f"{what}: stock", "tokenwire", "ratio")
    ]
    print_table("A broadcast to a second rank, µs", ["step", *columns], rows)
