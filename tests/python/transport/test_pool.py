"""The shared-memory pool, between real processes."""

import concurrent.futures
import contextlib
import gc
import multiprocessing
import os
import random
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pytest
import torch
import zmq

from tests.forged import NDARRAY, POOLED, form
from tokenwire import Codec, DecodeError, EncodeError, _core, _pool, sock_recv, sock_send

MIB = 1 << 20
codec = Codec(Any)


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    """Each test starts with no pool, and gets one of 4 MiB."""
    monkeypatch.setenv("TOKENWIRE_POOL_SIZE", str(4 * MIB))
    _pool._forget_parent()
    gc.collect()
    yield
    _pool._forget_parent()


def block(fill, size=MIB):
    return np.full(size, fill, np.uint8)


def send(socket, value):
    sock_send(socket, value, transport="msgpack", pool=True)


def is_pooled(frame):
    return len(frame) < 1000


def pool_files(pid="self"):
    files = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files += [path] if "memfd:tokenwire" in os.readlink(path) else []
    return files


@pytest.fixture
def spawn():
    """Run a script that has `socket`, of the given type, connected or bound to `endpoint`."""
    children = []

    def spawn(kind, how, endpoint, script):
        setup = f"""
import itertools, sys, numpy as np, zmq, tokenwire
socket = zmq.Context().socket(zmq.{kind})
socket.sndhwm = 0
socket.{how}({endpoint!r})
send = lambda value: tokenwire.sock_send(socket, value, transport="msgpack", pool=True)
receive = lambda: tokenwire.sock_recv(socket, transport="msgpack")
"""
        command = [sys.executable, "-u", "-c", setup + script]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return children[-1]

    yield spawn
    for child in children:
        child.kill()
        child.communicate()


@pytest.mark.parametrize("value", [block(7), torch.full((512, 512), 7.0).T], ids=type)
def test_a_large_buffer_travels_by_reference_and_arrives_writable(connect, value):
    sender, receiver = connect()
    send(sender, value)
    frame = receiver.recv()
    got = codec.decode(frame)
    assert is_pooled(frame)
    assert (type(got), got.shape, got.dtype) == (type(value), value.shape, value.dtype)
    got += 1
    assert (got == value + 1).all()


def test_a_slot_is_reused_only_once_every_view_of_it_is_gone(connect):
    sender, receiver = connect()

    def trip(fill):
        send(sender, block(fill))
        return sock_recv(receiver, transport="msgpack")

    first = trip(1)
    address, view = first.ctypes.data, first[10:20]
    del first
    assert trip(2).ctypes.data != address
    assert (view == 1).all()
    del view
    assert trip(3).ctypes.data == address


def test_when_the_pool_is_full_the_bytes_go_in_the_frame(connect):
    sender, receiver = connect()
    for fill in range(6):
        send(sender, block(fill))
    frames = [receiver.recv() for _ in range(6)]
    assert list(map(is_pooled, frames)) == [True] * 4 + [False] * 2
    assert all((codec.decode(frame) == fill).all() for fill, frame in enumerate(frames))


def test_when_the_system_refuses_the_memory_the_bytes_go_in_the_frame(connect, spawn):
    _, receiver = connect()
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
send(np.full(1 << 20, 9, np.uint8))
sys.stdin.read()
"""
    spawn("PUSH", "connect", receiver.last_endpoint.decode(), script)
    frame = receiver.recv()
    assert not is_pooled(frame)
    assert (codec.decode(frame) == 9).all()


@pytest.mark.parametrize("case", ["not asked for", "tcp", "several peers", "turned off"])
def test_the_pool_is_used_only_towards_one_local_peer(connect, monkeypatch, case):
    if case == "turned off":
        monkeypatch.setenv("TOKENWIRE_POOL_SIZE", "0")
    kinds = (zmq.XPUB, zmq.SUB) if case == "several peers" else ()
    sender, receiver = connect(*kinds, tcp=case == "tcp")
    if kinds:
        receiver.subscribe(b"")
        receiver.poll(200)
        sender.recv()
    sock_send(sender, block(1), transport="msgpack", pool=case != "not asked for")
    assert not is_pooled(receiver.recv())
    assert not pool_files()


def test_a_slot_has_one_owner(connect):
    sender, receiver = connect()
    send(sender, block(1))
    frame = receiver.recv()
    owned = codec.decode(frame)
    with pytest.raises(DecodeError, match="can be decoded only once"):
        codec.decode(frame)
    send(sender, block(2))
    assert (owned == 1).all()


@pytest.mark.parametrize("failure", ["encode", "send", "decode"])
def test_a_message_that_fails_gives_its_slots_back(connect, failure):
    sender, receiver = connect()
    unconnected = sender.context.socket(zmq.PUSH)
    unconnected.bind(sender.last_endpoint.decode() + "-idle")
    for _ in range(6):
        with pytest.raises((EncodeError, zmq.Again, DecodeError)):  # noqa: PT012
            if failure == "send":
                sock_send(unconnected, block(1), zmq.NOBLOCK, transport="msgpack", pool=True)
            send(sender, [block(1), object()] if failure == "encode" else [[[0]], block(1)])
            Codec(Any, max_depth=2).decode(receiver.recv())
    unconnected.close()
    send(sender, block(1))
    assert is_pooled(receiver.recv())


def test_memory_stays_bounded_and_private_over_a_thousand_sends(connect):
    sender, receiver = connect()
    for i in range(1000):
        send(sender, block(i % 256, MIB // 2 + 500 * i))
        frame = receiver.recv()
        assert is_pooled(frame)
        assert codec.decode(frame)[-1] == i % 256
    status = pool_files()[0].stat()
    assert status.st_blocks * 512 < 1.1 * MIB
    assert stat.S_IMODE(status.st_mode) == 0o600


@pytest.mark.parametrize("kind", ["file", "pipe", "memory", "a file with a pool's name"])
def test_a_frame_cannot_name_any_other_file(tmp_path, kind):
    if kind == "pipe":
        os.mkfifo(tmp_path / "secret")
    if kind == "memory":
        fd = os.memfd_create("secret")
    else:
        name = f"memfd:tokenwire-{1:016x} (deleted)" if "name" in kind else "secret"
        fd = os.open(tmp_path / name, os.O_RDWR | os.O_CREAT)
    pooled = form(POOLED, os.getpid(), fd, 1, 0, 1, 4)
    body = msgspec.msgpack.encode(form(NDARRAY, [4], "|u1", pooled))
    # A file that had been opened would be refused later, for not being laid out as a pool.
    with pytest.raises(DecodeError, match=r"shared memory of process \d+ \(No such file"):
        codec.decode(bytes.fromhex("92 d754 0102 000000000000") + body)
    os.close(fd)


def test_the_slots_of_a_killed_receiver_come_back(tmp_path, spawn):
    endpoint = f"ipc://{tmp_path}/s"
    script = "held = [receive() for _ in range(4)]; print('holding'); sys.stdin.read()"
    child = spawn("PULL", "connect", endpoint, script)
    with zmq.Context() as context, context.socket(zmq.PUSH) as sender:
        sender.bind(endpoint)
        for _ in range(4):
            send(sender, block(1))
        assert child.stdout.readline() == b"holding\n"
    assert _pool.lend(block(2)) is None
    child.kill()
    child.wait()
    assert _pool.lend(block(2, 4 * MIB)) is not None


def test_a_forked_child_does_not_release_its_parents_slot(connect):
    sender, receiver = connect()
    send(sender, block(1, 4 * MIB))
    held = [sock_recv(receiver, transport="msgpack")]
    if (pid := os.fork()) == 0:
        held.clear()
        os._exit(0)
    os.waitpid(pid, 0)
    assert _pool.lend(block(2)) is None


def test_a_forked_child_sends_through_a_pool_of_its_own(connect):
    sender, receiver = connect()
    send(sender, block(1))
    from_parent = receiver.recv()
    endpoint = receiver.last_endpoint.decode()

    def send_and_wait():
        with zmq.Context() as context, context.socket(zmq.REQ) as socket:
            socket.connect(endpoint + "-child")
            send(socket, block(2))
            socket.recv()

    with sender.context.socket(zmq.REP) as server:
        server.rcvtimeo = 20_000
        server.bind(endpoint + "-child")
        child = multiprocessing.get_context("fork").Process(target=send_and_wait, daemon=True)
        child.start()
        from_child = server.recv()
        assert [ref[0] for ref in _core.slot_refs(from_child)] == [child.pid]
        assert (codec.decode(from_child) == 2).all()
        server.send(b"")
        child.join()
    assert (codec.decode(from_parent) == 1).all()


def test_threads_share_the_pool_without_sharing_a_slot(connect):
    def round_trips(fill, sockets):
        for _ in range(200):
            send(sockets[0], block(fill, MIB // 4))
            frame = sockets[1].recv()
            assert is_pooled(frame)
            assert (codec.decode(frame) == fill).all()

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(round_trips, range(4), [connect() for _ in range(4)]))


def test_a_reference_that_outlived_its_sender_is_an_error(connect, spawn):
    _, receiver = connect()
    script = "send(np.ones(1 << 20)[:1 << 17]); sys.stdin.read()"
    child = spawn("PUSH", "connect", receiver.last_endpoint.decode(), script)
    frame = receiver.recv()
    child.kill()
    child.wait()
    with pytest.raises(DecodeError, match="a pool's sender must be running"):
        codec.decode(frame)


@pytest.mark.parametrize("seed", range(4))
def test_killing_a_sender_at_any_point_corrupts_nothing_and_leaves_nothing(connect, spawn, seed):
    _, receiver = connect()
    script = "for i in itertools.count(): send((i, np.full(1 << 19, i % 251, np.uint8)))"
    child = spawn("PUSH", "connect", receiver.last_endpoint.decode(), script)
    held = [sock_recv(receiver, transport="msgpack") for _ in range(3)]
    segment = os.readlink(pool_files(child.pid)[0]).split()[0]
    time.sleep(random.Random(seed).random() / 50)
    child.send_signal(signal.SIGKILL)
    child.wait()

    while receiver.poll(100):
        held.append(sock_recv(receiver, transport="msgpack"))
    assert [number for number, _ in held] == list(range(len(held)))
    assert all((data == number % 251).all() for number, data in held)

    assert segment in Path("/proc/self/maps").read_text()
    held.clear()
    _pool._forget_parent()  # as when this process ends
    assert segment not in Path("/proc/self/maps").read_text()
    assert not pool_files()
    assert not list(Path("/dev/shm").glob("*tokenwire*"))
