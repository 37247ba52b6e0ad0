"""What the native routers and the native detokenizer have in common on the Python side.

Each is a stage: a loop in C that takes frames from SGLang's sockets and sends frames on. SGLang's
thread runs it for a slice of time without the interpreter lock. Between slices, Python sees to
signals and the watchdog, and adds the stage's traffic to the process's counters.
"""

import importlib
import logging
from collections.abc import Callable
from typing import Any, NoReturn

import zmq

from tokenwire import _core, _stats
from tokenwire._errors import DecodeError
from tokenwire._transport._linked_sockets import link_for
from tokenwire.sglang._known_code import UnknownCodeError
from tokenwire.sglang._messages._transport import Transport

logger = logging.getLogger("tokenwire")

Socket = zmq.Socket[bytes]
Connect = Callable[[str], Socket]

SLICE_MS = 100
_TIMEOUT_S = 30.0  # A peer that is absent may be a process that is still starting.

_held_bytes: dict[int, int] = {}  # What each stage held after its last slice, by the stage's id.
_stats.watch("queued_bytes", lambda: sum(_held_bytes.values()))


class Host:
    """Does for a stage what needs Python: it opens sockets, converts other frames, and logs.

    `connect` opens a socket to a tokenizer worker.
    """

    def __init__(self, transport: Transport, connect: Connect) -> None:
        self._callbacks = transport.callbacks
        self._connect = connect
        # Kept alive here, since C has only their addresses.
        self._sockets: dict[int, tuple[_core.Link, Socket]] = {}

    def setup(
        self, way_back: Socket | None, *, row_by_row: bool, release: str | None
    ) -> "_core._StageSetup":
        """The first argument of `_core.Router` and `_core.Detokenizer`."""
        callbacks = self._callbacks
        messages = tuple(map(callbacks.registry.bind_class, callbacks.catalog.messages()))
        return self, callbacks.core, messages, release, self.lend(way_back), _TIMEOUT_S, row_by_row

    def lend(self, socket: Socket | None) -> int:
        """The address by which C uses a socket, or 0 for none."""
        if socket is None:
            return 0
        link = link_for(socket)
        address = link.lend()
        self._sockets[address] = link, socket
        return address

    def connect(self, endpoint: str) -> int:
        return self.lend(self._connect(endpoint))

    def disconnect(self, address: int) -> None:
        link, socket = self._sockets.pop(address)
        link.close()
        socket.close()

    def to_native(self, frame: bytes) -> bytes:
        codec = self._callbacks.core
        message = codec.decode(frame)
        if isinstance(message, int | float | bytes):
            raise DecodeError(f"a bare {type(message).__name__} is not a message")
        return codec.encode(message)

    def log(self, level: int, message: str) -> None:
        logger.log(level, "%s", message)


class Stage:
    """Runs a stage and counts its traffic. While it runs, no other thread may touch its sockets."""

    def __init__(self, core: _core.Router | _core.Detokenizer, *, listens: bool = True) -> None:
        self._core = core
        # A stage that does not listen is handed its frames, and whoever encoded those counted them.
        self._first_counted = "encoded" if listens else "encode_ns"
        self._totals = core.counters()

    @property
    def totals(self) -> _stats.Counts:
        return _stats.Counts(*self._totals)

    @property
    def holds_frames(self) -> bool:
        """Whether frames wait for a peer that is absent. They leave only while the stage runs."""
        return self._core.held_bytes() > 0

    def run(self, milliseconds: int) -> None:
        """Handle whatever arrives for this long."""
        self._core.run(milliseconds)
        self._count()

    def run_under_watchdog(self, watchdog: Any) -> NoReturn:
        """Run for ever, and feed SGLang's watchdog at least four times within its timeout."""
        timeout_s = getattr(getattr(watchdog, "_raw", None), "watchdog_timeout", 1)
        slice_ms = max(1, min(SLICE_MS, int(timeout_s * 1000 / 4)))
        while True:
            watchdog.feed()
            self.run(slice_ms)

    def _count(self) -> None:
        _held_bytes[id(self)] = self._core.held_bytes()
        before, self._totals = self._totals, self._core.counters()
        if self._totals != before:
            _stats.count_change(before, self._totals, self._first_counted)


def check_messages(transport: Transport) -> None:
    """A stage knows a message by its name, where SGLang would take a subclass for its base."""
    messages = transport.callbacks.catalog.messages()
    for message in messages:
        base = message.__mro__[1]
        if base in messages and base.__name__ not in ("BaseReq", "BaseBatchReq"):
            raise UnknownCodeError(f"the message {message.__qualname__} extends {base.__name__}")


def connector() -> Connect:
    """A function that connects as SGLang does, with its buffer sizes and its source address."""
    network = importlib.import_module("sglang.srt.utils.network")
    context = zmq.Context()
    context.setsockopt(zmq.IMMEDIATE, True)  # This lets a stage see that a peer is absent.
    return lambda endpoint: network.get_zmq_socket(context, zmq.PUSH, endpoint, False)


def connect_way_back(transport: Transport, connect: Connect) -> Socket | None:
    """A socket to the tokenizer manager's input, for failure notices that name no worker."""
    return connect(transport.failures.endpoint) if transport.failures.endpoint else None


def wants_single_rows() -> bool:
    """Whether SGLang is set to send a tokenizer worker a message for each row of a batch."""
    envs = importlib.import_module("sglang.srt.environ").envs
    setting = getattr(envs, "SGLANG_BATCH_TOKENIZER_OUTPUTS", None)
    return setting is not None and not setting.get()
