"""Sends and receives that go straight to libzmq must behave as pyzmq's do."""

import asyncio

import pytest
import zmq
import zmq.asyncio

from tokenwire import DecodeError, async_sock_recv, async_sock_send, sock_recv, sock_send

MSGPACK = {"transport": "msgpack"}


@pytest.fixture
def pair():
    """Connects two sockets, with queues of `room` messages in all."""
    contexts = []

    def make(context, room=0):
        contexts.append(context)
        sender, receiver = context.socket(zmq.PUSH), context.socket(zmq.PULL)
        sender.sndhwm = receiver.rcvhwm = room // 2
        receiver.bind("inproc://pair")
        sender.connect("inproc://pair")
        return sender, receiver

    yield make
    for context in contexts:
        context.destroy(linger=0)


def test_an_empty_poll_raises_what_pyzmq_raises(pair):
    _, receiver = pair(zmq.Context())
    with pytest.raises(zmq.Again) as theirs:
        receiver.recv(zmq.NOBLOCK)
    with pytest.raises(zmq.Again) as ours:
        sock_recv(receiver, zmq.NOBLOCK, **MSGPACK)
    assert (ours.value.errno, repr(ours.value)) == (theirs.value.errno, repr(theirs.value))


def test_an_empty_frame_is_not_taken_for_an_empty_queue(pair):
    sender, receiver = pair(zmq.Context())
    sender.send(b"")
    with pytest.raises(DecodeError):
        sock_recv(receiver, zmq.NOBLOCK, **MSGPACK)


def test_a_socket_that_is_closed_or_cannot_receive_raises_pyzmqs_error(pair):
    sender, receiver = pair(zmq.Context())
    receiver.close()
    for socket, errno in ((sender, zmq.ENOTSUP), (receiver, zmq.ENOTSOCK)):
        with pytest.raises(zmq.ZMQError) as error:
            sock_recv(socket, zmq.NOBLOCK, **MSGPACK)
        assert error.value.errno == errno


def test_a_subclass_keeps_its_own_receive(pair):
    class Noting(zmq.Socket):
        frames = 0

        def recv(self, flags):
            self.frames += 1
            return super().recv(flags)

    sender, receiver = pair(zmq.Context())
    noting = Noting.shadow(receiver)
    sock_send(sender, 7, **MSGPACK)
    assert (sock_recv(noting, zmq.NOBLOCK, **MSGPACK), noting.frames) == (7, 1)


def test_a_send_does_not_overtake_those_that_wait_for_room(pair):
    async def main():
        sender, receiver = pair(zmq.asyncio.Context(), room=4)
        waiting = [asyncio.create_task(async_sock_send(sender, n, **MSGPACK)) for n in range(6)]
        await asyncio.sleep(0)
        assert not waiting[-1].done()
        arrived = [await async_sock_recv(receiver, zmq.NOBLOCK, **MSGPACK) for _ in range(4)]
        await async_sock_send(sender, 6, **MSGPACK)
        return arrived + [await async_sock_recv(receiver, **MSGPACK) for _ in range(3)]

    assert asyncio.run(asyncio.wait_for(main(), 60)) == list(range(7))


def test_a_full_queue_is_read_in_streaks_between_which_other_tasks_run(pair):
    async def main():
        sender, receiver = pair(zmq.asyncio.Context())
        for number in range(1000):
            await async_sock_send(sender, number, **MSGPACK)
        turns = 0

        async def other():
            nonlocal turns
            while True:
                turns += 1
                await asyncio.sleep(0)

        task = asyncio.create_task(other())
        arrived = [await async_sock_recv(receiver, **MSGPACK) for _ in range(1000)]
        task.cancel()
        return arrived, turns

    arrived, turns = asyncio.run(main())
    assert arrived == list(range(1000))
    assert 10 <= turns <= 20
