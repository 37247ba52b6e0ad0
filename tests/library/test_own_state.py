"""C keeps the state that a class has chosen, since only the class can make fields of it."""

import dataclasses
import pickle

import msgspec
import pytest

from tests import own_states
from tests.own_states import CLASSES, contents, holder_of
from tokenwire import Codec
from tokenwire._codec import _export, _records

from .tokenwire_c import MSGPACK, NATIVE, PICKLE, Error, Schema

RECORDS = [cls for cls in CLASSES if _records.is_record(cls) and "inherited" not in cls.__name__]


@pytest.fixture
def load(tmp_path):
    def load(*classes, edit=str):
        path = tmp_path / "schema.json"
        path.write_text(edit(_export.dumps(_export.of_classes("states", list(classes)))))
        return Schema(path)

    return load


def each_way_out(schema, codec, frame):
    message = schema.decode(frame)
    yield codec.decode(message.encode(NATIVE))
    yield codec.decode(schema.from_json(message.json()).encode(NATIVE))
    yield pickle.loads(message.encode(PICKLE))


@pytest.mark.parametrize("cls", RECORDS, ids=lambda cls: cls.__name__)
def test_a_message_passes_through_c_as_pickle_delivers_it(load, cls):
    sent = cls("a", [1, 2], "secret")
    expected = contents(pickle.loads(pickle.dumps(sent)))
    schema, codec = load(cls), Codec(cls)
    for frame in (codec.encode(sent), pickle.dumps(sent)):
        assert [*map(contents, each_way_out(schema, codec, frame))] == [expected] * 3


@pytest.mark.parametrize("cls", RECORDS, ids=lambda cls: cls.__name__)
def test_so_does_a_field(load, cls, monkeypatch):
    holder = holder_of(list[cls])
    monkeypatch.setattr(own_states, "Holder", holder, raising=False)  # where pickle looks for it
    sent = holder([cls("a", [1, 2], "secret")])
    expected = contents(pickle.loads(pickle.dumps(sent)).value)
    schema, codec = load(holder), Codec(holder)
    for frame in (codec.encode(sent), pickle.dumps(sent)):
        assert [contents(got.value) for got in each_way_out(schema, codec, frame)] == [expected] * 3


def test_a_default_is_exported_as_its_state(load):
    cls = own_states.frozen_packs
    holder = msgspec.defstruct("Holder", [("value", cls, cls("a", [1, 2]))])
    frame = load(holder).from_json({}, "Holder").encode(NATIVE)
    assert Codec(holder).decode(frame).value == cls("a", [1, 2], "restored")


def test_a_stock_frame_cannot_hold_a_state(load):
    holder = holder_of(own_states.dataclass_calls)
    frame = Codec(holder).encode(holder(own_states.dataclass_calls("a", [])))
    with pytest.raises(Error, match="dataclass_calls"):
        load(holder).decode(frame).encode(MSGPACK)


def job(*names):
    fields = [(name, int, dataclasses.field(default=0)) for name in names]
    methods = {"__reduce__": lambda self: (type(self), (self.a, self.b))}
    return dataclasses.make_dataclass("Job", fields, namespace=methods)


def test_arguments_pass_to_another_version_only_if_no_field_has_moved(load):
    old, longer, reordered = job("a", "b"), job("a", "b", "c"), job("b", "a")
    frame = Codec(old).encode(old(1, 2))
    assert Codec(longer).decode(load(longer).decode(frame).encode(NATIVE)) == longer(1, 2, 0)
    with pytest.raises(Error, match="the sender's class has 'a' where ours has 'b'"):
        load(reordered).decode(frame)
    with pytest.raises(ValueError, match="the sender's class has 'a' where ours has 'b'"):
        Codec(reordered).decode(load(old).decode(frame).encode(NATIVE))


def test_a_schema_file_that_is_silent_about_the_state_does_not_make_defaults_of_it(load):
    cls = job("a", "b")
    schema = load(cls, edit=lambda text: text.replace('"own_state": true', '"own_state": false'))
    message = schema.decode(Codec(cls).encode(cls(1, 2)))
    assert message.json()["$state"] == {"call": [1, 2]}
