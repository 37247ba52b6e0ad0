"""Frames over pyzmq sockets."""

import time
from typing import Any

import zmq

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


async def receive_frame(socket: Any, flags: int, start: float) -> bytes:
    """Receive so that cancellation loses nothing.

    pyzmq's own receive takes the frame off the socket before the task wakes, and a task cancelled
    in between drops it. This waits for the socket to be readable, and then takes the frame and
    returns it without suspending.
    """
    flags = int(flags)
    while True:
        try:
            frame: bytes = await socket.recv(flags | NOBLOCK)
            # That may have used up the descriptor's edge, which other tasks were waiting for.
            socket._schedule_remaining_events()
            return frame
        except zmq.Again:
            if flags & NOBLOCK:
                raise
            timeout = milliseconds_left(socket, start)
            if timeout == 0:
                raise
        # Socket.poll comes down to this call, but builds a Poller and two more futures each time,
        # which doubles the cost of a receive. Another task may get to the frame first.
        await (socket._add_recv_event("poll") if timeout is None else socket.poll(timeout))
