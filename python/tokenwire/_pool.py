"""This process's pool of shared memory, as the codec uses it."""

import logging
import os
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from tokenwire import _core, _settings, _stats
from tokenwire._errors import DecodeError
from tokenwire._pooled_frame import PooledFrame

if TYPE_CHECKING:
    from typing_extensions import Buffer

SMALLEST_POOLED = 64 * 1024  # as in python/ext/codec/encode_buffer.c
_MAX_SLOTS = 64  # of one frame, as in src/shm/slot.h
_IDLE_MS = 1000  # after which a free file goes back to the system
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


def _trim(pool: _core.Pool, running: threading.Lock) -> None:
    """Until the pool is empty. It is a loop of short calls, so that other threads get turns."""
    while True:
        time.sleep(_TRIM_PERIOD_S)
        if time.monotonic() - _reserved_at > _IDLE_MS / 1000:
            _reserved.clear()
        while pool.trim(_IDLE_MS):
            pass
        running.release()  # first, so that what is lent meanwhile starts another thread
        if not (pool.held() and running.acquire(blocking=False)):
            return


def _open_slot(size: int) -> _core.Slot | None:
    if not _own:
        _own.append(_create())
    pool = _own[0]
    slot = pool.reserve(size) if pool else None
    if slot is not None and _trimmer.acquire(blocking=False):
        try:
            name = "tokenwire-pool"
            threading.Thread(target=_trim, args=(pool, _trimmer), name=name, daemon=True).start()
        except RuntimeError:  # the interpreter is exiting, or has no thread to spare just now
            _trimmer.release()
    return slot


def reserve(link: _core.Link, sizes: Iterable[int]) -> bool:
    """Say whether the pool will carry buffers of these sizes in the next frame sent on `link`.

    If so, their slots are set aside for `lend`, so that the answer stays true. Slots that the frame
    does not use go back at the next call, or after a second.
    """
    global _reserved_at
    _reserved.clear()
    large = [size for size in sizes if size >= SMALLEST_POOLED]
    if len(large) > _MAX_SLOTS or not link.takes_slots:
        return False
    slots: dict[int, list[_core.Slot]] = {}
    for size in large:
        if (slot := _open_slot(size)) is None:
            return False
        slots.setdefault(size, []).append(slot)
    _reserved_at = time.monotonic()
    _reserved.update(slots)
    return True


def lend(link: _core.Link, data: "Buffer") -> _core.Slot | None:
    """Copy `data` into a slot, if there is room and the link takes one."""
    if not link.takes_slots:
        return None
    size = memoryview(data).nbytes
    set_aside = _reserved.get(size)
    slot = set_aside.pop() if set_aside else _open_slot(size)
    if slot is not None:
        cast(_core.Pool, _own[0]).fill(slot, data)
    return slot


def claim(frame: object, token: int, size: int) -> "Buffer":
    """The writable bytes of a slot that a frame names."""
    slot = None
    if isinstance(frame, PooledFrame):
        slot = next((slot for slot in frame.slots if slot.token == token), None)
        frame.slots = [other for other in frame.slots if other is not slot]
    if slot is None or len(slot) != size:
        raise DecodeError(
            "the frame names shared memory that did not come with it: such a frame can be decoded "
            "only once, by the process that it was sent to"
        )
    return slot.keep()
