"""Waiting for a link in asyncio."""

import asyncio
import collections
import contextlib
import os
from collections.abc import Callable

from tokenwire import _core
from tokenwire._transport._links import AnyFrame

LONGEST_STREAK = 64  # frames that a task takes without a visit to the event loop


class Waiters:
    """The tasks that wait for a link. Its owner calls `on_readable` when its descriptor is.

    They are woken one at a time, and each wakes the next if the link is still ready. A task takes
    its frame without suspending, after the wait, so cancelling it loses nothing.
    """

    def __init__(self, link: _core.Link) -> None:
        self._link = link
        self._futures: collections.OrderedDict[asyncio.Future[None], None]
        self._futures = collections.OrderedDict()
        self._streak = 0

    def on_readable(self) -> None:
        # To poll is to ask for a message, which another receiver could be working on.
        if self._futures:
            self.poll()
        else:
            self._link.dismiss()

    def poll(self) -> bool:
        is_ready = self._link.poll()
        while is_ready and self._futures and not _settle(self._futures.popitem(last=False)[0]):
            pass
        return is_ready

    def pass_on(self) -> None:
        """For a task that is done waiting, and may have used up the event that others wait for."""
        if self._futures:
            self.poll()

    def wake_all(self) -> None:
        while self._futures:
            _settle(self._futures.popitem(last=False)[0])

    async def until_ready(self, loop: asyncio.AbstractEventLoop, deadline: float | None) -> None:
        """Returns when the link may be ready, or at `deadline` by the loop's clock."""
        if self._link.poll():
            return
        future = loop.create_future()
        self._futures[future] = None
        self._streak = 0
        timer = None if deadline is None else loop.call_at(deadline, _settle, future)
        try:
            await future
        finally:
            self._futures.pop(future, None)
            if timer:
                timer.cancel()

    async def receive(
        self, listen: Callable[[], asyncio.AbstractEventLoop], timeout_ms: int
    ) -> AnyFrame | None:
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
                    await self.until_ready(loop, deadline)
                    frame = self._link.receive(0)
            return frame
        finally:
            self.pass_on()


def _settle(future: "asyncio.Future[None]") -> bool:
    if future.done():
        return False
    future.set_result(None)
    return True


class Reader:
    """Has an event loop watch a link for its waiters.

    The loop gets a descriptor of its own, so the link can be closed from any thread.
    """

    def __init__(self, link: _core.Link, loop: asyncio.AbstractEventLoop, waiters: Waiters) -> None:
        self.loop, self._waiters, self._process = loop, waiters, os.getpid()
        self._descriptor = os.dup(link.fileno())
        loop.add_reader(self._descriptor, waiters.on_readable)

    def stop(self) -> None:
        """Wakes all the waiters."""
        if os.getpid() != self._process:  # a forked child shares the loop's selector
            os.close(self._descriptor)
        elif self.loop.is_running() and asyncio._get_running_loop() is not self.loop:
            with contextlib.suppress(RuntimeError):  # it has been closed just now
                self.loop.call_soon_threadsafe(self._stop_in_loop)
        else:
            self._stop_in_loop()

    def _stop_in_loop(self) -> None:
        if not self.loop.is_closed():
            self.loop.remove_reader(self._descriptor)
            self._waiters.wake_all()
        os.close(self._descriptor)
