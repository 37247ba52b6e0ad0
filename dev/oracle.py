"""The value rule as a function: equal, and of the same type, all the way down."""

import array
import enum
import math
import sys
from typing import Any

import msgspec


def describe(value: Any) -> Any:
    """Plain data that is equal for two values exactly if they are the same in value and type."""
    return type(value), _contents(value)


def _contents(value: Any) -> Any:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if isinstance(value, type | enum.Enum):
        return value
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return value.shape, value.dtype, repr(value.tolist())
    if torch and isinstance(value, torch.Tensor):
        elements = None if value.is_meta else repr(value.detach().to_dense().tolist())
        return value.shape, value.dtype, value.device, value.requires_grad, elements
    if isinstance(value, float):
        return "nan" if math.isnan(value) else (value, math.copysign(1, value))
    if isinstance(value, complex):
        return _contents(value.real), _contents(value.imag)
    if isinstance(value, array.array):
        return value.typecode, value.tobytes()
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(describe(item)) for item in value)
    if isinstance(value, dict):
        return [(describe(key), describe(item)) for key, item in value.items()]
    if isinstance(value, msgspec.Struct):
        return {name: describe(getattr(value, name)) for name in value.__struct_fields__}
    if type(value).__dictoffset__ and not isinstance(value, int | str | bytes):
        return {name: describe(item) for name, item in vars(value).items()}
    return value
