"""This process's side of the shared-memory pool: its own pool, and the pools of its senders."""

import contextlib
import logging
import os
from typing import TYPE_CHECKING

import zmq

from tokenwire import _core, _settings
from tokenwire._errors import DecodeError

if TYPE_CHECKING:
    from typing_extensions import Buffer

SlotRef = tuple[int, int, int, int, int, int]

_TOKEN = 2  # in a SlotRef
_ONE_RECEIVER_EACH = (zmq.PUSH, zmq.PAIR, zmq.DEALER, zmq.REQ, zmq.REP)

logger = logging.getLogger("tokenwire")

_own: list[_core.Pool | None] = []  # empty until the first use; None if there can be no pool
_attachments: dict[int, _core.Attachment] = {}  # by token


def _forget_parent() -> None:
    _own.clear()
    _attachments.clear()


os.register_at_fork(after_in_child=_forget_parent)


def reaches_one_local_peer(socket: "zmq.Socket[bytes]") -> bool:
    """Whether each message on `socket` goes to a single receiver on this host."""
    endpoint = socket.get(zmq.LAST_ENDPOINT)
    return (
        isinstance(endpoint, bytes)
        and endpoint.startswith(b"ipc://")
        and socket.get(zmq.TYPE) in _ONE_RECEIVER_EACH
    )


def _create() -> _core.Pool | None:
    size = _settings.pool_size()
    try:
        return _core.Pool(size) if size else None
    except OSError as error:
        logger.warning("large buffers will travel in their frames: %s", error)
        return None


def lend(data: "Buffer") -> SlotRef | None:
    """Copy `data` into a slot, if there is room."""
    if not _own:
        _own.append(_create())
    pool = _own[0]
    return None if pool is None else pool.lend(data)


def claim(ref: SlotRef) -> _core.Lease:
    attachment = _attachments.get(ref[_TOKEN])
    if attachment is None:
        attachment = _core.Attachment(ref)
        for token, other in list(_attachments.items()):
            if not other.sender_is_alive():
                _attachments.pop(token, None)
        _attachments[ref[_TOKEN]] = attachment
    return attachment.claim(ref)


def discard(refs: list[SlotRef]) -> None:
    """Free the slots of a frame that nobody will read. Some may have been claimed already."""
    for ref in refs:
        with contextlib.suppress(DecodeError):
            claim(ref)


def discard_frame(frame: "Buffer") -> None:
    discard(_core.slot_refs(frame))
