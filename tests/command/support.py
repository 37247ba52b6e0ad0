"""Runs the built command, and writes its inputs from the formats' specifications."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BINARY = ROOT / os.environ.get("COMMAND_UNDER_TEST", "build/tokenwire")
STOCK = ROOT / "tests/fixtures/0.5.18-msgpack-sample.frames"
PICKLES = ROOT / "tests/fixtures/0.5.18-pickle-sample.frames"
SCHEMA = ("--schema", "0.5.18")
SOURCE, SENT, RECEIVED, FULL = 1, 2, 3, 4
CONTROLS = "\x1b[2J\x07\x7f\x9b31m\u202e\r\n"

alone = pytest.mark.skipif(
    Path(BINARY).with_name("python").exists(), reason="the package's command has its own Python"
)

_VECTORS = sorted((ROOT.parent / "shared/vectors/sglang").glob("*.frames"))
_ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/vectors is not there"))
every_capture = pytest.mark.parametrize(
    "capture",
    [*sorted(STOCK.parent.glob("*.frames")), *(_VECTORS or [_ABSENT])],
    ids=lambda path: path and path.stem,
)


def _with_defaults(options):
    """With no Python on PATH, and so no installed SGLang, unless a test gives one."""
    path = options.pop("path", "/nowhere")
    return options | {"env": (options.get("env") or os.environ) | {"PATH": path}}


def start(*args, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([BINARY, *map(str, args)], **pipes | _with_defaults(options))


def run(*args, stdin=b"", status=0, **options):
    """The finished command, whose `stderr` is text."""
    done = subprocess.run(
        [BINARY, *map(str, args)],
        input=stdin,
        capture_output=True,
        timeout=120,
        check=False,
        **_with_defaults(options),
    )
    done.stderr = done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert is_printable(done.stderr)
    return done


def is_printable(text):
    return text.replace("\n", "").isprintable()


def objects(output):
    """Strictly: Python would take NaN, which is not JSON."""
    return [json.loads(line, parse_constant=pytest.fail) for line in output.splitlines()]


def decode(*args, **options):
    return objects(run("decode", *args, **options).stdout)


def report(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout)


def top_until(pid, condition):
    """The first of top's reports on a process that meets a condition. On a crowded machine, any one
    interval may be unlike the others."""
    with start("top", "--json", "--interval=0.5", "--count=120", pid) as top:
        try:
            seen = None
            for line in top.stdout:
                (seen,) = objects(line)
                if condition(seen):
                    return seen
            pytest.fail(f"the last report was {seen}")
        finally:
            top.terminate()


def top_says(pid, *verdicts):
    return top_until(pid, lambda seen: seen["servers"][0]["verdict"] in verdicts)


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages).encode()


def encode(*messages, transport="msgpack"):
    return split(run("encode", *SCHEMA, "--transport", transport, stdin=lines(*messages)).stdout)


def abort(rid, **fields):
    return {"$type": "AbortReq", "rid": rid, **fields}


def join(*frames):
    return b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)


def split(data):
    frames, at = [], 0
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4], "little")
        frames.append(data[at + 4 : end])
        at = end
    return frames


def entry(kind, milliseconds=0, data=b"", label=b"ipc://hop"):
    time = 1_700_000_000 * 10**9 + milliseconds * 10**6
    return struct.pack("<IHHQ", len(data), len(label), kind, time) + label + data


def recording(*entries, process="scheduler", pid=7, version=1, schema=None):
    schema = schema or (ROOT / "schemas/0.5.18.json").read_bytes()
    head = b"TWR\x89\r\n\x1a\n" + struct.pack("<II", version, pid)
    return head + entry(SOURCE, 0, schema, process.encode()) + b"".join(entries)
