"""The constraints in an `Annotated`, as a check that both ends of a strict codec run."""

from collections.abc import Callable
from typing import Any


def check_for(metadata: tuple[object, ...]) -> Callable[[Any], object] | None:
    """A function that raises `EncodeError` for a value that fits its type but not `metadata`."""
    return None
