"""Slots for frames on a program's own pyzmq sockets, where ZeroMQ carries the frames.

A socket that has bound an ipc:// file opens a mailbox beside it when it first receives a message.
A socket that has connected to that endpoint alone has no other peer. It posts a frame's slots to
the mailbox just before it sends the frame, and where it cannot, it puts their bytes in the frame.
"""

import contextlib
import os
import threading
import time
from typing import Any

import zmq

from tokenwire import _core
from tokenwire._endpoints import endpoints_of

_ONE_RECEIVER = (zmq.PUSH, zmq.PAIR, zmq.DEALER, zmq.REQ, zmq.REP)
_UNCLAIMED_S = 600  # after which a slot is taken to belong to a frame that was never sent

_lock = threading.RLock()
# For each, the slots that it has given ahead of their frames, by token, and since when.
_mailboxes: dict[_core.Mailbox, dict[int, tuple[_core.Slot, float]]] = {}


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _mailboxes.clear()


os.register_at_fork(after_in_child=_forget_parent)


def _is_file(endpoint: bytes) -> bool:
    """An abstract endpoint has no identity by which to tell one receiver from the next."""
    return endpoint.startswith(b"ipc://") and not endpoint.startswith(b"ipc://@")


def address_for(socket: Any) -> bytes | None:
    """The endpoint whose owner gets all that this socket sends."""
    if not isinstance(socket, zmq.Socket) or socket.get(zmq.TYPE) not in _ONE_RECEIVER:
        return None
    endpoints = endpoints_of(socket)
    if not endpoints.is_complete or len(endpoints.all) != 1:
        return None
    binds, endpoint = endpoints.all[0]
    return endpoint if not binds and _is_file(endpoint) else None


def post(socket: Any, frame: bytes) -> bytes:
    """What to send on `socket` for a frame that has slots."""
    address = address_for(socket)
    is_posted = (
        address and socket.get(zmq.EVENTS) & zmq.POLLOUT and _core.post_slots(address, frame)
    )
    return frame if is_posted else _core.inline_slots(frame)


def open_for(socket: Any) -> None:
    if not isinstance(socket, zmq.Socket):
        return
    endpoints = endpoints_of(socket)
    if endpoints.has_mailboxes:
        return
    endpoints.has_mailboxes = True
    for binds, endpoint in endpoints.all:
        if binds and _is_file(endpoint):
            with contextlib.suppress(OSError):  # its senders then find none
                endpoints.on_close.append(_open(endpoint))


def _open(endpoint: bytes) -> Any:
    mailbox = _core.Mailbox(endpoint)
    _mailboxes[mailbox] = {}
    key = id(mailbox)  # a reference would keep it open in a forked child
    return lambda: [_mailboxes.pop(other) for other in [*_mailboxes] if id(other) == key]


def take(token: int) -> _core.Slot | None:
    with _lock:
        now = time.monotonic()
        for mailbox, early in [*_mailboxes.items()]:
            while token not in early and (slots := mailbox.take()) is not None:
                early |= {slot.token: (slot, now) for slot in slots}
            slot, _ = early.pop(token, (None, now))
            while early and now > next(iter(early.values()))[1] + _UNCLAIMED_S:
                del early[next(iter(early))]
            if slot is not None:
                return slot
    return None
