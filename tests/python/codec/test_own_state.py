"""A class that chooses its state arrives as pickle delivers it, whether or not it is declared."""

import dataclasses
import pickle
import threading
from typing import Any, Generic, TypeVar

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import forged, own_states
from tests.own_states import CLASSES, PLACES, contents, holder_of
from tokenwire import Codec, DecodeError, EncodeError, Message, PickleWrapper, unwrap_from_pickle
from tokenwire._codec._default import callbacks_of

T = TypeVar("T")
OBJECT_FORM = b"\xd4T\x0b"


def trip(codec, value):
    return codec.decode(codec.encode(value))


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
@settings(max_examples=3)
@given(name=st.text(), items=st.lists(st.integers()), secret=st.text(), strict=st.booleans())
def test_an_object_arrives_as_pickle_delivers_it_wherever_it_stands(
    cls, name, items, secret, strict
):
    sent = cls(name, items, secret)
    expected = contents(pickled(sent))
    assert contents(trip(Codec(cls, strict=strict), sent)) == expected
    assert contents(trip(Codec(Any, allow=[cls]), sent)) == expected
    wrapper = PickleWrapper(pickle.dumps(sent))
    assert contents(unwrap_from_pickle(wrapper, codec=Codec(cls))) == expected
    for annotate, hold in PLACES.values():
        holder = holder_of(annotate(cls))
        codec = Codec([holder, list[cls]], strict=strict)
        assert contents(trip(codec, holder(hold(sent))).value) == contents(pickled(hold(sent)))


def test_the_default_codec_asks_a_message_for_its_state():
    sent = own_states.message_calls("a", [1], "secret")
    assert trip(callbacks_of(None).core, sent) == own_states.message_calls("A", [1])


def test_what_a_class_leaves_out_is_not_in_the_frame():
    cls = own_states.dataclass_leaves_out
    assert b"hunter2" not in Codec(cls).encode(cls("a", [], "hunter2"))


class HasLock:
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


@dataclasses.dataclass
class Counter(HasLock):
    count: int
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


@dataclasses.dataclass
class Cell(HasLock, Generic[T]):
    count: T
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


@attrs.define(slots=False)
class Gauge(HasLock):
    count: int
    lock: threading.Lock = attrs.field(factory=threading.Lock)


@pytest.mark.parametrize(
    ("annotation", "cls"), [(Counter, Counter), (Cell[int], Cell), (Gauge, Gauge)]
)
def test_a_field_that_is_left_out_may_be_a_lock_and_the_others_are_checked(annotation, cls):
    holder, sent = holder_of(annotation), cls(3)
    with sent.lock:
        got = trip(Codec(holder), holder(sent)).value
    assert (got.count, got.lock.locked()) == (3, False)

    with pytest.raises(EncodeError, match=r"Holder\.value\.count: expected int, got str"):
        Codec(holder).encode(holder(cls("3")))
    with pytest.raises(DecodeError, match=r"Holder\.value\.count: expected int, got str"):
        Codec(holder).decode(Codec(holder, strict=False).encode(holder(cls("3"))))


class Login(pydantic.BaseModel):
    user: str
    password: str

    def __getstate__(self):
        return super().__getstate__() | {"__dict__": vars(self) | {"password": None}}


def test_a_model_may_put_none_in_place_of_a_field():
    sent = Login(user="a", password="hunter2")
    assert trip(Codec(Login), sent) == pickled(sent) != sent


class Scaled(Message, kw_only=True, rename="camel"):
    step_size: int

    def __post_init__(self):
        self.step_size *= 2

    def __reduce_ex__(self, protocol):
        return super().__reduce_ex__(protocol)


def test_a_struct_may_defer_to_the_reduce_that_it_inherits():
    sent = Scaled(step_size=1)
    assert trip(Codec(Scaled), sent) == pickled(sent)
    with pytest.raises(DecodeError, match=r"expected int, got str"):
        Codec(Scaled).decode(Codec(Scaled, strict=False).encode(Scaled(step_size="1")))


def test_a_struct_that_comes_as_its_fields_still_runs_its_post_init():
    assert Codec(Scaled).decode(msgspec.msgpack.encode(["Scaled", 1])).step_size == 2


def test_no_other_class_is_called_with_keywords():
    state = {"call": ["a", []], "kwargs": {"secret": "forged"}}
    cls = own_states.dataclass_calls
    assert Codec(cls).decode(forged.frame(forged.instance(cls.__name__, state))) == cls("a", [])


@pytest.mark.parametrize("kind", ["frozen_slots", "struct", "message"])
def test_generated_methods_leave_a_class_to_travel_as_its_fields(kind):
    cls = own_states.define(f"{kind}_usual", kind, {})
    assert OBJECT_FORM not in Codec(cls).encode(cls("a", [1]))


def make_parsed(text):
    return Parsed(int(text))


@dataclasses.dataclass
class Parsed:
    number: int

    def __reduce__(self):
        return make_parsed, (str(self.number),)


@pytest.mark.parametrize("annotation", [Parsed, Any])
def test_a_class_that_is_pickled_by_a_function_must_be_registered(annotation):
    holder = holder_of(annotation)
    for codec, sent in ((Codec(holder), holder(Parsed(1))), (Codec(annotation), Parsed(1))):
        codec.register(Parsed)
        with pytest.raises(EncodeError, match=r"by way of make_parsed.*Codec\.register"):
            codec.encode(sent)
        codec.register(Parsed, lambda parsed: str(parsed.number), make_parsed)
        assert trip(codec, sent) == sent


def version(methods, *fields):
    fields = [(name, int, dataclasses.field(default=0)) for name in fields]
    return dataclasses.make_dataclass("Job", fields, namespace=methods)


BY_NAME = {"__setstate__": lambda self, state: vars(self).update(state)}
BY_POSITION = {"__reduce__": lambda self: (type(self), (self.a, self.b))}


def test_a_state_that_has_names_is_matched_with_another_version_by_them():
    old, new = version(BY_NAME, "a", "b", "gone"), version(BY_NAME, "added", "b", "a")
    got = Codec(new).decode(Codec(old).encode(old(1, 2, 3)))
    assert vars(got) == {"a": 1, "b": 2, "added": 0}


def test_a_state_that_has_none_is_read_only_if_no_field_has_moved():
    old, longer = version(BY_POSITION, "a", "b"), version(BY_POSITION, "a", "b", "c")
    frame = Codec(old).encode(old(1, 2))
    assert Codec(longer).decode(frame) == longer(1, 2, 0)
    assert Codec(old).decode(Codec(longer).encode(longer(1, 2, 3))) == old(1, 2)
    for fields in (("b", "a"), ("a", "c")):
        with pytest.raises(
            DecodeError, match=r"has no names, and the sender's class has '.' where"
        ):
            Codec(version(BY_POSITION, *fields)).decode(frame)
