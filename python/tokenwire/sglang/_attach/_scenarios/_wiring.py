"""Real sockets around a native loop, and made-up ones around SGLang's."""

import asyncio
import contextlib
import inspect
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import zmq
from sglang.srt.managers import io_struct

from tokenwire import _stats
from tokenwire.sglang._attach._install import install
from tokenwire.sglang._messages._failures import is_notice

PATIENCE_MS = 30_000

Socket = zmq.Socket[bytes]
Sent = dict[str, list[Any]]
"""The frames or messages that each receiver has got, by its name."""


@contextlib.contextmanager
def in_mode(mode: str) -> Iterator[None]:
    """Put this process in "pickle" mode, or one of TOKENWIRE's, for the length of the block."""
    settings = {"SGLANG_USE_PICKLE_IPC": str(int(mode == "pickle"))}
    settings |= {} if mode == "pickle" else {"TOKENWIRE": mode}
    try:
        with mock.patch.dict(os.environ, settings):
            install()
            yield
    finally:
        install()


class Wiring(contextlib.ExitStack):
    """Sockets by name. A sink is one that stands for a receiver, and a target sends to a sink."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = self.enter_context(tempfile.TemporaryDirectory(prefix="tokenwire-"))
        self.context = zmq.Context()
        self.callback(self.context.destroy, linger=0)
        self.sinks: dict[str, Socket] = {}
        self._sockets: list[Socket] = []

    def endpoint(self, name: str) -> str:
        return name if "://" in name else f"ipc://{self.folder}/{name}"

    def open(self, kind: int) -> Socket:
        return self.context.socket(kind)

    def socket(self, kind: int, name: str, *, bind: bool) -> Socket:
        socket = self.open(kind)
        self._sockets.append(socket)
        socket.sndhwm = socket.rcvhwm = 0
        socket.sndtimeo = socket.rcvtimeo = PATIENCE_MS
        (socket.bind if bind else socket.connect)(self.endpoint(name))
        return socket

    def sink(self, name: str, *, bind: bool = True) -> str:
        """Returns its endpoint."""
        self.sinks[name] = self.socket(zmq.PULL, name, bind=bind)
        return self.endpoint(name)

    def target(self, name: str) -> Socket:
        self.sink(name)
        return self.socket(zmq.PUSH, name, bind=False)

    def pipe(self, name: str) -> tuple[Socket, Socket]:
        """The end to send on, and the end for a loop to receive on."""
        receiver = self.socket(zmq.PULL, f"inproc://{name}", bind=True)
        return self.socket(zmq.PUSH, f"inproc://{name}", bind=False), receiver

    def collect(self, count: int) -> Sent:
        """The next `count` frames that reach the sinks."""
        poller = zmq.Poller()
        names = {socket: name for name, socket in self.sinks.items()}
        for socket in names:
            poller.register(socket, zmq.POLLIN)
        frames: Sent = {}
        for _ in range(count):
            if not (ready := poller.poll(PATIENCE_MS)):
                raise TimeoutError(f"only these frames arrived: {frames}")
            frames.setdefault(names[ready[0][0]], []).append(ready[0][0].recv())
        return frames


def without_notices(sent: Sent) -> Sent:
    """SGLang's own loops drop in silence what ours send a failure notice for."""
    kept = {name: [m for m in some if not is_notice(m)] for name, some in sent.items()}
    return {name: some for name, some in kept.items() if some}


class Driver:
    """Gives a native loop one frame at a time, and returns what it sends."""

    def __init__(self, router: Any, wiring: Wiring) -> None:
        self.router = router
        self._wiring = wiring
        self._collected = 0
        self.waits_for_peers = True

    def frames(self, sender: Socket, frame: bytes) -> Sent:
        expected = self.router.totals.decoded + 1
        sender.send(frame)
        self.run_until(lambda totals: totals.decoded == expected)
        return self.sent()

    def messages(self, sender: Socket, message: Any) -> Sent:
        return self.decoded(self.frames(sender, io_struct.msgpack_encode(message)))

    def run_until(self, condition: Callable[[_stats.Counts], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not condition(self.router.totals):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the native loop stopped at {self.router.totals}")
            self.router.run(0)

    def sent(self) -> Sent:
        if self.waits_for_peers:
            self.run_until(lambda _: not self.router.holds_frames)
        total = self.router.totals.encoded
        count, self._collected = total - self._collected, total
        return self._wiring.collect(count)

    def decoded(self, frames: Sent) -> Sent:
        return {name: list(map(io_struct.msgpack_decode, some)) for name, some in frames.items()}


class _DrainedError(BaseException):
    """Ends a loop of SGLang's, even one that survives every Exception."""


class Recorder(contextlib.ExitStack):
    """Runs SGLang's own loops in these modules on Python objects, with names for sockets."""

    def __init__(self, *modules: ModuleType) -> None:
        super().__init__()
        self._inbox: list[Any] = []
        self._sent: Sent = {}

        async def async_receive(socket: Any) -> Any:
            return self._receive(socket)

        async def async_send(socket: Any, message: Any) -> None:
            self.send(socket, message)

        functions: dict[str, Any] = {
            "sock_recv": self._receive,
            "sock_send": self.send,
            "async_sock_recv": async_receive,
            "async_sock_send": async_send,
            "get_zmq_socket": lambda context, kind, endpoint, bind: endpoint.rpartition("/")[2],
        }
        for module in modules:
            self.enter_context(mock.patch.multiple(module, create=True, **functions))

    def _receive(self, _socket: Any, flags: int = 0) -> Any:
        if not self._inbox:
            raise _DrainedError
        return self._inbox.pop()

    def send(self, socket: str, message: Any, flags: int = 0) -> None:
        self._sent.setdefault(socket, []).append(message)

    def run(self, loop: Any, message: Any) -> Sent:
        """What the Python loop behind the bound method `loop` sends for `message`."""
        self._inbox.append(message)
        with contextlib.suppress(_DrainedError):
            result = inspect.unwrap(loop)(loop.__self__)
            if inspect.iscoroutine(result):
                asyncio.run(result)
            raise RuntimeError(f"{loop.__name__} has returned")
        sent, self._sent = self._sent, {}
        return sent
