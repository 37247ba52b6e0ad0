"""The inner loops for lists must equal the plain path, which msgspec stands for here."""

import array
import copy
import struct
from typing import Any

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenwire
from tests.values import assert_same


class Columns(tokenwire.Message):
    scalars: list[int | float | str | bool | None] = msgspec.field(default_factory=list)
    loose: list[Any] = msgspec.field(default_factory=list)
    lists: list[list[int] | None] = msgspec.field(default_factory=list)
    ids: list[array.array | None] = msgspec.field(default_factory=list)


CODEC = tokenwire.Codec(Columns)
EDGES = [n + step for n in (0, 128, 256, 1024, 2**16, 2**30, 2**32, -32) for step in (-1, 0)]
SCALARS = (
    st.none()
    | st.booleans()
    | st.sampled_from(EDGES)
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(width=32)
    | st.floats()
    | st.text("a\0é", max_size=9)
    | st.text("ab", min_size=7, max_size=300)
)
ARRAYS = st.builds(array.array, st.sampled_from("qi"), st.lists(st.integers(0, 9), max_size=40))


def runs_of(values):
    runs = st.lists(st.tuples(values, st.sampled_from([1, 2, 7, 8, 9, 17])), max_size=8)
    return runs.map(lambda pairs: [value for value, count in pairs for _ in range(count)])


COLUMNS = st.builds(
    Columns,
    scalars=runs_of(SCALARS),
    loose=runs_of(SCALARS),
    lists=runs_of(st.none() | st.lists(st.sampled_from(EDGES), max_size=2)),
    ids=runs_of(st.none() | ARRAYS),
)


def as_msgpack(message):
    ids = [ids if ids is None else [ids.typecode, ids.tobytes()] for ids in message.ids]
    return ["Columns", message.scalars, message.loose, message.lists, ids]


@given(COLUMNS)
def test_runs_are_written_as_msgspec_reads_them_and_read_back(message):
    unshared = msgspec.structs.replace(message, ids=[copy.copy(ids) for ids in message.ids])
    frame = CODEC.encode(unshared)
    assert repr(msgspec.msgpack.decode(frame)[2:]) == repr(as_msgpack(message))
    assert repr(CODEC.decode(frame)) == repr(message)


@given(COLUMNS)
def test_runs_are_read_as_msgspec_writes_them(message):
    assert repr(CODEC.decode(msgspec.msgpack.encode(as_msgpack(message)))) == repr(message)


def test_a_frame_that_is_cut_anywhere_in_a_run_is_refused():
    scalars = [*[None] * 17, *EDGES, 0.5, 0.1, "", "piece", "r" * 32]
    frame = CODEC.encode(Columns(scalars=scalars, lists=[[]] * 9, ids=[array.array("q", [1, 2])]))
    for size in range(len(frame)):
        with pytest.raises(tokenwire.DecodeError):
            CODEC.decode(frame[:size])


@pytest.mark.parametrize("item", [None, 70_000, 0.1, "r" * 32, "r" * 50_000])
def test_a_run_goes_on_where_the_frame_has_to_grow(item):
    message = Columns(scalars=[item] * (200_000 // len(str(item))), ids=[array.array("q", [7])])
    assert_same(CODEC.decode(CODEC.encode(message)), message)


def test_an_empty_list_has_no_items_to_point_into():
    """Under UBSan, an offset from its null pointer is an error."""
    message = Columns(loose=[[], {"a": []}])
    assert_same(CODEC.decode(CODEC.encode(message)), message)


def test_a_float_takes_32_bits_only_where_nothing_is_lost():
    (odd_nan,) = struct.unpack(">d", bytes.fromhex("7ff8000000000001"))
    for value, size in [(0.5, 5), (-0.0, 5), (0.1, 9), (1e300, 9), (5e-324, 9), (odd_nan, 9)]:
        frame = CODEC.encode(Columns(scalars=[value]))
        assert len(frame) - len(CODEC.encode(Columns())) == size
        assert struct.pack(">d", *CODEC.decode(frame).scalars) == struct.pack(">d", value)


def test_a_repeated_value_of_the_wrong_type_is_refused_on_both_sides():
    with pytest.raises(tokenwire.EncodeError, match=r"lists\[0\]\[9\]"):
        CODEC.encode(Columns(lists=[[0] * 9 + [None] * 20]))
    frame = msgspec.msgpack.encode(["Columns", [], [], [[0] * 16 + [None] * 20], []])
    with pytest.raises(tokenwire.DecodeError, match=r"lists\[0\]\[16\]"):
        CODEC.decode(frame)


def test_strings_that_share_a_place_in_the_cache_stay_apart():
    names = [f"{'x' * 10}{n:04}{'y' * 50}" for n in range(100)]
    pieces = [f"{n:x}" for n in range(20_000)]
    message = Columns(scalars=(names + pieces) * 2)
    assert_same(CODEC.decode(CODEC.encode(message)), message)


def test_decoded_token_ids_are_ordinary_arrays():
    ids = [array.array("q", range(count)) for count in (0, 1, 1000)]
    arrived = CODEC.decode(CODEC.encode(Columns(ids=ids))).ids
    for got, sent in zip(arrived, ids, strict=True):
        got.extend(range(100))
        del got[:50]
        assert got == (sent + array.array("q", range(100)))[50:]
        assert memoryview(got).format == "q"
