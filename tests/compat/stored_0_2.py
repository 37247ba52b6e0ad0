"""The messages in 0.2.0/more.frames: the kinds of value that 0.2.0 was the first to carry.

The frames name this module and its classes.
"""

import collections
import datetime
import decimal
import enum
import fractions
import pathlib
import typing
import uuid
import zoneinfo
from typing import Annotated, Any

import attrs
import ml_dtypes
import msgspec
import numpy as np
import pandas as pd
import PIL.Image
import pydantic
import torch

import tokenwire


class Stop(enum.Flag):
    EOS = 1
    LENGTH = 2


class Span(typing.NamedTuple):
    start: int
    end: int


class Usage(typing.TypedDict):
    tokens: int


class Options(pydantic.BaseModel):
    top_p: float


@attrs.define
class Adapter:
    rank: int


class Job(tokenwire.Message):
    rid: str
    budget: Annotated[int, msgspec.Meta(gt=0)]
    stop: Stop
    span: Span
    usage: Usage
    options: Options
    adapter: Adapter


class Held(tokenwire.Message):
    rid: str
    value: Any


CODEC = tokenwire.Codec([Job, Held])

UNDECLARED = {
    "flag": Stop.EOS | Stop.LENGTH,
    "named tuple": Span(1, 2),
    "exception": KeyError("lost"),
    "time": datetime.datetime(2026, 3, 1, 12, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Prague")),
    "dates": [datetime.date(2026, 3, 1), datetime.time(1, 2), datetime.timedelta(3, 4, 5)],
    "numbers": [decimal.Decimal("1.50"), fractions.Fraction(1, 3), 1 + 2j],
    "names": [uuid.UUID(int=7), pathlib.PurePosixPath("/a/b")],
    "containers": [
        collections.deque([1], 4),
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
    ],
    "structured": np.array([(1, 0.5)], [("id", "<i4"), ("score", "<f8")]),
    "objects": np.array([1, "a"], object),
    "bfloat16": np.array([1, 2], ml_dtypes.bfloat16),
    "gradient": torch.ones(2, requires_grad=True),
    "sparse": torch.sparse_coo_tensor([[1]], [2.0], [3], check_invariants=True),
    "expanded": torch.ones(1).expand(20_000),
    "image": PIL.Image.new("RGB", (2, 1), (1, 2, 3)),
    "frame": pd.DataFrame({"score": [0.5, 1.5]}, index=[10, 20]),
}

MESSAGES = [
    Job("job", 5, Stop.LENGTH, Span(3, 9), {"tokens": 6}, Options(top_p=0.5), Adapter(8)),
    *(Held(name, value) for name, value in UNDECLARED.items()),
]
