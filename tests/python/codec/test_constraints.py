"""Constraints hold at the sender, at the receiver and in pydantic, wherever they stand."""

import array
import dataclasses
import datetime
from typing import Annotated, Generic, NamedTuple, TypedDict, TypeVar

import annotated_types as at
import msgspec
import numpy as np
import pydantic
import pytest
from msgspec import Meta

from tokenwire import Codec, DecodeError, EncodeError, Message

NAIVE = datetime.datetime(2026, 1, 2)
AWARE = NAIVE.replace(tzinfo=datetime.timezone.utc)
Count = Annotated[int, Meta(ge=0)]

# The type, the constraint, a value at its edge, one past it, and the error.
CASES = [
    (int, Meta(ge=0), 0, -1, "expected int >= 0, got -1"),
    (int, Meta(gt=0, lt=3), 2, 3, "expected int < 3, got 3"),
    (int, Meta(le=0), 0, 2**200, "expected int <= 0, got an int of 201 bits"),
    (float, Meta(ge=0), 0.0, float("nan"), "expected float >= 0, got nan"),
    (int, Meta(multiple_of=8), 2**63 + 8, 2**63 + 1, "a multiple of 8"),
    (float, Meta(multiple_of=0.1), 0.3, 0.35, "a multiple of 0.1"),
    (str, Meta(min_length=2), "éé", "é", "expected str of length >= 2, got length 1"),
    (bytes, Meta(max_length=1), b"a", b"ab", "of length <= 1"),
    (list[int], Meta(max_length=1), [1], [1, 2], "of length <= 1"),
    (dict[str, int], Meta(min_length=1), {"a": 1}, {}, "of length >= 1"),
    (array.array, Meta(min_length=1), array.array("q", [1]), array.array("q"), "of length >= 1"),
    (str, Meta(pattern=r"a(?!b)"), "cat", "cab", "that matches 'a(?!b)', got 'cab'"),
    (datetime.datetime, Meta(tz=True), AWARE, NAIVE, "with a time zone"),
    (datetime.datetime, Meta(tz=False), NAIVE, AWARE, "with no time zone"),
    (int | None, at.Ge(1), None, 0, "expected int >= 1, got 0"),
    (int, at.Interval(gt=0, le=2), 2, 0, "expected int > 0, got 0"),
    (str, at.Len(1, 2), "ab", "abc", "of length <= 2"),
    (int, at.MultipleOf(2), -2, 1, "a multiple of 2"),
    (str, at.Predicate(str.islower), "a", "A", "that passes str.islower"),
    (datetime.datetime, at.Timezone(...), AWARE, NAIVE, "with a time zone"),
    (datetime.datetime, at.Timezone(None), NAIVE, AWARE, "with no time zone"),
    (datetime.datetime, at.Timezone(datetime.timezone.utc), AWARE, NAIVE, "in UTC"),
    (datetime.datetime, at.Lt(NAIVE), datetime.datetime.min, NAIVE, "< 2026-01-02"),
    (int, pydantic.Field(le=5), 5, 6, "expected int <= 5, got 6"),
    (str, pydantic.Field(pattern=r"^\p{L}+$"), "é", "1", "that matches"),
    (float, pydantic.Field(allow_inf_nan=False), 1.0, float("inf"), "that is finite"),
    (str, pydantic.StringConstraints(max_length=1), "a", "ab", "of length <= 1"),
]


def message_of(annotation):
    return msgspec.defstruct("Limited", [("value", annotation)], bases=(Message,))


@pytest.mark.parametrize(("kind", "constraint", "good", "bad", "error"), CASES, ids=lambda _: "")
def test_a_constraint_holds_at_both_ends_and_in_pydantic(kind, constraint, good, bad, error):
    cls = message_of(Annotated[kind, "a note", constraint])
    codec, lax, adapter = Codec(cls), Codec(cls, strict=False), pydantic.TypeAdapter(cls)
    assert codec.decode(codec.encode(adapter.validate_python({"value": good}))) == cls(good)
    assert repr(lax.decode(lax.encode(cls(bad)))) == repr(cls(bad))
    with pytest.raises(EncodeError, match=r"^Limited\.value: ") as at_sender:
        codec.encode(cls(bad))
    with pytest.raises(DecodeError, match=r"^Limited\.value: ") as at_receiver:
        codec.decode(lax.encode(cls(bad)))
    assert error in str(at_sender.value)
    assert error in str(at_receiver.value)
    with pytest.raises(pydantic.ValidationError):
        adapter.validate_python({"value": bad})


def test_a_constraint_binds_numpy_scalars_and_msgspecs_frames():
    cls = message_of(Count)
    with pytest.raises(EncodeError, match=">= 0, got -1"):
        Codec(cls).encode(cls(np.int64(-1)))
    with pytest.raises(DecodeError, match=">= 0, got -1"):
        Codec(cls).decode(msgspec.msgpack.encode(cls(-1)))


T = TypeVar("T")


class Box(Message, Generic[T]):
    n: T


@dataclasses.dataclass
class Plain:
    n: Count


class Pair(NamedTuple):
    n: Count
    data: bytes = b"a"


class Keys(TypedDict, total=False):
    n: Count


@pytest.mark.parametrize("holder", [Box[Count], Plain, Pair, Keys, dict[str, Count]], ids=str)
def test_pydantic_finds_a_constraint_inside_any_class(holder):
    cls = message_of(list[holder | None])
    adapter, codec = pydantic.TypeAdapter(cls), Codec(cls)
    good = adapter.validate_python({"value": [{"n": 0}]})
    assert (
        codec.decode(codec.encode(good)) == adapter.validate_json(adapter.dump_json(good)) == good
    )
    assert "'minimum': 0" in str(adapter.json_schema())
    with pytest.raises(pydantic.ValidationError, match="greater than or equal to 0"):
        adapter.validate_python({"value": [{"n": -1}]})


def test_pydantic_checks_type_arguments_and_unknown_fields():
    class Closed(Message, forbid_unknown_fields=True):
        n: Annotated[int, Meta(description="How many.")]

    with pytest.raises(pydantic.ValidationError, match="int_parsing"):
        pydantic.TypeAdapter(Box[int]).validate_python({"n": "x"})
    with pytest.raises(pydantic.ValidationError, match="extra_forbidden"):
        pydantic.TypeAdapter(Closed).validate_python({"n": 1, "m": 2})
    assert "How many." in str(pydantic.TypeAdapter(Closed).json_schema())
