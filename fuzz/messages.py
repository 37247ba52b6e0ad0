"""Message types that have every kind of field between them, and values of them."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import http
import uuid
from typing import Any, Literal

import msgspec
import numpy as np

import tokenwire


class Color(enum.Enum):
    RED = "red"
    BLUE = 2


@dataclasses.dataclass
class Box:
    width: int
    height: float = 1.0


class Stats:
    def __init__(self, x: object) -> None:
        self.x = x


class Scalars(tokenwire.Message, kw_only=True):
    flag: bool = True
    count: int = -300
    ratio: float = 0.5
    text: str = "é"
    data: bytes = b"\xff"
    color: Color = Color.RED
    mode: Literal["fast", 3] = "fast"
    either: int | str | None = None


class Containers(tokenwire.Message, kw_only=True):
    rows: list[list[float | None]] = []  # noqa: RUF012
    names: set[str] = set()  # noqa: RUF012
    frozen: frozenset[int] = frozenset()
    many: tuple[int, ...] = (1, 2)
    pair: tuple[int, str] = (1, "a")
    weights: dict[int, float] = {}  # noqa: RUF012
    ids: array.array | None = None  # type: ignore[type-arg]
    grid: np.ndarray | None = None


class Tree(tokenwire.Message, kw_only=True):
    box: Box | None = None
    child: "Tree | Scalars | None" = None
    stats: Stats | None = None
    wrapped: tokenwire.PickleWrapper | None = None
    extra: Any = None


@dataclasses.dataclass
class Sealed:
    width: int = 0
    secret: str = ""

    def __getstate__(self) -> dict[str, Any]:
        return {"width": self.width}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(width=state["width"], secret="restored")


class Oddities(tokenwire.Message, kw_only=True):
    bag: set[Any] = set()  # noqa: RUF012
    index: dict[tuple[Any, ...] | None, int] = {}  # noqa: RUF012
    ext: msgspec.msgpack.Ext | None = None
    sealed: Sealed | None = None


MESSAGES: list[type] = [Scalars, Containers, Tree, Oddities]
BARE = [bool, int, float, bytes]  # what else a stock frame may be, for any schema of the C library
MAX_FRAME = 64 << 10


def make_codec(*, strict: bool) -> tokenwire.Codec:
    return tokenwire.Codec([*MESSAGES, *BARE], strict=strict, allow=[Stats], max_frame=MAX_FRAME)


def stock_samples() -> list[msgspec.Struct]:
    """Those that msgspec can write."""
    return [
        Scalars(color=Color.BLUE, either="x"),
        Containers(rows=[[1.5, None], []], names={"a"}, frozen=frozenset([7]), weights={1: 2.0}),
        Tree(box=Box(1), child=Tree(child=Scalars()), extra={"k": [1, b"b", None]}),
        Tree(wrapped=tokenwire.PickleWrapper(b"\x80\x05]\x94(K\x01\x8c\x01ae.")),
        Tree(extra=datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)),
        Tree(extra=[msgspec.msgpack.Ext(code, b"\x80\x05N.") for code in (6, 6, 9)]),
        Tree(extra=msgspec.msgpack.Ext(4, msgspec.msgpack.encode({"s": {"__torch_size__": [1]}}))),
        Oddities(bag={(1, (2,))}, index={(3, (4,)): 5}, ext=msgspec.msgpack.Ext(1, b"no array")),
    ]


def undeclared_values() -> list[Any]:
    twice, stats = [1, (2,)], Stats(1)
    return [
        [2**63, -(2**70), float("nan"), "\ud800", bytearray(b"a"), 1j],
        {(1, 2): {3}, "$": frozenset([4]), None: ()},
        [twice, {"again": twice}],
        [stats, Stats(twice), None, stats],
        [Color.RED, http.HTTPStatus.OK, Box(2), Scalars()],
        [datetime.date(2020, 1, 2), decimal.Decimal("1.5"), uuid.UUID(int=7), range(3)],
        [collections.OrderedDict(a=1), collections.deque([1]), collections.defaultdict(list)],
        [array.array("q", [1, 2]), array.array("f", [0.5])],
        np.arange(6, dtype="<f4").reshape(2, 3),
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        [np.int64(3), np.float32(0.5), np.dtype("u1")],
        np.zeros(2, dtype=[("a", "<i4"), ("b", "<f2", (2,))]),
        np.array([1, "a"], dtype=object),
        np.ma.masked_array([1, 2], [True, False]),
        [KeyError("k", twice), twice, OSError(2, "gone")],
        ValueError(len),  # which travels as a RemoteError
    ]


def samples() -> list[msgspec.Struct]:
    return [
        *stock_samples()[:4],
        Containers(ids=array.array("q", [1, 2, 3]), grid=np.eye(2)),
        Tree(stats=Stats([1])),
        Oddities(sealed=Sealed(2, "secret")),
        *(Tree(extra=value) for value in undeclared_values()),
    ]
