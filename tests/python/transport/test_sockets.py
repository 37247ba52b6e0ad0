"""The socket helpers, over real ZeroMQ."""

import asyncio
import gc
import os
import pickle
import threading
import time

import msgspec
import numpy as np
import pytest
import zmq
import zmq.asyncio

from tokenwire import (
    Codec,
    DecodeError,
    EncodeError,
    Message,
    async_sock_recv,
    async_sock_send,
    sock_recv,
    sock_send,
)


class Labelled(Message):
    number: int


@pytest.fixture(params=["pickle", "msgpack"])
def transport(request):
    return request.param


@pytest.mark.parametrize(
    ("setting", "is_pickle"), [(None, False), ("1", True), ("0", False), (" False\r", False)]
)
def test_the_environment_selects_the_transport(connect, monkeypatch, setting, is_pickle):
    if setting:
        monkeypatch.setenv("SGLANG_USE_PICKLE_IPC", setting)
    sender, receiver = connect()
    sock_send(sender, Labelled(1))
    sock_send(sender, Labelled(2))
    read = pickle.loads if is_pickle else Codec(Labelled).decode
    assert (read(receiver.recv()), sock_recv(receiver)) == (Labelled(1), Labelled(2))


def test_a_setting_that_makes_no_sense_is_named(connect, monkeypatch):
    sender, _ = connect()
    with pytest.raises(ValueError, match="transport must be 'pickle' or 'msgpack', not 'json'"):
        sock_send(sender, 1, transport="json")
    monkeypatch.setenv("SGLANG_USE_PICKLE_IPC", "maybe")
    with pytest.raises(ValueError, match="SGLANG_USE_PICKLE_IPC must be 1 or 0, not 'maybe'"):
        sock_send(sender, 1)


@pytest.mark.parametrize("codec", [None, Codec(Labelled)])
@pytest.mark.parametrize("transport", [None, "msgpack", "pickle"])
def test_a_receiver_reads_every_kind_of_frame(connect, transport, codec):
    sender, receiver = connect()
    for write in (Codec(Labelled).encode, msgspec.msgpack.encode, pickle.dumps):
        sender.send(write(Labelled(1)))
        assert sock_recv(receiver, transport=transport, codec=codec) == Labelled(1)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("setting", ["", "1", "0"])
@pytest.mark.parametrize("options", [{}, {"codec": Codec(Labelled)}, {"transport": "msgpack"}])
def test_a_pickle_is_not_run(connect, monkeypatch, tmp_path, options, setting, protocol):
    monkeypatch.setenv("SGLANG_USE_PICKLE_IPC", setting)
    sender, receiver = connect()
    sender.send(pickle.dumps(MakesFolder(tmp_path / "ran"), protocol))
    with pytest.raises(DecodeError, match=r"posix\.mkdir" if protocol else None):
        sock_recv(receiver, **options)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("trust", "transport"), [("0", "pickle"), ("1", None)])
def test_a_pickle_is_run_on_request(connect, monkeypatch, tmp_path, trust, transport):
    monkeypatch.setenv("TOKENWIRE_TRUST_PICKLE", trust)
    sender, receiver = connect()
    sender.send_pyobj(MakesFolder(tmp_path / "ran"))
    sock_recv(receiver, transport=transport)
    assert (tmp_path / "ran").exists()


def test_a_pickle_is_checked_as_a_native_frame_is(connect):
    sender, receiver = connect()
    for value in (Labelled("five"), [1], Labelled("five")):
        sender.send_pyobj(value)
    with pytest.raises(DecodeError, match=r"Labelled\.number: expected int, got str"):
        sock_recv(receiver)
    with pytest.raises(DecodeError, match="expected Labelled, got list"):
        sock_recv(receiver, codec=Codec(Labelled))
    assert sock_recv(receiver, codec=Codec(Labelled, strict=False)) == Labelled("five")


def test_a_send_honours_its_codec_by_default(connect):
    with pytest.raises(EncodeError, match="expected Labelled, got int"):
        sock_send(connect()[0], 1, codec=Codec(Labelled))


def test_a_socket_of_the_other_style_is_refused_and_keeps_its_message(connect):
    async def check():
        sender, receiver = connect()
        with pytest.raises(TypeError, match="needs sock_send"):
            await async_sock_send(sender, 0)
        sock_send(sender, 1)
        receiver.poll()
        with pytest.raises(TypeError, match="needs sock_recv"):
            await async_sock_recv(receiver)
        with pytest.raises(TypeError, match="needs async_sock_recv"):
            sock_recv(zmq.asyncio.Socket.from_socket(receiver))
        assert sock_recv(receiver) == 1

    asyncio.run(check())


def test_errors_are_raised_and_the_next_message_arrives(connect):
    sender, receiver = connect()
    with pytest.raises(EncodeError, match=r"Labelled\.number: expected int, got float"):
        sock_send(sender, Labelled(5.0), transport="msgpack")
    sender.send(b"\x07")
    sock_send(sender, Labelled(1), transport="msgpack")
    with pytest.raises(DecodeError, match="expected a message, got int 7"):
        sock_recv(receiver, transport="msgpack")
    assert sock_recv(receiver, transport="msgpack") == Labelled(1)


def test_a_codec_can_be_given(connect):
    sender, receiver = connect()
    options = {"transport": "msgpack", "codec": Codec(Labelled, strict=False)}
    sock_send(sender, Labelled("five"), **options)
    assert sock_recv(receiver, **options) == Labelled("five")


def test_a_message_class_that_is_defined_again_replaces_the_older_one(connect):
    sender, receiver = connect()
    for _ in range(2):

        class Again(Message):
            pass

        sock_send(sender, Again(), transport="msgpack")
        assert type(sock_recv(receiver, transport="msgpack")) is Again


def test_message_classes_of_one_name_are_told_apart_by_their_layout(connect):
    sender, receiver = connect()
    twins = [msgspec.defstruct("Twin", [(name, int)], bases=(Message,)) for name in "ab"]
    for cls in twins * 2:
        sock_send(sender, cls(1), transport="msgpack")
        assert sock_recv(receiver, transport="msgpack") == cls(1)


def test_a_buffer_that_changes_after_it_is_sent_arrives_as_it_was(connect, transport):
    sender, receiver = connect()
    data = np.ones(1 << 20)
    sock_send(sender, data, transport=transport)
    data[:] = 0
    assert sock_recv(receiver, transport=transport).all()


def test_an_empty_socket_raises_again_by_flag_or_by_timeout(connect, transport):
    async def check():
        _, receiver = connect(asynchronous=True)
        with pytest.raises(zmq.Again):
            await async_sock_recv(receiver, zmq.NOBLOCK, transport=transport)
        receiver.rcvtimeo = 20
        with pytest.raises(zmq.Again):
            await async_sock_recv(receiver, transport=transport)

    asyncio.run(check())
    with pytest.raises(zmq.Again):
        sock_recv(connect()[1], zmq.NOBLOCK, transport=transport)


async def lost_to_cancellation(connect, timeout, send, receive):
    """Cancel a receive at each turn of the loop after a message has come. Count those lost."""
    sender, receiver = connect(asynchronous=True)
    receiver.rcvtimeo, lost = timeout, 0
    for turns in range(12):
        task = asyncio.create_task(receive(receiver))
        await asyncio.sleep(0.01)
        await send(sender, turns)
        time.sleep(0.02)  # it arrives, and the loop has not turned
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            assert task.result() == turns
        elif await receiver.poll(300):
            assert await receive(receiver) == turns
        else:
            lost += 1
    return lost


@pytest.mark.parametrize("timeout", [-1, 20_000])
def test_cancelling_a_receive_loses_no_message_where_pyzmq_does(connect, transport, timeout):
    async def send(socket, value):
        await async_sock_send(socket, value, transport=transport)

    async def ours(socket):
        return await async_sock_recv(socket, transport=transport)

    async def pyzmq(socket):
        frame = await socket.recv()
        return pickle.loads(frame) if transport == "pickle" else Codec(int).decode(frame)

    assert asyncio.run(lost_to_cancellation(connect, timeout, send, pyzmq)) > 0
    assert asyncio.run(lost_to_cancellation(connect, timeout, send, ours)) == 0


@pytest.mark.parametrize("timeout", [-1, 20_000])
def test_concurrent_receivers_get_each_message_once_and_none_stalls(connect, timeout):
    async def run():
        sender, receiver = connect(asynchronous=True)
        sender, receiver.rcvtimeo = zmq.Socket.shadow(sender.underlying), timeout

        def send():
            for number in range(10):
                sock_send(sender, number)
                time.sleep(number * 2e-5)

        for _ in range(200):
            tasks = [asyncio.create_task(async_sock_recv(receiver)) for _ in range(10)]
            (thread := threading.Thread(target=send)).start()
            done, _ = await asyncio.wait(tasks, timeout=10)
            thread.join()
            assert sorted(task.result() for task in done) == list(range(10))

    asyncio.run(run())


@pytest.mark.parametrize("turns", range(5))
def test_cancelling_a_receive_as_it_times_out_logs_nothing(connect, turns):
    async def run():
        logged = []
        asyncio.get_running_loop().set_exception_handler(lambda _, what: logged.append(what))
        _, receiver = connect(asynchronous=True)
        receiver.rcvtimeo = 20
        task = asyncio.create_task(async_sock_recv(receiver))
        await asyncio.sleep(0)
        time.sleep(0.03)  # it expires, and the loop has not turned
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises((asyncio.CancelledError, zmq.Again)):
            await task
        del task
        await asyncio.sleep(0.01)
        gc.collect()
        return logged

    assert asyncio.run(run()) == []
