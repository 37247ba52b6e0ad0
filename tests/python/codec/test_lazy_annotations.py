"""Annotations that Python evaluates late, or that only a type checker can evaluate.

Each class is defined from source text, since older Pythons cannot parse or run some of them.
"""

import sys
import types

import pydantic
import pytest

from tokenwire import Codec, EncodeError, sock_recv, sock_send

IMPORTS = """
import dataclasses, os, typing, attrs, msgspec
from tokenwire import Message
T = typing.TypeVar("T")
"""
KINDS = {
    "message": "class Job(Message):",
    "struct": "class Job(msgspec.Struct):",
    "dataclass": "@dataclasses.dataclass\nclass Job:",
    "named tuple": "class Job(typing.NamedTuple):",
    "typed dict": "class Job(typing.TypedDict):",
    "attrs": "@attrs.define\nclass Job:",
}
from_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="it needs Python 3.12's syntax")
from_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="it needs lazy annotations")
UNREADABLE = [
    '"OnlyForTypeCheckers | None"',
    pytest.param("OnlyForTypeCheckers | None", marks=from_3_14),
    pytest.param("list[OnlyForTypeCheckers]", marks=from_3_14),
    pytest.param("os.OnlyForTypeCheckers", marks=from_3_14),
]
every_kind = pytest.mark.parametrize("head", KINDS.values(), ids=KINDS)


@pytest.fixture
def define(monkeypatch):
    def define(source):
        module = types.ModuleType("lazily_annotated")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(IMPORTS + source, vars(module))
        return module

    return define


def assert_carries_only(annotation, good, bad, error):
    codec = Codec(annotation)
    assert codec.decode(codec.encode(good)) == good
    with pytest.raises(EncodeError, match=error):
        codec.encode(bad)


@every_kind
@pytest.mark.parametrize("annotation", UNREADABLE)
def test_an_unreadable_field_holds_anything_and_the_others_are_checked(define, head, annotation):
    job = define(f"{head}\n  extra: {annotation}\n  count: int").Job
    good, bad = job(extra=[(1, 2)], count=1), job(extra=None, count="x")
    assert_carries_only(job, good, bad, "count.*expected int")


@pytest.mark.parametrize("annotation", UNREADABLE)
def test_an_unreadable_field_leaves_the_default_codec_working(define, connect, annotation):
    module = define(f"class Odd(Message):\n  extra: {annotation}\nclass Plain(Message):\n  n: int")
    sender, receiver = connect()
    for message in (module.Plain(1), module.Odd([2]), module.Plain(3)):
        sock_send(sender, message)
        assert sock_recv(receiver) == message


@pytest.mark.parametrize("annotation", UNREADABLE)
def test_pydantic_takes_a_message_whose_dataclass_has_an_unreadable_field(define, annotation):
    module = define(
        f"{KINDS['dataclass']}\n  extra: {annotation}\nclass Outer(Message):\n  job: Job"
    )
    outer = pydantic.TypeAdapter(module.Outer).validate_python({"job": {"extra": [1]}})
    assert outer == module.Outer(module.Job([1]))


@pytest.mark.parametrize("decorator", ["", "@dataclasses.dataclass"], ids=["struct", "dataclass"])
def test_a_subclass_of_a_generic_is_checked_against_its_arguments(define, decorator):
    bases = "typing.Generic[T]" if decorator else "msgspec.Struct, typing.Generic[T]"
    box = define(f"{decorator}\nclass Box({bases}):\n  item: T\nclass IntBox(Box[int]): ...").IntBox
    assert_carries_only(box, box(1), box("x"), "item: expected int")


@from_3_14
@every_kind
def test_a_class_that_is_defined_later_is_checked(define, head):
    module = define(f"{head}\n  part: Part\nclass Part(msgspec.Struct):\n  count: int")
    good, bad = module.Job(part=module.Part(1)), module.Job(part=module.Part("x"))
    assert_carries_only(module.Job, good, bad, "count: expected int")


@from_3_14
def test_a_local_class_is_checked_beside_an_unreadable_field(define):
    job, part = define("""
def make():
    class Job(Message):
        extra: OnlyForTypeCheckers
        parts: list[Part]
    class Part(msgspec.Struct):
        count: int
    return Job, Part
""").make()
    assert_carries_only(job, job(0, [part(1)]), job(0, [part("x")]), "count: expected int")


@from_3_12
@pytest.mark.parametrize(
    "source",
    [
        "type Extra = OnlyForTypeCheckers\nclass Box[T](Message):\n  extra: Extra\n  item: T",
        "class Box[T: OnlyForTypeCheckers](Message):\n  extra: object\n  item: T",
        "class Box[T: (int, OnlyForTypeCheckers)](Message):\n  extra: object\n  item: T",
        "class Box[U](Message):\n  extra: 'OnlyForTypeCheckers'\n  item: 'U'",
    ],
    ids=["alias", "bound", "constraints", "parameter"],
)
def test_a_generic_with_something_unreadable_is_checked(define, source):
    box = define(f"{source}\nclass IntBox(Box[int]): ...").IntBox
    assert_carries_only(box, box((1,), 2), box(None, "x"), "item: expected int")
