"""The codec of the socket helpers depends on which classes exist, and on nothing else."""

import dataclasses
import enum
import itertools
import pickle
import sys
import types
from typing import Any

import msgspec
import pytest

from tokenwire import Codec, DecodeError, EncodeError, Message, sock_recv, sock_send
from tokenwire._codec import _default


class Level(enum.Enum):
    LOW = 1


@dataclasses.dataclass
class Inner:
    level: Level


@dataclasses.dataclass
class Stranger:
    pass


class Declares(Message):
    inner: Inner


class Carries(Message):
    anything: Any


VALUES = [Declares(Inner(Level.LOW)), Carries(Inner(Level.LOW)), Carries(Level), Stranger()]


def afresh():
    _default._default_callbacks.cache_clear()
    return _default.callbacks_of(None).core


def outcome(function, value):
    try:
        return function(value)
    except (EncodeError, DecodeError) as error:
        return str(error)


def test_a_value_has_one_frame_and_a_frame_one_value_in_whatever_order_they_come():
    frames = [outcome(afresh().encode, value) for value in VALUES]
    assert "Stranger is not an allowed class" in frames.pop()
    for order in itertools.permutations(range(len(frames))):
        sender = afresh()
        assert [sender.encode(VALUES[i]) for i in order] == [frames[i] for i in order]
        receiver = afresh()
        assert [receiver.decode(frames[i]) for i in order] == [VALUES[i] for i in order]


def test_a_listed_struct_allows_its_fields_classes_before_it_has_been_sent():
    assert Codec(Any, allow=[Declares]).decode(
        Codec(Any, allow=[Declares]).encode(Inner(Level.LOW))
    )


def test_a_pickle_can_be_the_first_to_name_a_class(connect):
    sender, receiver = connect()
    afresh()
    sender.send(pickle.dumps(VALUES[1]))
    assert sock_recv(receiver) == VALUES[1]


def test_a_class_that_is_defined_later_completes_an_annotation(connect):
    class Early(Message):
        late: "Late | None"

    sender, _ = connect()
    sock_send(sender, Early(None))

    class Late(Message):
        pass

    with pytest.raises(EncodeError, match=r"Early\.late: expected .*Late.*, got int"):
        sock_send(sender, Early(1))


@pytest.mark.parametrize("base", [object, Exception])
def test_a_class_that_is_defined_again_takes_the_place_of_the_older_one(monkeypatch, base):
    holders = []
    for name in ("HoldsOld", "HoldsNew"):
        cls = dataclasses.dataclass(type("Again", (base,), {"__module__": __name__}))
        holders.append(msgspec.defstruct(name, [("again", cls)], bases=(Message,)))
    module = types.ModuleType(__name__)
    module.Again = cls
    monkeypatch.setitem(sys.modules, __name__, module)
    frame = afresh().encode(cls())
    assert type(afresh().decode(frame)) is cls


def test_the_work_for_each_class_does_not_grow_with_their_number():
    def calls_for(count):
        classes = [msgspec.defstruct(f"Many{n}", ["a"], bases=(Message,)) for n in range(count)]
        frames = [afresh().encode(classes[0](1)), *(Codec(cls).encode(cls(1)) for cls in classes)]
        decode, calls = afresh().decode, itertools.count()
        sys.setprofile(lambda *_: next(calls))
        try:
            assert [type(decode(frame)) for frame in frames[1:]] == classes
        finally:
            sys.setprofile(None)
        return next(calls) / count

    assert calls_for(300) < 1.2 * calls_for(30)
