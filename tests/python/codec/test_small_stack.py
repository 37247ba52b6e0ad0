"""Values of any allowed depth travel in a thread whose stack is small."""

import contextvars
import dataclasses
import pickle
from typing import Any

import msgspec
import pytest

from tests.stacks import with_stack
from tokenwire import Codec, DecodeError, EncodeError, Message, PickleWrapper, unwrap_from_pickle

KIB = 1024
SMALL_STACKS = [64 * KIB, 128 * KIB, 512 * KIB]


class Link(Message):
    next: "Link | None" = None


@dataclasses.dataclass
class Cell:
    next: "Cell | None" = None


class Holder:
    def __init__(self, inner):
        self.inner = inner


# Each adds one level, and has a way back to what it holds.
SHAPES = {
    "list": (lambda inner: [inner], lambda outer: outer[0]),
    "tuple": (lambda inner: (inner,), lambda outer: outer[0]),
    "dict": (lambda inner: {"k": inner}, lambda outer: outer["k"]),
    "frozenset": (lambda inner: frozenset([inner]), lambda outer: next(iter(outer))),
    "struct": (Link, lambda outer: outer.next),
    "dataclass": (Cell, lambda outer: outer.next),
    "object": (Holder, lambda outer: outer.inner),
}


def nested(shape, depth):
    value = None
    for _ in range(depth):
        value = SHAPES[shape][0](value)
    return value


def depth_of(shape, value):
    depth = 0
    while value is not None:
        depth, value = depth + 1, SHAPES[shape][1](value)
    return depth


def codec_for(depth):
    return Codec([Link, Cell, Any], allow=[Holder], max_depth=depth)


@pytest.mark.parametrize("stack", SMALL_STACKS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_value_of_any_allowed_depth_travels(shape, stack):
    codec = codec_for(1024)
    for depth in (3, 15, 25, 200, 250, 1024):
        value = nested(shape, depth)
        frame = with_stack(stack, codec.encode, value)
        assert frame == codec.encode(value)
        assert depth_of(shape, with_stack(stack, codec.decode, frame)) == depth


@pytest.mark.parametrize("stack", SMALL_STACKS)
def test_the_limit_is_the_same_in_every_thread(stack):
    codec, value = codec_for(256), nested("list", 257)
    with pytest.raises(EncodeError, match="nest deeper than the limit of 256"):
        with_stack(stack, codec.encode, value)
    with pytest.raises(DecodeError, match="nest deeper than the limit of 256"):
        with_stack(stack, codec.decode, codec_for(257).encode(value))


@pytest.mark.parametrize("stack", SMALL_STACKS)
def test_deep_pickles_and_stock_frames_are_read(stack):
    wrapped = PickleWrapper(b"\x80\x05N" + b"\x85" * 250 + b".")
    assert depth_of("tuple", with_stack(stack, unwrap_from_pickle, wrapped)) == 250
    assert depth_of("tuple", pickle.loads(wrapped.data)) == 250

    stock = msgspec.msgpack.encode({nested("tuple", 250): 1})
    (key,) = with_stack(stack, codec_for(256).decode, stock)
    assert depth_of("tuple", key) == 250


def test_a_class_sees_the_callers_context_at_any_depth():
    unit = contextvars.ContextVar("unit")
    codec = Codec(Any)
    codec.register(Holder, lambda _: unit.get(), Holder)
    value = Holder(None)
    for _ in range(250):
        value = [value]

    def encode():
        unit.set("metres")
        return codec.encode(value)

    assert with_stack(128 * KIB, encode).endswith(b"metres")
