"""Messages that between them take every path of the encoder and the decoder."""

import array
import dataclasses
import enum
from typing import Any

import msgspec

from tokenwire import Codec, Message, PickleWrapper


class Color(enum.Enum):
    RED = "red"


class Span(msgspec.Struct, array_like=True):
    start: int
    weight: float
    label: str | None = None


class Left(Message):
    value: int


class Right(Message):
    value: str


@dataclasses.dataclass
class Options:
    stop: set[int]
    pair: tuple[int, str]

    def __post_init__(self):
        self.checked = True


@dataclasses.dataclass
class Row:
    """No annotation names it, so a list of these is a table."""

    time: float
    note: Any


class Batch(Message):
    rids: list[str]
    spans: list[Span]
    either: list[Left | Right]
    tokens: list[list[int]]
    scores: list[float | None]
    ids: list[array.array]
    named: dict[str, list[float]]
    options: Options | None
    color: Color
    legacy: PickleWrapper | None
    extra: Any


def make_codec(**options):
    return Codec([Batch, Any], allow=[Row], **options)


def batch(rows=2, seed=0):
    numbers = range(1000 + seed, 1000 + seed + rows)
    table = [Row(n / 3, {"k": n}) for n in numbers]
    return Batch(
        rids=[f"request-{n}" for n in numbers],
        spans=[Span(n, n / 7, "é" if n % 2 else None) for n in numbers],
        either=[Left(n) if n % 2 else Right("r") for n in numbers],
        tokens=[[n, -n, 1, 2**40 + n] for n in numbers],
        scores=[n / 9 if n % 2 else None for n in numbers],
        ids=[array.array("q", [n]) for n in numbers],
        named={f"key {n}": [n / 2] for n in numbers},
        options=Options({seed + 300}, (seed + 400, "p")),
        color=Color.RED,
        legacy=PickleWrapper(b"\x80\x02K\x01."),
        extra=[
            table,
            table[0],
            {(1, 2): frozenset({3}), b"bytes": bytearray(b"ab")},
            [2**70, 2**63, "lone \ud800", range(3), array.array("d", [0.5]), Left(500)],
        ],
    )
