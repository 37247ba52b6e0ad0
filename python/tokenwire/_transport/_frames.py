"""Frames over pyzmq sockets.

Most calls go straight to libzmq: see python/ext/transport/sockets.c. Errors, and the waiting of
sends and of asyncio, are pyzmq's. On asyncio sockets this uses a few of pyzmq's private members,
which it has had since before release 25, so that its queues of futures stay in order and awake.
"""

import asyncio
import time
from collections.abc import Awaitable, Iterator, Sequence
from typing import Any

import zmq
import zmq.asyncio

from tokenwire import _core
from tokenwire._placing import IN_FRAME
from tokenwire._transport._linked_sockets import (
    LINKED,
    NOBLOCK,
    Again,
    AsyncLinkedSocket,
    LinkedSocket,
    done,
)
from tokenwire._transport._links import FOREVER, HAS_LIBZMQ, AnyFrame
from tokenwire._transport._waiters import LONGEST_STREAK

# A subclass or a stand-in may have its own way to send and receive, and does not go straight.
_PLAIN: Any = zmq.Socket if HAS_LIBZMQ else None
_PLAIN_ASYNC: Any = zmq.asyncio.Socket if HAS_LIBZMQ else None

_streak = 0  # frames taken without a visit to the event loop


def destination_of(socket: Any) -> object:
    """What to tell the encoder about a frame for this socket. With None, it makes only bytes."""
    kind = type(socket)
    return socket.link if kind in LINKED else IN_FRAME if kind in (_PLAIN, _PLAIN_ASYNC) else None


def _send_at_once(socket: Any, frame: AnyFrame, flags: int, envelope: Sequence[bytes]) -> bool:
    if type(socket) is _PLAIN:
        return _core.try_send(socket.underlying, flags, *envelope, frame)
    if type(socket) is not _PLAIN_ASYNC or socket._send_futures:
        return False
    is_sent = _core.try_send(socket.underlying, flags, *envelope, frame)
    socket._schedule_remaining_events()
    return is_sent


def send_frame(socket: Any, frame: AnyFrame, flags: int, envelope: Sequence[bytes] = ()) -> Any:
    """Returns what the socket does."""
    if type(socket) is LinkedSocket and not (flags or envelope):
        try:
            if socket.link.send(frame, 0):
                return None
        except (OSError, ValueError):
            pass  # the next try explains it
    if type(socket) in LINKED and not envelope:
        return socket.send_frame(frame, flags)
    options = {}
    if type(frame) is not bytes and type(socket) in (_PLAIN, _PLAIN_ASYNC):
        if _send_at_once(socket, frame, flags, envelope):
            return None if type(socket) is _PLAIN else done(socket)
        options["copy"] = False  # the frame is our own copy
    if envelope:
        return socket.send_multipart([*envelope, frame], flags, **options)
    return socket.send(frame, flags, **options)


async def async_send_frame(
    socket: Any, frame: AnyFrame, flags: int, envelope: Sequence[bytes] = ()
) -> None:
    if type(socket) is AsyncLinkedSocket and not envelope and socket.try_to_send(frame, flags):
        return
    if not _send_at_once(socket, frame, flags, envelope):
        await send_frame(socket, frame, flags, envelope)


def receive_frame(socket: Any, flags: int) -> AnyFrame:
    if type(socket) is LinkedSocket:
        return socket.receive_frame(flags)
    frame = _core.try_receive(socket.underlying, flags) if type(socket) is _PLAIN else None
    if frame is False:
        raise Again
    return socket.recv(flags) if frame is None else frame


def remaining_parts(socket: Any) -> Iterator[AnyFrame]:
    """Those after the part last received. They came with it, so even an asyncio socket has them."""
    while socket.get(zmq.RCVMORE):
        if type(socket) is _PLAIN_ASYNC:
            part = receive_frame(socket._shadow_sock, NOBLOCK)
            socket._schedule_remaining_events()
        else:
            part = receive_frame(socket, NOBLOCK)
        yield part if isinstance(part, AnyFrame) else part.result()


def milliseconds_left(socket: Any, start: float) -> int | None:
    """What remains of the socket's receive timeout, counted from `start`. None if it has none."""
    timeout: int = socket.timeout_ms if type(socket) in LINKED else socket.get(zmq.RCVTIMEO)
    return None if timeout < 0 else max(0, timeout - int(1000 * (time.monotonic() - start)))


def async_receive_frame(socket: Any, flags: int, start: float) -> Awaitable[AnyFrame]:
    if type(socket) is not AsyncLinkedSocket:
        return _async_receive_frame(socket, flags, start)
    left = milliseconds_left(socket, start)
    return socket.receive_frame(flags, FOREVER if left is None else left)


async def _async_receive_frame(socket: Any, flags: int, start: float) -> AnyFrame:
    """Receive so that cancellation loses nothing, and a full queue starves no other task.

    pyzmq's own receive takes the frame off the socket before the task wakes, and a task cancelled
    in between drops it. This waits for the socket to be readable, and then takes the frame and
    returns it without suspending.
    """
    global _streak
    flags = int(flags)
    if _streak >= LONGEST_STREAK and not flags & NOBLOCK:
        _streak = 0
        await asyncio.sleep(0)
    waited = False
    while True:
        is_plain = type(socket) is _PLAIN_ASYNC
        frame = _core.try_receive(socket.underlying, NOBLOCK) if is_plain else None
        if frame is None:
            try:
                frame = await socket.recv(flags | NOBLOCK)
            except zmq.Again:
                frame = False
        if frame is not False:
            # That may have used up the descriptor's edge, which other tasks were waiting for.
            socket._schedule_remaining_events()
            _streak += not waited
            return frame
        timeout = 0 if flags & NOBLOCK else milliseconds_left(socket, start)
        if timeout == 0:
            raise Again
        # Socket.poll comes down to this call, but builds a Poller and two more futures each time.
        # That doubles the cost of a receive, and if it is cancelled as the socket times out, leaves
        # an exception that nobody retrieves. Another task may get to the frame first.
        readable = socket._add_recv_event("poll")
        await (readable if timeout is None else _at_most(timeout, readable))
        waited = True


async def _at_most(milliseconds: int, future: "asyncio.Future[None]") -> None:
    def wake() -> None:
        if not future.done():
            future.set_result(None)

    timer = future.get_loop().call_later(milliseconds / 1000, wake)
    try:
        await future
    finally:
        timer.cancel()
