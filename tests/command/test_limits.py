"""Input past a limit is refused quickly and in little memory, by the command and the library."""

import json
import os
import pickle
import resource
import struct
import subprocess
import sys

import msgspec
import pytest

from .support import BINARY, ROOT, SCHEMA, join, lines

IS_SANITIZED = "COMMAND_UNDER_TEST" in os.environ  # ASan maps terabytes, and is slower
SECONDS = 20 if IS_SANITIZED else 1
TENSOR, TABLE, SHARED, REF, PICKLE = 9, 12, 13, 14, 15
pack = msgspec.msgpack.encode
Ext, Raw = msgspec.msgpack.Ext, msgspec.Raw


def capped(*command, stdin=b"", seconds=SECONDS):
    """Runs it with 1 GiB of address space, and checks the CPU time that it took."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds + 1, seconds + 1))
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, input=stdin, capture_output=True, preexec_fn=cap, check=False)
    assert sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before < seconds
    done.stderr = done.stderr.decode()
    return done


def form(number, *items):
    return [Ext(84, bytes([number])), *items]


def native(value, flags=0):
    return pack([Ext(84, bytes([1, flags]) + bytes(6)), value])


def doubling(levels, value=()):
    for _ in range(levels):
        value = [value, value]
    return pickle.dumps(value)


def doubling_frame(levels):
    value = []
    for level in range(levels):
        value = [form(SHARED, level, value), form(REF, level)]
    return native(value, flags=1)


def cycle():
    value = []
    value.append(value)
    return pickle.dumps(value)


PAST_A_LIMIT = {
    "long string": (native(Raw(b"\xdb\xff\xff\xff\xffx")), "cut short"),
    "long array": (native(Raw(b"\xdd\xff\xff\xff\xff\x01")), "cut short"),
    "long map": (native(Raw(b"\xdf\xff\xff\xff\xff\x01\x01")), "cut short"),
    "long pickled bytes": (b"\x80\x05\x8e" + struct.pack("<Q", 2**63) + b".", "cut short"),
    "far memo index": (b"\x80\x05Nr\xff\xff\xff\xff.", "out of sequence"),
    "deep frame": (native(Raw(b"\x91" * 10**6 + b"\x01")), "deeper than"),
    "deep pickle": (b"\x80\x05N" + b"\x85" * 10**5 + b".", "deeper than"),
    "overflowing shape": (native(form(TENSOR, [2**32, 2**32], "uint8", b"")), "shape"),
    "cyclic frame": (native(form(SHARED, 0, [form(REF, 0)]), flags=1), "used before its end"),
    "cyclic pickle": (cycle(), "cycle"),
    "doubling frame": (doubling_frame(60), "limit of"),
    "doubling pickle": (doubling(60), "expand past the limit"),
    "repeated table key": (
        native(form(TABLE, "m.C", ["k" * 10**5], *[[1]] * 10**5)),
        "limit of",
    ),
}
past_a_limit = pytest.mark.parametrize(("frame", "reason"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)


@past_a_limit
@pytest.mark.parametrize("command", ["decode", "audit", "stats"])
def test_the_command_refuses_a_frame(command, frame, reason):
    done = capped(BINARY, command, *SCHEMA, stdin=join(frame))
    assert done.returncode == 1
    assert reason in done.stderr


DECODE = """
import ctypes as c, sys
library, error, frame = c.CDLL(sys.argv[1]), c.create_string_buffer(416), sys.stdin.buffer.read()
library.tw_schema_load.restype = library.tw_decode.restype = c.c_void_p
schema = c.c_void_p(library.tw_schema_load(b"0.5.18", error))
assert not library.tw_decode(schema, frame, c.c_size_t(len(frame)), error)
print(c.string_at(c.byref(error, 16)))
"""


@past_a_limit
def test_the_library_refuses_a_frame(frame, reason):
    done = capped(sys.executable, "-S", "-c", DECODE, ROOT / "build/libtokenwire.so", stdin=frame)
    assert reason in done.stdout.decode(), done.stderr


def test_a_small_frame_that_keeps_the_limit_is_still_too_much_to_print():
    done = capped(BINARY, "decode", *SCHEMA, stdin=join(doubling_frame(22)), seconds=3 * SECONDS)
    assert "as JSON it expands past the limit" in done.stderr


def test_a_length_that_lies_costs_no_memory():
    done = capped(BINARY, "decode", *SCHEMA, stdin=struct.pack("<I", 2**31) + b"x")
    assert "cut short" in done.stderr


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("[" * 10**6, "maximum parsing depth"),
        ("[" * 1000 + "]" * 1000, "deeper than"),
        (json.dumps({"$tensor": "uint8", "shape": [2**32, 2**32], "data": ""}), "shape"),
        (json.dumps({"$tensor": "uint8", "shape": [1] * 65, "data": "AA=="}), "at most 64"),
    ],
    ids=["very deep", "deep", "overflowing shape", "many dimensions"],
)
def test_encode_refuses_json(value, reason):
    done = capped(BINARY, "encode", *SCHEMA, stdin=b'{"$type": "", "$value": %b}' % value.encode())
    assert (done.returncode, done.stdout) == (1, b"")
    assert reason in done.stderr


# Many small things in one frame


def test_audit_finds_the_places_of_many_pickles_in_one_pass():
    frame = native([form(PICKLE, pickle.dumps(None))] * 30_000)
    done = capped(BINARY, "audit", *SCHEMA, "--json", stdin=join(frame))
    assert [(row["field"], row["count"]) for row in json.loads(done.stdout)["pickles"]] == [
        ("[]", 30_000)
    ]


def test_audit_reads_a_storage_once_however_many_calls_share_it():
    storage = b"\x80\x02(Nctorch\nByteStorage\ntQ."
    blob = b"\x80\x02N" + b"N0" * 10**5 + b"." + storage + b"\x80\x02N." * 3 + bytes(8)
    function = b"ctorch.storage\n_load_from_bytes\n\x94"
    arguments = b"B" + struct.pack("<I", len(blob)) + blob + b"\x85\x94R0"
    frame = b"\x80\x04" + function + arguments + b"h\0h\1R0" * 10**4 + b"N."
    assert capped(BINARY, "audit", *SCHEMA, stdin=join(frame)).returncode == 3


def test_pickles_that_each_keep_the_limit_cannot_pass_it_together():
    frame = native([form(PICKLE, doubling(16, b"x" * 100))] * 1000)
    assert "limit of" in capped(BINARY, "decode", *SCHEMA, stdin=join(frame)).stderr
    assert capped(BINARY, "stats", *SCHEMA, stdin=join(frame)).returncode == 1


def test_one_long_id_does_not_pad_every_row_of_a_table():
    messages = [{"$type": "AbortReq", "rid": rid} for rid in ["x" * 10**5, *map(str, range(999))]]
    frames = capped(BINARY, "encode", *SCHEMA, stdin=lines(*messages)).stdout
    assert 10**5 < len(capped(BINARY, "stats", *SCHEMA, stdin=frames).stdout) < 10**6


# Schema files, which a recording brings with it


def chain(count, fields_for):
    """Records whose fields are made from a reference to the record before."""
    types = {
        f"m.T{i}": {
            "kind": "record",
            "module": "m",
            "fields": fields_for({"ref": f"m.T{i - 1}"}) if i else [],
        }
        for i in range(count)
    }
    return {"format": 1, "name": "m", "buffers": "ext", "types": types}


def two_defaults(previous):
    return [{"name": name, "type": previous, "default": {}} for name in "ab"]


def deep_default(previous):
    value = {"$type": previous["ref"]}
    for _ in range(200):
        value = [value]
    return [{"name": "a", "type": "any", "default": value}]


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (chain(23, two_defaults), "limit of"),
        (chain(200, deep_default), "deeper than"),
        (chain(5000, lambda previous: [{"name": "a", "type": previous}]), "over the limit of"),
    ],
    ids=["doubling defaults", "defaults within defaults", "many types"],
)
def test_a_schema_is_refused(tmp_path, schema, reason):
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    done = capped(BINARY, "encode", "--schema", tmp_path / "schema.json", stdin=b'{"$type": "T0"}')
    assert done.returncode == 2
    assert reason in done.stderr
