"""Channels: sockets that tokenwire owns, so that it can take the shortest way between them."""

import asyncio
import functools
import logging
import math
import os
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from tokenwire import _core, _settings
from tokenwire._codec import _export
from tokenwire._codec._codec import Codec
from tokenwire._codec._default import callbacks_of
from tokenwire._errors import DecodeError
from tokenwire._transport._links import FOREVER, Waiters, track
from tokenwire._transport._recording import Recording
from tokenwire._transport._sockets import decode_frame

if TYPE_CHECKING:
    from typing_extensions import Self

Pattern = Literal["push", "pull"]

logger = logging.getLogger("tokenwire")


def _milliseconds(seconds: float | None, name: str = "timeout") -> int:
    if seconds is None or seconds == math.inf:
        return FOREVER
    if not seconds >= 0:
        raise ValueError(f"{name} must be None or a number of seconds from 0 up, not {seconds!r}")
    return min(math.ceil(seconds * 1000), 2**31 - 1)


@functools.cache
def _recording(folder: str, codec: Codec | None) -> Recording:
    """A file has one schema, so each codec has its own."""

    def schema() -> str:
        messages = callbacks_of(codec).registry.catalog.messages()
        return _export.dumps(_export.of_classes("channel", messages))

    return Recording(folder, _settings.record_size(), schema)


class _Reader:
    """The event loop that watches a link's descriptor. It must stop before that is closed."""

    def __init__(self, link: _core.Link) -> None:
        self._descriptor, self._process = link.fileno(), os.getpid()
        self.loop: asyncio.AbstractEventLoop | None = None

    def start(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
        self.stop()
        loop.add_reader(self._descriptor, callback)
        self.loop = loop

    def stop(self) -> None:
        # A forked child shares the loop's selector with its parent.
        if self.loop and not self.loop.is_closed() and os.getpid() == self._process:
            self.loop.remove_reader(self._descriptor)
        self.loop = None


def _close(link: _core.Link, reader: _Reader, endpoint: str) -> None:
    reader.stop()
    if not link.close():
        logger.warning("closed %s with messages that no peer took", endpoint)


class Channel:
    """One end of a queue of messages. `bind` and `connect` make one.

    Threads may share it, and so may the tasks of one event loop, but not both at once. It closes
    when it is collected, and when the program exits. In a forked child it is closed.
    """

    def __init__(
        self,
        pattern: Pattern,
        endpoint: str,
        *,
        binds: bool,
        codec: Codec | None,
        queue_limit: int,
        linger: float | None,
    ) -> None:
        if not isinstance(pattern, str) or pattern.lower() not in ("push", "pull"):
            raise ValueError(f"pattern must be 'push' or 'pull', not {pattern!r}")
        if codec is not None and not isinstance(codec, Codec):
            raise TypeError(f"codec must be a Codec, not {type(codec).__name__}")
        self._sends = pattern.lower() == "push"
        self._endpoint, self._codec = endpoint, codec
        folder = _settings.record_folder()
        self._recording = _recording(folder, codec) if folder else None
        linger_ms = _milliseconds(linger, "linger")
        self._link = link = track(_core.open_link(self._sends, queue_limit, linger_ms))
        self._reader = _Reader(link)
        self._close = weakref.finalize(self, _close, link, self._reader, endpoint)
        self._waiters = Waiters(link)
        self._waiting_sends = 0
        try:
            link.attach(binds, os.fsencode(endpoint))
        except BaseException:
            self._close()
            raise

    def __repr__(self) -> str:
        return f"<tokenwire.Channel {'push' if self._sends else 'pull'} {self._endpoint}>"

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait while a peer takes what was sent. Calls that wait raise ValueError."""
        self._close()
        self._waiters.wake()

    # Sending

    def send(self, obj: object, timeout: float | None = None) -> None:
        """Queue `obj`. Later changes to it never reach the receiver.

        It waits while the queue is at its limit, or a channel that has bound has no peer. After
        `timeout` seconds it raises TimeoutError, and has sent nothing.
        """
        frame = self._encode(obj)
        if not self._link.send(frame, FOREVER if timeout is None else _milliseconds(timeout)):
            raise self._timed_out(timeout)
        if self._recording:
            self._record(self._recording, frame)

    async def async_send(self, obj: object, timeout: float | None = None) -> None:
        """`send` for asyncio. If it is cancelled, it has sent nothing."""
        timeout_ms, frame = _milliseconds(timeout), self._encode(obj)
        if self._waiting_sends or not self._link.send(frame, 0):
            self._waiting_sends += 1
            try:
                await self._send_in_turn(frame, timeout_ms)
            except asyncio.TimeoutError:  # which is another class before Python 3.11
                raise self._timed_out(timeout) from None
            finally:
                self._waiting_sends -= 1
        if self._recording:
            self._record(self._recording, frame)

    async def _send_in_turn(self, frame: bytes, timeout_ms: int) -> None:
        loop = self._listen()
        deadline = None if timeout_ms < 0 else loop.time() + timeout_ms / 1000
        turn = self._send_order.acquire()
        has_limit = deadline is not None and self._waiting_sends > 1
        await (asyncio.wait_for(turn, timeout_ms / 1000) if has_limit else turn)
        try:
            while not self._link.send(frame, 0):
                if deadline is not None and loop.time() >= deadline:
                    raise asyncio.TimeoutError
                await self._waiters.next_event(loop, deadline)
        finally:
            self._send_order.release()

    def _encode(self, obj: object) -> bytes:
        if not self._sends:
            raise TypeError("a 'pull' channel cannot send")
        return callbacks_of(self._codec).core.encode(obj, self._link)

    # Receiving

    def recv(self, timeout: float | None = None) -> Any:
        """The next message, or TimeoutError if none comes in `timeout` seconds.

        A frame that cannot be read is consumed and raises `DecodeError`.
        """
        self._check_receives()
        frame = self._link.receive(FOREVER if timeout is None else _milliseconds(timeout))
        return self._decode(frame, timeout)

    async def async_recv(self, timeout: float | None = None) -> Any:
        """`recv` for asyncio. Cancelling it loses no message."""
        self._check_receives()
        frame = await self._waiters.receive(self._listen, _milliseconds(timeout))
        return self._decode(frame, timeout)

    def _check_receives(self) -> None:
        if self._sends:
            raise TypeError("a 'push' channel cannot receive")

    def _decode(self, frame: bytes | None, timeout: float | None) -> Any:
        if frame is None:
            raise self._timed_out(timeout)
        if self._link.has_more:
            while self._link.has_more:  # they came with the first, and must not pass for messages
                self._link.receive(0)
            raise DecodeError("a message is one frame, and this has several")
        if self._recording:
            self._record(self._recording, frame)
        return decode_frame(frame, None, self._codec)

    # Both

    def _timed_out(self, timeout: float | None) -> TimeoutError:
        what = "no peer took the message" if self._sends else "no message came"
        return TimeoutError(f"{what} in {timeout} s on {self._endpoint}")

    def _record(self, recording: Recording, frame: bytes) -> None:
        if not recording.is_over:
            endpoint, whole = os.fsencode(self._endpoint), _core.inline_slots(frame)
            recording.add(endpoint, whole, time.time_ns(), sent=self._sends)

    def _listen(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if loop is not self._reader.loop:
            self._reader.start(loop, self._waiters.poll)
            self._send_order = asyncio.Lock()
        return loop


def bind(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: Codec | None = None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel:
    """Open a channel that others connect to.

    Args:
        pattern: "push" to send, or "pull" to receive.
        endpoint: One of ZeroMQ's, such as "ipc://jobs.sock" or "tcp://127.0.0.1:5555".
        codec: By default a strict one that knows every `Message` class.
        queue_limit: How many messages may wait at this end, or 0 for any number. A send waits only
            if both ends have a limit.
        linger: How many seconds `close` waits for a peer that takes nothing, or None for ever.
    """
    return Channel(
        pattern, endpoint, binds=True, codec=codec, queue_limit=queue_limit, linger=linger
    )


def connect(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: Codec | None = None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel:
    """Open a channel to one that binds `endpoint`, now or later. The arguments are `bind`'s."""
    return Channel(
        pattern, endpoint, binds=False, codec=codec, queue_limit=queue_limit, linger=linger
    )
