"""pyzmq sockets that a link has taken over, for a server that opens its sockets itself.

Such a socket changes its class, so that all of pyzmq's ways to send, receive and poll go through
the link. An asyncio socket keeps pyzmq's queues of futures, which work on a blocking twin and a
descriptor: both are replaced. That takes a few private members, which pyzmq has had since before
release 25.
"""

import errno
import functools
import os
import time
from typing import Any

import zmq
import zmq.asyncio
import zmq.sugar.poll

from tokenwire import _core
from tokenwire._endpoints import endpoints_of
from tokenwire._transport._links import FOREVER, HAS_LIBZMQ, Waiters, track

NOBLOCK = int(zmq.NOBLOCK)  # arithmetic on zmq's flag enums is slow
_SNDMORE, _POLLIN, _POLLOUT = int(zmq.SNDMORE), int(zmq.POLLIN), int(zmq.POLLOUT)
_SOCKET_TIMEOUT = -2


class Again(zmq.Again):
    """A scheduler gets one at each step, and pyzmq's __init__ costs more than the poll."""

    errno = errno.EAGAIN
    strerror = os.strerror(errno)
    __init__ = BaseException.__init__


# pyzmq annotates none of the private members.
_Socket: Any = zmq.Socket
_AsyncSocket: Any = zmq.asyncio.Socket


class _Linked:
    link: _core.Link
    _waiters: Waiters
    _event: int  # that the link's poll stands for

    def unbind(self, addr: str) -> Any:
        self.link.withdraw()
        return super().unbind(addr)  # type: ignore[misc]

    def disconnect(self, addr: str) -> Any:
        self.link.withdraw()
        return super().disconnect(addr)  # type: ignore[misc]


class LinkedSocket(_Linked, _Socket):  # type: ignore[misc]
    def _explain(self) -> None:
        """A link has failed. If that is because the socket has, raise what pyzmq would."""
        super().get(zmq.EVENTS)

    def send_frame(self, frame: Any, flags: int) -> None:
        flags = int(flags)
        try:
            if self.link.send(frame, 0 if flags & NOBLOCK else _SOCKET_TIMEOUT, flags & _SNDMORE):
                return
        except (OSError, ValueError):
            self._explain()
            raise
        raise Again

    def receive_frame(self, flags: int) -> bytes:
        try:
            frame = self.link.receive(0 if int(flags) & NOBLOCK else _SOCKET_TIMEOUT)
        except (OSError, ValueError):
            self._explain()
            raise
        if frame is None:
            raise Again
        return frame

    # pyzmq's own methods, on which its others are built

    def send(self, data: Any, flags: int = 0, copy: bool = True, track: bool = False) -> Any:
        self.send_frame(data, flags)
        return zmq.MessageTracker() if track and not copy else None

    def recv(self, flags: int = 0, copy: bool = True, track: bool = False) -> Any:
        frame = _core.inline_slots(self.receive_frame(flags))
        return frame if copy else zmq.Frame(frame, track=track)

    def recv_into(self, buffer: Any, /, *, nbytes: int = 0, flags: int = 0) -> int:
        room, frame = memoryview(buffer).cast("B")[: nbytes or None], self.recv(flags)
        room[: len(frame)] = frame[: len(room)]
        return len(frame)

    def get(self, option: int) -> Any:
        if option == zmq.EVENTS and not self.closed:
            return self._event if self._waiters.poll() else 0
        if option == zmq.FD and not self.closed:
            return self.link.fileno()
        return int(self.link.has_more) if option == zmq.RCVMORE else super().get(option)

    getsockopt = get


class AsyncLinkedSocket(_Linked, _AsyncSocket):  # type: ignore[misc]
    def try_to_send(self, frame: bytes, flags: int) -> bool:
        """Waiting and errors are left to pyzmq's `send`."""
        try:
            return not (flags or self._send_futures) and self.link.send(frame, 0)
        except (OSError, ValueError):
            return False

    def send_frame(self, frame: bytes, flags: int) -> Any:
        if not self.try_to_send(frame, flags):
            return self.send(frame, flags)
        sent = self._Future()
        sent.set_result(None)
        return sent

    async def receive_frame(self, flags: int, timeout_ms: int = FOREVER) -> bytes:
        try:
            frame = await self._waiters.receive(
                self._get_loop, 0 if int(flags) & NOBLOCK else timeout_ms
            )
        except (OSError, ValueError):
            zmq.Socket.get(self, zmq.EVENTS)
            raise
        if self._state:
            self._schedule_remaining_events()
        if frame is None:
            raise Again
        return frame

    def _handle_events(self, fd: int = 0, events: int = 0) -> None:
        if self._state:  # pyzmq has futures of its own
            super()._handle_events(fd, events)
        else:
            self._waiters.poll()

    def get(self, key: int) -> Any:
        value = self._shadow_sock.get(key)
        if key == zmq.EVENTS:
            self._schedule_remaining_events(value)
        return value

    getsockopt = get


LINKED = (LinkedSocket, AsyncLinkedSocket)
_CLASSES: dict[type, type] = {zmq.Socket: LinkedSocket, zmq.asyncio.Socket: AsyncLinkedSocket}


def adopt(socket: Any) -> _core.Link:
    """Have a link take over a PUSH or PULL socket, unless one has. Raises OSError if none can."""
    if type(socket) in LINKED:
        return socket.link  # type: ignore[no-any-return]
    if type(socket) not in _CLASSES or socket.get(zmq.TYPE) not in (zmq.PUSH, zmq.PULL):
        raise OSError(f"{socket!r} is not a plain PUSH or PULL socket")
    endpoints, sends = endpoints_of(socket), socket.get(zmq.TYPE) == zmq.PUSH
    context = socket.context.underlying if socket.context else 0
    link = track(_core.adopt_link(context, socket.underlying, sends))
    if not endpoints.is_complete:
        link.withdraw()
    for binds, endpoint in endpoints.all:
        link.attach(binds, endpoint)
    waiters = Waiters(link)
    endpoints.on_attach.append(link.attach)
    endpoints.on_close += [waiters.wake, link.close]

    _teach_pollers()
    twins = [socket]
    if type(socket) is _AsyncSocket:
        twins.append(socket._shadow_sock)
        socket._clear_io_state()
        socket._current_loop, socket._fd = None, link.fileno()
    for twin in twins:
        vars(twin).update(link=link, _waiters=waiters, _event=_POLLOUT if sends else _POLLIN)
        twin.__class__ = _CLASSES[type(twin)]
    if getattr(socket, "_state", 0):
        socket._get_loop()
    return link


def adopt_if_local(socket: Any) -> bool:
    """Adopt a socket that could get a pipe, and say whether it is linked."""
    if type(socket) in _CLASSES and HAS_LIBZMQ:
        endpoints = endpoints_of(socket)
        if endpoints.all and not endpoints.is_judged:
            endpoints.is_judged = True
            if any(endpoint.startswith(b"ipc://") for _, endpoint in endpoints.all):
                _try_to_adopt(socket)
    return type(socket) in LINKED


def adopt_when_bound(socket: Any) -> None:
    """A sender that binds gets a pipe only if its peers have been counted from the start."""

    def before_bind(socket: Any, endpoint: str) -> None:
        if endpoint.startswith("ipc://") and HAS_LIBZMQ:
            _try_to_adopt(socket)

    endpoints_of(socket).before_first_bind = before_bind


def _try_to_adopt(socket: Any) -> None:
    try:
        adopt(socket)
    except OSError:  # of another pattern, or the process is out of descriptors: ZeroMQ still works
        return


@functools.cache
def _teach_pollers() -> None:
    module: Any = zmq.sugar.poll
    stock = module.zmq_poll

    def zmq_poll(sockets: list[tuple[Any, int]], timeout: int = FOREVER) -> list[tuple[Any, int]]:
        linked = [s for s, events in sockets if type(s) in LINKED and events & s._event]
        if not linked:
            return stock(sockets, timeout)  # type: ignore[no-any-return]
        descriptors = {s.link.fileno(): _POLLIN for s in linked}
        watched = [*(pair for pair in sockets if type(pair[0]) not in LINKED), *descriptors.items()]
        deadline = time.monotonic() + timeout / 1000
        while True:
            ready = [(s, s._event) for s in linked if s._waiters.poll()]
            left = timeout if timeout <= 0 else max(0, round(1000 * (deadline - time.monotonic())))
            found = stock(watched, 0 if ready else left)
            ready += [pair for pair in found if pair[0] not in descriptors]
            if ready or not found:
                return ready

    module.zmq_poll = zmq_poll
