"""Broadcasts and relays between two real ranks: this process, and one forked from it."""

import copy
import datetime
import multiprocessing
import os
import random
import tempfile
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from sglang.srt import utils
from sglang.srt.managers import io_struct
from sglang.srt.managers.scheduler_components import request_receiver

from tokenwire._core import LARGE_BUFFER
from tokenwire.sglang._attach._scenarios import _traffic
from tokenwire.sglang._attach._scenarios._compare import expect_same, plain
from tokenwire.sglang._attach._scenarios._wiring import PATIENCE_MS, in_mode

_RANKS = [0, 1]


def ranks(seed: int) -> None:
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, fork.Pool(1) as pool:
        other = pool.apply_async(_rank, (1, folder, seed))
        try:
            _rank(0, folder, seed)
        except RuntimeError:  # as gloo and the links raise when the other rank has failed
            other.get(PATIENCE_MS / 1000)
            raise


def _steps(seed: int) -> list[list[Any]]:
    rng = random.Random(seed)
    cls = io_struct.TokenizedGenerateReqInput
    requests = [_traffic.request(cls, f"r{i}", rng.randrange(9), input_text="é") for i in range(5)]
    steps = [[], requests[:1], [*requests, io_struct.AbortReq(rid="r0")], [], [rng.random()]]
    # A large tensor lives in the memory that received it, which must not serve a later step.
    return steps + [[requests[0], _with_tensor(seed + i), requests[1]] for i in range(2)]


def _with_tensor(fill: int) -> Any:
    tensor = torch.full((LARGE_BUFFER // 4,), float(fill))
    return io_struct.RpcReqInput(method="m", parameters={"tensor": tensor})


def _rank(rank: int, folder: str, seed: int) -> None:
    """Compares what this rank has after each broadcast, in pickle mode and in native mode."""
    torch.set_num_threads(1)  # a forked process would wait for ever for its parent's threads
    steps, seen = _steps(seed), {}
    patience = datetime.timedelta(milliseconds=PATIENCE_MS)
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        store = f"file://{folder}/store"
        dist.init_process_group("gloo", store, patience, world_size=len(_RANKS), rank=rank)
    try:
        for mode in ("pickle", "native"):
            with in_mode(mode):
                seen[mode] = plain([_hops(rank, src, step) for src in _RANKS for step in steps])
        dist.barrier()
    finally:
        dist.destroy_process_group()
    expect_same(seen["native"], seen["pickle"], "a broadcast to the ranks")


def _hops(rank: int, leader: int, step: list[Any]) -> Any:
    def data() -> list[Any] | None:
        return copy.deepcopy(step) if rank == leader else None

    results = [utils.broadcast_pyobj(data(), rank, src=leader)]
    results.append(utils.point_to_point_pyobj(data() or [], rank, src=leader, dst=1 - leader))
    if via_exchange := getattr(request_receiver, "_broadcast_via_exchange", None):
        order = _RANKS[leader:] + _RANKS[:leader]

        def allgather(row: list[int]) -> list[list[int]]:
            rows = [torch.tensor(row) for _ in _RANKS]
            dist.all_gather(rows, torch.tensor(row))
            return [rows[member].tolist() for member in order]

        group = SimpleNamespace(rank=rank, ranks=order, cpu_group=None)
        exchange = SimpleNamespace(allgather=allgather)
        results.append(via_exchange(data(), exchange=exchange, tp_group=group))
    return results
