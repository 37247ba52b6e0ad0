"""TOKENWIRE_CURVE in channels and the command, and `tokenwire keygen`."""

import contextlib
import shutil
import socket
import subprocess

import pytest
import zmq
import zmq.auth

import tokenwire
from dev.server import free_port
from tests.command.support import SCHEMA, abort, encode, join, run, start

from .keys import FLAWS, PATIENCE_MS, STRANGERS, client, keygen, save_as_on_windows
from .peer import numbered

ANY_PORT = "@tcp://127.0.0.1:*"
SOME = range(100)


def frame(number):
    return tokenwire.Codec([type(numbered(0))]).encode(numbered(number))


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_keygen_makes_private_certificates_that_pyzmq_reads(keys, tmp_path):
    assert {path.stat().st_mode & 0o777 for path in keys.rglob("*.key*")} == {0o600}
    assert keys.stat().st_mode & 0o777 == 0o700
    public = set()
    for folder in (keys, keygen(tmp_path / "more")):
        for name in ("server", "client"):
            key, secret = zmq.auth.load_certificate(folder / f"{name}.key_secret")
            assert zmq.auth.load_certificate(folder / f"{name}.key") == (key, None)
            assert zmq.curve_public(secret) == key
            public.add(key)
        assert list(zmq.auth.load_certificates(folder / "allowed")) == [key]
    assert len(public) == 4


def test_keygen_replaces_nothing_and_leaves_no_half_of_a_folder(keys):
    for name in ("client.key", "client.key_secret"):
        (keys / name).unlink()
    before = contents(keys)
    assert "server.key_secret: File exists" in run("keygen", keys, status=1).stderr
    assert contents(keys) == before


@pytest.mark.parametrize("binder", ["send", "receive"])
@pytest.mark.parametrize(("binds", "connects"), [("c", "c"), ("c", "python"), ("python", "c")])
def test_peers_with_the_keys_talk(peer, keys, binder, binds, connects):
    other = "send" if binder == "receive" else "receive"
    ends = {binder: peer(binds, binder, ANY_PORT, keys=keys)}
    ends[other] = peer(connects, other, ends[binder].endpoint, keys=keys)
    ends["send"].send(SOME)
    ends["receive"].expect(SOME)


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_stranger_delivers_nothing(peer, keys, stranger):
    receiver = peer("c", "receive", ANY_PORT, keys=keys)
    with (
        client(zmq.PUSH, receiver.endpoint, keys, stranger, frame(666)),
        client(zmq.PUSH, receiver.endpoint, keys, frame=frame(1)),
    ):
        receiver.expect([1])


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_stranger_receives_nothing_and_costs_no_message(peer, keys, stranger):
    sender = peer("c", "send", ANY_PORT, keys=keys)
    sender.send(SOME)
    with client(zmq.PULL, sender.endpoint, keys, stranger) as thief:
        peer("c", "receive", sender.endpoint, keys=keys).expect(SOME)
        assert not thief.poll(0)


@pytest.mark.parametrize("has_keys", [False, True])
def test_a_client_tells_another_server_nothing(peer, keys, has_keys):
    with zmq.Context() as context, context.socket(zmq.PULL) as impostor:
        if has_keys:
            impostor.curve_secretkey, impostor.curve_server = zmq.curve_keypair()[1], True
        with impostor.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            impostor.bind(ANY_PORT[1:])
            peer("c", "send", impostor.last_endpoint.decode(), keys=keys).send(SOME)
            assert monitor.poll(PATIENCE_MS)
            impostor.disable_monitor()
        assert not impostor.poll(0)


@pytest.mark.parametrize("protected", [False, True])
def test_only_without_keys_can_the_bytes_on_the_wire_be_read(peer, keys, protected):
    keys = keys if protected else None
    receiver = peer("c", "receive", ANY_PORT, keys=keys)
    seen = bytearray()
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        peer("c", "send", f"tcp://127.0.0.1:{relay.getsockname()[1]}", keys=keys).send([12345678])
        near = stack.enter_context(relay.accept()[0])
        port = int(receiver.endpoint.rpartition(":")[2])
        far = stack.enter_context(socket.create_connection(("127.0.0.1", port)))

        def has_arrived():
            for source, target in ((near, far), (far, near)):
                with contextlib.suppress(BlockingIOError):
                    seen.extend(data := source.recv(2**16, socket.MSG_DONTWAIT))
                    target.sendall(data)
            return receiver.numbers()

        receiver.wait_for(has_arrived)
    assert (b"12345678" not in seen) == protected


def test_a_client_is_added_and_removed_while_the_server_runs(peer, keys, tmp_path):
    receiver = peer("c", "receive", ANY_PORT, keys=keys)
    endpoint, frontend, entry = receiver.endpoint, tmp_path / "frontend", keys / "allowed/front.key"
    run("keygen", "--client", frontend)
    assert set(contents(frontend)) == {"client.key", "client.key_secret"}
    shutil.copy(keys / "server.key", frontend)
    shutil.copy(frontend / "client.key", entry)
    (keys / "allowed/damaged.key").touch()

    peer("c", "send", endpoint, keys=frontend).send(SOME)
    receiver.expect(SOME)
    entry.unlink()
    with client(zmq.PUSH, endpoint, frontend, "its key has been removed", frame(666)):
        receiver.expect(SOME)


def test_keys_that_were_saved_on_windows_still_work(peer, keys):
    save_as_on_windows(keys)
    receiver = peer("c", "receive", ANY_PORT, keys=keys)
    peer("c", "send", receiver.endpoint, keys=keys).send(SOME)
    receiver.expect(SOME)


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_in_the_folder_is_an_error_that_names_the_file(peer, keys, flaw):
    name, damage, words = FLAWS[flaw]
    listener = peer("c", "receive", ANY_PORT).endpoint
    damage(keys / name)
    is_clients = name in ("client.key_secret", "server.key")
    refused = peer("c", "send", listener if is_clients else ANY_PORT, keys=keys)
    assert refused.process.wait(timeout=60) == 1
    assert words in refused.endpoint.partition(str(keys / name))[2]


def test_a_channel_does_not_bind_over_a_file(peer, tmp_path_factory):
    (path := tmp_path_factory.mktemp("s") / "notes").write_text("mine")
    assert "would delete a file" in peer("c", "receive", f"@ipc://{path}").endpoint
    assert path.read_text() == "mine"


def test_a_setting_that_would_protect_nothing_is_an_error(peer, keys, tmp_path):
    for folder in ("", tmp_path / "absent"):
        assert "must name a key folder" in peer("c", "receive", ANY_PORT, keys=folder).endpoint
    assert "protects tcp://, and not" in peer("c", "send", "@ws://127.0.0.1:*", keys=keys).endpoint


@pytest.fixture
def command(keys, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_CURVE", str(keys))
    with contextlib.ExitStack() as stack:

        def command(*args):
            stack.callback(stack.enter_context(start(*args, stdout=subprocess.DEVNULL)).kill)

        yield command


def test_replay_tap_and_a_router_use_the_keys(command, keys):
    tapped, routed, out = (f"tcp://127.0.0.1:{free_port()}" for _ in range(3))
    command("route", "requests", *SCHEMA, "--from", routed, "--to", out)
    command("tap", *SCHEMA, f"@{tapped}", routed)
    ours, theirs = encode(abort("ours"), abort("theirs"), transport="pickle")
    for stranger in STRANGERS:
        for endpoint in (tapped, routed):
            with client(zmq.PUSH, endpoint, keys, stranger, theirs):
                pass

    with client(zmq.PULL, out, keys) as receiver:
        run("replay", "--timeout=60", tapped, stdin=join(ours))
        assert receiver.recv() == ours


@pytest.fixture(params=["a key that is not allowed", "another server's key"])
def refusing_server(request, peer, keys, tmp_path):
    theirs = keygen(tmp_path / "theirs")
    if request.param == "a key that is not allowed":
        shutil.copy(keys / "server.key_secret", theirs)
    return peer("c", "receive", ANY_PORT, keys=theirs).endpoint


@pytest.mark.parametrize("role", ["send", "receive"])
def test_a_channel_that_is_refused_says_so_and_sends_nothing(peer, keys, refusing_server, role):
    if role == "receive":  # whose peer must be one that sends
        refusing_server = peer("c", "send", ANY_PORT, keys=keys.with_name("theirs")).endpoint
    refused = peer("c", role, refusing_server, keys=keys)
    refused.send([1])
    refused.wait_for(lambda: any("check the keys" in line for line in refused.remarks()))
    assert refused.numbers() == []


def test_so_does_the_command(command, refusing_server, ipc):
    frames = join(*encode(abort("r")))
    replayed = run("replay", "--timeout=60", refusing_server, stdin=frames, status=1).stderr
    assert "check the keys" in replayed
    assert "sent 1" not in replayed
    for words in (
        ["tap", refusing_server, ipc],
        ["route", "dp", "--from", refusing_server, "--to", ipc],
    ):
        assert "check the keys" in run(*words, *SCHEMA, status=1).stderr


def test_a_router_does_not_start_with_a_flawed_folder(command, keys):
    (keys / "allowed/client.key").unlink()
    done = run("route", "outputs", *SCHEMA, "--from", ANY_PORT[1:], status=1)
    assert "allowed has no *.key file" in done.stderr
