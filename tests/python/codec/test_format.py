"""The bytes: the public msgpack vectors, stock frames, layouts, and format version 1."""

import array
import dataclasses
import datetime
import json
import struct
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pytest
import torch

from tests.forged import without_layout
from tests.values import assert_same
from tokenwire import Codec, DecodeError, Message, PickleWrapper

VECTORS = Path(__file__).parents[4] / "shared/vectors/msgpack-test-suite.json"
HEADER = bytes.fromhex("92 d754 0100 000000000000")


def unhex(text):
    return bytes.fromhex(text.replace("-", ""))


def vector_value(case):
    if "binary" in case:
        return unhex(case["binary"])
    if "ext" in case:
        return msgspec.msgpack.Ext(case["ext"][0], unhex(case["ext"][1]))
    if "bignum" in case:
        return int(case["bignum"])
    return next(value for key, value in case.items() if key != "msgpack")


@pytest.mark.skipif(not VECTORS.exists(), reason="the public msgpack-test-suite is absent")
def test_the_public_msgpack_vectors_pass():
    codec, decoded = Codec(Any), 0
    for case in (case for group in json.loads(VECTORS.read_text()).values() for case in group):
        value, encodings = vector_value(case), [unhex(text) for text in case["msgpack"]]
        for data in encodings:
            decoded += 1
            if "ext" in case and value.code <= 3:  # SGLang's buffers, which these bytes are not
                with pytest.raises(DecodeError, match="cut short"):
                    codec.decode(data)
            elif "timestamp" in case and not -62135596800 <= value[0] < 253402300799:
                assert msgspec.msgpack.encode(codec.decode(data)) == data  # no datetime, but an Ext
            elif "timestamp" in case:
                assert_timestamp(codec, data, *value)
            else:
                assert codec.decode(data) == value
        if "ext" not in case and "timestamp" not in case:
            assert codec.encode(value).removeprefix(HEADER) in encodings
    assert decoded > 200


def assert_timestamp(codec, data, seconds, nanoseconds):
    since = codec.decode(data) - datetime.datetime.fromtimestamp(0, datetime.timezone.utc)
    assert (
        abs(since // datetime.timedelta(microseconds=1) - seconds * 10**6 - nanoseconds / 1000)
        <= 64
    )


@dataclasses.dataclass
class Stats:
    start: float


shared = [1]
# Frames of format version 1, spelled out from docs/wire-format.md. They must open for ever.
VERSION_1 = [
    ((1, "a"), "93 d45402 01 a161"),
    ({2}, "92 d45403 02"),
    (frozenset(), "91 d45404"),
    (-(2**64), "92 d45405 c409 0000000000000000ff"),
    ("\ud800", "92 d45406 c403 eda080"),
    (bytearray(b"a"), "92 d45407 c401 61"),
    (array.array("h", [1, 2]), "93 d45408 a168 c404 01000200"),
    (torch.tensor([1], dtype=torch.int8), "94 d45409 9101 a4696e7438 c401 01"),
    (np.array([1], ">u2"), "94 d4540a 9101 a33e7532 c402 0001"),
    (np.int64(3), f"93 d4540b ab{b'numpy.int64'.hex()} 03"),
    (torch.Size([2]), f"93 d4540b aa{b'torch.Size'.hex()} 9102"),
    (range(2), f"93 d4540b ae{b'builtins.range'.hex()} 81 a463616c6c 93000201"),
    ([PickleWrapper(b"x")], "91 92 d4540f c401 78"),
]


@pytest.mark.parametrize(("value", "body"), VERSION_1, ids=lambda value: type(value).__name__)
def test_each_form_has_the_documented_bytes(value, body):
    assert Codec(Any).encode(value) == HEADER + bytes.fromhex(body)
    assert_same(Codec(Any).decode(HEADER + bytes.fromhex(body)), value)


def test_shared_values_and_tables_have_the_documented_bytes():
    codec, name = Codec(Any, allow=[Stats]), f"{__name__}.Stats".encode()
    frame = bytes.fromhex("92 d754 0101 000000000000 92 93d4540d ce00000001 9101 92d4540e01")
    assert codec.encode([shared, shared]) == frame
    assert codec.decode(frame) == [[1], [1]]

    table = HEADER + b"\x95\xd4T\x0c" + msgspec.msgpack.encode(name.decode())
    table += b"\x91\xa5start\x91\x01\x91\x02"
    assert codec.encode([Stats(1), Stats(2)]) == table
    assert codec.decode(table) == [Stats(1), Stats(2)]


def fnv(*parts):
    value = 0xCBF29CE484222325
    for part in parts:
        data = struct.pack("<Q", (len(part) if isinstance(part, str) else part) % 2**64)
        for byte in data + (part.encode() if isinstance(part, str) else b""):
            value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def test_a_message_has_the_documented_fingerprint_and_layout():
    class Ping(Message):
        id: int | None
        stats: dict[str, Stats]

    nil, integer, real, text = (fnv(kind, "", 0) for kind in (0, 2, 3, 4))
    stats = fnv("Stats", 1, "", "", "start", real)
    fields = "id", fnv(13, "", integer + nil), "stats", fnv(12, "", text, fnv(16, "Stats"), 0)
    whole = fnv("Ping", 0, "Ping", "", *fields, stats)
    fingerprint = ((whole ^ whole >> 48) % 2**48).to_bytes(6, "big")

    pack = msgspec.msgpack.encode
    description = pack([16, "Ping", False, "Ping", "", "id", [13, 2, 0], "stats", [12, 4, -2]])
    description += pack([16, "Stats", True, "", "", "start", 3])
    layout, body = pack(pack("Ping") + pack(description)), b"\xa4Ping\x07\x80"

    codec = Codec(Ping)
    assert codec.encode(Ping(7, {})) == b"\x95\xd7T\x01\x04" + fingerprint + layout + body
    assert codec.decode(b"\x94\xd7T\x01\x00" + fingerprint + body) == Ping(7, {})


def release(*fields, inner=(("x", int),)):
    inner_class = msgspec.defstruct("Inner", inner, array_like=True)
    return msgspec.defstruct(
        "Req", [*fields, ("inner", inner_class | None, None)], bases=(Message,)
    )


OLD = release(("a", int), ("b", str))


@pytest.mark.parametrize(
    ("new", "count"),
    [
        (release(("a", int), ("added", int), ("b", str)), 4),
        (release(("b", str), ("a", int)), 3),
        (release(("a", int), ("b", bytes)), 3),
        (release(("a", int), ("b", str), inner=(("y", int),)), 3),
    ],
    ids=["inserted", "swapped", "retyped", "nested"],
)
def test_another_fingerprint_with_no_layout_is_an_error_that_names_the_type_and_both(new, count):
    pattern = (
        r"the layouts differ: the sender's Req has 3 fields and fingerprint [0-9a-f]{12}, "
        rf"and ours has {count} fields and fingerprint [0-9a-f]{{12}}"
    )
    with pytest.raises(DecodeError, match=pattern):
        Codec(new).decode(without_layout(Codec(OLD).encode(OLD(1, "b"))))


def test_defaults_and_the_order_of_a_union_are_no_part_of_a_layout():
    first, second = release(("a", int | str, 1)), release(("a", str | int, 2))
    assert Codec(second).decode(Codec(first).encode(first())) == second(1)


def test_a_stock_frame_whose_fields_have_shifted_is_an_error():
    new = release(("a", int), ("added", int), ("b", str))
    with pytest.raises(
        DecodeError, match=r"Req\.added: expected int.* has 3 fields, and ours has 4"
    ):
        Codec(new, strict=False).decode(msgspec.msgpack.encode(OLD(1, "b")))
    with pytest.raises(DecodeError, match="Req has 4 fields, and ours has 3"):
        Codec(OLD, strict=False).decode(msgspec.msgpack.encode(new(1, 2, "b")))


@pytest.mark.parametrize("forbid", [False, True])
@pytest.mark.parametrize("array_like", [False, True])
def test_a_newer_stock_peers_fields_are_skipped_as_msgspec_skips_them(array_like, forbid):
    def inner(*fields):
        return msgspec.defstruct("In", fields, array_like=array_like, forbid_unknown_fields=forbid)

    old, new = inner(("a", int)), inner(("a", int), ("added", Any))
    ours, theirs = release(("part", old)), release(("part", new))
    fields = msgspec.to_builtins(theirs(new(1, {"k": [[], 2]})))
    frame = msgspec.msgpack.encode([*fields, ["PickleWrapper", b"junk"]])
    if forbid:
        with pytest.raises(msgspec.ValidationError):
            msgspec.msgpack.decode(frame, type=ours)
        with pytest.raises(DecodeError, match="the layouts differ"):
            Codec(ours).decode(frame)
    else:
        assert Codec(ours).decode(frame) == msgspec.msgpack.decode(frame, type=ours)


def test_a_field_cannot_come_twice():
    cls = msgspec.defstruct("Named", [("a", int)])
    with pytest.raises(DecodeError, match=r"\[0\]\.a: the frame has this field twice"):
        Codec(list[cls]).decode(b"\x91\x82\xa1a\x01\xa1a\x02")


def test_a_stock_frame_is_read_as_msgspec_reads_it():
    cls = release(("ratio", float), ("ids", set[int]), ("pair", tuple[int, str] | None, None))
    for stock in (["Req", 1, [2]], ["Req", 0.5, [], [1, "a"], [3]]):
        frame = msgspec.msgpack.encode(stock)
        assert_same(Codec(cls).decode(frame), msgspec.msgpack.decode(frame, type=cls))


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        ("92 d754 0200 000000000000 c0", "format version 2"),
        ("92 d754 0180 000000000000 c0", "unknown frame flags"),
        ("92 d754 0100 000000000000 91d45463", "unknown form 99"),
    ],
)
def test_a_frame_from_a_later_format_says_so(frame, reason):
    with pytest.raises(DecodeError, match=reason):
        Codec(Any).decode(bytes.fromhex(frame))
