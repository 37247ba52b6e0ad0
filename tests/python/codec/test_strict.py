"""Type arguments, and what named tuples, TypedDicts and other containers hold, at both ends."""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import msgspec
import pytest
from typing_extensions import NotRequired, TypeAliasType

from tests.forged import without_layout
from tests.values import assert_same
from tokenwire import Codec, DecodeError, EncodeError, Message

T, Number = TypeVar("T"), TypeVar("Number", bound=float)
Pairs = TypeAliasType("Pairs", list[tuple[T, T]], type_params=(T,))


@dataclasses.dataclass
class Plain:
    x: int


@dataclasses.dataclass
class Box(Generic[T]):
    item: T
    more: "list[Box[T]]" = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class IntBox(Box[int]):
    pass


class Page(msgspec.Struct, Generic[T, Number]):
    items: list[T]
    score: Number


class Span(NamedTuple):
    start: int
    owner: Plain | None = None
    inner: "Span | None" = None


class Options(TypedDict):
    depth: int
    owner: "NotRequired[Plain]"


def holder(annotation):
    return msgspec.defstruct("Holder", [("value", annotation)], bases=(Message,))


CASES = [
    (Box[int], Box(1), Box("x"), "value.item: expected int, got str 'x'"),
    (Box[int], Box(1, [Box(2)]), Box(1, [Box(None)]), r"value.more\[0\].item: expected int"),
    (Box[Plain] | None, Box(Plain(1)), Box(1), "value.item: expected Plain"),
    (Box[int] | Box[str], Box("x"), Box(1.5), "value.item: expected int"),
    (IntBox, IntBox(1), IntBox("x"), "value.item: expected int"),
    (Page[Plain, int], Page([Plain(1)], 2), Page([1], 2), r"value.items\[0\]: expected Plain"),
    (Page, Page([(1,)], 0.5), Page([], "x"), "value.score: expected float"),
    (Pairs[int], [(1, 2)], [(1, "x")], r"value\[0\]\[1\]: expected int"),
    (Span, Span(1, Plain(2)), Span("x"), "value.start: expected int"),
    (
        list[Span],
        [Span(1, None, Span(2))],
        [Span(1, None, Span(None))],
        "inner.start: expected int",
    ),
    (Options, {"depth": 1, "owner": Plain(1)}, {"depth": "x"}, "value.depth: expected int"),
    (Options, {"depth": 1, "other": 2}, {}, "value.depth: this key is required"),
    (deque[Plain], deque([Plain(1)], 3), deque([1]), r"value\[0\]: expected Plain"),
    (OrderedDict[str, Plain], OrderedDict(a=Plain(1)), OrderedDict(a=1), "expected Plain"),
    (
        defaultdict[str, list[int]],
        defaultdict(list, a=[1]),
        defaultdict(list, a=1),
        "expected list",
    ),
    (Counter[str], Counter("ab"), Counter([1]), r"value\[1\]: expected str"),
]


@pytest.mark.parametrize(("annotation", "good", "bad", "message"), CASES, ids=lambda v: str(v)[:30])
def test_what_an_annotation_says_of_the_contents_is_checked(annotation, good, bad, message):
    cls = holder(annotation)
    strict, lenient = Codec(cls), Codec(cls, strict=False)
    assert_same(strict.decode(strict.encode(cls(good))), cls(good))
    with pytest.raises(EncodeError, match=message):
        strict.encode(cls(bad))
    frame = lenient.encode(cls(bad))
    with pytest.raises(DecodeError, match=message):
        strict.decode(frame)
    assert_same(lenient.decode(frame), cls(bad))


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0])[:30])
def test_so_it_is_in_a_whole_frame(case):
    annotation, good, bad, _ = case
    codec = Codec(annotation)
    assert_same(codec.decode(codec.encode(good)), good)
    with pytest.raises(EncodeError):
        codec.encode(bad)
    with pytest.raises(DecodeError):
        codec.decode(Codec(annotation, strict=False).encode(bad))


@pytest.mark.parametrize(
    ("bare", "precise", "value"),
    [
        (Box, Box[int], Box(1)),
        (deque, deque[int], deque([1])),
        (dict[str, Any], Options, {"depth": 1}),
    ],
)
def test_checks_are_no_part_of_a_fingerprint(bare, precise, value):
    sender, receiver = holder(bare), holder(precise)
    frame = without_layout(Codec(sender).encode(sender(value)))
    assert Codec(receiver).decode(frame) == receiver(value)


class Sum(TypedDict):
    left: "Sum | Product | int"
    op: Literal["+"]


class Product(TypedDict):
    left: "Sum | Product | int"
    op: Literal["*"]


@pytest.mark.parametrize("leaf", [1, "x"])
def test_choices_that_look_alike_do_not_double_the_work_at_each_level(leaf):
    codec, tree = Codec(Sum | Product), leaf
    for _ in range(100):
        tree = {"left": tree, "op": "*"}
    if leaf == 1:
        assert codec.decode(codec.encode(tree)) == tree
    else:
        with pytest.raises(EncodeError, match="got str 'x'"):
            codec.encode(tree)


def test_a_caller_can_say_what_a_frame_holds():
    cls, codec = holder(int), Codec(Any)
    frame = Codec(cls).encode(cls(1))
    assert [codec.decode(frame, type=cls) for _ in range(2)] == [cls(1)] * 2
    with pytest.raises(DecodeError, match="not a known message type"):
        codec.decode(frame)
    known = Codec([cls, Plain])
    known.decode(frame)
    with pytest.raises(DecodeError, match="expected Plain, got Holder"):
        known.decode(frame, type=Plain)
