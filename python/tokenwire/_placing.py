"""Where the large buffers of a message go: into slots of the pool, or else into its frame.

Either way each is copied once. python/ext/transport/assemble.h explains drafts and sources.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokenwire import _core, _pool

if TYPE_CHECKING:
    from tokenwire._core import _Source

IN_FRAME = object()
"""The destination of a frame that no link will carry."""

_Part = tuple[int, int, int]  # the number of a buffer, its offset in a slot, and its size


def _share_slots(sizes: list[int]) -> Iterator[list[_Part]]:
    """The parts of each slot. Any buffer that a receiver keeps holds on to its whole slot, so
    buffers share one only if there are more of them than a frame can have slots."""
    least = -(-sum(sizes) // _core.MAX_SLOTS) if len(sizes) > _core.MAX_SLOTS else 0
    parts: list[_Part] = []
    offset = filled = 0
    for number, size in enumerate(sizes):
        parts.append((number, offset, size))
        offset += size + -size % _core.PART_ALIGNMENT
        filled += size
        if filled >= least or number == len(sizes) - 1:
            yield parts
            parts, offset, filled = [], 0, 0


def place_buffers(
    destination: object, draft: bytes, buffers: "list[tuple[int, _Source]]", max_frame: int
) -> _core.Frame:
    """The frame for a link, or for IN_FRAME. `buffers` has the size and the source of each."""
    sizes = [size for size, _ in buffers]
    places: list[_Source | tuple[int, int]] = [source for _, source in buffers]
    slots = []
    inlined = total = sum(sizes)
    may_use_pool = type(destination) is _core.Link and destination.takes_slots is not False
    try:
        for parts in _share_slots(sizes) if may_use_pool else ():
            _, last_offset, last_size = parts[-1]
            if slot := _pool.open_slot(last_offset + last_size):
                slots.append(slot)
                for number, offset, size in parts:
                    _pool.fill(slot, offset, size, buffers[number][1], total)
                    places[number] = slot.token, offset
                    inlined -= size
        return _core.assemble(draft, tuple(places), tuple(slots), inlined, max_frame)
    finally:
        _pool.trim_later()
