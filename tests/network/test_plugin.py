"""TOKENWIRE_CURVE inside SGLang, on the sockets that its own functions make."""

import asyncio
import contextlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import zmq
import zmq.asyncio
import zmq.auth.thread
from sglang.srt.managers import io_struct, load_snapshot
from sglang.srt.utils import network

import _tokenwire_hook
from dev.server import free_port
from tokenwire import _core
from tokenwire.sglang._attach import _doctor
from tokenwire.sglang._messages import _curve

from .keys import FLAWS, PATIENCE_MS, STRANGERS, client, keygen, save_as_on_windows

ANY_PORT = "tcp://127.0.0.1:*"
PING = io_struct.AbortReq(rid="r")


@pytest.fixture
def protect(use, keys):
    yield lambda mode="native": use(mode, TOKENWIRE_CURVE=str(keys))
    os.environ.pop("TOKENWIRE_CURVE", None)


@pytest.fixture
def context():
    context = zmq.Context()
    context.rcvtimeo = context.sndtimeo = PATIENCE_MS
    yield context
    context.destroy(linger=0)


def pair(context):
    port, receiver = network.get_zmq_socket_on_host(context, zmq.PULL)
    return network.get_zmq_socket(context, zmq.PUSH, f"tcp://127.0.0.1:{port}", False), receiver


@pytest.mark.parametrize("mode", ["pickle", "off", "compat", "native"])
def test_in_every_mode_only_a_peer_with_the_keys_delivers(protect, mode, keys, context, caplog):
    protect(mode)
    sender, receiver = pair(context)
    for stranger in STRANGERS:
        with client(zmq.PUSH, receiver.last_endpoint.decode(), keys, stranger, b"junk"):
            pass
    io_struct.sock_send(sender, PING)
    assert io_struct.sock_recv(receiver) == PING
    assert not receiver.poll(0)
    assert set(caplog.messages) == {"refused a client at 127.0.0.1: its key is not allowed"}


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_stranger_receives_nothing(protect, keys, context, stranger):
    protect()
    sender = network.get_zmq_socket(context, zmq.PUSH, ANY_PORT, True)
    endpoint = sender.last_endpoint.decode()
    with client(zmq.PULL, endpoint, keys, stranger), client(zmq.PULL, endpoint, keys) as receiver:
        for _ in range(4):  # two peers would take turns
            io_struct.sock_send(sender, PING)
            assert io_struct.sock_recv(receiver) == PING


def test_c_and_an_asyncio_socket_of_sglang_talk_both_ways(protect, peer, keys, context):
    async def relay():
        shadow = zmq.asyncio.Context.shadow(context.underlying)
        with (
            network.get_zmq_socket(shadow, zmq.PULL, ANY_PORT, True) as source,
            network.get_zmq_socket(shadow, zmq.PUSH, receiver.endpoint, False) as target,
        ):
            peer("c", "send", source.last_endpoint.decode(), keys=keys).send([7])
            await target.send(await asyncio.wait_for(source.recv(), 60))

    protect()
    receiver = peer("c", "receive", "@" + ANY_PORT, keys=keys)
    asyncio.run(relay())
    receiver.expect([7])


def test_a_socket_that_sglang_opens_by_hand_is_protected(protect, context):
    protect()
    listener = network.get_zmq_socket(context, zmq.PULL, ANY_PORT, True)
    writer = load_snapshot.ZmqLoadSnapshotWriter(listener.last_endpoint.decode(), 1, 0)
    with contextlib.closing(writer):
        assert writer._socket.mechanism == zmq.CURVE


def test_other_sockets_are_left_alone_and_a_feed_for_outsiders_says_so(
    protect, context, ipc, caplog
):
    from sglang.srt.observability.forward_pass_metrics import _FpmPublisherThread

    protect()
    local, own = network.get_zmq_socket(context, zmq.PULL, ipc, True), context.socket(zmq.PULL)
    own.bind(ANY_PORT)
    feed = _FpmPublisherThread(ANY_PORT, "worker", 0)
    mechanisms = {socket.mechanism for socket in (local, own, feed._pub)}
    feed.shutdown()
    assert mechanisms == {zmq.NULL}
    assert f"TOKENWIRE_CURVE does not cover {ANY_PORT}" in caplog.text


def test_a_forked_process_has_a_zap_handler_of_its_own(protect, keys, context):
    def serve():
        socket = network.get_zmq_socket(zmq.Context(), zmq.REP, endpoint, True)
        socket.send(socket.recv())
        socket.recv()

    protect()
    parents = pair(context)
    endpoint = f"tcp://127.0.0.1:{free_port()}"
    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    try:
        with client(zmq.REQ, endpoint, keys, "a key that is not allowed", b"theirs"):
            pass
        with client(zmq.REQ, endpoint, keys, frame=b"ours") as socket:
            assert socket.recv() == b"ours"
    finally:
        child.kill()
        child.join()
    io_struct.sock_send(parents[0], PING)
    assert io_struct.sock_recv(parents[1]) == PING


def threads_named(name):
    found = set()
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            if (task / "comm").read_text().strip() == name:
                found.add(task.name)
    return found


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_context_that_is_dropped_takes_its_one_zap_handler_with_it(protect):
    protect()
    before, context = threads_named("tokenwire-zap"), zmq.Context()
    for _ in range(2):
        network.get_zmq_socket(context, zmq.PULL, ANY_PORT, True).close()
    (handler,) = threads_named("tokenwire-zap") - before
    del context
    wait_until(lambda: handler not in threads_named("tokenwire-zap"))


@pytest.mark.parametrize("ends", ["socket", "context"])
def test_the_wait_for_an_absent_server_ends_with_the_socket(protect, context, ends):
    protect()
    before = set(threading.enumerate())
    socket = network.get_zmq_socket(context, zmq.PUSH, f"tcp://127.0.0.1:{free_port()}", False)
    (watcher,) = set(threading.enumerate()) - before
    (socket.close if ends == "socket" else context.destroy)(0)
    wait_until(lambda: not watcher.is_alive())


@pytest.mark.parametrize("last", ["pass", "atexit.register(context.destroy, 0)", "os.fork()"])
def test_a_process_exits_cleanly_while_its_threads_check_keys(keys, last):
    program = f"""
import atexit, os, zmq
from tokenwire.sglang._messages import _curve

context, folder = zmq.Context(), _curve.checked_folder()
server, client, early = (context.socket(kind) for kind in (zmq.PULL, zmq.PUSH, zmq.PUSH))
_curve._bind(zmq.Socket.bind, server, "{ANY_PORT}", folder)
_curve._connect(zmq.Socket.connect, client, server.last_endpoint.decode(), folder)
_curve._connect(zmq.Socket.connect, early, "tcp://127.0.0.1:{free_port()}", folder)
{last}
"""
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", program],
        env=os.environ | {"TOKENWIRE_CURVE": str(keys)},
        capture_output=True,
        timeout=PATIENCE_MS / 1000,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_context_with_another_handler_is_refused(protect, context):
    protect()
    theirs = zmq.auth.thread.ThreadAuthenticator(context)
    theirs.start()
    try:
        with pytest.raises(ValueError, match="has another ZAP handler"):
            pair(context)
    finally:
        theirs.stop()


def test_so_is_one_whose_handler_would_not_check_addresses(protect, context):
    protect()
    with context.socket(zmq.PULL) as socket:  # as a channel in C does
        _core.secure(_curve.checked_folder(), context.underlying, socket.underlying, True, ANY_PORT)
    with pytest.raises(ValueError, match="has another ZAP handler"):
        pair(context)


def test_a_transport_that_keys_cannot_protect_is_refused(protect, context):
    protect()
    with pytest.raises(ValueError, match="protects tcp://, and not ws://"):
        network.get_zmq_socket(context, zmq.PULL, "ws://127.0.0.1:*", True)


@pytest.mark.skipif(not hasattr(network, "restrict_zmq_peers"), reason="not in this release")
@pytest.mark.parametrize(("address", "stranger"), [("127.0.0.1", None), ("192.0.2.1", "elsewhere")])
def test_sglangs_list_of_addresses_applies_as_well(protect, keys, context, address, stranger):
    protect()
    os.environ["SGLANG_ZMQ_ALLOWED_PEERS"] = address
    try:
        receiver = network.get_zmq_socket(context, zmq.PULL, ANY_PORT, True)
    finally:
        network._zmq_authenticators.clear()
    endpoint = receiver.last_endpoint.decode()
    with (
        client(zmq.PUSH, endpoint, keys, "a key that is not allowed", b"theirs"),
        client(zmq.PUSH, endpoint, keys, stranger, b"ours"),
    ):
        assert not receiver.poll(0) if stranger else receiver.recv() == b"ours"


def test_keys_that_were_saved_on_windows_still_work(protect, keys, context):
    save_as_on_windows(keys)
    protect()
    sender, receiver = pair(context)
    io_struct.sock_send(sender, PING)
    assert io_struct.sock_recv(receiver) == PING


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_in_the_folder_stops_the_start_and_names_the_file(protect, keys, flaw):
    name, damage, words = FLAWS[flaw]
    damage(keys / name)
    with pytest.raises(ValueError, match="TOKENWIRE_CURVE") as raised:
        protect("pickle")
    assert words in str(raised.value).partition(str(keys / name))[2]
    assert _doctor.examine().error == str(raised.value)


@pytest.mark.parametrize(
    ("name", "words"),
    [("server.key", "is not the key of server"), ("allowed/client.key", "lacks the key of client")],
)
def test_a_folder_with_which_sglang_could_not_reach_itself_is_refused(protect, keys, name, words):
    (keys / name).write_text(f'public-key = "{zmq.curve_keypair()[0].decode()}"')
    with pytest.raises(ValueError, match=words):
        protect()


@pytest.fixture(params=["a key that is not allowed", "another server's key"])
def wrong_keys(request, keys, tmp_path):
    """A server's folder that does not go with `keys`."""
    theirs = keygen(tmp_path / "theirs")
    if request.param == "a key that is not allowed":
        shutil.copy(keys / "server.key_secret", theirs)
    return theirs


def test_a_refusal_is_an_error_that_mentions_keys(protect, peer, wrong_keys, context):
    protect()
    server = peer("c", "receive", "@" + ANY_PORT, keys=wrong_keys)
    with pytest.raises(ConnectionRefusedError, match="check the keys"):
        network.get_zmq_socket(context, zmq.PUSH, server.endpoint, False)


def test_so_is_one_by_a_server_that_starts_later(protect, peer, wrong_keys, context, caplog):
    protect()
    endpoint = f"tcp://127.0.0.1:{free_port()}"
    sender = network.get_zmq_socket(context, zmq.PUSH, endpoint, False)
    peer("c", "receive", f"@{endpoint}", keys=wrong_keys).wait_for(lambda: "keys" in caplog.text)
    with pytest.raises(ConnectionRefusedError, match="check the keys"):
        io_struct.sock_send(sender, PING)


def test_no_hook_stops_the_start(protect, monkeypatch):
    monkeypatch.setattr(_tokenwire_hook, "started", False)
    with pytest.raises(RuntimeError, match="would not be protected"):
        protect()


def test_the_hook_obeys_the_setting_when_no_other_is_set(tmp_path):
    (tmp_path / "sglang/srt/managers").mkdir(parents=True)
    (tmp_path / "sglang/__init__.py").touch()
    (tmp_path / "sglang/srt/managers/io_struct.py").touch()
    done = subprocess.run(
        [sys.executable, "-c", "import sglang.srt.managers.io_struct"],
        env=os.environ | {"TOKENWIRE_CURVE": ""},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "TOKENWIRE_CURVE must name a key folder, not ''" in done.stderr
