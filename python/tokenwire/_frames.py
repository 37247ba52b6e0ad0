"""Frames over pyzmq sockets."""

import time
from typing import Any

import zmq
import zmq.asyncio

from tokenwire import _pool

NOBLOCK = int(zmq.NOBLOCK)  # arithmetic on zmq's flag enum is slow


def send_frame(socket: Any, frame: bytes, flags: int) -> Any:
    """Send, and free the frame's pooled buffers if that fails. Returns what the socket does."""
    try:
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


def milliseconds_left(socket: Any, start: float) -> int | None:
    """What remains of the socket's receive timeout, counted from `start`. None if it has none."""
    timeout: int = socket.get(zmq.RCVTIMEO)
    return None if timeout < 0 else max(0, timeout - int(1000 * (time.monotonic() - start)))


async def receive_frame(socket: zmq.asyncio.Socket, flags: int, start: float) -> bytes:
    """Receive so that cancellation loses nothing.

    pyzmq's own receive takes the frame off the socket before the task wakes, and a task cancelled
    in between drops it. This waits for the socket to be readable, and then takes the frame and
    returns it without suspending.
    """
    flags = int(flags)
    while True:
        try:
            return await socket.recv(flags | NOBLOCK)
        except zmq.Again:
            if flags & NOBLOCK:
                raise
        if not await socket.poll(milliseconds_left(socket, start)):
            raise zmq.Again
