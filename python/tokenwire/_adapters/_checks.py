"""Checks on what a sender put in a state, before anything is done with it.

A sender runs them too, and the codec core turns their error into an `EncodeError` there.

Types must match exactly. An object that only looks right would have its attributes called, and
a `range` in place of a list would be spelled out until memory ends.
"""

import math
from typing import Any, NamedTuple

from tokenwire._errors import DecodeError, EncodeError

_MOST_DIMENSIONS = 64
# Dividing integers, as Fraction and range do, takes time in the square of their length.
_MOST_BITS = 4096


def only(value: Any, *classes: type) -> Any:
    if type(value) not in classes:
        expected = " or ".join(cls.__name__ for cls in classes)
        raise DecodeError(f"expected {expected}, got {type(value).__name__}")
    return value


def small(number: Any) -> int:
    if (bits := only(number, int).bit_length()) > _MOST_BITS:
        raise DecodeError(f"an integer of {bits} bits is over the limit of {_MOST_BITS}")
    return int(number)


def shape(lengths: Any) -> tuple[int, ...]:
    if not isinstance(lengths, list | tuple):  # a torch.Size is a tuple
        raise DecodeError(f"expected a shape, got {type(lengths).__name__}")
    if len(lengths) > _MOST_DIMENSIONS:
        raise DecodeError(f"a shape has more than {_MOST_DIMENSIONS} dimensions")
    if not all(0 <= only(length, int) < 2**63 for length in lengths):
        raise DecodeError("a shape has a length that is negative, or overflows")
    return tuple(lengths)


class Limits(NamedTuple):
    """In bytes."""

    buffer: int  # what one tensor or array may hold, be it in the frame or in the pool
    expanded: int  # what a view or a sparse tensor may come to, if the frame holds less of it

    def check_buffer(self, size: int) -> None:
        if size > self.buffer:
            raise EncodeError(f"a buffer of {size} bytes is over the limit of {self.buffer}")

    def shape(self, lengths: Any, item_size: int, held: int = 0) -> tuple[int, ...]:
        """The shape of something for which the frame holds `held` bytes."""
        checked = shape(lengths)
        size = math.prod(checked) * max(item_size, 1)
        if size > max(self.expanded, held):
            raise DecodeError(
                f"the shape {checked} expands past the limit of {self.expanded} bytes, to {size}"
            )
        return checked
