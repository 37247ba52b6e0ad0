"""Each fast path gives what the plain one does: small messages, short text and plain ndarrays."""

import enum
import pickle
from typing import Any, Literal

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import forged
from tests.values import assert_same, scalars
from tokenwire import Codec, DecodeError, EncodeError, Message


class Stop(enum.Enum):
    EOS = 1
    ABORT = "abort"


class Row(msgspec.Struct, array_like=True):
    values: list[float | list[float]]


class Named(msgspec.Struct):
    row: Row | None
    label: str


class Control(Message):
    rid: str | None
    count: int
    stop: Stop | None
    mode: Literal["abort", "retract", 1] | float
    either: Stop | Literal["abort"]
    items: list[int | float | str]
    nested: list[Named]
    anything: Any


def outcome(action, argument):
    try:
        return action(argument)
    except (DecodeError, EncodeError) as error:
        return str(error)


def field(*usual):
    return st.sampled_from(usual) | st.sampled_from(usual) | st.sampled_from([*Stop, 1, "abort"])


FLOATS = st.lists(st.sampled_from([0.5, 0.1, 1]), max_size=2)
NAMED = st.builds(
    Named,
    st.none() | st.builds(Row, st.lists(st.just(0.5) | FLOATS, max_size=2)),
    st.text(max_size=200),
)
CONTROLS = st.builds(
    Control,
    st.none() | st.text(max_size=300),
    st.integers(-70_000, 70_000),
    field(None, *Stop),
    field("abort", "retract", 1, 0.5),
    field(*Stop, "abort"),
    st.lists(st.integers(-200, 200) | st.floats() | st.text(max_size=3), max_size=17),
    st.lists(NAMED, max_size=12),
    st.recursive(
        st.none() | st.floats() | scalars,
        lambda inner: (
            st.lists(inner, max_size=2)
            | inner.map(lambda item: [item, item])
            | st.dictionaries(st.text(max_size=2) | st.just(0.5), inner, max_size=2)
        ),
        max_leaves=4,
    ),
)


@settings(max_examples=200)
@given(CONTROLS, st.booleans(), st.data())
def test_the_second_message_of_a_class_travels_as_the_first_does(message, strict, data):
    def codec(*, is_warm):
        codec = Codec(Control, strict=strict)
        if is_warm:
            codec.decode(codec.encode(Control(None, 0, None, 1, Stop.EOS, [], [], None)))
        return codec

    message = pickle.loads(pickle.dumps(message))  # so that only it refers to its parts
    frame = outcome(codec(is_warm=False).encode, message)
    assert outcome(codec(is_warm=True).encode, message) == frame
    if type(frame) is bytes:
        assert_same(codec(is_warm=True).decode(frame), message)
        at = data.draw(st.integers(max(len(frame) - 40, 0), len(frame)))
        damaged = frame[:at] + data.draw(st.binary(max_size=2)) + frame[at + 1 :]
        assert_same(*(outcome(codec(is_warm=warm).decode, damaged) for warm in (True, False)))


EDGES = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xc3\xdf\xe0\xed\xef\xf0\xf4\xf5\0"
PIECES = st.sampled_from(EDGES).map(lambda byte: bytes([byte]))
ANYTHING = Codec(Any)


@settings(max_examples=1000)
@given(st.lists(PIECES | st.characters(codec="utf-8").map(str.encode), max_size=8).map(b"".join))
def test_short_text_is_decoded_as_python_decodes_it(data):
    frame = forged.HEADER + bytes([0xD9, len(data)]) + data
    try:
        expected = data.decode()
    except UnicodeDecodeError:
        with pytest.raises(DecodeError, match="UnicodeDecodeError"):
            ANYTHING.decode(frame)
    else:
        got = ANYTHING.decode(frame)
        assert (got, got.isascii(), hash(got)) == (expected, expected.isascii(), hash(expected))


@pytest.mark.parametrize("code", "?bBhHiIlLqQefd")
@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 0), (2, 1, 3)])
def test_a_contiguous_ndarray_has_the_frame_of_one_that_is_not(code, shape):
    strided = np.arange(2 * int(np.prod(shape))).astype(code).reshape(*shape, 2)[..., 0]
    frame = ANYTHING.encode(strided.copy())
    items = msgspec.msgpack.decode(frame)[1][1:]
    assert (frame, items) == (
        ANYTHING.encode(strided),
        [list(shape), strided.dtype.str, strided.tobytes()],
    )
    got = ANYTHING.decode(frame)
    assert_same(got, strided)
    assert got.flags.writeable
