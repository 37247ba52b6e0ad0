"""The messages in messages.frames. The frames name this module and its classes."""

import array
import collections
import dataclasses
import enum
from typing import Any, Literal

import msgspec
import numpy as np
import torch

import tokenwire


class Color(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Point:
    x: int
    y: float = 0.5


class Pair(msgspec.Struct, array_like=True, tag=True):
    left: str
    right: str


class Timing:
    def __init__(self, **state):
        vars(self).update(state)


class Declared(tokenwire.Message):
    """A field of each kind."""

    nothing: None
    flag: bool
    count: int
    ratio: float
    text: str
    data: bytes
    floats: list[float]
    members: set[int]
    frozen: frozenset[str]
    many: tuple[int, ...]
    fixed: tuple[int, str]
    table: dict[int, str]
    either: int | str | None
    word: Literal["yes", "no"]
    color: Color
    point: Point
    pair: Pair
    ids: array.array
    tensor: torch.Tensor
    ndarray: np.ndarray
    wrapped: tokenwire.PickleWrapper | None
    span: range
    retries: int = 3


class Holder(tokenwire.Message):
    rid: str
    value: Any


class Mistyped(tokenwire.Message):
    members: set[int]


CODEC = tokenwire.Codec([Declared, Holder, Mistyped], strict=False, allow=[Timing])

_TWICE = [1, 2]
_ROW = Timing(start=3.5)
UNDECLARED = {
    "scalars": [None, True, -1, 2**64 - 1, 0.25, "海", b"\0\xff"],
    "tuple": (1, "a"),
    "set": {2},
    "frozenset": frozenset({3}),
    "bigint": -(2**64),
    "text": "\ud800",
    "bytearray": bytearray(b"ab"),
    "array": array.array("h", [1, -2]),
    "tensor": torch.tensor([[1.0], [2.0]], dtype=torch.bfloat16),
    "ndarray": np.array([1, 2], ">u2"),
    "keys": {1: "a", (2,): "b"},
    "object": Timing(start=1.5),
    "enum": Color.BLUE,
    "call": collections.OrderedDict(a=1),
    "scalar": np.int64(3),
    "size": torch.Size([2, 3]),
    "table": [Timing(start=2.5), Timing(end=3.0), _ROW, _ROW],
    "shared": [_TWICE, _TWICE],
    "pickle": [tokenwire.PickleWrapper(b"\x80\x05K\x07.")],
    "message": Mistyped({4}),
}

MESSAGES = [
    Declared(
        nothing=None,
        flag=True,
        count=-70000,
        ratio=0.1,
        text="Žluťoučký",
        data=b"\x01\x02",
        floats=[0.5, 0.1],
        members={7},
        frozen=frozenset({"f"}),
        many=(1, 2, 3),
        fixed=(4, "four"),
        table={5: "five"},
        either="text",
        word="no",
        color=Color.RED,
        point=Point(6),
        pair=Pair("l", "r"),
        ids=array.array("q", [15, 2**40]),
        tensor=torch.tensor([1.5, -2.0]),
        ndarray=np.array([[1, 2], [3, 4]], "<i4"),
        wrapped={"key": [8]},
        span=range(2, 9),
    ),
    Mistyped([1, 1]),  # the `any` form
    *(Holder(name, value) for name, value in UNDECLARED.items()),
]
