"""Channels: sockets that tokenwire owns, so that it can take the shortest way between them."""

import asyncio
import functools
import logging
import math
import os
import select
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, NoReturn, TypeVar, overload

from tokenwire import _core, _settings
from tokenwire._codec import _export
from tokenwire._codec._codec import Codec, MessageT
from tokenwire._codec._default import callbacks_of
from tokenwire._errors import DecodeError, Error
from tokenwire._transport._exit import drain_at_exit
from tokenwire._transport._links import FOREVER, LOSSES, AnyFrame, track
from tokenwire._transport._recording import Recording
from tokenwire._transport._sockets import decode_frame
from tokenwire._transport._waiters import Reader, Waiters

if TYPE_CHECKING:
    from _typeshed import FileDescriptorLike
    from typing_extensions import Self

Pattern = Literal["push", "pull"]
T = TypeVar("T")
WaitableT = TypeVar("WaitableT", bound="Channel[Any] | FileDescriptorLike")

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


class ChannelStats(NamedTuple):
    """What one end of a channel has counted since it was opened."""

    messages: int
    """That it has sent, or received."""
    bytes: int
    """Of those messages, with their tensors."""
    waiting: int
    """The messages that are not yet received, as far as this end can see."""
    shared: int
    """The messages that went by shared memory, and not by ZeroMQ."""


class Channel(Generic[MessageT]):
    """One end of a queue of messages. `bind` and `connect` make one.

    Threads may share it, and so may the tasks of one event loop, but not both at once. It closes
    when it is collected, and an exit waits for it as `close` does. It belongs to the process that
    opened it.
    """

    _reader: Reader | None = None
    _is_open = False

    def __init__(
        self,
        pattern: Pattern,
        endpoint: str,
        *,
        binds: bool,
        codec: Codec[MessageT] | None,
        queue_limit: int,
        linger: float | None,
    ) -> None:
        if not isinstance(pattern, str) or pattern.lower() not in ("push", "pull"):
            raise ValueError(f"pattern must be 'push' or 'pull', not {pattern!r}")
        if codec is not None and not isinstance(codec, Codec):
            raise TypeError(f"codec must be a Codec, not {type(codec).__name__}")
        self._sends = pattern.lower() == "push"
        self._codec, self._linger = codec, linger
        folder = _settings.record_folder()
        self._recording = _recording(folder, codec) if folder else None
        linger_ms = _milliseconds(linger, "linger")
        self._link = link = track(_core.open_link(self._sends, drains_at_exit=True))
        try:
            link.linger(linger_ms)
            link.limit(queue_limit)
            link.attach(binds, os.fsencode(endpoint))
        except BaseException:
            link.close()
            raise
        has_wildcard = binds and os.fsdecode(endpoint).endswith((":*", ":0", "//*"))
        self._endpoint = (has_wildcard and link.last_endpoint) or os.fsdecode(endpoint)
        self._waiters = Waiters(link)
        self._waiting_sends = 0
        self._closing = threading.RLock()
        self._process, self._is_open = os.getpid(), True
        if self._sends:
            drain_at_exit(self)

    @property
    def endpoint(self) -> str:
        """What it was given, with the port that the system chose in place of a `*`."""
        return self._endpoint

    def stats(self) -> ChannelStats:
        return ChannelStats(*self._link.count())

    def __repr__(self) -> str:
        return f"<tokenwire.Channel {'push' if self._sends else 'pull'} {self._endpoint}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a channel belongs to the process that opened it: pass its endpoint, and have the "
            "other process connect to that"
        )

    # Closing

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_exception: object) -> None:
        if self._sends and self._is_open and self.stats().waiting:
            await asyncio.to_thread(self.close)  # its receivers may be tasks of this loop
        else:
            self.close()

    def close(self) -> None:
        """Wait until one receiver holds all that was sent, or several have received it.

        With no receiver for `linger` seconds, it drops the rest and raises `Error`. So it does if
        the endpoint refused messages. It is closed in any case, and calls that wait raise
        ValueError.
        """
        if self._process != os.getpid():  # the lock may have been held by a thread of the parent's
            self._closing = threading.RLock()
        with self._closing:
            self._is_open = False
            try:
                self._link.close()
            except LOSSES as loss:
                raise Error(self._describe(loss)) from None
            finally:
                reader, self._reader = self._reader, None
                if reader:
                    reader.stop()

    def __del__(self) -> None:
        if self._is_open:
            self._drain_for_exit()
            self._link.linger(0)
            self.close()

    def _drain_for_exit(self) -> None:
        """There is no caller to raise to."""
        if self._process == os.getpid():
            with self._closing:
                try:
                    self._link.drain_for_exit()
                except LOSSES as loss:
                    logger.error("%s", self._describe(loss))
                    self._link.linger(0)  # or it would be said again when the channel is collected

    def _describe(self, loss: OSError) -> str:
        has_waited = isinstance(loss, TimeoutError)
        return f"{loss} in {self._linger} s on {self._endpoint}" if has_waited else str(loss)

    # Sending

    def send(self, obj: MessageT, timeout: float | None = None) -> None:
        """Queue `obj`. Later changes to it never reach the receiver.

        It waits while the queue is at its limit, or a channel that has bound has no receiver. After
        `timeout` seconds it raises TimeoutError, and has sent nothing.
        """
        frame = self._encode(obj)
        if not self._link.send(frame, FOREVER if timeout is None else _milliseconds(timeout)):
            raise self._timed_out(timeout)
        if self._recording:
            self._record(self._recording, frame)

    async def async_send(self, obj: MessageT, timeout: float | None = None) -> None:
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

    async def _send_in_turn(self, frame: AnyFrame, timeout_ms: int) -> None:
        loop = self._listen()
        deadline = None if timeout_ms < 0 else loop.time() + timeout_ms / 1000
        turn = self._send_order.acquire()
        has_limit = deadline is not None and self._waiting_sends > 1
        await (asyncio.wait_for(turn, timeout_ms / 1000) if has_limit else turn)
        try:
            while not self._link.send(frame, 0):
                if deadline is not None and loop.time() >= deadline:
                    raise asyncio.TimeoutError
                await self._waiters.until_ready(loop, deadline)
        finally:
            self._send_order.release()

    def _encode(self, obj: object) -> AnyFrame:
        if not self._sends:
            raise TypeError("a 'pull' channel cannot send")
        return callbacks_of(self._codec).core.encode(obj, self._link)

    # Receiving

    def recv(self, timeout: float | None = None) -> MessageT:
        """The next message, or TimeoutError if none comes in `timeout` seconds.

        A frame that cannot be read is consumed and raises `DecodeError`.
        """
        self._check_receives()
        frame = self._link.receive(FOREVER if timeout is None else _milliseconds(timeout))
        return self._decode(frame, timeout)

    async def async_recv(self, timeout: float | None = None) -> MessageT:
        """`recv` for asyncio. Cancelling it loses no message."""
        self._check_receives()
        frame = await self._waiters.receive(self._listen, _milliseconds(timeout))
        return self._decode(frame, timeout)

    def _check_receives(self) -> None:
        if self._sends:
            raise TypeError("a 'push' channel cannot receive")

    def _decode(self, frame: AnyFrame | None, timeout: float | None) -> MessageT:
        if frame is None:
            raise self._timed_out(timeout)
        if self._link.has_more:
            while self._link.has_more:  # they came with the first, and must not pass for messages
                self._link.receive(0)
            raise DecodeError("a message is one frame, and this has several")
        if self._recording:
            self._record(self._recording, frame)
        return decode_frame(frame, None, self._codec)  # type: ignore[no-any-return]

    # Both

    def _timed_out(self, timeout: float | None) -> TimeoutError:
        what = "no peer took the message" if self._sends else "no message came"
        return TimeoutError(f"{what} in {timeout} s on {self._endpoint}")

    def _record(self, recording: Recording, frame: AnyFrame) -> None:
        if not recording.is_over:
            endpoint, whole = os.fsencode(self._endpoint), _core.inline_slots(frame)
            recording.add(endpoint, whole, time.time_ns(), sent=self._sends)

    def _listen(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if not (self._reader and self._reader.loop is loop):
            earlier, self._reader = self._reader, Reader(self._link, loop, self._waiters)
            if earlier:
                earlier.stop()
            self._send_order = asyncio.Lock()
        return loop


@overload
def bind(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: None = None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel[Any]: ...
@overload
def bind(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: Codec[T] | None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel[T]: ...
def bind(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: Codec | None = None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel[Any]:
    """Open a channel that others connect to.

    Args:
        pattern: "push" to send, or "pull" to receive.
        endpoint: One of ZeroMQ's, such as "ipc://jobs.sock" or "tcp://127.0.0.1:5555".
        codec: By default a strict one that knows every `Message` class.
        queue_limit: How many of a sender's messages may be unreceived before it waits, or 0 for
            any number. With ZeroMQ between them, both ends need a limit.
        linger: How many seconds `close` waits for a receiver to come, or None for ever. With 0 it
            waits for nothing.
    """
    return Channel(
        pattern, endpoint, binds=True, codec=codec, queue_limit=queue_limit, linger=linger
    )


@overload
def connect(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: None = None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel[Any]: ...
@overload
def connect(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: Codec[T] | None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel[T]: ...
def connect(
    pattern: Pattern,
    endpoint: str,
    *,
    codec: Codec | None = None,
    queue_limit: int = 0,
    linger: float | None = 2.0,
) -> Channel[Any]:
    """Open a channel to one that binds `endpoint`, now or later. The arguments are `bind`'s."""
    return Channel(
        pattern, endpoint, binds=False, codec=codec, queue_limit=queue_limit, linger=linger
    )


def wait(channels: Iterable[WaitableT], timeout: float | None = None) -> list[WaitableT]:
    """Wait until some of the channels are ready, and return those; or none after `timeout` seconds.

    A channel is ready if its `recv` or `send` would not wait. Descriptors, such as a process's
    `sentinel`, and objects with a `fileno` may be among them, and are ready when they are readable.
    """
    timeout_ms, start = _milliseconds(timeout), time.monotonic()
    waited = list(channels)
    ready = {id(each) for each in waited if isinstance(each, Channel) and each._link.poll()}
    poller = select.poll()
    by_descriptor = {_descriptor_of(each): each for each in waited if id(each) not in ready}
    for descriptor in by_descriptor:
        poller.register(descriptor, select.POLLIN)
    while True:
        left = max(0.0, timeout_ms - 1000 * (time.monotonic() - start))
        for descriptor, _ in poller.poll(0 if ready else None if timeout_ms < 0 else left):
            each = by_descriptor[descriptor]
            if not isinstance(each, Channel) or each._link.poll():
                ready.add(id(each))
        if ready or (timeout_ms >= 0 and left == 0):
            return [each for each in waited if id(each) in ready]


def _descriptor_of(waited: "Channel[Any] | FileDescriptorLike") -> int:
    if isinstance(waited, Channel):
        return waited._link.fileno()
    return waited if isinstance(waited, int) else waited.fileno()
