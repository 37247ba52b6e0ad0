"""Tensors and ndarrays whose elements lie side by side, but not in C order.

A Fortran array and a `channels_last` tensor are of this kind. Put the axes of one in the order in
which they lie in memory, and it is contiguous. So that view travels, as any other buffer does, and
the receiver puts the axes back. Neither step copies an element.

src/wire/permuted.h reads the same state.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tokenwire._adapters._checks import only
from tokenwire._errors import DecodeError


def memory_order(shape: Sequence[int], strides: Sequence[int], item_size: int) -> list[int] | None:
    """For a value that is not C-contiguous, its axes from the outermost in memory to the innermost.

    None if the value has gaps, repeats an element or runs backwards. `item_size` is in the unit of
    the strides.
    """
    order = sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1))
    step = item_size
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != step:
            return None
        step *= shape[axis]
    return order


def to_state(value: Any, order: list[int], permute: Callable[[Any, Any], Any]) -> dict[str, Any]:
    """Axis `i` of the value is axis `axes[i]` of `data`."""
    axes = [order.index(axis) for axis in range(len(order))]
    return {"axes": axes, "data": permute(value, order)}


def checked_axes(axes: Any, dimensions: int) -> list[int]:
    is_complete = len(only(axes, list)) == dimensions
    if not is_complete or sorted(only(axis, int) for axis in axes) != list(range(dimensions)):
        raise DecodeError(f"the axes must name each of {dimensions} dimensions once")
    return list(axes)
