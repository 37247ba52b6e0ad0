"""A program's own messages."""

import array
import dataclasses
import enum
import uuid
from typing import Any, Literal

import msgspec

import tokenwire


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Box:
    width: int
    height: int = 1


class Part(tokenwire.Message, kw_only=True):
    data: bytes
    parts: list["Part"] = []  # noqa: RUF012


class Note(tokenwire.Message, kw_only=True):
    text: str


class Job(tokenwire.Message, kw_only=True):
    name: str = msgspec.field(name="job_name")
    ids: array.array
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    retries: int = 3
    color: Color = Color.BLUE
    mode: Literal["fast", "safe"] = "safe"
    part: Part | None = None
    either: Part | Note | None = None
    box: Box | None = None
    span: tuple[int, float] = (1, 2.5)
    weights: dict[int, float] = {}  # noqa: RUF012
    items: list[tokenwire.MooncakeMMUrlItem] = []  # noqa: RUF012
    extra: Any = None
