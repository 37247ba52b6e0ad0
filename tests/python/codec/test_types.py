"""Annotations: what fits one arrives as itself, and what does not is named by its path."""

import array
import dataclasses
import enum
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NewType, TypedDict

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.values import anything, assert_same
from tokenwire import Codec, DecodeError, EncodeError, Message


class Color(enum.Enum):
    RED = 1
    GREEN = "green"
    MIXED = (1, 2)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int


class Options(TypedDict):
    depth: int


class Params(msgspec.Struct, array_like=True):
    top_k: int = 1
    stop: list[str] = []


class Cat(msgspec.Struct, tag=True, array_like=True):
    lives: int


class Dog(msgspec.Struct, tag=True, array_like=True):
    name: str


class Tagged(msgspec.Struct, tag="t", tag_field="kind", rename="camel"):
    long_name: int


@dataclasses.dataclass(frozen=True, slots=True)
class Left:
    value: int


@dataclasses.dataclass
class Right:
    value: str
    extras: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Tree:
    label: str
    children: "list[Tree]"
    owner: "Request | None" = None


class Request(Message):
    rid: str
    params: Params
    tree: Tree | None = None


def holder(annotation):
    return msgspec.defstruct("Holder", [("value", annotation)], bases=(Message,))


FITS = [
    (int, [0, -1, 2**63, -(2**63), 2**70, np.int64(3)]),
    (float, [1.5, 3, float("nan"), np.float32(0.5)]),
    (bool, [True, np.bool_(False)]),
    (str | bytes | None, ["é", b"\xff", None, "\ud800"]),
    (list[int], [[], [1, 300, 70_000]]),
    (tuple[int, ...], [(), (1, 2)]),
    (tuple[int, str], [(1, "a")]),
    (tuple[()], [()]),
    (set[int], [set(), {1, 2}]),
    (frozenset[tuple[int, int]], [frozenset({(1, 2)})]),
    (dict[Color, list[int]], [{Color.RED: [1], Color.GREEN: [], Color.MIXED: [2]}]),
    (Color, list(Color)),
    (Color | int, [Color.RED, 1, Color.GREEN]),
    (Color | float, [Color.RED, 1, 1.0]),
    (Access, [Access.READ | Access.WRITE, Access(0)]),
    (Literal["a", 1, None], ["a", 1, None]),
    (Cat | Dog | None, [Cat(9), Dog("rex"), None]),
    (Left | Right, [Left(1), Right("a", [1])]),
    (Params | list[int], [Params(), [1, 2]]),
    (list[int] | list[str] | set[int], [[1], ["a"], {1}]),
    (Tagged, [Tagged(1)]),
    (Point, [Point(1, 2)]),
    (Options, [{"depth": 1}]),
    (Sequence[Cat], [[Cat(1)], (Cat(2),)]),
    (Mapping[str, float], [{"a": 1.0}]),
    (Annotated[NewType("Id", int), "a note"], [5]),
    (int | msgspec.UnsetType, [1, msgspec.UNSET]),
    (typing.List, [[(1,), {2}]]),  # noqa: UP006
    (array.array, [array.array("q", [1, 2]), array.array("f")]),
    (list[torch.Tensor | None], [[torch.ones(2), None]]),
    (np.typing.NDArray[np.int32], [np.arange(3, dtype=np.int32)]),
    (torch.Tensor | np.ndarray | list[float], [torch.ones(1), np.ones(1), [1.0]]),
]


@pytest.mark.parametrize(("annotation", "values"), FITS, ids=str)
def test_a_value_that_fits_arrives_with_its_type(annotation, values):
    cls = holder(annotation)
    codec = Codec([cls])
    for value in values:
        assert_same(codec.decode(codec.encode(cls(value))), cls(value))


MISFITS = [
    (int, 5.0, "Holder.value: expected int, got float 5.0"),
    (int, True, "Holder.value: expected int, got bool True"),
    (bool, 1, "Holder.value: expected bool, got int 1"),
    (str, None, "Holder.value: expected str, got None"),
    (list[int] | None, (1,), "Holder.value: expected list[int] | None, got tuple of length 1"),
    (list[int], [1, "x"], "Holder.value[1]: expected int, got str 'x'"),
    (set[int], [1], "Holder.value: expected set[int], got list of length 1"),
    (tuple[int, int], (1,), "Holder.value: expected tuple[int, int], got tuple of length 1"),
    (dict[str, float], {17: 1.0}, "Holder.value[17]: expected str, got int 17"),
    (dict[str, list[int]], {"a": [None]}, "Holder.value['a'][0]: expected int, got None"),
    (Color, 1, "Holder.value: expected Color, got int 1"),
    (Literal["a", "b"], "c", "Holder.value: expected Literal['a', 'b'], got str 'c'"),
    (Params, Params(top_k="5"), "Holder.value.top_k: expected int, got str '5'"),
    (Cat | Dog, Cat("x"), "Holder.value.lives: expected int, got str 'x'"),
    (Left | Right, Right(1), "Holder.value.value: expected str, got int 1"),
    (list[int] | set[str], {1}, "Holder.value[0]: expected str, got int 1"),
    (array.array, [1], "Holder.value: expected array, got list of length 1"),
]


@pytest.mark.parametrize(("annotation", "value", "message"), MISFITS, ids=str)
def test_a_misfit_is_an_error_on_either_strict_side_and_otherwise_arrives(
    annotation, value, message
):
    cls = holder(annotation)
    strict, lenient = Codec([cls]), Codec([cls], strict=False)
    with pytest.raises(EncodeError) as sending:
        strict.encode(cls(value))
    frame = lenient.encode(cls(value))
    with pytest.raises(DecodeError) as receiving:
        strict.decode(frame)

    assert str(sending.value) == message
    assert (
        message.partition(": ")[2].split(", got")[0] in str(receiving.value) or "tuple" in message
    )
    assert_same(lenient.decode(frame), cls(value))


LENIENT = [(cls := holder(annotation), Codec([cls], strict=False)) for annotation, _ in FITS]


@settings(max_examples=600)
@given(st.sampled_from(LENIENT), anything)
def test_without_strictness_any_value_arrives_under_any_annotation(case, value):
    cls, codec = case
    assert_same(codec.decode(codec.encode(cls(value))), cls(value))


def test_types_can_be_recursive_through_each_other():
    inner = Request("b", Params(stop=["."]))
    request = Request("a", Params(), Tree("root", [Tree("leaf", [], inner)]))
    codec = Codec(Request)
    assert codec.decode(codec.encode(request)) == request


def test_a_class_defined_in_a_function_can_name_itself():
    class Node(Message):
        next: "Node | None" = None

    codec = Codec([Node])
    assert codec.decode(codec.encode(Node(Node()))) == Node(Node())


@pytest.mark.parametrize("types", [[Left, Right, Cat, int], Left | Right | Cat | int])
def test_a_frame_holds_only_the_types_of_its_codec(types):
    codec = Codec(types)
    for value in (Left(1), Right("a"), Cat(2), 3):
        assert_same(codec.decode(codec.encode(value)), value)
    with pytest.raises(EncodeError, match=r"expected Left \| Right \| Cat \| int, got str"):
        codec.encode("text")
    with pytest.raises(DecodeError, match="'Dog' is not a known message type"):
        codec.decode(Codec(Dog).encode(Dog("rex")))


def test_post_init_runs_on_the_receiver_and_its_error_has_a_path():
    class Range(msgspec.Struct):
        low: int
        high: int

        def __post_init__(self):
            if self.low > self.high:
                raise ValueError("low is above high")

    cls = holder(list[Range])
    codec, sent = Codec(cls), Range(1, 2)
    sent.low = 3
    with pytest.raises(DecodeError, match=r"Holder.value\[0\]: ValueError: low is above high"):
        codec.decode(codec.encode(cls([sent])))


def test_a_dataclass_built_on_a_container_keeps_its_items():
    @dataclasses.dataclass
    class Output(dict):
        loss: float

    sent = Output(0.5)
    sent["logits"] = [1]
    codec = Codec(Output, allow=[Output])
    got = codec.decode(codec.encode(sent))
    assert (type(got), got.loss, dict(got)) == (Output, 0.5, {"logits": [1]})


def test_a_message_lists_its_fields():
    assert [(f.name, f.type, f.required) for f in Request.fields()] == [
        ("rid", str, True),
        ("params", Params, True),
        ("tree", Tree | None, False),
    ]


def test_two_messages_of_one_name_are_refused():
    with pytest.raises(TypeError, match="would both travel as 'Holder'"):
        Codec([holder(int), holder(str)])


@pytest.mark.parametrize(
    "annotation", ["Missing", "list[Missing] | None", "np.Missing", "'Left' | None", "a b"]
)
def test_a_field_whose_annotation_cannot_be_resolved_is_any(annotation):
    cls = dataclasses.make_dataclass("Output", [("unknown", annotation), ("count", "int")])
    cls.__module__ = __name__
    codec = Codec(cls)
    assert codec.decode(codec.encode(cls({1: (2,)}, 3))) == cls({1: (2,)}, 3)
    with pytest.raises(EncodeError, match="count: expected int"):
        codec.encode(cls(None, "3"))


def test_any_accepts_every_message_of_the_codec():
    cls = holder(Any)
    codec = Codec([cls, Request])
    value = cls({"inner": (Request("a", Params()), Params(2), Color)})
    with pytest.raises(EncodeError, match="Color cannot travel as a value"):
        codec.encode(value)
    codec.register(Color)
    assert_same(codec.decode(codec.encode(value)), value)
