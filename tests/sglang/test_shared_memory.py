"""Large features inside SGLang: the pool, routers, and the hops between ranks."""

import importlib
import multiprocessing
import types

import pytest
import torch
import torch.distributed as dist
from sglang.srt.managers import io_struct, mm_utils

from tests.sglang.messages import by_pickle, request
from tests.sglang.test_multimodal import inputs
from tests.values import assert_same
from tokenwire._transport import _pool


def with_feature(tensor):
    return request(mm_inputs=inputs(tensor))


def feature_of(message):
    return message.mm_inputs.mm_items[0].feature


def is_in_pool(tensor):
    return tensor.data_ptr() in _pool._leases


@pytest.mark.parametrize("tcp", [False, True])
def test_sock_send_uses_the_pool_on_ipc_and_msgpack_encode_never_does(native, connect, tcp):
    sender, receiver = connect(tcp=tcp)
    tensor = torch.rand(256, 256)
    io_struct.sock_send(sender, with_feature(tensor))
    got = feature_of(io_struct.sock_recv(receiver))
    assert torch.equal(got, tensor)
    assert is_in_pool(got) != tcp
    assert len(io_struct.msgpack_encode(with_feature(got))) > tensor.nbytes


def test_a_router_passes_the_slot_on_without_a_copy(native, connect):
    (tokenizer, router_in), (router_out, scheduler) = connect(), connect()
    tensor = torch.rand(256, 256)
    io_struct.sock_send(tokenizer, with_feature(tensor))
    routed = io_struct.sock_recv(router_in)
    address = feature_of(routed).data_ptr()
    io_struct.sock_send(router_out, routed)
    del routed
    io_struct.sock_send(tokenizer, with_feature(torch.zeros(256, 256)))

    got = feature_of(io_struct.sock_recv(scheduler))
    assert got.data_ptr() == address
    assert torch.equal(got, tensor)
    io_struct.sock_recv(router_in)


def test_the_requests_of_a_batch_that_share_a_feature_each_get_it(native, connect):
    (tokenizer, router_in), (router_out, scheduler) = connect(), connect()
    tensor = torch.rand(256, 256)
    requests = [with_feature(tensor), with_feature(tensor)]
    io_struct.sock_send(tokenizer, io_struct.BatchTokenizedGenerateReqInput(batch=requests))
    for routed in io_struct.sock_recv(router_in).batch:
        io_struct.sock_send(router_out, routed)
    first, second = (feature_of(io_struct.sock_recv(scheduler)) for _ in requests)
    first.zero_()
    assert torch.equal(second, tensor)


@pytest.mark.parametrize(("ranks", "kind"), [(1, torch.Tensor), (2, mm_utils.ShmPointerMMData)])
def test_sglangs_own_segment_is_kept_only_for_several_ranks(native, monkeypatch, ranks, kind):
    arguments = types.SimpleNamespace(tp_size=ranks, pp_size=1)
    monkeypatch.setattr(mm_utils, "get_server_args", lambda: arguments)
    wrapped = mm_utils._wrap_tensor_or_list(torch.ones(4))
    assert type(wrapped) is kind
    assert torch.equal(mm_utils._unwrap_tensor_or_list(by_pickle(wrapped)), torch.ones(4))


def hops():
    module = "sglang.srt.utils.process_group"
    return importlib.import_module(
        module if importlib.util.find_spec(module) else "sglang.srt.utils.common"
    )


def rank(number, store, results):
    dist.init_process_group("gloo", f"file://{store}", rank=number, world_size=2)
    sent = [with_feature(torch.arange(4.0)), io_struct.AbortReq(rid="r")] if number == 0 else None
    broadcast = hops().broadcast_pyobj(sent, number)
    relayed = hops().point_to_point_pyobj(sent, number)
    if number == 1:
        results.send(io_struct.msgpack_encode([broadcast, relayed]))
    dist.barrier()


def test_requests_reach_other_ranks_as_native_frames(counters, tmp_path, monkeypatch):
    from tokenwire._stats import read_stats

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    hops()
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe(duplex=False)
    ranks = [
        fork.Process(target=rank, args=(n, tmp_path / "store", theirs), daemon=True) for n in (0, 1)
    ]
    for process in ranks:
        process.start()
    assert ours.poll(60)
    frame = ours.recv()
    for process in ranks:
        process.join(60)

    by_pid = {stats.pid: stats for stats in read_stats(tmp_path / "stats")}
    assert (by_pid[ranks[0].pid].encoded, by_pid[ranks[1].pid].decoded) == (2, 2)
    expected = by_pickle([with_feature(torch.arange(4.0)), io_struct.AbortReq(rid="r")])
    assert_same(io_struct.msgpack_decode(frame), [expected, expected])
