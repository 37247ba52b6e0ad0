"""Links that pass for pyzmq's sockets, for a server that is written against those.

A linked socket has no ZeroMQ socket behind it, so a call that would go around the link, such as
`zmq.proxy`, raises. Its options are kept by a plain socket that has no endpoint. An asyncio socket
has pyzmq's queues of futures, which work on a blocking twin and a descriptor. That takes a few
private members, which pyzmq has had since before release 25.
"""

import collections
import contextlib
import errno
import functools
import os
import time
from typing import Any, NoReturn

import zmq
import zmq.asyncio
import zmq.sugar.poll

from tokenwire import _core
from tokenwire._transport._links import FOREVER, LOSSES, AnyFrame, track
from tokenwire._transport._waiters import Waiters

NOBLOCK = int(zmq.NOBLOCK)  # arithmetic on zmq's flag enums is slow
_SNDMORE, _POLLIN, _POLLOUT = int(zmq.SNDMORE), int(zmq.POLLIN), int(zmq.POLLOUT)
_LONGEST_LINGER_MS = 2000  # pyzmq would go on in the background, where a link makes its caller wait


class Again(zmq.Again):
    """A scheduler gets one at each step, and pyzmq's __init__ costs more than the poll."""

    errno = errno.EAGAIN
    strerror = os.strerror(errno)
    __init__ = BaseException.__init__


# pyzmq annotates none of the private members.
_Socket: Any = zmq.Socket
_AsyncSocket: Any = zmq.asyncio.Socket


def done(socket: Any) -> Any:
    """What an asyncio socket's `send` returns when it has not had to wait."""
    future = socket._Future()
    future.set_result(None)
    return future


class _State:
    """What an asyncio socket and its twin share."""

    def __init__(self, options: "zmq.Socket[bytes]") -> None:
        self.options = options
        self.sends = options.get(zmq.TYPE) == zmq.PUSH
        self.link = track(_core.open_link(self.sends, keeps_track=bool(options.get(zmq.IMMEDIATE))))
        self.link.stop_on(options.fileno())  # which is readable once the context is ending
        self.waiters = Waiters(self.link)
        self.endpoint = b""
        self.read_options()

    def read_options(self) -> None:
        options: Any = self.options
        self.timeout_ms: int = options.get(zmq.SNDTIMEO if self.sends else zmq.RCVTIMEO)
        self.link.limit(options.get(zmq.SNDHWM if self.sends else zmq.RCVHWM))

    def close(self, linger: int | None) -> None:
        options: Any = self.options
        with contextlib.suppress(zmq.ZMQError, ValueError):  # one or the other is closed already
            linger = options.get(zmq.LINGER) if linger is None else linger
            self.link.linger(linger if 0 <= linger < _LONGEST_LINGER_MS else _LONGEST_LINGER_MS)
        try:
            with contextlib.suppress(*LOSSES):  # pyzmq too drops them in silence
                self.link.close()
        finally:
            options.close()


class _Linked:
    link: _core.Link
    _shared: _State
    _event: int  # that the link's poll stands for

    def __init__(self, state: _State) -> None:
        kind = zmq.SocketType(zmq.PUSH if state.sends else zmq.PULL)
        vars(self).update(link=state.link, _shared=state, type=kind, _type_name=kind.name)
        self._event = _POLLOUT if state.sends else _POLLIN
        self.context = state.options.context

    @property
    def closed(self) -> bool:
        return self._shared.options.closed

    @property
    def timeout_ms(self) -> int:
        return self._shared.timeout_ms

    def _refuse(self, *_arguments: object) -> NoReturn:
        reason = "tokenwire's link carries this socket's frames; TOKENWIRE_LINK=0 turns that off"
        raise zmq.ZMQError(errno.ENOTSUP, reason)

    underlying = property(_refuse)
    unbind = disconnect = monitor = _refuse

    def _explain(self) -> None:
        """A link has failed. If that is because the socket has, raise what pyzmq would."""
        self._shared.options.get(zmq.EVENTS)

    def _attach(self, address: str, *, binds: bool) -> None:
        self.link.attach(binds, os.fsencode(address))
        self._shared.endpoint = os.fsencode(self.link.last_endpoint or address)

    def bind(self, addr: str) -> None:
        self._attach(addr, binds=True)

    def connect(self, addr: str) -> None:
        self._attach(addr, binds=False)

    def set(self, option: int, value: Any) -> None:
        self._shared.options.set(option, value)
        self._shared.read_options()

    setsockopt = set

    def get(self, option: int) -> Any:
        state = self._shared
        if option == zmq.EVENTS and not self.closed:
            return self._event if state.waiters.poll() else 0
        if option == zmq.FD and not self.closed:
            return self.link.fileno()
        if option == zmq.LAST_ENDPOINT:
            return state.endpoint
        return int(self.link.has_more) if option == zmq.RCVMORE else state.options.get(option)

    getsockopt = get

    def close(self, linger: int | None = None) -> None:
        self.context._rm_socket(self)
        self._shared.close(linger)


class LinkedSocket(_Linked, _Socket):  # type: ignore[misc]
    def send_frame(self, frame: Any, flags: int) -> None:
        flags = int(flags)
        try:
            timeout_ms = 0 if flags & NOBLOCK else self._shared.timeout_ms
            if self.link.send(frame, timeout_ms, flags & _SNDMORE):
                return
        except (OSError, ValueError):
            self._explain()
            raise
        raise Again

    def receive_frame(self, flags: int) -> AnyFrame:
        try:
            frame = self.link.receive(0 if int(flags) & NOBLOCK else self._shared.timeout_ms)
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


class AsyncLinkedSocket(_Linked, _AsyncSocket):  # type: ignore[misc]
    def __init__(self, state: _State) -> None:
        super().__init__(state)
        twin = LinkedSocket(state)
        twin._shadow = True  # so that it does not close what they share
        self._shadow_sock, self._fd = twin, state.link.fileno()
        self._recv_futures: collections.deque[Any] = collections.deque()
        self._send_futures: collections.deque[Any] = collections.deque()

    def try_to_send(self, frame: AnyFrame, flags: int) -> bool:
        """Waiting and errors are left to pyzmq's `send`."""
        try:
            return not (flags or self._send_futures) and self.link.send(frame, 0)
        except (OSError, ValueError):
            return False

    def send_frame(self, frame: AnyFrame, flags: int) -> Any:
        return done(self) if self.try_to_send(frame, flags) else self.send(frame, flags)

    async def receive_frame(self, flags: int, timeout_ms: int = FOREVER) -> AnyFrame:
        try:
            frame = await self._shared.waiters.receive(
                self._get_loop, 0 if int(flags) & NOBLOCK else timeout_ms
            )
        except (OSError, ValueError):
            self._explain()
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
            self._shared.waiters.on_readable()

    def get(self, option: int) -> Any:
        value = self._shadow_sock.get(option)
        if option == zmq.EVENTS:
            self._schedule_remaining_events(value)
        return value

    getsockopt = get

    def close(self, linger: int | None = None) -> None:
        if self.closed:
            return
        with contextlib.suppress(RuntimeError):  # their loop is closed
            for event in (*self._recv_futures, *self._send_futures):
                event.future.cancel()
            self._shared.waiters.wake_all()
        self._clear_io_state()
        super().close(linger)


LINKED = (LinkedSocket, AsyncLinkedSocket)


def open_linked(context: Any, socket_type: int) -> Any:
    """What `context.socket` would return for a PUSH or a PULL, but on a link."""
    _teach_pollers()
    options = context.socket(socket_type, socket_class=zmq.Socket)
    context._rm_socket(options)  # the linked socket takes its place, and closes it
    cls = AsyncLinkedSocket if isinstance(context, zmq.asyncio.Context) else LinkedSocket
    socket = cls(_State(options))
    context._add_socket(socket)
    return socket


def link_for(socket: Any) -> _core.Link:
    """A linked socket's own link, or else one that leaves everything to the plain socket."""
    if type(socket) in LINKED:
        return socket.link  # type: ignore[no-any-return]
    return _core.link_over(socket.underlying, socket.get(zmq.TYPE) == zmq.PUSH)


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
            ready = [(s, s._event) for s in linked if s._shared.waiters.poll()]
            left = timeout if timeout <= 0 else max(0, round(1000 * (deadline - time.monotonic())))
            found = stock(watched, 0 if ready else left)
            ready += [pair for pair in found if pair[0] not in descriptors]
            if ready or not found:
                return ready

    module.zmq_poll = zmq_poll
