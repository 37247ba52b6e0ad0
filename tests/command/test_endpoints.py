"""tap and replay."""

import contextlib
import signal
import time

import numpy as np
import pytest
import zmq

import tokenwire

from .support import (
    SCHEMA,
    SENT,
    STOCK,
    abort,
    decode,
    encode,
    entry,
    join,
    objects,
    recording,
    run,
    split,
    start,
)


@pytest.fixture
def bind(tmp_path_factory):
    """A bound socket, and its endpoint."""
    context = zmq.Context()
    sockets = []

    def bind(kind):
        socket = context.socket(kind)
        sockets.append(socket)
        socket.rcvtimeo = socket.sndtimeo = 20_000
        socket.bind(f"ipc://{tmp_path_factory.mktemp('s')}/s")
        return socket, socket.last_endpoint.decode()

    yield bind
    context.destroy(linger=0)


@pytest.fixture
def tap(bind):
    """Start a tap. Gives the sockets at its two ends, and the process."""
    with contextlib.ExitStack() as stack:

        def tap(*args):
            (sender, source), (receiver, target) = bind(zmq.PUSH), bind(zmq.PULL)
            process = stack.enter_context(start("tap", *SCHEMA, *args, source, target))
            stack.callback(process.kill)
            return sender, receiver, process

        yield tap


def stop(process, status=0):
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    assert process.returncode == status, errors
    return output, errors.decode()


def pass_through(sender, receiver, frames):
    for frame in frames:
        sender.send(frame)
    assert [receiver.recv() for _ in frames] == frames


def test_a_tap_forwards_frames_unchanged_and_prints_them(tap):
    sender, receiver, process = tap()
    pass_through(sender, receiver, split(STOCK.read_bytes()))
    assert objects(stop(process)[0]) == decode(*SCHEMA, STOCK)


def test_a_tap_forwards_what_it_cannot_read_or_does_not_show(tap):
    sender, receiver, process = tap("--rid=b")
    a, b = encode(abort("a"), abort("b"))
    pass_through(sender, receiver, [a, b"\xc1", b])
    sender.send_multipart([a, a])
    assert receiver.recv_multipart() == [a, a]
    output, errors = stop(process, status=1)
    assert [message["rid"] for message in objects(output)] == ["b"]
    assert "frame 1 " in errors


def test_a_tap_ends_quietly_when_its_reader_does(tap):
    sender, receiver, process = tap()
    process.stdout.close()
    pass_through(sender, receiver, encode(abort("a")))
    assert process.wait(timeout=60) == 0
    assert process.stderr.read() == b""


def test_a_tap_records_privately_and_with_the_schema(tap, tmp_path):
    path = tmp_path / "hop.twr"
    sender, receiver, process = tap("--record", path)
    pass_through(sender, receiver, split(STOCK.read_bytes()))
    stop(process)
    assert decode(path) == decode(*SCHEMA, STOCK)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_tap_records_a_large_array_whole(tap, tmp_path, monkeypatch):
    monkeypatch.setenv("SGLANG_USE_PICKLE_IPC", "0")
    sender, receiver, process = tap("--record", tmp_path / "hop.twr")
    array = np.arange(2**18)
    tokenwire.sock_send(sender, array)
    assert np.array_equal(tokenwire.sock_recv(receiver), array)
    stop(process)

    run("replay", receiver.last_endpoint.decode(), tmp_path / "hop.twr")
    assert np.array_equal(tokenwire.Codec([np.ndarray]).decode(receiver.recv()), array)


def test_no_file_is_overwritten(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "notes"
    path.write_text("mine")
    ends = [f"ipc://{path}.in", f"ipc://{path}.out"]
    assert "File exists" in run("tap", *SCHEMA, "--record", path, *ends, status=1).stderr
    assert "would delete a file" in run("replay", f"@ipc://{path}", STOCK, status=1).stderr
    assert path.read_text() == "mine"


def test_replay_sends_the_bytes_and_needs_no_schema(bind):
    receiver, endpoint = bind(zmq.PULL)
    frames = split(STOCK.read_bytes())
    assert f"sent {len(frames)} frames" in run("replay", endpoint, STOCK).stderr
    assert [receiver.recv() for _ in frames] == frames


def test_replay_filters_and_converts(bind):
    receiver, endpoint = bind(zmq.PULL)
    stream = join(*encode(abort("a"), abort("b")))
    run("replay", *SCHEMA, "--rid=b", "--transport=native", endpoint, stdin=stream)
    assert [receiver.recv()] == encode(abort("b"), transport="native")


def test_replay_can_bind(tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('s')}/s"
    with zmq.Context() as context, context.socket(zmq.PULL) as receiver:
        receiver.rcvtimeo = 20_000
        receiver.connect(endpoint)
        run("replay", f"@{endpoint}", STOCK)
        assert receiver.recv() == split(STOCK.read_bytes())[0]


def test_replay_keeps_the_pace_unless_told_not_to(bind):
    receiver, endpoint = bind(zmq.PULL)
    started = time.monotonic()
    run("replay", endpoint, stdin=recording(entry(SENT, 0, b"a"), entry(SENT, 300, b"b")))
    assert time.monotonic() - started >= 0.3

    a_day_apart = recording(entry(SENT, 0, b"c"), entry(SENT, 86_400_000, b"d"))
    run("replay", "--fast", endpoint, stdin=a_day_apart)
    assert sorted(receiver.recv() for _ in range(4)) == [b"a", b"b", b"c", b"d"]


def test_replay_fails_if_nobody_listens(tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('s')}/s"
    assert "no peer" in run("replay", "--timeout=0", endpoint, STOCK, status=1).stderr
