"""The differential fuzz target, on seeded changes to its first inputs."""

import dataclasses
import datetime
import http
import pickle
import random
from typing import Any

import msgspec
import pytest

import tokenwire
from dev.oracle import describe
from fuzz import differential, messages, seeds
from tokenwire._codec import _export

from .tokenwire_c import MSGPACK, NATIVE, PICKLE, Error, Schema

POOLED_FORM = b"\xd4T\x10"  # which would name a process
ERROR_STATE = {"str()": "", "args": [], "attributes": {}, "members": {}}
HEADER = b"\x92\xd7T\x01\x01" + bytes(6)


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "fuzz.json"
    path.write_text(_export.dumps(seeds.own_schema()))
    return Schema(path)


@pytest.fixture(scope="module")
def compare(schema):
    def compare(frame):
        try:
            native, refusal = schema.decode(frame).encode(NATIVE), ""
        except Error as error:
            native, refusal = None, str(error)
        differential.compare(frame, native, refusal)
        return native is not None

    return compare


@pytest.mark.filterwarnings("ignore")  # numpy's, of numbers that do not fit
def test_c_and_python_agree_on_frames_with_a_byte_changed(compare):
    numbers, verdicts = random.Random(1), []
    for frame in seeds.own_frames():
        assert compare(frame)
        for _ in range(150):
            changed, at = bytearray(frame), numbers.randrange(len(frame))
            near = (frame[at] + 1) % 256, (frame[at] - 1) % 256
            changed[at] = numbers.choice([*near, *b"\0\xc0\xc3\x90\x80", numbers.randrange(256)])
            if POOLED_FORM not in changed:
                verdicts.append(compare(bytes(changed)))

    assert min(verdicts.count(True), verdicts.count(False)) > 1000


def form(number, *items):
    return [msgspec.msgpack.Ext(ord("T"), bytes([number])), *items]


@pytest.mark.parametrize(
    ("value", "is_valid"),
    [
        ([form(13, 0, [1]), form(13, 0, [2])], False),
        ([form(13, 0, [1]), form(13, 1, form(14, 0)), form(14, 1)], True),
        (form(13, 0, form(1, [1])), False),
        (form(13, 0, form(13, 1, [1])), False),
        ([form(13, 0, b"\1"), form(5, form(14, 0))], False),
        (form(6, b"\xed\xa0\x80"), True),
        (form(6, b"\xff"), False),
        (form(11, "builtins.KeyError", ERROR_STATE | {1: 2, None: 3}), True),
    ],
)
def test_c_and_python_agree_on_forms(compare, value, is_valid):
    assert compare(HEADER + msgspec.msgpack.encode(value)) == is_valid


@pytest.mark.parametrize(
    ("message", "is_valid"),
    [
        (["Scalars", 1, 5.0, True], True),
        (["Scalars", True, 1, 2], True),
        (["Tree", {"width": 1, "depth": [2]}, None, None, None, None, "newer"], True),
        (["Tree", None, None, "no Stats"], False),
        (["Tree", None, None, msgspec.msgpack.Ext(64, b"no Stats")], False),
        (["Tree", None, None, datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)], False),
        (["Tree", None, None, None, None, msgspec.msgpack.Ext(6, b"no pickle")], True),
        (["Tree", None, None, None, None, form(2, 1)], True),
        (["Tree", None, None, None, None, {(1, (2, ())): [3]}], True),
        (["Oddities", [[1, [2, []]]], {(1, (2,)): 3, None: 4}], True),
        *((["Oddities", [], {}, msgspec.msgpack.Ext(n, bytes(4))], True) for n in (1, 6, 84, -1)),
        (["fuzz.messages.Tree"], False),
        (5, True),
        ("five", False),
        (["Tree", None, None, None, None, msgspec.msgpack.Ext(-1, b"no time")], True),
        (["Tree", None, None, None, None, msgspec.msgpack.Ext(-1, bytes(4) + b"\x7f" * 8)], True),
    ],
)
def test_c_and_python_agree_on_stock_frames(compare, message, is_valid):
    assert compare(msgspec.msgpack.encode(message)) == is_valid


def box_with(**attributes):
    box = messages.Box.__new__(messages.Box)
    vars(box).update(attributes)
    return box


@pytest.mark.parametrize("error", [KeyError("k", [1]), OSError(2, "gone", "a file"), ValueError()])
def test_an_exception_that_c_has_read_from_a_pickle_arrives(schema, error):
    error.hint = 5
    native = schema.decode(pickle.dumps(messages.Tree(extra=error))).encode(NATIVE)
    got = differential.LENIENT.decode(native).extra
    assert (type(got), str(got), vars(got)) == (type(error), str(error), {"hint": 5})


def test_what_follows_a_pickle_is_ignored(compare):
    assert compare(pickle.dumps(messages.Scalars()) + b"more")


@pytest.mark.parametrize("encode", [pickle.dumps, differential.LENIENT.encode])
@pytest.mark.parametrize("attributes", [{"width": 1, "area": 2}, {"height": 1.0}])
def test_a_dataclass_keeps_attributes_that_make_no_record(schema, attributes, encode):
    box = box_with(**attributes)
    for value in (messages.Tree(box=box), messages.Tree(extra=[box, box_with(**attributes)]), box):
        message = schema.decode(encode(value))
        native = message.encode(NATIVE)
        assert describe(differential.LENIENT.decode(native)) == describe(value)
        assert describe(pickle.loads(message.encode(PICKLE))) == describe(value)
        assert schema.decode(native).encode(NATIVE) == native


def test_a_stock_frame_has_only_the_fields_of_a_dataclass(schema):
    tree = messages.Tree(box=box_with(width=1, height=2.0, area=2))
    message = schema.decode(differential.LENIENT.encode(tree))
    assert message.encode(MSGPACK) == msgspec.msgpack.encode(tree)


def test_a_dataclass_is_built_with_other_attributes_but_not_without_its_fields(schema):
    def rebuilt(box):
        value = schema.decode(differential.LENIENT.encode(messages.Tree(box=box))).json()
        return differential.LENIENT.decode(schema.from_json(value).encode(NATIVE)).box

    assert vars(rebuilt(box_with(width=1, area=2))) == {"width": 1, "area": 2}
    with pytest.raises(Error, match=r"no such field.*the nearest is width"):
        rebuilt(box_with(widht=1))


def test_a_dataclass_of_another_layout_keeps_its_other_attributes(schema):
    box = dataclasses.make_dataclass("Box", [("depth", Any), ("width", int)])
    tree = msgspec.defstruct("Tree", [("box", box)], bases=(tokenwire.Message,))
    value = tree(box([1], 2))
    vars(value.box).update(area=(3,), height="no field of the sender's")
    frame = tokenwire.Codec([tree]).encode(value)

    for read in (frame, schema.decode(frame).encode(NATIVE)):
        attributes = vars(differential.LENIENT.decode(read).box)
        assert attributes == {"width": 2, "area": (3,), "height": 1.0}


def stats(state):
    return form(11, "fuzz.messages.Stats", state)


def table(keys, *rows):
    return form(12, "fuzz.messages.Stats", keys, *rows)


@pytest.mark.parametrize("must_expand", [False, True])
@pytest.mark.parametrize(
    ("value", "levels"),
    [
        ({}, 0),
        (stats({}), 0),
        (stats({"x": 1}), 1),
        (stats(form(1, {"x": 1})), 1),
        (stats(form(13, 1, {"x": 1})), 1),
        ([form(13, 1, {"x": 1}), stats(form(14, 1))], 2),
        (form(11, "fuzz.messages.Color", "red"), 1),
        (table([], [], []), 1),
        (table(["x"], [1], form(1, {"y": 1})), 2),
        (table(["x"], [table(["x"], [table(["x"], [table(["x"], [1])])])]), 8),
    ],
)
def test_c_and_python_count_the_same_levels(compare, value, levels, must_expand):
    def nested(depth):
        first = form(13, 0, 1) if must_expand else 1
        inside = b"\x91" * (depth - 1 - levels) + msgspec.msgpack.encode(value)
        return HEADER + b"\x92" + msgspec.msgpack.encode(first) + inside

    assert compare(nested(256))
    assert not compare(nested(257))


def tree_of_another_layout(strict=True, **fields):
    """`fields` has a type and a value for each."""
    declared = [(name, annotation) for name, (annotation, _) in fields.items()]
    tree = msgspec.defstruct("Tree", declared, bases=(tokenwire.Message,))
    codec = tokenwire.Codec(tree, strict=strict, allow=[messages.Stats])
    return codec.encode(tree(*(value for _, value in fields.values())))


def test_only_a_value_of_a_changed_type_must_fit(compare):
    assert compare(tree_of_another_layout(strict=False, box=(messages.Box | None, "no Box")))
    assert not compare(tree_of_another_layout(box=(str, "no Box")))


def test_a_tag_that_only_our_union_has_is_refused(compare):
    """The sender's layout is changed so that it has Scalars where it had Tree."""
    inner = messages.Tree(child=messages.Scalars())
    frame = differential.LENIENT.encode(messages.Tree(child=inner))
    narrow = frame.replace(b"child\x94\r\xff\xfd", b"child\x94\r\xfd\xfd")
    narrow = narrow[:5] + bytes(6) + narrow[11:].replace(b"wrapped", b"wrapper")

    assert narrow.count(b"\r\xfd\xfd") == 1
    assert not compare(narrow)


@pytest.mark.parametrize("is_sharing", [False, True])
def test_a_skipped_field_is_checked_only_if_the_frame_has_shared_values(compare, is_sharing):
    twice = [1]
    extra = [twice, twice if is_sharing else None]
    frame = tree_of_another_layout(gone=(Any, (1,)), extra=(Any, extra))
    assert compare(frame)
    assert compare(frame.replace(b"\xd4T\x02", b"\xd4T\x63")) != is_sharing


def test_a_value_shared_with_a_skipped_field_fails_with_its_cause(compare):
    twice = messages.Stats(1)
    frame = tree_of_another_layout(gone=(Any, twice), extra=(Any, twice))
    frame = frame.replace(b"messages.Stats", b"messages.Other")
    assert compare(frame)
    with pytest.raises(
        tokenwire.DecodeError, match=r"^Tree\.extra: .*Other is not an allowed class"
    ):
        differential.LENIENT.decode(frame)


def test_only_python_reads_the_layout_of_a_class_that_the_schema_lacks(compare):
    frame = differential.LENIENT.encode(messages.Tree(extra=http.HTTPStatus.OK))
    assert compare(frame.replace(b"\xa2OK", b"\xa2NO"))


def test_the_comparison_fails_wherever_no_class_is_at_stake():
    good = differential.LENIENT.encode(messages.Tree(extra=[1, "text"]))
    pickled = pickle.dumps(messages.Tree())
    for frame, native, finding in [
        (good, None, "only C refuses"),
        (good[:-1], good, "only Python refuses"),
        (good.replace(b"text", b"\xffext"), good, "only Python refuses"),
        (pickled[:-1], good, "only Python refuses"),
        (msgspec.msgpack.encode(["Scalars", "no flag"]), good, "only Python refuses"),
        (good, good.replace(b"text", b"next"), "C reads"),
        (pickled, good, "C reads"),
    ]:
        with pytest.raises(AssertionError, match=finding):
            differential.compare(frame, native, "")


def test_an_error_keeps_its_cause_when_the_sender_has_more_fields(compare):
    frame = b"\x97\xa4Tree\xc0\xc0\xc0\xc0\x81\x80\x01\xc0"  # a dict as a key, and a further field
    assert compare(frame)
    with pytest.raises(tokenwire.DecodeError, match="the layouts differ") as raised:
        differential.LENIENT.decode(frame)
    assert isinstance(raised.value.__cause__, TypeError)
