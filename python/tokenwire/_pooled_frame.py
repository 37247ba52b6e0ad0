"""A frame together with the shared memory that it names."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import Self

    from tokenwire._core import Slot


class PooledFrame(bytes):
    """It keeps its slots open, until a decode takes them. A copy of its bytes has none."""

    slots: "list[Slot]"

    def __new__(cls, frame: bytes, slots: "list[Slot]") -> "Self":
        self = super().__new__(cls, frame)
        self.slots = slots
        return self
