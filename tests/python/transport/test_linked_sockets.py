"""A linked socket does what pyzmq's does, or raises."""

import asyncio
import subprocess
import sys
import threading

import pytest
import zmq
import zmq.asyncio

from tests.links import linked_pair
from tokenwire import _stats
from tokenwire._transport._linked_sockets import open_linked


@pytest.fixture
def pair(endpoint):
    contexts = []

    def pair(*, asynchronous=False):
        contexts.append(zmq.asyncio.Context() if asynchronous else zmq.Context())
        pairs.append(linked_pair(contexts[-1], endpoint))
        return pairs[-1]

    pairs = []
    yield pair
    for context in contexts:
        context.destroy(linger=0)
    assert all(socket.closed for pair in pairs for socket in pair)


def test_every_way_to_send_and_receive_keeps_the_order(pair):
    sender, receiver = pair()
    sender.send_pyobj({"a": 1})
    sender.send(zmq.Frame(b"frame"), copy=False)
    sender.send_multipart([b"two", b"parts"])
    sender.send_string("text")
    sender.send(memoryview(b"into"))
    room = bytearray(3)
    assert receiver.recv_pyobj() == {"a": 1}
    assert receiver.recv(copy=False).bytes == b"frame"
    assert receiver.recv_multipart() == [b"two", b"parts"]
    assert receiver.recv_string() == "text"
    assert (receiver.recv_into(room), room) == (4, b"int")
    receiver.rcvtimeo = 10
    for flags in (0, zmq.NOBLOCK):
        with pytest.raises(zmq.Again) as raised:
            receiver.recv(flags)
        assert (raised.value.errno, str(raised.value)) == (zmq.EAGAIN, str(zmq.Again()))


def test_a_poller_wakes_for_the_ring_and_for_its_other_sockets(pair, connect):
    (sender, receiver), (plain_sender, plain) = pair(), connect()
    poller = zmq.Poller()
    for socket in (receiver, plain):
        poller.register(socket, zmq.POLLIN)
    before = _stats.own().linked
    for source, sink in 3 * [(sender, receiver), (plain_sender, plain)]:
        assert poller.poll(5) == []
        timer = threading.Timer(0.01, source.send, [b"wake"])
        timer.start()
        assert poller.poll(30_000) == poller.poll(0) == [(sink, zmq.POLLIN)]
        assert sink.recv(zmq.NOBLOCK) == b"wake"
        timer.join()
    assert _stats.own().linked == before + 3


def test_pyzmqs_futures_and_ours_are_woken_side_by_side(pair):
    sender, receiver = pair(asynchronous=True)

    async def main():
        ours, theirs = asyncio.ensure_future(receiver.receive_frame(0)), receiver.recv()
        await asyncio.sleep(0.01)
        await sender.send(b"1")
        await sender.send_frame(b"2", 0)
        assert sorted(await asyncio.wait_for(asyncio.gather(ours, theirs), 30)) == [b"1", b"2"]
        polled = receiver.poll(30_000)
        await sender.send(b"3")
        assert (await polled, await receiver.recv(zmq.NOBLOCK)) == (zmq.POLLIN, b"3")

    asyncio.run(main())


def test_a_full_queue_holds_an_asyncio_senders_futures_in_order(pair):
    sender, receiver = pair(asynchronous=True)
    sender.sndhwm = 2

    async def main():
        sends = [sender.send_frame(bytes([i]) * 100_000, 0) for i in range(20)]
        assert not sends[-1].done()
        assert [(await receiver.receive_frame(0, 30_000))[0] for _ in sends] == list(range(20))
        await asyncio.gather(*sends)

    asyncio.run(main())


def test_ending_the_context_ends_a_wait(endpoint):
    context = zmq.Context()
    with open_linked(context, zmq.PULL) as receiver:
        receiver.bind(endpoint)
        threading.Timer(0.01, context.term).start()
        with pytest.raises(zmq.ContextTerminated):
            receiver.recv()
    with pytest.raises(zmq.ZMQError, match="non-socket"):
        receiver.recv()


@pytest.mark.parametrize(
    "call",
    [
        lambda sender, receiver: zmq.proxy(receiver, sender),
        lambda _, receiver: zmq.Socket.shadow(receiver),
        lambda _, receiver: zmq.Socket.shadow(receiver.underlying),
        lambda _, receiver: zmq.asyncio.Socket.from_socket(receiver),
        lambda sender, _: sender.disconnect(sender.last_endpoint),
    ],
)
def test_a_call_that_would_go_around_the_link_raises(pair, call):
    with pytest.raises(zmq.ZMQError):
        call(*pair())


def test_a_context_ends_though_its_receiver_has_gone(endpoint):
    context = zmq.Context()
    sender, receiver = linked_pair(context, endpoint)
    sender.send(b"unread")
    receiver.close()
    sender.send(b"unheard")
    sender.close(linger=10)
    context.term()
    assert context.closed


def test_a_message_of_several_parts_goes_whole_to_a_plain_receiver_that_comes_late(endpoint):
    with zmq.Context() as context, open_linked(context, zmq.PUSH) as sender:
        sender.connect(endpoint)
        sender.send_multipart([b"one", b"", b"three"])
        with context.socket(zmq.PULL) as plain:
            plain.rcvtimeo = 30_000
            plain.bind(endpoint)
            assert plain.recv_multipart() == [b"one", b"", b"three"]
            sender.send_multipart([b"four", b"five"])
            assert plain.recv_multipart() == [b"four", b"five"]


def test_importing_tokenwire_leaves_pyzmq_alone():
    script = """
import zmq, zmq.sugar.poll
def parts():
    return dict(vars(zmq.Socket)), dict(vars(zmq.Context)), zmq.sugar.poll.zmq_poll
before = parts()
import tokenwire
tokenwire.connect("pull", "ipc://@nobody").close()
assert parts() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
