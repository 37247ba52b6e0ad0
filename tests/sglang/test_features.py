"""An image goes by our pool where that will carry it, and otherwise as it does in pickle mode."""

import itertools
import pickle
import time
import types
from pathlib import Path

import pytest
import torch
import zmq
from sglang.srt.managers import io_struct, mm_utils
from sglang.srt.utils.network import get_zmq_socket

from tests.links import eventually, is_in_pool
from tests.release import RELEASE
from tests.sglang.messages import request
from tests.sglang.test_multimodal import inputs
from tests.sglang.test_tokenizer import Manager, notice
from tokenwire import EncodeError, _core, _pool, _stats
from tokenwire.sglang._messages import _features

MIB = 1 << 20
_numbers = itertools.count()


def image(size=MIB):
    return torch.rand(size // 4)


def with_images(*tensors):
    return request(mm_inputs=inputs(*tensors), rid=f"r{next(_numbers)}")


def features_of(message):
    return [item.feature for item in message.mm_inputs.mm_items]


def files_of(message):
    return [Path("/dev/shm", handle.shm_name) for handle in features_of(message)]


class Hop:
    """A tokenizer and a scheduler, which call SGLang's functions in SGLang's order."""

    def __init__(self, context, endpoint):
        self.context = context
        self.receiver = get_zmq_socket(context, zmq.PULL, endpoint, True)
        self.sender = get_zmq_socket(context, zmq.PUSH, self.receiver.last_endpoint.decode(), False)
        self.receiver.rcvtimeo = 30_000
        _features.join_server(types.SimpleNamespace(detokenizer_ipc_name=endpoint))
        _features.send_by(self.sender)

    def way_of(self, *tensors):
        """Deliver the images, and say how they went. The scheduler keeps them in `held`."""
        message = mm_utils.wrap_shm_features(with_images(*tensors))
        before = _stats.own().encoded_bytes
        io_struct.sock_send(self.sender, message)
        self.frame_size = _stats.own().encoded_bytes - before
        self.held = io_struct.sock_recv(self.receiver)
        if in_segments := mm_utils.has_shm_features([self.held]):
            self.pickle_size = len(pickle.dumps(message))
            mm_utils.unwrap_shm_features(self.held)
            assert not any(file.exists() for file in files_of(message))
        assert all(map(torch.equal, features_of(self.held), tensors))
        if in_segments:
            return "segments"
        return "pool" if all(map(is_in_pool, features_of(self.held))) else "frame"


@pytest.fixture
def hop(use, tmp_path_factory, monkeypatch):
    context, folder = zmq.Context(), tmp_path_factory.mktemp("s")
    serving = types.SimpleNamespace(skip_tokenizer_init=False)
    monkeypatch.setattr(mm_utils, "get_serving", lambda: serving)
    monkeypatch.setattr(mm_utils, "_is_default_tensor_transport", False)  # a server on one host
    monkeypatch.setattr(_features, "_process", _features._Process())

    def hop(*, tcp=False, **settings):
        use("native", **settings)
        _pool._forget_parent()  # so that the next pool has this test's size
        return Hop(context, "tcp://127.0.0.1:*" if tcp else f"ipc://{folder}/s")

    yield hop
    context.destroy(linger=0)
    _pool._forget_parent()


def test_the_first_images_go_by_the_pool(hop):
    assert hop().way_of(image(), image(), image(2 * MIB)) == "pool"


# On SGLang 0.5 the pickle of this many handles is the shorter, by about 2 KB in all.
MANY = pytest.param([4] * 65, marks=pytest.mark.skipif(RELEASE < (1, 0), reason="only for 1.0"))


@pytest.mark.parametrize("sizes", [[4], [MIB], [MIB] * 3, MANY], ids=["tiny", "one", "3", "65"])
def test_on_tcp_images_go_in_segments_and_take_no_more_bytes_than_in_a_pickle(hop, sizes):
    hop = hop(tcp=True)
    for _ in range(4):
        assert hop.way_of(*map(image, sizes)) == "segments"
        assert hop.frame_size <= hop.pickle_size


def test_with_the_link_off_an_image_goes_in_a_segment(hop):
    hop = hop(TOKENWIRE_LINK="0")
    assert {hop.way_of(image()) for _ in range(5)} == {"segments"}


def test_with_the_pool_off_an_image_goes_in_a_segment(hop):
    assert hop(TOKENWIRE_POOL_SIZE="0").way_of(image()) == "segments"


def test_once_the_scheduler_has_gone_an_image_goes_in_a_segment(hop):
    hop = hop()
    assert hop.way_of(image()) == "pool"
    hop.receiver.close()
    hop.receiver = hop.context.socket(zmq.PULL)
    hop.receiver.bind(hop.sender.last_endpoint.decode())
    assert hop.way_of(image()) == "segments"


def test_what_the_pool_has_no_room_for_goes_in_segments(hop):
    hop = hop(TOKENWIRE_POOL_SIZE=str(3 * MIB))
    assert hop.way_of(image(4 * MIB)) == "segments"
    assert hop.way_of(image(2 * MIB), image(2 * MIB)) == "segments"
    assert hop.way_of(image(2 * MIB)) == "pool"
    assert hop.way_of(image(2 * MIB)) == "segments", "the scheduler still held the last one"
    assert hop.way_of(image(2 * MIB)) == "pool"


def test_more_images_than_a_frame_has_slots_for_go_in_segments(hop):
    hop, smallest = hop(), _core.LARGE_BUFFER
    assert hop.way_of(*(image(smallest) for _ in range(64))) == "pool"
    assert hop.way_of(*(image(smallest) for _ in range(65))) == "segments"
    assert hop.way_of(image(smallest - 4)) == "frame", "which is in shared memory too"


def test_slots_that_were_set_aside_and_never_used_are_given_back(hop):
    _open = hop()
    mm_utils.wrap_shm_features(with_images(image()))
    assert _pool.bytes_held() == MIB
    eventually(lambda: _pool.bytes_held() == 0)


def test_across_hosts_an_image_goes_in_its_frame(hop, monkeypatch):
    hop = hop(tcp=True)
    monkeypatch.setattr(mm_utils, "_is_default_tensor_transport", True)
    assert hop.way_of(image()) == "frame"


def test_a_scheduler_that_the_pool_did_not_reach_asks_for_segments_for_a_while(hop, monkeypatch):
    hop = hop()
    assert [hop.way_of(image()) for _ in range(2)] == ["pool", "pool"]
    in_its_frame = io_struct.msgpack_decode(io_struct.msgpack_encode(with_images(image())))
    assert not Path(_features._process.objection).exists()
    assert not mm_utils.has_shm_features([in_its_frame])
    assert hop.way_of(image()) == "segments"

    later = time.time() + _features._RETRY_S + 1
    monkeypatch.setattr(_features, "time", types.SimpleNamespace(time=lambda: later))
    assert hop.way_of(image()) == "pool"


def test_a_request_that_the_tokenizer_refuses_leaves_no_segment(hop):
    hop = hop(tcp=True)
    message = mm_utils.wrap_shm_features(with_images(image(), image()))
    message.sampling_params.custom_params = {"x": print}
    assert all(file.exists() for file in files_of(message))
    with pytest.raises(EncodeError):
        io_struct.sock_send(hop.sender, message)
    assert not any(file.exists() for file in files_of(message))


def test_a_request_that_is_lost_on_its_way_leaves_no_segment(hop):
    hop(tcp=True)
    lost, other = (mm_utils.wrap_shm_features(with_images(image())) for _ in range(2))
    Manager().receive(notice("TokenizedGenerateReqInput", lost.rid))
    assert [files_of(message)[0].exists() for message in (lost, other)] == [False, True]
    _features.remove_segments(other.rid)


def test_the_tokenizer_remembers_only_the_segments_that_are_under_way(hop):
    hop = hop(tcp=True)
    waiting = mm_utils.wrap_shm_features(with_images(image(4)))
    for _ in range(20):
        hop.way_of(image(4))
    assert len(_features._process.segments) <= 3
    _features.remove_segments(waiting.rid)
    assert not files_of(waiting)[0].exists()
