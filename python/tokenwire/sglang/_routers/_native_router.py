"""A router of src/sglang over SGLang's sockets, with its traffic in the process's counters."""

import enum
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import zmq

from tokenwire import _core, _stats
from tokenwire._errors import DecodeError
from tokenwire._transport._linked_sockets import adopt
from tokenwire.sglang._messages._transport import Transport

logger = logging.getLogger("tokenwire")

Socket = zmq.Socket[bytes]

_TIMEOUT_S = 30.0  # for an absent peer, which may be a process that is still starting


_held_bytes: dict[int, int] = {}  # by each router's id, as of its last run
_stats.watch("queued_bytes", lambda: sum(_held_bytes.values()))


class Flow(enum.Enum):
    """In the order of `tw_flow`."""

    DP = enum.auto()
    REQUESTS = enum.auto()
    OUTPUTS = enum.auto()
    DETOKENIZERS = enum.auto()


class _Host:
    def __init__(self, transport: Transport, connect: Callable[[str], Socket]) -> None:
        self._codec = transport.callbacks.core
        self._connect = connect
        self._sockets: dict[int, Socket] = {}  # the router has only their addresses

    def lend(self, socket: Socket | None) -> int:
        if socket is None:
            return 0
        address = adopt(socket).address
        self._sockets[address] = socket
        return address

    def connect(self, endpoint: str) -> int:
        return self.lend(self._connect(endpoint))

    def disconnect(self, address: int) -> None:
        self._sockets.pop(address).close()

    def to_native(self, frame: bytes) -> bytes:
        message = self._codec.decode(frame)
        if isinstance(message, int | float | bytes):
            raise DecodeError(f"a bare {type(message).__name__} is not a message")
        return self._codec.encode(message)

    def log(self, level: int, message: str) -> None:
        logger.log(level, "%s", message)


class NativeRouter:
    """While it runs, no other thread may touch its sockets.

    `connect` opens a socket to a tokenizer worker. `options` are those of `_core.Router`. Raises
    ValueError if SGLang's messages lack what routing needs, and OSError if libzmq is out of reach.
    """

    def __init__(
        self,
        transport: Transport,
        connect: Callable[[str], Socket],
        inputs: Mapping[Flow, Socket],
        targets: Sequence[Socket] = (),
        way_back: Socket | None = None,
        **options: Any,
    ) -> None:
        callbacks = transport.callbacks
        host = _Host(transport, connect)
        self._router = _core.Router(
            host,
            callbacks.core,
            tuple(map(callbacks.registry.bind_class, callbacks.catalog.messages())),
            tuple(host.lend(inputs.get(flow)) for flow in Flow),
            tuple(map(host.lend, targets)),
            host.lend(way_back),
            _TIMEOUT_S,
            **options,
        )
        # Frames that are handed to it have been counted by whoever encoded them.
        self._first_counted = "encoded" if inputs else "encode_ns"
        self._totals = self._router.counters()

    @property
    def totals(self) -> _stats.Counts:
        return _stats.Counts(*self._totals)

    @property
    def holds_frames(self) -> bool:
        """For a peer that is absent. They leave only while the router runs."""
        return self._router.held_bytes() > 0

    def run(self, milliseconds: int) -> None:
        """Route whatever arrives for this long, without the interpreter lock."""
        self._router.run(milliseconds)
        self._count()

    def route_output(self, frame: bytes) -> None:
        """Send each tokenizer worker its part of an output."""
        self._router.route_output(frame)
        self._count()

    def _count(self) -> None:
        _held_bytes[id(self)] = self._router.held_bytes()
        before, self._totals = self._totals, self._router.counters()
        if self._totals != before:
            _stats.count_change(before, self._totals, self._first_counted)
