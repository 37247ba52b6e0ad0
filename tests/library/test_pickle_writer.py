"""What the library will and will not put in a pickle, whose loader runs what it names."""

import collections
import datetime
import json
import pickle
import zoneinfo
from typing import Any

import pytest

import tokenwire
from tokenwire._codec import _export

from .tokenwire_c import MSGPACK, NATIVE, PICKLE, Error, Schema


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Holder(tokenwire.Message):
    extra: Any = None
    plain: Plain | None = None
    wrapped: tokenwire.PickleWrapper | None = None
    at: datetime.datetime | None = None


codec = tokenwire.Codec([Holder], allow=[Plain])
FUNCTION = {"$class": "builtins.type", "$state": "posix.getpid"}


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "holder.json"
    path.write_text(_export.dumps(_export.of_classes("holder", [Holder])))
    return Schema(path)


@pytest.mark.parametrize(
    "value",
    [
        *(
            {"$class": "posix.getpid", "$state": state}
            for state in (None, 1, [], {}, {"call": []}, {"new": []}, {"call": [], "kwargs": {}})
        ),
        FUNCTION,
        {"$class": "collections.defaultdict", "$state": {"call": [FUNCTION]}},
        {"$class": "collections.OrderedDict", "$state": {"call": [], "state": {"f": FUNCTION}}},
        {"$class": f"{__name__}.Plain", "$state": {"__setstate__": FUNCTION}},
        {"$class": "builtins.type", "$state": "PIL.PngImagePlugin.PngImageFile"},
        {"$class": "builtins.list", "$state": {"call": []}},
        {"$class": "torch.dtype", "$state": "load"},
        {"$class": "torch.storage._load_from_bytes", "$state": {"call": [{"$bytes": ""}]}},
    ],
    ids=json.dumps,
)
def test_text_cannot_name_what_a_pickle_calls(schema, value):
    for field, wire_format in (("extra", PICKLE), ("wrapped", MSGPACK)):
        message = schema.from_json({field: value}, "Holder")
        with pytest.raises(Error, match=rf"Holder\.{field}.*(refused to write|cannot be pickled)"):
            message.encode(wire_format)


def test_a_call_that_came_in_a_pickle_does_not_go_out_in_one(schema):
    with pytest.raises(Error, match=r"names posix\.getpid"):
        schema.decode(b"\x80\x02cposix\ngetpid\n)R.").encode(PICKLE)


@pytest.mark.parametrize("name", ["new", "call"])
def test_an_attribute_is_not_taken_for_arguments(schema, name):
    message = Holder(plain=Plain(**{name: [1, 2], "state": 3}))
    for frame in (pickle.dumps(message), codec.encode(message)):
        assert vars(pickle.loads(schema.decode(frame).encode(PICKLE)).plain) == vars(message.plain)


@pytest.mark.parametrize("protocol", range(2, 6))
def test_standard_values_go_through_in_every_protocol(schema, protocol):
    values = [
        *({1}, frozenset([2]), b"\xff\x00", bytearray(b"\xe9"), b"", range(3), 1j),
        collections.defaultdict(list, a=[1]),
        datetime.datetime(2026, 1, 2, tzinfo=zoneinfo.ZoneInfo("UTC")),
    ]
    decoded = schema.decode(pickle.dumps(Holder(values), protocol))
    for arrived in (pickle.loads(decoded.encode(PICKLE)), codec.decode(decoded.encode(NATIVE))):
        assert repr(arrived.extra) == repr(values)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"plain": "text"}, "expected Plain"),
        ({"plain": [1]}, "expected Plain"),
        ({"at": 5}, "expected datetime"),
        ({"extra": {"$tensor": "f32", "shape": [1], "data": "AAAAAA=="}}, "not a dtype"),
        ({"extra": {"$ndarray": "f32", "shape": [1], "data": "AAAAAA=="}}, "not a dtype"),
    ],
)
def test_a_message_that_python_would_refuse_is_not_built(schema, fields, words):
    with pytest.raises(Error, match=words):
        schema.from_json(fields, "Holder")


def test_a_batch_of_requests_can_share_a_prompt(schema):
    message = Holder([{"text": "x" * 100_000}] * 256)
    decoded = schema.decode(pickle.dumps(message))

    assert codec.decode(decoded.encode(NATIVE)) == message
    assert pickle.loads(schema.decode(codec.encode(message)).encode(PICKLE)) == message
