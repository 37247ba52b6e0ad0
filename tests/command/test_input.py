"""What decode, audit, stats and replay share: files, folders, limits, and what cannot be read."""

import gzip
import os
import pickle
import resource
import struct
import subprocess

import msgspec
import psutil
import pytest
import zmq

from .support import (
    FULL,
    SCHEMA,
    SENT,
    abort,
    decode,
    encode,
    entry,
    join,
    lines,
    objects,
    recording,
    report,
    run,
    split,
    start,
)

FRAME = msgspec.msgpack.encode(["AbortReq", "a", None, False, None, None])
GOOD = entry(SENT, 1, FRAME)
WHOLE = recording(GOOD)


def with_length(change):
    return WHOLE + struct.pack("<I", len(FRAME) + change) + GOOD[4:] + GOOD


UNREADABLE = {
    "cut tail": ("b.twr", WHOLE + GOOD[:-2], "cut short"),
    "cut head": ("b.twr", WHOLE[:9], "cut short"),
    "zeros": ("b.twr", WHOLE + bytes(99), "cut short"),
    "long length": ("b.twr", with_length(1000), "cut short"),
    "short length": ("b.twr", with_length(-1), "frame 2 at offset"),
    "absurd length": ("b.twr", with_length(2**31), "over the limit"),
    "size cap": ("b.twr", WHOLE + entry(FULL), "size cap"),
    "empty": ("b.twr", b"", "not a recording"),
    "damaged start": ("b.twr", b"X" + WHOLE[1:], "b.twr: frame 0"),
    "damaged schema": ("b.twr", recording(GOOD, schema=b"{"), "bad JSON"),
    "compressed": ("b.twr.gz", gzip.compress(WHOLE), "b.twr.gz is not read"),
}


@pytest.fixture(params=UNREADABLE)
def damaged(request, tmp_path):
    """A folder with a whole recording and one that is not, and the words that name the cause."""
    name, data, cause = UNREADABLE[request.param]
    (tmp_path / "a.twr").write_bytes(WHOLE)
    (tmp_path / name).write_bytes(data)
    return tmp_path, cause


def test_what_is_unread_fails_every_command_and_the_rest_is_read(damaged):
    folder, cause = damaged
    assert report("audit", folder / "a.twr")["verdict"] == "clean"
    assert report("audit", folder, status=1)["verdict"] == "incomplete"
    assert report("stats", folder, status=1)["types"][0]["type"] == "AbortReq"
    done = run("decode", folder, status=1)
    assert objects(done.stdout)[0]["rid"] == "a"
    assert cause in done.stderr

    with zmq.Context() as context, context.socket(zmq.PULL) as peer:
        peer.rcvtimeo = 60_000
        peer.bind(f"ipc://{folder}/peer")
        assert cause in run("replay", "--fast", f"ipc://{folder}/peer", folder, status=1).stderr
        assert peer.recv() == FRAME


def test_a_file_that_cannot_be_opened_makes_an_audit_incomplete(tmp_path):
    (tmp_path / "a.twr").write_bytes(recording(entry(SENT, 1, pickle.dumps(1))))
    (tmp_path / "b.twr").symlink_to("nowhere")
    assert report("audit", tmp_path, status=1)["verdict"] == "incomplete"


def test_a_field_that_the_schema_lacks_is_unread():
    longer = msgspec.msgpack.encode([*msgspec.msgpack.decode(FRAME), pickle.dumps(1)])
    stream = recording(entry(SENT, 1, longer))
    assert report("audit", stdin=stream, status=1)["verdict"] == "incomplete"
    done = run("decode", stdin=stream, status=1)
    assert objects(done.stdout)[0]["rid"] == "a"
    assert "fields that schema 0.5.18 lacks" in done.stderr


def test_a_filter_cannot_pass_over_a_pickle_that_does_not_open():
    header, wrapped = msgspec.msgpack.Ext(84, b"\1" + bytes(7)), msgspec.msgpack.Ext(84, b"\x0f")
    stream = join(msgspec.msgpack.encode([header, [[wrapped, b"\x80\x05\xff"]]]))
    assert report("audit", *SCHEMA, "--rid=a", stdin=stream, status=1)["verdict"] == "incomplete"
    assert "opcode" in run("stats", *SCHEMA, stdin=stream, status=1).stderr


def test_a_folder_may_hold_other_files_and_capitals(tmp_path):
    (tmp_path / "A.TWR").write_bytes(WHOLE)
    (tmp_path / "._A.TWR").write_bytes(b"what macOS adds to an archive")
    (tmp_path / "notes.txt").write_text("notes")
    assert len(decode(tmp_path)) == 1


def test_an_empty_stream_is_pointed_out():
    assert "standard input is empty" in run("audit").stderr


def test_many_recordings_are_merged_with_few_descriptors_and_little_memory(tmp_path):
    count, head = 1100, recording()
    for number in range(count):
        times = (count - 1 - number, count + number, 2 * count + number)
        frames = (entry(SENT, t, FRAME.replace(b"\xa1a", b"\xa4%04d" % t)) for t in times)
        (tmp_path / f"{number}.twr").write_bytes(head + b"".join(frames))

    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))

    with start("decode", tmp_path, preexec_fn=few, stderr=subprocess.STDOUT) as process:
        first = process.stdout.readline()  # the rest is more than the pipe holds
        memory = psutil.Process(process.pid).memory_info().rss
        messages = objects(first + process.stdout.read())
    assert process.returncode == 0
    assert [int(message["rid"]) for message in messages] == list(range(3 * count))
    assert memory < 2**25 or "COMMAND_UNDER_TEST" in os.environ  # ASan keeps what is freed


@pytest.mark.parametrize(("command", "count"), [("decode", 10**6), ("audit", 100), ("stats", 100)])
def test_junk_cannot_flood_standard_error(command, count):
    errors = run(command, stdin=recording(entry(SENT, 1, b"\xc1") * count), status=1).stderr
    assert len(errors.splitlines()) == 21
    assert errors.endswith(f"and {count - 20} more errors\n")


def test_bad_lines_cannot_flood_standard_error():
    errors = run("encode", *SCHEMA, stdin=b"{}\n" * 1000, status=1).stderr
    assert len(errors.splitlines()) == 21


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return {"$type": "list", "$value": value}


@pytest.mark.parametrize("transport", ["pickle", "native"])
@pytest.mark.parametrize(
    ("setting", "value", "large", "cause"),
    [
        ("TOKENWIRE_MAX_FRAME", "1000", abort("x" * 1000), "limit of 1000"),
        ("TOKENWIRE_MAX_DEPTH", "8", nested(20), "limit of 8"),
    ],
    ids=["frame", "depth"],
)
def test_the_limits_of_the_environment_bind(monkeypatch, transport, setting, value, large, cause):
    frames = encode(large, abort("a"), transport=transport)
    monkeypatch.setenv(setting, value)
    for stream in (join(*frames), recording(*(entry(SENT, 1, frame) for frame in frames))):
        done = run("decode", *SCHEMA, stdin=stream, status=1)
        assert cause in done.stderr
        assert [message["rid"] for message in objects(done.stdout)] == ["a"]
        assert report("audit", *SCHEMA, stdin=stream, status=1)["verdict"] == "incomplete"
        assert cause in run("stats", *SCHEMA, stdin=stream, status=1).stderr

    done = run(
        "encode", *SCHEMA, "--transport", transport, stdin=lines(large, abort("a")), status=1
    )
    assert cause in done.stderr
    assert split(done.stdout) == frames[1:]


def test_the_limit_of_depth_can_be_raised(monkeypatch):
    run("encode", *SCHEMA, stdin=lines(nested(300)), status=1)
    monkeypatch.setenv("TOKENWIRE_MAX_DEPTH", "400")
    assert decode(*SCHEMA, stdin=join(*encode(nested(300), transport="native"))) == [nested(300)]


def test_replay_sends_no_frame_over_the_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENWIRE_MAX_FRAME", "1000")
    with zmq.Context() as context, context.socket(zmq.PULL) as peer:
        peer.rcvtimeo = 60_000
        peer.bind(f"ipc://{tmp_path}/peer")
        run("replay", f"ipc://{tmp_path}/peer", stdin=join(bytes(200_000), FRAME), status=1)
        assert peer.recv() == FRAME


def test_a_limit_that_makes_no_sense_is_named(monkeypatch):
    monkeypatch.setenv("TOKENWIRE_MAX_FRAME", "1GB")
    assert "TOKENWIRE_MAX_FRAME" in run("decode", stdin=WHOLE, status=2).stderr
