"""A dataclass arrives as it was, and what a message holds twice arrives as one: as under pickle."""

import array
import dataclasses
import functools
import pickle
import threading
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import pytest
import torch

from tests.forged import without_layout
from tokenwire import Codec, DecodeError, EncodeError, Message

T = TypeVar("T")


def holder(annotation):
    return msgspec.defstruct(
        "Holder", [("value", annotation), ("extra", Any, None)], bases=(Message,)
    )


@dataclasses.dataclass
class Halved:
    size: float
    double: float = dataclasses.field(init=False)
    later: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.size /= 2
        self.double = self.size * 2

    @functools.cached_property
    def cached(self):
        return [self.size]


@dataclasses.dataclass
class Unset:
    given: int
    never: int = dataclasses.field(init=False)


class Slotted:
    __slots__ = ("note",)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    size: int

    def __post_init__(self):
        object.__setattr__(self, "size", self.size + 1)


@dataclasses.dataclass(slots=True)
class Noted(Slotted):
    size: int


@dataclasses.dataclass
class Locked:
    size: int

    def __post_init__(self):
        self.lock = threading.Lock()

    def __getstate__(self):
        return {"size": self.size}


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


def changed(obj, **attributes):
    for name, value in attributes.items():
        setattr(obj, name, value)
    return obj


def attributes(obj):
    names = [*getattr(obj, "__dict__", ()), "size", "later", "never", "note"]
    return type(obj), {name: getattr(obj, name, "unset") for name in names}


OBJECTS = [
    Halved(8),
    changed(Halved(8), double=1.0, later=3),
    changed(Halved(8), added={1: (2,)}),
    changed(Halved(8), cached=[5]),
    Unset(1),
    Frozen(1),
    Noted(1),
    changed(Noted(1), note="x"),
    Locked(1),
]


@pytest.mark.parametrize("sent", OBJECTS, ids=lambda obj: type(obj).__name__)
def test_a_dataclass_arrives_as_pickle_delivers_it_wherever_it_stands(sent):
    expected, cls = attributes(pickle.loads(pickle.dumps(sent))), holder(list[type(sent)])
    alone, inside = Codec(type(sent)), Codec(cls)
    got = inside.decode(inside.encode(cls([sent], sent)))
    for each in (alone.decode(alone.encode(sent)), got.value[0], got.extra):
        assert attributes(each) == expected


def test_the_fields_of_a_dataclass_with_other_attributes_are_checked_at_both_ends():
    sent = changed(Halved(8), size="x", added=1)
    with pytest.raises(EncodeError, match=r"Halved\.size: expected float, got str"):
        Codec(Halved).encode(sent)
    with pytest.raises(DecodeError, match=r"Halved\.size: expected float, got str"):
        Codec(Halved).decode(Codec(Halved, strict=False).encode(sent))


def test_a_call_of_a_generic_alias_adds_no_attribute():
    codec = Codec(Box)
    assert codec.encode(Box[int](1)) == codec.encode(Box(1))


def test_post_init_makes_up_for_a_sender_that_sent_only_the_fields():
    codec, sent = Codec(holder(Halved)), Halved(8)
    cls = type(codec.decode(msgspec.msgpack.encode(["Holder", sent])))
    for frame in (msgspec.msgpack.encode(cls(sent)), without_layout(codec.encode(cls(sent)))):
        assert codec.decode(frame).value.size == 2


SHARED = [
    (np.ndarray, np.arange(10_000)),
    (torch.Tensor, torch.arange(10_000)),
    (array.array, array.array("q", range(10_000))),
    (array.array | None, array.array("f", range(10_000))),
    (str, "x" * 50_000),
    (str, "é" * 50_000),
    (bytes, b"x" * 50_000),
    (list[int], list(range(10_000))),
    (dict[str, list[float]] | None, {f"key {n}": [0.1] for n in range(2000)}),
]


@pytest.mark.parametrize(("annotation", "value"), SHARED, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("shape", [list, dict, Any])
def test_what_declared_fields_share_travels_once_and_arrives_as_one(annotation, value, shape):
    cls = holder({list: list[annotation], dict: dict[int, annotation], Any: Any}[shape])
    codec = Codec(cls)
    frame = codec.encode(
        cls(dict.fromkeys(range(20), value) if shape is dict else [value] * 20, value)
    )
    got = codec.decode(frame)

    assert len(frame) < 1.02 * len(codec.encode(cls({} if shape is dict else [], value)))
    assert all(got.value[i] is got.extra for i in range(20))
    assert (type(got.extra), list(got.extra)[:3]) == (type(value), list(value)[:3])


@pytest.mark.parametrize(("annotation", "value"), SHARED, ids=lambda each: type(each).__name__)
def test_so_does_what_only_a_shared_record_holds(annotation, value):
    def fresh():
        return pickle.loads(pickle.dumps(value))

    prompt = dataclasses.make_dataclass("Prompt", [("parts", list[annotation]), ("extra", Any)])
    cls, shared = holder(list[prompt]), prompt([fresh()], {"k": fresh()})
    codec = Codec(cls)
    frame = codec.encode(cls([shared] * 20))
    first, *_, last = codec.decode(frame).value

    assert len(frame) < 1.02 * len(codec.encode(cls([shared])))
    assert first.parts[0] is last.parts[0]
    assert first.extra["k"] is last.extra["k"]


def test_a_shared_list_must_fit_each_field_that_holds_it():
    cls = msgspec.defstruct("Two", [("a", list[int]), ("b", list[str])], bases=(Message,))
    items = list(range(100))
    with pytest.raises(EncodeError, match=r"Two\.b\[0\]: expected str"):
        Codec(cls).encode(cls(items, items))
    with pytest.raises(DecodeError, match=r"Two\.b\[0\]: expected str"):
        Codec(cls).decode(Codec(cls, strict=False).encode(cls(items, items)))


def test_sharing_never_takes_a_declared_list_past_the_limit_on_references():
    cls, items = holder(list[list[int]]), [0] * 20_000
    codec = Codec(cls, strict=False)
    frame = codec.encode(cls([items] * 2000))
    assert len(frame) < 5_000_000
    assert codec.decode(frame).value == [items] * 2000
