"""Requests between two real ranks: this process leads, and a forked one follows."""

import contextlib
import datetime
import errno
import gc
import importlib.util
import multiprocessing
import os
import pickle
import resource
import signal
import socket
import time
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
from tokenwire import EncodeError, _core, _stats
from tokenwire.sglang._messages import _features
from tokenwire.sglang._scheduler import _pipeline, _rank_setup

_MODULE = "sglang.srt.utils.process_group"
hops = importlib.import_module(
    _MODULE if importlib.util.find_spec(_MODULE) else "sglang.srt.utils.common"
)

PATIENCE = datetime.timedelta(seconds=60)  # after which a rank that waits fails its test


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
        return _pipeline.check_stages_agree(io_struct._tokenwire, None)
    except RuntimeError as error:
        return str(error)


def set_short_timeout(_, rank):
    dist.barrier()
    dist.group.WORLD.set_timeout(datetime.timedelta(seconds=0.5))


def wait_in_vain(_, rank):
    """The followers wait for a broadcast that the leader does not make, and then try again."""
    errors = []
    for _ in range(2 if rank else 0):
        with pytest.raises(RuntimeError) as raised:
            broadcast(None, rank)
        errors.append(str(raised.value))
    return errors


def broadcast_until_it_fails(_, rank):
    try:
        while True:
            broadcast(None, rank)
    except Exception as error:
        return type(error).__name__


def one_is_late(late_rank, rank):
    """For long enough that the leader also waits to send."""
    time.sleep(0.3 * (rank == late_rank))
    for _ in range(10):
        assert broadcast([], rank) == []
    return [message.rid for message in broadcast([carrying(1)], rank)]


def leader_is_late(_, rank):
    return one_is_late(0, rank)


def follower_is_late(_, rank):
    return one_is_late(1, rank)


def broadcast_and_report(data, rank):
    return [message.rid for message in broadcast(data, rank)], _stats.own().parts["ranks"]


def broadcast_without_sockets(data, rank):
    with mock.patch.multiple(socket, socket=None, socketpair=None):
        return broadcast_and_report(data, rank)


def refused(owner, name, error=errno.EPERM):
    return lambda: mock.patch.object(owner, name, side_effect=OSError(error, os.strerror(error)))


def out_of_descriptors_in(action):
    """The kernel itself refuses, and only during this action of the set-up."""

    stock = getattr(_rank_setup._Setup, action)

    def without_descriptors(self):
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            stock(self)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    return lambda: mock.patch.object(_rank_setup._Setup, action, without_descriptors)


LEADER, FOLLOWER = 0, 2
SETUP_FAULTS = {
    "the leader's socket": (LEADER, refused(socket, "socket")),
    "a follower's socket": (FOLLOWER, refused(socket, "socket")),
    "bind": (LEADER, refused(socket.socket, "bind")),
    "listen": (LEADER, refused(socket.socket, "listen")),
    "connect": (FOLLOWER, refused(socket.socket, "connect")),
    "credentials": (FOLLOWER, refused(socket.socket, "getsockopt")),
    "another user": (LEADER, lambda: mock.patch.object(os, "geteuid", return_value=-1)),
    "socketpair": (FOLLOWER, refused(socket, "socketpair")),
    "send_fds": (FOLLOWER, refused(socket, "send_fds")),
    "accept": (LEADER, refused(socket.socket, "accept")),
    "recv_fds": (LEADER, refused(socket, "recv_fds")),
    "the leader's link": (LEADER, refused(_rank_setup, "direct")),
    "a follower's link": (FOLLOWER, refused(_rank_setup, "direct")),
    "no shared memory": (FOLLOWER, refused(_core, "direct_link")),
    "descriptors to listen": (LEADER, out_of_descriptors_in("listen")),
    "descriptors to call": (FOLLOWER, out_of_descriptors_in("call")),
    "descriptors for a link": (FOLLOWER, out_of_descriptors_in("open_links")),
    "mapping a ring": (FOLLOWER, lambda: mock.patch.object(_rank_setup, "direct", deaf_link)),
}
ON_ANOTHER_HOST = FOLLOWER, refused(socket.socket, "connect", errno.ECONNREFUSED)


def deaf_link(connection, *, sends, direct=_rank_setup.direct, **options):
    """The receiving end gets no frame, as when it cannot map the sender's memory."""
    link = direct(connection, sends=sends, **options)
    return link if sends else types.SimpleNamespace(receive=lambda _: None, close=link.close)


def in_new_group(fault, rank):
    """The first broadcast of a group meets the fault, and the second comes after it."""
    group, (faulty_rank, cause) = dist.new_group(timeout=PATIENCE), fault
    with cause() if rank == faulty_rank else contextlib.nullcontext():
        first = hops.broadcast_pyobj([carrying(1, "a")], rank, group)
    with mock.patch.object(dist, "broadcast", wraps=dist.broadcast) as by_gloo:
        second = hops.broadcast_pyobj([carrying(1, "b")], rank, group)
    return [message.rid for message in first + second], by_gloo.called, _stats.own().parts["ranks"]


def meet_each_fault(_, rank):
    return {name: in_new_group(fault, rank) for name, fault in SETUP_FAULTS.items()}


def meet_across_hosts(_, rank):
    return in_new_group(ON_ANOTHER_HOST, rank)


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
    monkeypatch.setattr(_features, "_process", _features._Process())
    fork = multiprocessing.get_context("fork")
    pipes, processes = [], []

    def join(rank, size):
        store = f"file://{tmp_path}/store"
        dist.init_process_group("gloo", store, PATIENCE, rank=rank, world_size=size)

    def follow(pipe, rank, size, own_settings):
        gc.freeze()  # the groups of earlier tests have no threads here, and cannot be destroyed
        elsewhere = medium == "gloo" and rank == size - 1
        use("native", **own_settings, **({"TOKENWIRE_LINK": "0"} if elsewhere else {}))
        join(rank, size)
        while True:
            result = globals()[pipe.recv()](None, rank)
            pipe.send_bytes(io_struct._tokenwire.unlimited.core.encode(result))

    def start(hop):
        for pipe in pipes:
            pipe.send(hop.__name__)

    def result_of(rank):
        assert pipes[rank - 1].poll(60)
        return io_struct._tokenwire.unlimited.core.decode(pipes[rank - 1].recv_bytes())

    def through(hop, data):
        start(hop)
        return hop(data, 0), *map(result_of, range(1, 1 + len(pipes)))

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
        through.followers, through.start, through.result_of = processes, start, result_of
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
    with pytest.raises(RuntimeError, match=r"broadcast between the ranks has failed: .*gone"):
        broadcast([carrying(1)], 0)


@pytest.mark.parametrize("step", [[], [7], [carrying(1)]], ids=["idle", "a value", "a request"])
def test_a_leader_raises_when_a_follower_hangs(ranks, step):
    through = ranks({}, {})
    through(broadcast, [])
    through(set_short_timeout, None)
    os.kill(through.followers[1].pid, signal.SIGSTOP)
    through.start(broadcast_until_it_fails)
    with pytest.raises(RuntimeError, match=r"(?i)timed out"):
        list(map(broadcast, [step] * 100, [0] * 100))  # an idle leader is a few steps ahead
    with pytest.raises(RuntimeError):
        broadcast(step, 0)
    assert through.result_of(1) == "RuntimeError"


def test_a_follower_raises_when_its_leader_hangs(ranks):
    through = ranks()
    through(broadcast, [])
    through(set_short_timeout, None)
    _, (first, _second) = through(wait_in_vain, None)
    assert "timed out" in first.lower()
    with pytest.raises(RuntimeError):
        broadcast([carrying(1)], 0)


@only_by_links
def test_a_rank_may_be_late_by_less_than_the_timeout(ranks):
    through = ranks()
    through(broadcast, [])
    for late_rank in (leader_is_late, follower_is_late):
        assert through(late_rank, None) == (["r"], ["r"])


@only_by_links
def test_a_failure_anywhere_in_the_setup_leaves_all_ranks_on_gloo(ranks, tmp_path):
    through = ranks({}, {})
    _features.join_server(types.SimpleNamespace(detokenizer_ipc_name=f"ipc://{tmp_path}/s"))
    for outcomes in through(meet_each_fault, None):
        for name, (faulty_rank, _) in SETUP_FAULTS.items():
            rids, by_gloo, report = outcomes[name]
            assert (rids, by_gloo) == (["a", "b"], True), name
            assert report.startswith(f"gloo carries the requests: rank {faulty_rank}"), name
    assert _features._objection_ends() > time.time() + 10**6


@only_by_links
def test_ranks_on_links_or_on_several_hosts_are_reported_native(ranks):
    through = ranks({}, {})
    assert through(meet_across_hosts, None) == ((["a", "b"], True, "native"),) * 3
    assert through(broadcast_and_report, [carrying(1)]) == ((["r"], "native"),) * 3


@only_by_links
def test_with_links_turned_off_no_socket_is_made(ranks):
    through = ranks(TOKENWIRE_LINK="0")
    for rids, report in through(broadcast_without_sockets, [carrying(1)]):
        assert rids == ["r"]
        assert report == "gloo carries the requests: rank 1: TOKENWIRE_LINK is 0"


@only_by_links
@pytest.mark.parametrize("follower", [{}, {"TOKENWIRE_MAX_DEPTH": "9"}], ids=["same", "other"])
def test_pipeline_stages_start_only_with_the_same_rules(ranks, follower):
    for refusal in ranks(follower)(check_stages, None):
        assert "TOKENWIRE_MAX_DEPTH" in refusal if follower else refusal is None
