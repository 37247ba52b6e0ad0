"""Comparing what SGLang's code gives with what ours gives."""

import enum
import reprlib
from typing import Any

import msgspec
import numpy as np
import torch


class DifferenceError(Exception):
    """SGLang's code and ours gave different results."""


def plain(value: Any) -> Any:
    """A form of `value` that == compares in full, types included."""
    if isinstance(value, msgspec.Struct):
        return type(value), {name: plain(getattr(value, name)) for name in value.__struct_fields__}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.dtype, tuple(value.shape), value.tolist()
    if hasattr(value, "__dict__") and not isinstance(value, enum.Enum):
        state = value.__getstate__() if "__getstate__" in dir(value) else vars(value)
        # Times are moved between clocks as they travel, which rounds them.
        return type(value), {
            key: round(item, 1) if isinstance(item, float) else plain(item)
            for key, item in (state or {}).items()
            if key != "diff_realtime_monotonic"
        }
    return value


def expect_same(ours: Any, theirs: Any, what: str) -> None:
    """Raise a DifferenceError that leads to the first place where two plain values differ."""
    if ours == theirs:
        return
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key, item in ours.items():
            expect_same(item, theirs[key], f"{what}, {key}")
    if type(ours) is type(theirs) and isinstance(ours, list | tuple) and len(ours) == len(theirs):
        for own, other in zip(ours, theirs, strict=True):
            expect_same(own, other, what)
    raise DifferenceError(
        f"for {what}, SGLang gives {reprlib.repr(theirs)} and tokenwire {reprlib.repr(ours)}"
    )
