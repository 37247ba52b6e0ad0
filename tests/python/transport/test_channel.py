"""`bind` and `connect`, and the link under them."""

import asyncio
import concurrent.futures
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import types
from typing import Any

import numpy as np
import pytest
import uvloop
import zmq

import tokenwire
from tests.links import eventually, mapped_files, threads
from tokenwire import DecodeError, _stats

codec = tokenwire.Codec(Any)
LOOPS = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
FILLER = "x" * 100_000


class Job(tokenwire.Message):
    name: str


def drain(receiver, count):
    return [receiver.recv(30) for _ in range(count)]


def fill(sender):
    """Send until a limit pushes back, and return how many went."""
    for count in range(1000):
        try:
            sender.send([count, FILLER], timeout=0.05)
        except TimeoutError:
            return count
    raise AssertionError("nothing pushed back")


@pytest.mark.parametrize("sender_binds", [False, True])
def test_frames_of_any_size_keep_their_order(channel, sender_binds):
    hows = ("bind", "connect") if sender_binds else ("connect", "bind")
    sender, receiver = channel(hows[0], "push"), channel(hows[1], "pull")
    sent, got, before = [], [], _stats.own().linked
    while _stats.own().linked < before + 300:
        for size in (0, 10, 3000, 10, (3 << 20) * (len(sent) % 50 == 0)):
            sent.append([len(sent), b"x" * size])
            sender.send(sent[-1], 30)
        got += drain(receiver, 3)  # so it is always behind
    assert got + drain(receiver, len(sent) - len(got)) == sent


@pytest.mark.parametrize("endpoint", ["ipc://s", "ipc://@tokenwire-test-{}"])
def test_a_relative_or_an_abstract_endpoint_gets_a_link(endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    endpoint = endpoint.format(os.getpid())
    with tokenwire.bind("PULL", endpoint) as jobs, tokenwire.connect("push", endpoint) as out:
        out.send(Job("first"))
        assert jobs.recv(30) == Job("first")
        monkeypatch.chdir("/")
        out.send(Job("next"))
        assert (jobs.recv(30), jobs.stats().shared) == (Job("next"), 2)


def test_with_the_link_off_zeromq_carries_everything(channel, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_LINK", "0")
    sender, receiver, before = channel("connect", "push"), channel("bind", "pull"), _stats.own()
    for number in range(20):
        sender.send(number)
        assert receiver.recv(30) == number
    assert _stats.own().linked == before.linked


@pytest.mark.parametrize("sender_binds", [False, True])
def test_a_plain_receiver_gets_nothing_but_the_frames(channel, endpoint, sender_binds):
    with zmq.Context() as context, context.socket(zmq.PULL) as plain:
        (plain.connect if sender_binds else plain.bind)(endpoint)
        sender = channel("bind" if sender_binds else "connect", "push")
        for number in range(20):
            sender.send(number, 30)
            assert codec.decode(plain.recv()) == number


def test_a_plain_sender_is_heard_beside_a_busy_link(linked, endpoint):
    sender, receiver = linked()
    with zmq.Context() as context, context.socket(zmq.PUSH) as plain:
        plain.connect(endpoint)
        plain.send_multipart([codec.encode(1), codec.encode(2)])
        plain.send(codec.encode("plain"))
        with pytest.raises(DecodeError, match="one frame"):
            receiver.recv(30)
        sender.send("linked")
        eventually(lambda: sender.send("linked") or receiver.recv(0) == "plain")


@pytest.mark.parametrize("sender_binds", [False, True])
def test_two_channels_on_one_host_start_no_zeromq(spawn, sender_binds):
    hows = ("bind", "connect") if sender_binds else ("connect", "bind")
    child = spawn(f"""
from tests.links import eventually, threads
before = threads()
for _ in range(20):
    out = tokenwire.{hows[0]}("push", endpoint)
    with out, tokenwire.{hows[1]}("pull", endpoint) as jobs:
        out.send(1)
        jobs.recv()
        assert threads() == [*before, "tokenwire"], threads()
eventually(lambda: threads() == before)
""")
    assert child.wait(60) == 0


def test_channels_on_tcp_share_one_context_and_tell_their_ports():
    counts = []
    with contextlib.ExitStack() as stack:
        for number in range(5):
            jobs = stack.enter_context(tokenwire.bind("pull", "tcp://127.0.0.1:*"))
            with tokenwire.connect("push", jobs.endpoint) as out:
                out.send(number)
            assert (jobs.recv(30), jobs.stats().shared) == (number, 0)
            counts.append(len(threads()))
        assert counts[-1] <= counts[0]
        jobs.close()
        tokenwire.bind("pull", jobs.endpoint).close()


def test_stats_count_messages_bytes_and_what_waits(channel):
    receiver, sender = channel("bind", "pull"), channel("connect", "push")
    values = ["text", np.zeros(1 << 17, np.uint8), None]
    for value in values:
        sender.send(value)
    receiver.recv(30)

    sent, received = sender.stats(), receiver.stats()
    assert (sent.messages, sent.waiting, sent.shared) == (3, 2, 3)
    assert sent.bytes == pytest.approx(sum(len(codec.encode(value)) for value in values), abs=32)
    assert received == tokenwire.ChannelStats(1, len(codec.encode("text")), 2, 1)


def test_wait_returns_the_channels_and_descriptors_that_are_ready(linked, endpoint):
    sender, receiver = linked(queue_limit=1)
    ours, theirs = socket.socketpair()
    with tokenwire.bind("pull", f"{endpoint}-quiet") as quiet, ours, theirs:
        waited = [quiet, receiver, ours]
        assert tokenwire.wait(waited, 0) == tokenwire.wait(waited, 0.01) == []
        assert tokenwire.wait([sender]) == [sender]

        threading.Timer(0.01, sender.send, ["job"]).start()
        assert tokenwire.wait(waited, 30) == [receiver]
        assert tokenwire.wait([sender], 0.01) == []
        theirs.send(b"!")
        assert tokenwire.wait(waited) == [receiver, ours]

        threading.Timer(0.01, receiver.recv).start()
        assert tokenwire.wait([sender], 30) == [sender]
        threading.Timer(0.01, quiet.close).start()
        assert tokenwire.wait([quiet], 30) == [quiet]


def test_threads_share_a_channel_and_closing_ends_their_waits(linked):
    sender, receiver = linked()
    got = []

    def read():
        while True:
            got.append(receiver.recv())

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        readers = [threads.submit(read) for _ in range(3)]
        list(threads.map(sender.send, range(3000)))
        eventually(lambda: len(got) == 3000)
        receiver.close()
        assert ["closed" in str(reader.exception(30)) for reader in readers] == [True] * 3
    assert sorted(got) == list(range(3000))


def test_a_signal_reaches_its_handler_during_a_wait(linked):
    _, receiver = linked()
    stock = signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(ZeroDivisionError):
            receiver.recv(30)
    finally:
        signal.signal(signal.SIGALRM, stock)


def test_a_forked_child_is_told_whose_a_channel_is_and_leaves_its_parents_alone(linked):
    sender, receiver = linked()
    if (pid := os.fork()) == 0:
        try:
            sender.send("from the child")
        except ValueError as error:
            os._exit(len(mapped_files("ring")) + ("forked child" not in str(error)))
        os._exit(99)
    assert os.waitpid(pid, 0)[1] == 0
    before = _stats.own().linked
    sender.send("from the parent")
    assert (receiver.recv(30), _stats.own().linked) == ("from the parent", before + 1)


@LOOPS
def test_tasks_are_woken_and_a_cancelled_one_loses_nothing(linked, run):
    sender, receiver = linked()

    async def main():
        got = []
        for number in range(0, 200, 2):
            tasks = [asyncio.create_task(receiver.async_recv(30)) for _ in range(3)]
            await asyncio.sleep(0)
            await sender.async_send(number)
            await sender.async_send(number + 1)
            for _ in range(number // 2 % 2):
                await asyncio.sleep(0)
            tasks.pop(0).cancel()
            got += await asyncio.gather(*tasks)
        with pytest.raises(TimeoutError):
            await receiver.async_recv(0.01)
        waiting = asyncio.create_task(receiver.async_recv())
        await asyncio.sleep(0)
        receiver.close()
        with pytest.raises(ValueError, match="closed"):
            await waiting
        return got

    assert sorted(run(main())) == list(range(200))


@LOOPS
def test_a_close_from_another_thread_wakes_the_tasks(linked, run):
    _, receiver = linked()

    async def main():
        tasks = [asyncio.create_task(receiver.async_recv()) for _ in range(3)]
        await asyncio.sleep(0)
        threading.Timer(0.01, receiver.close).start()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert list(map(str, run(main()))) == ["the channel is closed"] * 3


@LOOPS
def test_a_message_wakes_one_of_many_tasks(linked, run):
    sender, receiver = linked()
    steps = 0

    @types.coroutine
    def counted(coroutine):
        nonlocal steps
        with contextlib.suppress(StopIteration):
            while True:
                steps += 1
                yield coroutine.send(None)

    async def receive():
        await counted(receiver.async_recv())

    async def main():
        tasks = [asyncio.create_task(receive()) for _ in range(200)]
        await asyncio.sleep(0.01)
        for count in range(1, 201):
            sender.send(None)
            while sum(task.done() for task in tasks) < count:
                await asyncio.sleep(0)

    run(main())
    assert steps < 3 * 200


@LOOPS
def test_async_sends_wait_their_turn(channel, run):
    sender = channel("bind", "push", queue_limit=2)

    async def main():
        with pytest.raises(TimeoutError):
            await sender.async_send("unheard", 0.01)
        sends = [asyncio.create_task(sender.async_send([i, FILLER])) for i in range(60)]
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError):
            await sender.async_send("behind them", 0.01)
        receiver = channel("connect", "pull", queue_limit=2)
        got = [(await receiver.async_recv(30))[0] for _ in sends]
        await asyncio.gather(*sends)
        return got

    assert run(main()) == list(range(60))


def test_an_empty_poll_and_an_idle_wait_make_no_system_calls(endpoint, tmp_path):
    script = f"""
import itertools, os, tokenwire
out, jobs = tokenwire.bind("push", {endpoint!r}), tokenwire.connect("pull", {endpoint!r})
for _ in range(20):
    out.send(None), jobs.recv()
os.getppid()
for _ in itertools.repeat(None, 20_000):  # range would make ints, for which ASan maps new memory
    jobs._link.receive(0)
jobs._link.receive(500)
os.getppid()
"""
    log = tmp_path / "calls"
    subprocess.run(["strace", "-o", log, sys.executable, "-c", script], check=True)
    assert len(log.read_text().split("getppid")[-2].splitlines()) < 20


def test_a_user_whom_the_endpoint_refuses_is_refused_a_link(linked, endpoint):
    if os.geteuid():
        pytest.skip("it needs root")
    linked(queue_limit=9)  # which the receiver tells to each sender that it admits
    name = f"tokenwire.2.1.{os.stat(endpoint[6:]).st_dev:x}.{os.stat(endpoint[6:]).st_ino:x}."
    with open("/proc/net/unix") as table:
        address = next(line.split()[-1] for line in table if name in line).replace("@", "\0")

    def is_admitted(user):
        if (pid := os.fork()) == 0:
            told = 99
            try:
                os.seteuid(user)
                stranger = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                stranger.settimeout(30)
                stranger.connect(address)
                told = int.from_bytes(stranger.recv(8), "little")
            finally:
                os._exit(told)
        return {9: True, 0: False}[os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]

    os.chmod(endpoint[6:], 0o755)
    assert (is_admitted(0), is_admitted(4321)) == (True, False)
    os.chmod(endpoint[6:], 0o777)
    assert is_admitted(4321)


def test_a_recording_has_each_frame_with_its_buffers(linked, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_RECORD", str(tmp_path))
    sender, receiver = linked()
    array = np.arange(1 << 15)
    sender.send(array)
    receiver.recv(30)
    (path,) = tmp_path.glob("*.twr")
    assert path.read_bytes().count(array.tobytes()) == 2


def test_keys_protect_a_channel_on_tcp(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    for name in ("ours", "theirs"):
        subprocess.run([sys.executable, "-m", "tokenwire", "keygen", tmp_path / name], check=True)
    monkeypatch.setenv("TOKENWIRE_CURVE", str(tmp_path / "ours"))
    with tokenwire.bind("pull", endpoint) as jobs, tokenwire.connect("push", endpoint) as out:
        out.send(Job("secret"))
        assert jobs.recv(30) == Job("secret")
        monkeypatch.setenv("TOKENWIRE_CURVE", str(tmp_path / "theirs"))
        with tokenwire.connect("pull", endpoint) as stranger, pytest.raises(OSError, match="keys"):
            stranger.recv(30)


def test_mistakes_are_named(channel, endpoint, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for error, words, call in [
        (ValueError, "'push' or 'pull'", lambda: tokenwire.bind("pub", endpoint)),
        (
            ValueError,
            "would delete a file",
            lambda: tokenwire.bind("pull", f"ipc://{tmp_path}/notes"),
        ),
        (OSError, "cannot connect to nowhere", lambda: tokenwire.connect("pull", "nowhere")),
        (ValueError, "queue's limit", lambda: channel("connect", "pull", queue_limit=-1)),
        (ValueError, "timeout must be", lambda: channel("connect", "pull").recv(-1)),
        (TimeoutError, "no message came", lambda: channel("connect", "pull").recv(0)),
        (TypeError, "pass its endpoint", lambda: pickle.dumps(channel("connect", "pull"))),
        (TypeError, "cannot send", lambda: channel("connect", "pull").send(1)),
        (TypeError, "cannot receive", lambda: channel("connect", "push").recv()),
    ]:
        with pytest.raises(error, match=words):
            call()
