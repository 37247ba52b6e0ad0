import os
import pickle
import pty
import signal
import struct
import subprocess

import msgspec
import psutil
import pytest

from .support import (
    CONTROLS,
    PICKLES,
    RECEIVED,
    ROOT,
    SCHEMA,
    SENT,
    STOCK,
    abort,
    alone,
    decode,
    encode,
    entry,
    is_printable,
    join,
    objects,
    recording,
    run,
    split,
    start,
)

OLDER = ROOT / "tests/fixtures/0.5.15-msgpack-sample.frames"


class Stranger:
    def __init__(self):
        self.size = 3


def rids(messages):
    return [message["rid"] for message in messages]


@pytest.mark.parametrize("path", [STOCK, PICKLES], ids=["msgpack", "pickle"])
def test_a_request_prints_with_its_type_first_and_its_fields_as_data(path):
    messages = decode(*SCHEMA, path)
    assert len(messages) == len(split(path.read_bytes()))
    assert {next(iter(message)) for message in messages} == {"$type"}

    request = next(m for m in messages if m["$type"] == "TokenizedGenerateReqInput")
    assert {type(token) for token in request["input_ids"]} == {int}
    assert "top_k" in request["sampling_params"]
    assert request["time_stats"]["$class"].endswith(".APIServerReqTimeStats")


def test_transports_can_be_mixed_in_one_stream():
    transports = ["pickle", "native", "msgpack"]
    stream = join(*(encode(abort(name), transport=name)[0] for name in transports))
    messages = decode(*SCHEMA, "--meta", stdin=stream)
    assert rids(messages) == [message["$meta"]["transport"] for message in messages] == transports


def test_a_wrapper_prints_as_the_message_inside_it():
    (inner,) = encode(abort("a"), transport="pickle")
    wrapper = msgspec.msgpack.encode(["PickleWrapper", inner])
    assert decode(*SCHEMA, stdin=join(wrapper)) == decode(*SCHEMA, stdin=join(inner))


def test_an_unknown_class_and_a_bare_value_are_objects_too():
    assert decode(*SCHEMA, stdin=join(pickle.dumps(Stranger()), pickle.dumps([1]))) == [
        {"$type": f"{__name__}.Stranger", "$state": {"size": 3}},
        {"$type": "list", "$value": [1]},
    ]


def test_filters_choose_by_type_and_by_request():
    everything = decode(*SCHEMA, STOCK)
    rid = next(m["rids"][0] for m in everything if m["$type"] == "BatchStrOutput")
    about = [m for m in everything if rid in [m.get("rid"), *(m.get("rids") or [])]]
    assert decode(*SCHEMA, "--rid", rid, STOCK) == about
    assert decode(*SCHEMA, "--rid", rid, "--type", "BatchStrOutput", STOCK) == [
        m for m in about if m["$type"] == "BatchStrOutput"
    ]
    assert "no frame passed" in run("decode", *SCHEMA, "--rid", "nobody", STOCK).stderr


def test_a_request_is_found_inside_a_batch():
    request = decode(*SCHEMA, "--type", "TokenizedGenerateReqInput", STOCK)[0]
    batch = {"$type": "BatchTokenizedGenerateReqInput", "batch": [request | {"rid": "inner"}]}
    assert len(decode(*SCHEMA, "--rid", "inner", stdin=join(*encode(batch, abort("other"))))) == 1


def test_control_characters_are_escaped_and_survive():
    output = run("decode", *SCHEMA, stdin=join(*encode(abort(f"é{CONTROLS}")))).stdout
    assert is_printable(output.decode())
    assert "é" in output.decode()
    assert rids(objects(output)) == [f"é{CONTROLS}"]


def test_control_characters_do_not_reach_an_error_either():
    frame = msgspec.msgpack.encode([CONTROLS])
    assert "no type" in run("decode", *SCHEMA, stdin=join(frame), status=1).stderr
    assert "\\u009b" in run("decode", *SCHEMA, CONTROLS, status=1).stderr


def test_a_bad_frame_is_reported_by_index_and_offset_and_the_rest_are_printed():
    first, last = encode(abort("a"), abort("b"))
    done = run("decode", *SCHEMA, stdin=join(first, last[:-2], b"", last), status=1)
    assert rids(objects(done.stdout)) == ["a", "b"]
    assert f"frame 1 at offset {4 + len(first)}:" in done.stderr
    assert "frame 2 at offset" in done.stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack("<I", 2**32 - 1), "over the limit"),
        (struct.pack("<I", 2**31) + b"x", "cut short"),
        (b'{"$type": "AbortReq"}', "neither a recording nor"),
        (recording(version=2), "format version 2"),
        (recording().replace(b"\r\n", b"\n", 1), "damaged"),
        (recording() * 2, "another recording starts here"),
    ],
    ids=["huge", "lying", "json", "newer", "as-text", "joined"],
)
def test_a_file_that_cannot_be_read_says_why(data, cause):
    assert cause in run("decode", *SCHEMA, stdin=data, status=1).stderr


@alone
def test_a_missing_schema_is_answered_with_those_that_fit():
    done = run("decode", OLDER, status=2)
    assert not done.stdout
    assert done.stderr.endswith("it fits --schema 0.5.15\n")


@pytest.mark.parametrize(
    ("path", "wrong"), [(OLDER, "0.5.18"), (STOCK, "0.5.15"), (STOCK, "1.0.1")]
)
def test_a_wrong_schema_prints_nothing_under_wrong_names(path, wrong):
    release = path.name.split("-")[0]
    done = run("decode", "--schema", wrong, path, status=1)
    right = decode("--schema", release, path)
    assert f"it fits --schema {release}" in done.stderr
    assert all(message in right for message in objects(done.stdout))


def test_a_frame_that_only_leaves_out_defaults_is_printed_with_a_warning():
    done = run("decode", *SCHEMA, stdin=join(msgspec.msgpack.encode(["AbortReq", "a"])))
    assert rids(objects(done.stdout)) == ["a"]
    assert "leaves fields out" in done.stderr


def test_a_folder_of_recordings_is_merged_by_time(tmp_path):
    folder = tmp_path / "run [1]"
    folder.mkdir()
    a, b, c = encode(abort("a"), abort("b"), abort("c"))
    (folder / "1.twr").write_bytes(recording(entry(SENT, 1, a), entry(SENT, 3, c), process="one"))
    (folder / "2.twr").write_bytes(recording(entry(RECEIVED, 2, b), process="two", pid=9))

    assert rids(decode(folder)) == ["a", "b", "c"]
    assert rids(decode("--direction", "sent", folder)) == ["a", "c"]
    assert rids(decode("--process", "9", folder)) == ["b"]
    assert decode("--process", "two", "--meta", folder)[0]["$meta"] == {
        "file": str(folder / "2.twr"),
        "index": 0,
        "offset": len(recording(process="two")),
        "bytes": len(b),
        "transport": "msgpack",
        "time": "2023-11-14T22:13:20.002000000Z",
        "process": "two",
        "pid": 9,
        "direction": "received",
        "endpoint": "ipc://hop",
    }


def test_a_folder_with_no_recording_is_an_error(tmp_path):
    assert "no recording" in run("decode", tmp_path, status=1).stderr


def test_a_closed_pipe_ends_it_quietly():
    with start("decode", *SCHEMA, *[STOCK] * 50) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == -signal.SIGPIPE


def test_a_full_disk_is_an_error():
    with open("/dev/full", "wb") as full, start("decode", *SCHEMA, STOCK, stdout=full) as process:
        assert b"No space left" in process.stderr.read()
    assert process.returncode == 1


@pytest.mark.parametrize("command", ["audit", "stats"])
def test_a_terminal_is_shown_progress_on_a_long_file(tmp_path, command):
    path = tmp_path / "long.frames"
    path.write_bytes(join(*encode(abort("x" * 2**20))) * 20)
    terminal, device = pty.openpty()
    with start(command, *SCHEMA, path, stderr=device) as process:
        assert b"20" in process.stdout.read()
    assert b"read 16 MiB of 20" in os.read(terminal, 1000)
    os.close(terminal)
    os.close(device)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["decode", "audit", "stats"])
def test_two_gigabytes_stream_in_constant_memory(command):
    (frame,) = encode(abort("00000000", abort_message="x" * 2**14))
    peaks = []
    with start(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(recording())
        for number in range(2**17):
            process.stdin.write(entry(SENT, number, frame.replace(b"00000000", b"%08d" % number)))
            if number % 2**13 == 2**13 - 1:
                peaks.append(psutil.Process(process.pid).memory_info().rss)
        process.stdin.close()
        process.stderr.read()
    assert process.returncode == 0
    assert max(peaks) < min(peaks[0] + 2**20, 2**25)
