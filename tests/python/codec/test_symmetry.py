"""Whatever encodes also decodes, under the same settings, and what was decoded encodes again."""

import collections
import decimal
import enum
import io
import pathlib
import pickle
import zoneinfo
from typing import Any

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import forged
from tests.forged import form, frame, instance, real
from tests.values import anything, assert_same, at_the_limits, edge_leaves, nest
from tokenwire import Codec, DecodeError, EncodeError, Message


class Typed(Message):
    rows: list[list[int]]
    pair: tuple[int, Any] | None
    extra: Any


class Unfindable(enum.Enum):
    NAN = float("nan")


class Unsettable:
    def __getstate__(self):
        return [1]

    def __reduce_ex__(self, protocol):
        return Unsettable, (), self.__getstate__()


codec = Codec(Any, allow=[Unsettable])
SHALLOW = Codec([Typed, Any], max_depth=12)


def check_symmetry(own, value):
    try:
        sent = own.encode(value)
    except EncodeError:
        return
    own.decode(own.encode(own.decode(sent)))


@settings(max_examples=600)
@given(at_the_limits(12, edge_leaves | anything), st.booleans())
def test_whatever_encodes_also_decodes_and_then_encodes_again(value, typed):
    check_symmetry(SHALLOW, Typed([[], [1]], (1, value), value) if typed else value)


@settings(max_examples=150)
@given(at_the_limits(256))
def test_so_it_is_at_the_default_depth(value):
    check_symmetry(codec, value)


@pytest.mark.parametrize("leaf", ["90", "91 d45402", "80", "91 00"])
def test_what_another_writer_could_nest_encodes_again(leaf):
    def opened(depth):
        try:
            return [SHALLOW.decode(forged.HEADER + b"\x91" * depth + bytes.fromhex(leaf))]
        except DecodeError:
            return []

    deepest = [value for depth in range(14) for value in opened(depth)][-1]
    assert SHALLOW.decode(SHALLOW.encode(deepest)) == deepest
    with pytest.raises(EncodeError, match="nest deeper"):
        SHALLOW.encode(nest(deepest, ["list"]))


WIDE = np.dtype([("o", "O"), ("s", "S5000"), ("many", "O", (2,))])


@pytest.mark.parametrize(
    "value",
    [
        decimal.Decimal("-0." + "12" * 2500),
        np.ndarray((2, 3), "V0"),
        np.ndarray(2, []),
        np.void(b""),
        np.array([([1], b"a", (None, "b")), (2.5, b"c" * 5000, (1, 2))], WIDE),
        np.floating,
        [np.dtype("f4"), np.dtype("f4").newbyteorder()],
        [pathlib.PurePosixPath, collections.Counter],
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_odd_value_arrives(value):
    got = codec.decode(codec.encode(value))
    assert_same(got, value)
    assert repr(got) == repr(value)


def test_a_pickled_decimal_of_any_length_arrives():
    value = decimal.Decimal("7" * 5000)
    assert codec.decode(forged.pickled(pickle.dumps(value))) == value


def zone_from_a_file():
    path = next(path for folder in zoneinfo.TZPATH for path in pathlib.Path(folder).glob("UTC"))
    return zoneinfo.ZoneInfo.from_file(io.BytesIO(path.read_bytes()))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: range(1 << 5000), "5001 bits is over the limit of 4096"),
        (lambda: pathlib.PurePosixPath("a" * 5000), "limited to 4096 characters"),
        (lambda: slice(range(3)), "cannot be given a range"),
        (lambda: PIL.Image.new("L", (0, 5000)), "too few for an image"),
        (lambda: torch.empty([1] * 65, device="meta"), "more than 64 dimensions"),
        (lambda: Unfindable.NAN, "cannot be found by its value"),
        (Unsettable, "attributes cannot be a list"),
        (zone_from_a_file, "Cannot pickle a ZoneInfo"),
    ],
)
def test_the_sender_refuses_what_the_receiver_would(make, reason):
    with pytest.raises(EncodeError, match=rf"^\[0\]: (?!DecodeError).*{reason}"):
        codec.encode([make()])


def test_a_part_of_an_array_cannot_be_copied_again_and_again():
    piece = form(forged.SHARED, 1, real(np.zeros(9, np.uint8)))
    state = [[18], real(np.dtype("u1")), [piece, form(forged.REF, 1)]]
    with pytest.raises(DecodeError, match="has been used before"):
        codec.decode(frame(instance("numpy.ndarray", state)))


@pytest.mark.parametrize("inner", [False, True])
def test_a_shared_id_cannot_be_defined_twice(inner):
    first = form(forged.SHARED, 1, [])
    twice = form(forged.SHARED, 1, [first]) if inner else [first, first]
    with pytest.raises(DecodeError, match="shared value 1 is defined twice"):
        codec.decode(frame(twice))
