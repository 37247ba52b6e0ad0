"""A router of src/sglang over SGLang's sockets, with its traffic in the process's counters."""

import enum
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import zmq

from tokenwire import _core, _pool, _stats
from tokenwire._errors import DecodeError
from tokenwire._transport._frames import LIBZMQ_USER
from tokenwire.sglang._transport import Transport

logger = logging.getLogger("tokenwire")

Socket = zmq.Socket[bytes]


class Flow(enum.Enum):
    """In the order of `tw_flow`."""

    DP = enum.auto()
    REQUESTS = enum.auto()
    OUTPUTS = enum.auto()
    DETOKENIZERS = enum.auto()


class Totals(NamedTuple):
    received: int = 0
    received_bytes: int = 0
    sent: int = 0
    sent_bytes: int = 0
    dropped: int = 0
    unrouted: int = 0
    busy_ns: int = 0


_COUNTED_AS = {
    "received": _stats.DECODED,
    "received_bytes": _stats.DECODED_BYTES,
    "busy_ns": _stats.DECODE_NS,
    "sent": _stats.ENCODED,
    "sent_bytes": _stats.ENCODED_BYTES,
    "dropped": _stats.DROPPED,
}


class _Host:
    def __init__(self, transport: Transport, connect: Callable[[str], Socket]) -> None:
        self._core = transport.callbacks.core
        self._connect = connect
        self.sockets: list[Socket] = []  # the router has only their addresses

    def lend(self, socket: Socket | None) -> int:
        if socket is None:
            return 0
        self.sockets.append(socket)
        return int(socket.underlying)

    def connect(self, endpoint: str) -> int:
        return self.lend(self._connect(endpoint))

    def to_native(self, frame: bytes) -> bytes:
        message = self._core.decode(frame)
        if isinstance(message, int | float | bytes):
            raise DecodeError(f"a bare {type(message).__name__} is not a message")
        return self._core.encode(message)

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
        abort_socket: Socket | None = None,
        **options: Any,
    ) -> None:
        callbacks = transport.callbacks
        host = _Host(transport, connect)
        self._router = _core.Router(
            host,
            LIBZMQ_USER,
            callbacks.core,
            tuple(map(callbacks.registry.bind_class, callbacks.catalog.messages())),
            tuple(host.lend(inputs.get(flow)) for flow in Flow),
            tuple((host.lend(socket), _pool.reaches_one_local_peer(socket)) for socket in targets),
            abort_socket=host.lend(abort_socket),
            **options,
        )
        self._counters = transport.counters
        self.totals = Totals()

    def run(self, milliseconds: int) -> None:
        """Route whatever arrives for this long, without the interpreter lock."""
        self._router.run(milliseconds)
        self._count()

    def route_output(self, frame: bytes) -> None:
        """Send each tokenizer worker its part of an output."""
        self._router.route_output(frame)
        self._count()

    def _count(self) -> None:
        totals = self._router.counters()
        if totals != self.totals:
            before, self.totals = self.totals, Totals(*totals)
            for name, index in _COUNTED_AS.items():
                self._counters.values[index] += getattr(self.totals, name) - getattr(before, name)
