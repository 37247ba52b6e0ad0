"""Frames over pyzmq sockets.

What needs no waiting goes straight to libzmq: see python/ext/transport/sockets.c. Waiting and
errors are pyzmq's. On asyncio sockets this uses a few of pyzmq's private members, which it has had
since before release 25, so that its queues of futures stay in order and awake.
"""

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import zmq
import zmq.asyncio

from tokenwire import _core, _pool

NOBLOCK = int(zmq.NOBLOCK)  # arithmetic on zmq's flag enum is slow

# A subclass or a stand-in may have its own way to send and receive, and does not go straight. Nor
# does any socket of a pyzmq that has a libzmq built in, and hides it.
_IS_OPEN = _core.use_libzmq(sys.modules[zmq.backend.Socket.__module__].__file__ or "")
_PLAIN: Any = zmq.Socket if _IS_OPEN else None
_PLAIN_ASYNC: Any = zmq.asyncio.Socket if _IS_OPEN else None

_AGAIN = vars(zmq.Again())
_LONGEST_STREAK = 64
_streak = 0  # frames taken without a visit to the event loop


def send_frame(socket: Any, frame: bytes, flags: int, envelope: Sequence[bytes] = ()) -> Any:
    """Send, and free the frame's pooled buffers if that fails. Returns what the socket does."""
    try:
        if envelope:
            result = socket.send_multipart([*envelope, frame], flags)
        else:
            result = socket.send(frame, flags)
    except zmq.ZMQError:
        _pool.discard_frame(frame)
        raise
    if result is not None:  # an asyncio socket's future

        def check(sent: Any) -> None:
            if sent.cancelled() or sent.exception() is not None:
                _pool.discard_frame(frame)

        if result.done():
            check(result)
        else:
            result.add_done_callback(check)
    return result


async def async_send_frame(
    socket: Any, frame: bytes, flags: int, envelope: Sequence[bytes] = ()
) -> None:
    is_next = type(socket) is _PLAIN_ASYNC and not (flags or envelope or socket._send_futures)
    if is_next and _core.try_send(socket.underlying, frame):
        socket._schedule_remaining_events()
    else:
        await send_frame(socket, frame, flags, envelope)


def receive_frame(socket: Any, flags: int) -> bytes:
    frame = (
        _core.try_receive(socket.underlying)
        if flags == NOBLOCK and type(socket) is _PLAIN
        else None
    )
    if frame is False:
        raise _again()
    return socket.recv(flags) if frame is None else frame


def remaining_parts(socket: Any) -> Iterator[bytes]:
    """Those after the part last received. They came with it, so even an asyncio socket has them."""
    while socket.get(zmq.RCVMORE):
        part = socket.recv(NOBLOCK)
        yield part if isinstance(part, bytes) else part.result()


def _again() -> zmq.Again:
    """The scheduler gets one at each step, and its __init__ costs more than the poll."""
    error = zmq.Again.__new__(zmq.Again)
    error.__dict__ = _AGAIN.copy()
    return error


def milliseconds_left(socket: Any, start: float) -> int | None:
    """What remains of the socket's receive timeout, counted from `start`. None if it has none."""
    timeout: int = socket.get(zmq.RCVTIMEO)
    return None if timeout < 0 else max(0, timeout - int(1000 * (time.monotonic() - start)))


async def async_receive_frame(socket: Any, flags: int, start: float) -> bytes:
    """Receive so that cancellation loses nothing, and a full queue starves no other task.

    pyzmq's own receive takes the frame off the socket before the task wakes, and a task cancelled
    in between drops it. This waits for the socket to be readable, and then takes the frame and
    returns it without suspending.
    """
    global _streak
    flags = int(flags)
    if _streak >= _LONGEST_STREAK and not flags & NOBLOCK:
        _streak = 0
        await asyncio.sleep(0)
    waited = False
    while True:
        frame = _core.try_receive(socket.underlying) if type(socket) is _PLAIN_ASYNC else None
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
            raise _again()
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
