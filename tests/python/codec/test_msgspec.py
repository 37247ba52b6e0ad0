"""Whatever msgspec writes for a tagged Struct is read as msgspec reads it."""

import dataclasses
import datetime
import decimal
import enum
import uuid
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.values import assert_same
from tokenwire import Codec, DecodeError

T = TypeVar("T")


class Color(enum.Enum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Span(NamedTuple):
    day: datetime.date
    weight: float = 1.0


class Options(TypedDict):
    ids: set[int]


@dataclasses.dataclass
class Plain:
    id: uuid.UUID


class Box(msgspec.Struct, Generic[T]):
    item: T


class Cat(msgspec.Struct, tag=True, omit_defaults=True):
    lives: int = 9


class Dog(msgspec.Struct, tag=True, rename="upper"):
    name: str


class One(msgspec.Struct, tag=1, array_like=True):
    a: int


class Two(msgspec.Struct, tag=2, array_like=True):
    a: int


class Three(msgspec.Struct, tag=3):
    a: int


class Key(msgspec.Struct, frozen=True):
    part: Any


class Pair(NamedTuple):
    part: Any


Ext = msgspec.msgpack.Ext
ZONES = st.sampled_from(
    [None, datetime.timezone.utc, datetime.timezone(datetime.timedelta(hours=2))]
)
DAYS, SMALL = st.dates(), st.integers(-(2**63), 2**64 - 1)
YEARS = datetime.datetime(2, 1, 1), datetime.datetime(9998, 1, 1)
KEYS = st.recursive(SMALL, lambda inner: st.lists(inner, max_size=2).map(tuple), max_leaves=4)
TUPLES = st.tuples(SMALL, st.tuples(KEYS))
EXTENSIONS = st.builds(
    Ext, st.sampled_from([1, 2, 3, 4, 6, 84, -1, -2]), st.sampled_from([b"", b"\2", bytes(8)])
)
LEAVES = [
    (set, st.sets(KEYS | TUPLES, max_size=2)),
    (frozenset[tuple], st.frozensets(TUPLES, max_size=2)),
    (set[Key], st.sets(st.builds(Key, TUPLES), max_size=2)),
    (set[Pair], st.sets(st.builds(Pair, TUPLES), max_size=2)),
    (dict[tuple, Any], st.dictionaries(TUPLES, TUPLES, max_size=2)),
    (dict[tuple[int, Any] | None, int], st.dictionaries(TUPLES | st.none(), SMALL, max_size=2)),
    (dict[frozenset, int], st.dictionaries(st.frozensets(TUPLES), SMALL, max_size=2)),
    (Ext, EXTENSIONS),
    (Box[Ext], st.builds(Box, EXTENSIONS)),
    (int, SMALL),
    (float, st.floats() | SMALL),
    (str, st.text(st.characters(codec="utf-8"))),
    (bytes, st.binary()),
    (bytearray, st.binary().map(bytearray)),
    (uuid.UUID, st.uuids()),
    (datetime.date, DAYS),
    (datetime.datetime, st.datetimes(*YEARS, timezones=ZONES)),
    (datetime.time, st.times(timezones=ZONES)),
    (datetime.timedelta, st.timedeltas()),
    (decimal.Decimal, st.decimals(allow_nan=False)),
    (Color, st.just(Color.RED)),
    (Access, st.sampled_from([Access(0), Access(3)])),
    (Literal["a", 1], st.sampled_from(["a", 1])),
    (Annotated[int, msgspec.Meta(ge=0)], st.integers(-1, 1)),
    (Span, st.builds(Span, DAYS, st.integers(0, 2))),
    (Options, st.fixed_dictionaries({"ids": st.sets(SMALL), "other": SMALL})),
    (Plain, st.builds(Plain, st.uuids())),
    (Box[Span], st.builds(Box, st.builds(Span, DAYS))),
    (Cat | Dog, st.sampled_from([Cat(), Cat(1), Dog("rex")])),
    (One, st.builds(One, SMALL) | st.builds(Two, SMALL)),
    (One | Two, st.builds(One, SMALL) | st.builds(Two, SMALL)),
    (Three, st.builds(Three, SMALL)),
    (int | datetime.date, SMALL | DAYS),
    (dict[uuid.UUID, int], st.dictionaries(st.uuids(), SMALL, max_size=2)),
    (frozenset[datetime.date], st.frozensets(DAYS, max_size=2)),
    (Any, st.lists(st.uuids() | SMALL | st.builds(Span, DAYS), max_size=2)),
]
HOLDERS = [
    lambda kind, values: (kind, values),
    lambda kind, values: (kind | None, values | st.none()),
    lambda kind, values: (list[kind], st.lists(values, max_size=2)),
    lambda kind, values: (Sequence[kind], st.lists(values, max_size=2)),
    lambda kind, values: (tuple[int, kind], st.tuples(SMALL, values)),
    lambda kind, values: (Mapping[str, kind], st.fixed_dictionaries({"k": values})),
]


def outcome(decode, frame):
    try:
        return decode(frame)
    except (DecodeError, msgspec.ValidationError):
        return "refused"


@pytest.mark.parametrize(("annotation", "values"), LEAVES, ids=lambda each: str(each)[:30])
@settings(max_examples=30)
@given(st.data(), st.sampled_from(HOLDERS), st.sampled_from([True, "t", 3]), st.booleans())
def test_a_frame_is_read_as_msgspec_reads_it(annotation, values, data, hold, tag, array_like):
    annotation, values = hold(annotation, values)
    fields, options = [("value", annotation)], {"tag": tag, "array_like": array_like}
    ours = msgspec.defstruct("M", [*fields, ("added", int, 0)], **options)
    theirs = msgspec.defstruct("M", fields, **options)
    newer = msgspec.defstruct("M", [*fields, ("added", int, 1), ("unknown", Any, None)], **options)
    codec, oracle = Codec([ours, Cat, One]), msgspec.msgpack.Decoder(ours)
    for cls in (theirs, newer):
        frame = msgspec.msgpack.encode(cls(data.draw(values)))
        assert_same(outcome(codec.decode, frame), outcome(oracle.decode, frame))


@dataclasses.dataclass(eq=False)
class Handle:
    part: Any


class Node(msgspec.Struct, eq=False):
    part: Any
    items: list[Any]
    named: dict[str, Any]
    free: Any
    handle: Handle


def test_an_array_in_a_key_is_a_tuple_only_where_msgspec_makes_it_one():
    frame = msgspec.msgpack.encode([Node([1], [[2]], {"k": [3]}, {"k": [4]}, Handle([5]))])
    (got,) = Codec(Any).decode(frame, type=set[Node])
    (expected,) = msgspec.msgpack.decode(frame, type=set[Node])
    assert_same(got, expected)
    assert (got.part, got.items, got.handle.part) == ((1,), [[2]], [5])


def test_a_timestamp_is_a_datetime_where_that_is_declared_beside_an_extension():
    now = datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)
    frame, annotation = msgspec.msgpack.encode([now, Ext(1, b"")]), list[Ext | datetime.datetime]
    assert Codec(annotation).decode(frame) == msgspec.msgpack.decode(frame, type=annotation)


def test_a_number_that_is_a_tag_is_never_taken_for_a_field():
    old = msgspec.defstruct("P", [("a", int)], tag=3, array_like=True)
    new = msgspec.defstruct("P", [("a", int), ("b", int, 0)], tag=3, array_like=True)
    assert Codec(new).decode(msgspec.msgpack.encode(old(1))) == new(1, 0)
    assert Codec(new).decode(Codec(old).encode(old(1))) == new(1, 0)
    with pytest.raises(DecodeError, match="Invalid value 4"):
        Codec(new).decode(msgspec.msgpack.encode([4, 1]))
