"""This process's pool of shared memory, and the thread that gives its spare memory back."""

import logging
import os
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from tokenwire import _core, _settings, _stats

if TYPE_CHECKING:
    from tokenwire._core import _Source

_SMALLEST_SPILLED = 1 << 20  # a smaller buffer is quicker in its frame
_IDLE_MS = 1000  # after which a free file or a spare block goes back to the system
_TRIM_PERIOD_S = 0.5

logger = logging.getLogger("tokenwire")

_own: list[_core.Pool | None] = []  # empty until the first use; None if there can be no pool
_trimmer = threading.Lock()  # held while that thread runs
_reserved: dict[int, list[_core.Slot]] = {}  # empty slots for the next frame, by size
_reserved_at = 0.0


def _forget_parent() -> None:
    global _trimmer
    for pool in filter(None, _own):
        pool.clear()  # the parent's threads have left references to it
    _own.clear()
    _reserved.clear()
    _trimmer = threading.Lock()
    _core.trim_blocks(0)


def bytes_held() -> int:
    return sum(pool.held() for pool in _own if pool)


os.register_at_fork(after_in_child=_forget_parent)
_stats.watch("pool_used_bytes", bytes_held)
_stats.watch("pool_size_bytes", lambda: _settings.pool_size() if any(_own) else 0)


def why_no_pool() -> str | None:
    if not _settings.pool_size():
        return "TOKENWIRE_POOL_SIZE is 0"
    try:
        _core.Pool(_settings.pool_size())
    except OSError as error:
        return str(error)
    return None


def _create() -> _core.Pool | None:
    size = _settings.pool_size()
    try:
        return _core.Pool(size) if size else None
    except OSError as error:
        logger.warning("large buffers will travel in their frames: %s", error)
        _stats.report("pool", str(error))
        return None


def _trim() -> bool:
    """Returns whether any memory is left. It makes short calls, so that other threads get turns."""
    if time.monotonic() - _reserved_at > _IDLE_MS / 1000:
        _reserved.clear()
    pool = _own[0] if _own else None
    while pool and pool.trim(_IDLE_MS):
        pass
    return _core.trim_blocks(_IDLE_MS) or not (pool is None or pool.is_empty())


def _keep_trimming(running: threading.Lock) -> None:
    while True:
        time.sleep(_TRIM_PERIOD_S)
        if not _trim():
            running.release()  # first, so that what is taken from now on starts another thread
            if not (_trim() and running.acquire(blocking=False)):
                return


def trim_later() -> None:
    """Call it after a slot or a block has been taken."""
    if _trimmer.acquire(blocking=False):
        try:
            name = "tokenwire-pool"
            threading.Thread(
                target=_keep_trimming, args=(_trimmer,), name=name, daemon=True
            ).start()
        except RuntimeError:  # the interpreter is exiting, or has no thread to spare just now
            _trimmer.release()


def _open(size: int, *, may_spill: bool) -> _core.Slot | None:
    if not _own:
        _own.append(_create())
    return _own[0].open(size, may_spill) if _own[0] else None


def reserve(link: _core.Link, sizes: Iterable[int]) -> bool:
    """Say whether the pool will carry buffers of these sizes in the next frame sent on `link`.

    If so, their slots are set aside for `open_slot`, so that the answer stays true. Slots that the
    frame does not use go back at the next call, or after a second.
    """
    global _reserved_at
    _reserved.clear()
    large = [size for size in sizes if size >= _core.LARGE_BUFFER]
    if len(large) > _core.MAX_SLOTS or not link.takes_slots:
        return False
    slots: dict[int, list[_core.Slot]] = {}
    for size in large:
        if (slot := _open(size, may_spill=False)) is None:
            return False
        slots.setdefault(size, []).append(slot)
        trim_later()
    _reserved_at = time.monotonic()
    _reserved.update(slots)
    return True


def open_slot(size: int) -> _core.Slot | None:
    """An empty slot, which is a spilled one if the pool is full. None if there can be neither."""
    set_aside = _reserved.get(size)
    return set_aside.pop() if set_aside else _open(size, may_spill=size >= _SMALLEST_SPILLED)


def fill(slot: _core.Slot, offset: int, size: int, source: "_Source", total: int) -> None:
    """`total` is the bytes of all the buffers of the message."""
    cast(_core.Pool, _own[0]).fill(slot, offset, size, source, total)
