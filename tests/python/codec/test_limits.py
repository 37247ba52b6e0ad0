"""Bad frames, and the limits that both sides keep to."""

import array
import dataclasses
import pickle
import random
from typing import Any

import msgspec
import numpy as np
import pytest

from tests.forged import HEADER
from tests.values import needs_torch
from tokenwire import Codec, DecodeError, EncodeError, Message, PickleWrapper, unwrap_from_pickle


@dataclasses.dataclass
class Row:
    value: Any


class Sample(Message):
    name: str
    ids: array.array
    scores: dict[str, list[float]]
    row: Row | None
    extra: Any


codec = Codec([Sample, Any], allow=[Row])


def sample():
    rows = [Row(1), Row((2.5, b"x"))]
    extra = [rows, rows[1], {(1, 2): {3}}, 2**70, np.arange(3), "é\ud800", range(3)]
    return Sample("name", array.array("q", [1, 2]), {"a": [0.5]}, Row(None), extra)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def doubled(times):
    value = ()
    for _ in range(times):
        value = (value, value)
    return value


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (b"", "cut short"),
        (b"\xc1", "0xc1 is not msgpack"),
        (b"\x01\x02", "1 stray byte after the value"),
        (b"\xa1\xff", "can't decode byte 0xff"),
        (b"\xdd\xff\xff\xff\xff", "cut short"),
        (b"\xc6\xff\xff\xff\xff", "cut short"),
        (b"\xdc\xff\x00" * 200 + bytes(0xFF00), "cut short"),
        (b"\x91" * 100_000 + b"\x00", "nest deeper than the limit of 256"),
        (b"\x81\x80\x00", "unhashable"),
        (pickle.dumps(1), "this is a pickle, not msgpack"),
        (HEADER + b"\x92\xd4T\x01" * 100_000 + b"\x00", "form 1 cannot stand here"),
        (HEADER + b"\x93\xd4T\x0d\x01" * 100_000 + b"\x00", "cannot be wrapped again"),
        (HEADER + b"\x93\xd4T\x0d\x01\x91\x92\xd4T\x0e\x01", "used before its end"),
        (HEADER + b"\x93\xd4T\x08\xa1q\xc4\x01\x00", "not whole items"),
        (
            HEADER + b"\x94\xd4T\x0a\x93" + b"\xce\xff\xff\xff\xff" * 3 + b"\xa3<f4\xc4\x00",
            "overflow",
        ),
        (HEADER + b"\x94\xd4T\x0a\x91\x01\xa2|O\xc4\x08AAAAAAAA", "Python objects"),
        pytest.param(
            HEADER + b"\x94\xd4T\x09\x91\x01\xa4load\xc4\x01A", "no dtype 'load'", marks=needs_torch
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_refused_with_its_cause(frame, reason):
    with pytest.raises(DecodeError, match=reason):
        codec.decode(frame)


def test_every_prefix_of_a_frame_is_refused():
    frame = codec.encode(sample())
    for size in range(len(frame)):
        with pytest.raises(DecodeError):
            codec.decode(frame[:size])


@pytest.mark.parametrize("kind", ["frame", "pickle"])
def test_damage_gives_a_value_or_a_decode_error_and_nothing_else(kind):
    original = codec.encode(sample()) if kind == "frame" else pickle.dumps(sample(), 5)
    rng, refused = random.Random(1), 0
    for _ in range(5000):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice((rng.randrange(256), rng.choice(original)))
        try:
            codec.decode(data if kind == "frame" else msgspec.msgpack.encode(PickleWrapper(data)))
        except DecodeError:
            refused += 1
    assert 2500 < refused < 5000


@pytest.mark.parametrize("limit", [1, 256, 1024])
def test_both_sides_keep_to_the_same_depth(limit):
    limited = Codec(Any, max_depth=limit)
    frame = limited.encode(nested(limit))
    assert limited.encode(limited.decode(frame)) == frame
    with pytest.raises(EncodeError, match=f"nest deeper than the limit of {limit}"):
        limited.encode(nested(limit + 1))
    with pytest.raises(DecodeError, match=f"nest deeper than the limit of {limit}"):
        limited.decode(frame[:11] + b"\x91" + frame[11:])


def test_both_sides_keep_to_the_same_frame_size(monkeypatch):
    monkeypatch.setenv("TOKENWIRE_MAX_FRAME", "100000")
    limited, largest = Codec(Any), bytes(100_000 - 16)
    assert limited.decode(limited.encode(largest)) == largest
    with pytest.raises(EncodeError, match="larger than the limit of 100000 bytes"):
        limited.encode(largest + b"1")
    with pytest.raises(DecodeError, match="100001 bytes is over the limit of 100000"):
        limited.decode(codec.encode(largest + b"1"))


def test_a_cycle_is_refused():
    cycle = {"a": []}
    cycle["a"].append(cycle)
    with pytest.raises(EncodeError, match="contains itself"):
        codec.encode(cycle)
    with pytest.raises(DecodeError, match="has a cycle"):
        unwrap_from_pickle(PickleWrapper(pickle.dumps(cycle)))


def test_references_that_double_are_refused_before_anything_follows_them():
    with pytest.raises(EncodeError, match="shared references expand past the limit"):
        codec.encode(doubled(60))
    with pytest.raises(DecodeError, match="shared references expand past the limit"):
        unwrap_from_pickle(PickleWrapper(pickle.dumps(doubled(60))))

    body = b"\x93\xd4T\x0d\x00\x90"
    for level in range(60):
        body = b"\x93\xd4T\x0d%c\x92%s\x92\xd4T\x0e%c" % (level + 1, body, level)
    with pytest.raises(DecodeError, match="shared references expand past the limit"):
        codec.decode(HEADER + body)


def test_references_cannot_build_a_value_deeper_than_the_limit():
    chain = [[]]
    for _ in range(300):
        chain.append([chain[-1]])
    with pytest.raises(DecodeError, match="nest deeper than the limit of 256"):
        codec.decode(Codec(Any, max_depth=1000).encode(chain))
