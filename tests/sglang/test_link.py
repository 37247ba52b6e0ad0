"""SGLang's own sockets get a link with no set-up."""

import threading

import pytest
import zmq
from sglang.srt.managers import io_struct
from sglang.srt.utils.network import get_zmq_socket

from tokenwire import _stats


@pytest.fixture
def requests(tmp_path_factory):
    """Open the tokenizer's socket, which binds, and the scheduler's."""
    context, endpoint = zmq.Context(), f"ipc://{tmp_path_factory.mktemp('s')}/s"

    def requests():
        tokenizer = get_zmq_socket(context, zmq.PUSH, endpoint, True)
        scheduler = get_zmq_socket(context, zmq.PULL, endpoint, False)
        scheduler.rcvtimeo = 30_000
        return tokenizer, scheduler

    yield requests
    context.destroy(linger=0)


def trip(tokenizer, scheduler):
    io_struct.sock_send(tokenizer, io_struct.AbortReq(rid="r"))
    assert io_struct.sock_recv(scheduler).rid == "r"


def test_the_first_message_goes_by_the_link(native, requests):
    before = _stats.own().linked
    trip(*requests())
    assert _stats.own().linked == before + 1


def test_a_scheduler_that_sleeps_on_idle_is_woken_by_the_link(native, requests):
    tokenizer, scheduler = requests()
    sleeper = zmq.Poller()
    sleeper.register(scheduler, zmq.POLLIN)
    for rid in "abc":
        with pytest.raises(zmq.Again):
            io_struct.sock_recv(scheduler, zmq.NOBLOCK)
        later = threading.Timer(0.01, io_struct.sock_send, [tokenizer, io_struct.AbortReq(rid=rid)])
        later.start()
        assert sleeper.poll(30_000) == [(scheduler, zmq.POLLIN)]
        assert io_struct.sock_recv(scheduler, zmq.NOBLOCK).rid == rid
        later.join()


def test_threads_that_share_a_socket_each_keep_their_order(native, requests):
    tokenizer, scheduler = requests()

    def send(name):
        for number in range(500):
            io_struct.sock_send(tokenizer, io_struct.AbortReq(rid=f"{name}{number}"))

    threads = [threading.Thread(target=send, args=[name]) for name in "abcd"]
    for thread in threads:
        thread.start()
    rids = [io_struct.sock_recv(scheduler).rid for _ in range(2000)]
    for thread in threads:
        thread.join()
    assert sorted(rids, key=lambda rid: rid[0]) == [f"{c}{n}" for c in "abcd" for n in range(500)]


@pytest.mark.parametrize("setting", ["TOKENWIRE_LINK", "TOKENWIRE_RECORD"])
def test_with_the_link_off_or_a_recording_the_sockets_stay_pyzmqs(use, requests, setting, tmp_path):
    use("native", **{setting: "0" if setting == "TOKENWIRE_LINK" else str(tmp_path)})
    sockets, before = requests(), _stats.own().linked
    for _ in range(20):
        trip(*sockets)
    assert ({*map(type, sockets)}, _stats.own().linked) == ({zmq.Socket}, before)
