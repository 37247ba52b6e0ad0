"""Large features inside SGLang: the pool, routers, and the hops between ranks."""

import numpy as np
import pytest
import torch
import zmq
from sglang.srt.managers import io_struct
from sglang.srt.utils.network import get_zmq_socket

from tests.forged import frame, instance, real
from tests.links import is_in_pool
from tests.sglang.messages import request
from tests.sglang.test_multimodal import inputs
from tokenwire import DecodeError, EncodeError


def with_feature(tensor):
    return request(mm_inputs=inputs(tensor))


def feature_of(message):
    return message.mm_inputs.mm_items[0].feature


@pytest.fixture
def connect(tmp_path_factory):
    """Open a pair of sockets as SGLang does."""
    context = zmq.Context()

    def connect(*, tcp=False):
        endpoint = "tcp://127.0.0.1:*" if tcp else f"ipc://{tmp_path_factory.mktemp('s')}/s"
        receiver = get_zmq_socket(context, zmq.PULL, endpoint, True)
        receiver.rcvtimeo = 30_000
        return get_zmq_socket(context, zmq.PUSH, receiver.last_endpoint.decode(), False), receiver

    yield connect
    context.destroy(linger=0)


@pytest.mark.parametrize("tcp", [False, True])
def test_sock_send_uses_the_pool_on_ipc_and_msgpack_encode_never_does(native, connect, tcp):
    sender, receiver = connect(tcp=tcp)
    tensor = torch.rand(256, 256)
    io_struct.sock_send(sender, with_feature(tensor))
    got = feature_of(io_struct.sock_recv(receiver))
    assert torch.equal(got, tensor)
    assert is_in_pool(got) != tcp
    assert len(io_struct.msgpack_encode(with_feature(got))) > tensor.nbytes


def test_a_received_request_keeps_its_image_however_often_it_is_sent_on(native, connect):
    (tokenizer, router_in), (router_out, scheduler) = connect(), connect()
    io_struct.sock_send(tokenizer, with_feature(torch.ones(300, 300)))
    first = io_struct.sock_recv(router_in)
    io_struct.sock_send(router_out, first)
    assert feature_of(io_struct.sock_recv(scheduler)).unique().tolist() == [1]

    io_struct.sock_send(tokenizer, with_feature(torch.full((300, 300), 7.0)))
    second = io_struct.sock_recv(router_in)
    with zmq.Context() as context, context.socket(zmq.PUSH) as unheard:
        unheard.bind(router_in.last_endpoint + b"-unheard")
        with pytest.raises(zmq.Again):
            io_struct.sock_send(unheard, second, zmq.NOBLOCK)
    io_struct.sock_send(tokenizer, with_feature(torch.full((300, 300), 9.0)))

    for held, pixel in ((second, 7), (first, 1), (io_struct.sock_recv(router_in), 9)):
        io_struct.sock_send(router_out, held)
        assert feature_of(io_struct.sock_recv(scheduler)).unique().tolist() == [pixel]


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


@pytest.mark.slow
@pytest.mark.parametrize("kind", [torch.from_numpy, np.asarray], ids=["tensor", "ndarray"])
@pytest.mark.parametrize("size", [2**31 + 8, 2**32 + 8])
def test_one_huge_feature_travels(native, connect, size, kind):
    sender, receiver = connect()
    receiver.rcvtimeo = 300_000
    marks = [0, 2**30, size - 10, size - 9, size - 1]
    pixels = np.zeros(size, np.uint8)
    pixels[marks] = [1, 2, 3, 4, 5]
    io_struct.sock_send(sender, with_feature(kind(pixels.reshape(8, -1))))
    got = feature_of(io_struct.sock_recv(receiver))
    assert (type(got), got.shape) == (type(kind(pixels)), (8, size // 8))
    assert got.reshape(-1)[marks].tolist() == [1, 2, 3, 4, 5]
    assert np.count_nonzero(np.asarray(got)) == 5


def test_a_limit_that_was_set_binds_a_pooled_feature_too(use, connect):
    use("native", TOKENWIRE_MAX_FRAME="100000")
    with pytest.raises(EncodeError, match="360000 bytes is over the limit of 100000"):
        io_struct.sock_send(connect()[0], with_feature(torch.ones(300, 300)))


def test_with_no_frame_limit_a_view_still_cannot_stand_for_gigabytes(native):
    state = {"requires_grad": False, "attributes": {}, "data": real(torch.ones(1))}
    with pytest.raises(DecodeError, match="expands past the limit of 2147483648"):
        io_struct.msgpack_decode(frame(instance("torch.Tensor", state | {"shape": [2**30]})))
    for view in (torch.ones(1).expand(2**30), np.broadcast_to(0.0, 2**30)):
        with pytest.raises(EncodeError, match="expands past the limit of 2147483648"):
            io_struct.msgpack_encode(with_feature(view))
