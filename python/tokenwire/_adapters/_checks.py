"""Checks on what a sender put in a state, before anything is done with it.

Types must match exactly. An object that only looks right would have its attributes called, and
a `range` in place of a list would be spelled out until memory ends.
"""

import math
from typing import Any

from tokenwire._errors import DecodeError, Error

_MOST_DIMENSIONS = 64
# Dividing integers, as Fraction and range do, takes time in the square of their length.
_MOST_BITS = 4096


def only(value: Any, *classes: type) -> Any:
    if type(value) not in classes:
        expected = " or ".join(cls.__name__ for cls in classes)
        raise DecodeError(f"expected {expected}, got {type(value).__name__}")
    return value


def small(number: Any, error: type[Error] = DecodeError) -> int:
    if only(number, int).bit_length() > _MOST_BITS:
        raise error(f"an integer of {number.bit_length()} bits is over the limit of {_MOST_BITS}")
    return int(number)


def shape(lengths: Any) -> tuple[int, ...]:
    if not isinstance(lengths, list | tuple):  # a torch.Size is a tuple
        raise DecodeError(f"expected a shape, got {type(lengths).__name__}")
    if len(lengths) > _MOST_DIMENSIONS:
        raise DecodeError(f"a shape has more than {_MOST_DIMENSIONS} dimensions")
    if not all(0 <= only(length, int) < 2**63 for length in lengths):
        raise DecodeError("a shape has a length that is negative, or overflows")
    return tuple(lengths)


def bounded_shape(lengths: Any, item_size: int, max_bytes: int) -> tuple[int, ...]:
    """The shape of a view or a sparse tensor, which must fit in a frame if it is spelled out."""
    checked = shape(lengths)
    if math.prod(checked) * item_size > max_bytes:
        raise DecodeError(f"the shape {checked} expands past the limit of {max_bytes} bytes")
    return checked
