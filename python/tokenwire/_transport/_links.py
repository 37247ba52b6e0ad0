"""This process's links, and waiting for one in asyncio."""

import asyncio
import os
import socket
import sys
import weakref
from collections.abc import Callable

import zmq

from tokenwire import _core, _settings, _stats

# Not so for a pyzmq that has a libzmq built in, and hides it.
HAS_LIBZMQ = _core.use_libzmq(sys.modules[zmq.backend.Socket.__module__].__file__ or "")

FOREVER = -1
LONGEST_STREAK = 64  # frames that a task takes without a visit to the event loop

_links: "weakref.WeakSet[_core.Link]" = weakref.WeakSet()


def track(link: _core.Link) -> _core.Link:
    _links.add(link)
    return link


def _close_inherited() -> None:
    """Or a peer would not see the hang-up when this process's parent dies."""
    for link in [*_links]:
        link.close()


def _unread() -> list[tuple[int, int]]:
    return [link.unread for ref in _links.data.copy() if (link := ref())]  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_close_inherited)
_stats.watch_queues(_unread)


def direct(connection: socket.socket, *, sends: bool, limit: int = 0) -> _core.Link:
    """A link in one direction that takes over a connected AF_UNIX, SOCK_SEQPACKET socket.

    A send waits while `limit` frames are unread, unless that is 0. Once the peer has gone, and its
    frames have been received, calls raise ConnectionError.
    """
    return track(_core.direct_link(connection.detach(), sends, limit))


def why_no_link() -> str | None:
    if not _settings.uses_link():
        return "TOKENWIRE_LINK is 0"
    if not HAS_LIBZMQ:
        return "this pyzmq hides its libzmq"
    try:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            direct(ours, sends=True).close()
    except OSError as error:
        return str(error)
    return None


class Waiters:
    """The tasks that wait for a link. Its owner calls `poll` when its descriptor is readable.

    A task takes its frame without suspending, after the wait, so cancelling it loses nothing.
    """

    def __init__(self, link: _core.Link) -> None:
        self._link = link
        self._futures: list[asyncio.Future[None]] = []
        self._streak = 0

    def poll(self) -> bool:
        is_ready = self._link.poll()
        if is_ready:
            self.wake()
        return is_ready

    def wake(self) -> None:
        while self._futures:
            _settle(self._futures.pop(0))

    def next_event(
        self, loop: asyncio.AbstractEventLoop, deadline: float | None
    ) -> "asyncio.Future[None]":
        """It is done when the link may be ready, or at `deadline` by the loop's clock."""
        future = loop.create_future()
        if self._link.poll():
            future.set_result(None)
            return future
        self._futures = [*(other for other in self._futures if not other.done()), future]
        self._streak = 0
        if deadline is not None:
            timer = loop.call_at(deadline, _settle, future)
            future.add_done_callback(lambda _: timer.cancel())
        return future

    async def receive(
        self, listen: Callable[[], asyncio.AbstractEventLoop], timeout_ms: int
    ) -> bytes | None:
        """`listen` has the running loop watch the descriptor, and returns that loop."""
        self._streak += 1
        if self._streak > LONGEST_STREAK and timeout_ms:
            self._streak = 0
            await asyncio.sleep(0)
        try:
            if (frame := self._link.receive(0)) is None and timeout_ms:
                loop = listen()
                deadline = None if timeout_ms < 0 else loop.time() + timeout_ms / 1000
                while frame is None and (deadline is None or loop.time() < deadline):
                    await self.next_event(loop, deadline)
                    frame = self._link.receive(0)
            return frame
        finally:
            if self._futures:  # this task may have used up the event that they wait for
                self.poll()


def _settle(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)
