"""A disk that fills, as a limit on the size of files, ends a recording and not the traffic."""

import contextlib
import resource
import signal

import pytest
import zmq

from tests.command.support import SCHEMA, abort, encode, objects, run, start

ROOM = 300_000
RIDS = [f"{number:04}" * 500 for number in range(300)]


@contextlib.contextmanager
def room_for(size):
    """For this process, and for those that it starts meanwhile."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def assert_holds_the_first_messages(recording):
    done = run("decode", recording, status=1)
    rids = [message["rid"] for message in objects(done.stdout)]
    assert 0 < len(rids) < len(RIDS)
    assert rids == RIDS[: len(rids)]
    assert "cut" in done.stderr


def test_a_tap_goes_on_forwarding(ipc, tmp_path):
    frames = encode(*map(abort, RIDS))
    with zmq.Context() as context, contextlib.ExitStack() as stack:
        sender, receiver = (stack.enter_context(context.socket(k)) for k in (zmq.PUSH, zmq.PULL))
        sender.linger, receiver.rcvtimeo = 0, 60_000
        sender.connect(ipc)
        receiver.bind(f"{ipc}2")
        with room_for(ROOM):
            tap = start("tap", *SCHEMA, "--record", tmp_path / "hop.twr", f"@{ipc}", f"{ipc}2")
        stack.callback(tap.kill)
        for frame in frames:
            sender.send(frame)
        assert [receiver.recv() for _ in frames] == frames
        tap.send_signal(signal.SIGINT)
        errors = tap.communicate(timeout=60)[1].decode()

    assert (tap.returncode, errors.count("cannot write the recording")) == (1, 1)
    assert_holds_the_first_messages(tmp_path / "hop.twr")


def test_a_recording_that_cannot_begin_leaves_no_file(ipc, tmp_path):
    with room_for(100):
        done = run("tap", *SCHEMA, "--record", tmp_path / "a.twr", f"@{ipc}", f"{ipc}2", status=1)
    assert "cannot write the recording" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", ["pickle", "native"])
def test_sglang_goes_on_serving(use, mode, connect, tmp_path, caplog):
    from sglang.srt.managers import io_struct

    use(mode, TOKENWIRE_RECORD=str(tmp_path))
    sender, receiver = connect()
    with room_for(ROOM):
        for rid in RIDS:
            io_struct.sock_send(sender, io_struct.AbortReq(rid=rid))
    assert [io_struct.sock_recv(receiver).rid for _ in RIDS] == RIDS

    (warning,) = caplog.messages
    assert "stops recording" in warning
    assert_holds_the_first_messages(tmp_path)
