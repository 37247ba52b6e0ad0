"""The differential fuzz target, on seeded changes to its first inputs."""

import random

import msgspec
import pytest

from fuzz import differential, seeds
from tokenwire._codec import _export

from .tokenwire_c import NATIVE, Error, Schema

POOLED_FORM = b"\xd4T\x10"  # which would name a process
HEADER = b"\x92\xd7T\x01\x01" + bytes(6)


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "fuzz.json"
    path.write_text(_export.dumps(seeds.own_schema()))
    schema = Schema(path)

    def compare(frame):
        try:
            native, refusal = schema.decode(frame).encode(NATIVE), ""
        except Error as error:
            native, refusal = None, str(error)
        differential.compare(frame, native, refusal)
        return native is not None

    return compare


@pytest.mark.filterwarnings("ignore")  # numpy's, of numbers that do not fit
def test_c_and_python_agree_on_frames_with_a_byte_changed(compare):
    numbers, verdicts = random.Random(1), []
    for frame in seeds.own_frames():
        assert compare(frame)
        for _ in range(150):
            changed, at = bytearray(frame), numbers.randrange(len(frame))
            near = (frame[at] + 1) % 256, (frame[at] - 1) % 256
            changed[at] = numbers.choice([*near, *b"\0\xc0\xc3\x90\x80", numbers.randrange(256)])
            if POOLED_FORM not in changed:
                verdicts.append(compare(bytes(changed)))

    assert min(verdicts.count(True), verdicts.count(False)) > 1000


def form(number, *items):
    return [msgspec.msgpack.Ext(ord("T"), bytes([number])), *items]


@pytest.mark.parametrize(
    ("value", "is_valid"),
    [
        ([form(13, 0, [1]), form(13, 0, [2])], False),
        ([form(13, 0, [1]), form(13, 1, form(14, 0)), form(14, 1)], True),
        (form(13, 0, form(1, [1])), False),
        (form(13, 0, form(13, 1, [1])), False),
        ([form(13, 0, b"\1"), form(5, form(14, 0))], False),
        (form(6, b"\xed\xa0\x80"), True),
        (form(6, b"\xff"), False),
    ],
)
def test_c_and_python_agree_on_forms(compare, value, is_valid):
    assert compare(HEADER + msgspec.msgpack.encode(value)) == is_valid


@pytest.mark.parametrize(
    ("message", "is_valid"),
    [
        (["Scalars", 1, 5.0, True], True),
        (["Scalars", True, 1, 2], True),
        (["Tree", {"width": 1, "depth": [2]}, None, None, None, None, "newer"], True),
        (["Tree", None, None, "no Stats"], False),
        (["Tree", None, None, msgspec.msgpack.Ext(64, b"no Stats")], True),
        (["Tree", None, None, None, None, msgspec.msgpack.Ext(-1, b"no time")], True),
        (["Tree", None, None, None, None, msgspec.msgpack.Ext(-1, bytes(4) + b"\x7f" * 8)], True),
    ],
)
def test_c_and_python_agree_on_stock_frames(compare, message, is_valid):
    assert compare(msgspec.msgpack.encode(message)) == is_valid
