"""Requests between two real ranks: this process leads, and a forked one follows."""

import contextlib
import importlib.util
import multiprocessing
import pickle
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st
from sglang.srt.managers import io_struct
from sglang.srt.managers.scheduler_components import request_receiver

from tests import values
from tests.sglang.messages import by_pickle, request
from tests.values import assert_same
from tokenwire import EncodeError
from tokenwire.sglang._scheduler import _ranks

_MODULE = "sglang.srt.utils.process_group"
hops = importlib.import_module(
    _MODULE if importlib.util.find_spec(_MODULE) else "sglang.srt.utils.common"
)


class Listed:
    pass


def broadcast(data, rank):
    return hops.broadcast_pyobj(data, rank)


def relay(data, rank):
    received = hops.point_to_point_pyobj(data, rank)
    return received if rank else data


def via_exchange(data, rank):
    def allgather(row):
        rows = [torch.tensor(row) for _ in range(dist.get_world_size())]
        dist.all_gather(rows, torch.tensor(row))
        return [row.tolist() for row in rows]

    group = types.SimpleNamespace(rank=rank, ranks=[0, 1], cpu_group=None)
    exchange = types.SimpleNamespace(allgather=allgather)
    return request_receiver._broadcast_via_exchange(data, exchange=exchange, tp_group=group)


def broadcast_without_gloo(data, rank):
    with mock.patch.multiple(dist, broadcast=None, all_reduce=None):
        return broadcast(data, rank)


def broadcast_and_scribble(data, rank):
    """Each rank writes its number into the tensor, and says which file that lies in."""
    tensor = broadcast(data, rank)[0].sampling_params.custom_params["x"]
    tensor[rank] = -rank
    dist.barrier()
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *name = line.split()
        start, end = (int(address, 16) for address in span.split("-"))
        if start <= tensor.data_ptr() < end:
            return tensor[:4].tolist(), inode if "memfd" in "".join(name) else None
    raise AssertionError("the tensor is nowhere")


def check_stages(_, rank):
    try:
        return _ranks.check_stages_agree(io_struct._tokenwire, None)
    except RuntimeError as error:
        return str(error)


BROADCASTS = [broadcast] + [via_exchange] * hasattr(request_receiver, "_broadcast_via_exchange")


@pytest.fixture(params=["links", "gloo"])
def medium(request):
    return request.param


@pytest.fixture
def ranks(use, tmp_path, monkeypatch, medium):
    """Gives a function that takes data through a hop, and returns what each rank then has.

    It is given the settings of each follower. One that cannot link stands for another host.
    """
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    fork = multiprocessing.get_context("fork")
    pipes, processes = [], []

    def join(rank, size):
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=rank, world_size=size)

    def follow(pipe, rank, size, own_settings):
        elsewhere = medium == "gloo" and rank == size - 1
        use("native", **own_settings, **({"TOKENWIRE_LINK": "0"} if elsewhere else {}))
        join(rank, size)
        while True:
            result = globals()[pipe.recv()](None, rank)
            pipe.send_bytes(io_struct._tokenwire.unlimited.core.encode(result))

    def through(hop, data):
        for pipe in pipes:
            pipe.send(hop.__name__)
        kept = hop(data, 0)
        assert all(pipe.poll(60) for pipe in pipes)
        return kept, *(io_struct._tokenwire.unlimited.core.decode(p.recv_bytes()) for p in pipes)

    def ranks(*followers, **common):
        use("native", **common)
        followers = followers or [{}]
        size = 1 + len(followers)
        for rank, own_settings in enumerate(followers, 1):
            ours, theirs = fork.Pipe()
            pipes.append(ours)
            processes.append(fork.Process(target=follow, args=(theirs, rank, size, own_settings)))
            processes[-1].start()
            stack.callback(processes[-1].kill)
        join(0, size)
        stack.callback(dist.destroy_process_group)
        through.followers = processes
        return through

    with contextlib.ExitStack() as stack:
        yield ranks


only_by_links = pytest.mark.parametrize("medium", ["links"])


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def carrying(value, rid="r"):
    return request({"custom_params": {"x": value}}, rid=rid)


def test_requests_and_plain_values_reach_the_other_rank_with_no_pickle(ranks, monkeypatch):
    step = [carrying(torch.arange(4.0)), io_struct.AbortReq(rid="r")]
    cases = [(data, by_pickle(data)) for data in (step, [], [7], [True, io_struct.AbortReq()])]
    monkeypatch.setattr(pickle, "dumps", None)
    through = ranks()
    for hop in (*BROADCASTS, relay):
        for data, expected in cases:
            kept, arrived = through(hop, data)
            assert type(kept) is list
            assert all(ours is sent for ours, sent in zip(kept, data, strict=True))
            assert_same(arrived, expected)


def test_whatever_a_tokenizer_can_send_survives_the_broadcast(ranks):
    through = ranks(TOKENWIRE_MAX_DEPTH="24", TOKENWIRE_MAX_FRAME="3000")
    admitted = []

    @settings(max_examples=150)
    @given(values.anything, st.integers(0, 24), st.integers(0, 3000))
    def check(value, depth, padding):
        for _ in range(depth):
            value = [value]
        sent = carrying([value, "x" * padding])
        try:
            received = io_struct.msgpack_decode(io_struct.msgpack_encode(sent))
        except EncodeError:
            return
        admitted.append(depth)
        for hop in (broadcast, relay):
            assert_same(through(hop, [received] * 3)[1], [by_pickle(sent) for _ in range(3)])

    check()
    assert max(admitted) > 15


def test_the_deepest_request_that_encodes_reaches_the_other_rank(ranks):
    through = ranks()
    for depth in range(256, 0, -1):
        with contextlib.suppress(EncodeError):
            sent = carrying(nested(depth))
            io_struct.msgpack_encode(sent)
            break
    assert 240 < depth < 256
    for hop in (*BROADCASTS, relay):
        (arrived,) = through(hop, [sent])[1]
        assert arrived.sampling_params.custom_params == {"x": nested(depth)}


@pytest.mark.parametrize("hop", BROADCASTS)
@pytest.mark.parametrize("others", [0, 1])
def test_every_rank_leaves_out_a_request_that_one_cannot_read_or_write(
    ranks, way_back, hop, others
):
    allowed = f"{Listed.__module__}.Listed"
    through = ranks({"TOKENWIRE_ALLOW": ""}, *[{}] * others, TOKENWIRE_ALLOW=allowed)
    notices = way_back()
    step = [carrying(1, "a"), carrying(Listed(), "b"), carrying(print, "c"), carrying(2, "d")]
    for got in through(hop, step):
        assert [message.rid for message in got] == ["a", "d"]
    causes = {n.rid: n.abort_message for n in (io_struct.sock_recv(notices) for _ in "bc")}
    assert "rank 1 could not decode it" in causes["b"]
    assert f"TOKENWIRE_ALLOW={allowed}" in causes["b"]
    assert "could not be encoded for the other ranks" in causes["c"]
    assert through(hop, [step[2]]) == ([],) * (2 + others)


@only_by_links
def test_ranks_on_one_host_need_gloo_only_to_meet(ranks):
    through = ranks({}, {})
    through(broadcast, [])
    for data in ([], [carrying(1)] * 20, [7], []):
        for got in through(broadcast_without_gloo, data)[1:]:
            assert_same(got[-1:], by_pickle(data[-1:]))
            assert len(got) == len(data)


@only_by_links
def test_followers_read_one_copy_of_a_large_tensor_and_keep_their_writes(ranks):
    _, first, second = ranks({}, {})(broadcast_and_scribble, [carrying(torch.ones(1 << 20))])
    assert (first[0], second[0]) == ([1, -1, 1, 1], [1, 1, -2, 1])
    assert first[1] == second[1] is not None


@only_by_links
def test_a_leader_learns_that_a_follower_has_died(ranks):
    through = ranks()
    through(broadcast, [])
    through.followers[0].kill()
    with pytest.raises(ConnectionError):
        broadcast([carrying(1)], 0)


@only_by_links
@pytest.mark.parametrize("follower", [{}, {"TOKENWIRE_MAX_DEPTH": "9"}], ids=["same", "other"])
def test_pipeline_stages_start_only_with_the_same_rules(ranks, follower):
    for refusal in ranks(follower)(check_stages, None):
        assert "TOKENWIRE_MAX_DEPTH" in refusal if follower else refusal is None
