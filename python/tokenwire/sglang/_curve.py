"""TOKENWIRE_CURVE, in every mode: CURVE on the TCP sockets of SGLang's runtime.

SGLang opens sockets in many places, and a release may add more. So this wraps pyzmq's `bind` and
`connect`, and protects whatever SGLang calls them for, unless it is listed below. The sockets of
other code in the process are left alone.
"""

import contextlib
import functools
import logging
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import zmq

from tokenwire._transport._keys import Keys
from tokenwire.sglang._patches import Patches

logger = logging.getLogger("tokenwire")

# Their peers are other programs, with protocols of their own and none of our keys.
_TO_OUTSIDERS = (
    "sglang.srt.disaggregation.kv_events",
    "sglang.srt.managers.scheduler_components.load_publisher",
    "sglang.srt.mem_cache.storage.",
    "sglang.srt.observability.forward_pass_metrics",
)
_SGLANG_DOMAIN = b"sglang"  # of the sockets that obey SGLANG_ZMQ_ALLOWED_PEERS


class _Gate:
    """The thread that tells ZeroMQ which clients may connect: a ZAP handler, of RFC 27.

    Unlike pyzmq's authenticators it does not keep its context alive, and it ends with it. SGLang
    makes some contexts for a single request.
    """

    def __init__(self, context: int, keys: Keys) -> None:
        self.addresses: set[str] = set()
        self._context, self._keys = context, keys
        self._socket: zmq.Socket[bytes] = zmq.Context.shadow(context).socket(zmq.REP)
        try:
            self._socket.bind("inproc://zeromq.zap.01")
            threading.Thread(target=self._keep, name="tokenwire-gate", daemon=True).start()
        except (zmq.ZMQError, RuntimeError) as error:
            self._socket.close()
            raise RuntimeError(f"TOKENWIRE_CURVE: cannot be the ZAP handler: {error}") from None

    def _keep(self) -> None:
        with self._socket, contextlib.suppress(zmq.ContextTerminated):
            try:
                while True:
                    version, request_id, *request = self._socket.recv_multipart()
                    status = b"200" if self._admits(*request) else b"400"
                    self._socket.send_multipart([version, request_id, status, b"", b"", b""])
            finally:
                # Until the socket closes, no new context can have this one's address. The lock
                # may be with a thread whose garbage collection waits for this context to end.
                del _gates[self._context, self._keys.folder]

    def _admits(self, domain: bytes, address: bytes, _: bytes, method: bytes, *key: bytes) -> bool:
        if method != b"CURVE" or not self._keys.allows(key[0]):
            reason = "its key is not allowed"
        elif domain == _SGLANG_DOMAIN and address.decode() not in self.addresses:
            reason = "SGLANG_ZMQ_ALLOWED_PEERS lacks its address"
        else:
            return True
        logger.warning("refused a client at %s: %s", address.decode(), reason)
        return False


_lock = threading.Lock()
_gates: dict[tuple[int, Path], _Gate] = {}


def _gate_of(context: "zmq.Context[Any]", keys: Keys) -> _Gate:
    place = context.underlying, keys.folder
    with _lock:
        if place not in _gates:
            _gates[place] = _Gate(context.underlying, keys)
        return _gates[place]


def _make_server(socket: Any, keys: Keys) -> None:
    _gate_of(socket.context, keys)
    socket.zap_domain = socket.zap_domain or b"tokenwire"
    socket.zap_enforce_domain = True  # or a server whose gate has gone would admit every client
    socket.curve_secretkey = keys.server_secret
    socket.curve_server = True


def _make_client(socket: Any, keys: Keys) -> None:
    socket.curve_publickey = keys.client_public
    socket.curve_secretkey = keys.client_secret
    socket.curve_serverkey = keys.server_public


def _caller() -> str:
    """The module that called into pyzmq."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("zmq."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _secured(stock: Any, secure: Callable[[Any, Keys], None], keys: Keys) -> Any:
    @functools.wraps(stock)
    def attach(socket: Any, addr: Any) -> Any:
        caller = _caller()
        if caller.startswith("sglang.srt.") and not addr.startswith(("ipc://", "inproc://")):
            if caller.startswith(_TO_OUTSIDERS):
                logger.warning("TOKENWIRE_CURVE does not cover %s, of %s", addr, caller)
            elif addr.startswith("tcp://"):
                secure(socket, keys)
            else:
                raise ValueError(f"TOKENWIRE_CURVE protects tcp://, and not {addr}")
        return stock(socket, addr)

    return attach


def replace(keys: Keys, patches: Patches) -> None:
    def authenticator(context: "zmq.Context[Any]") -> SimpleNamespace:
        """A context has room for one handler, so ours checks SGLang's list of addresses too."""
        addresses = _gate_of(context, keys).addresses
        return SimpleNamespace(
            context=context, start=lambda: None, allow=lambda *more: addresses.update(more)
        )

    def network(module: ModuleType) -> None:
        patches.set(module, "ThreadAuthenticator", authenticator)

    patches.set(zmq.Socket, "bind", _secured(zmq.Socket.bind, _make_server, keys))
    patches.set(zmq.Socket, "connect", _secured(zmq.Socket.connect, _make_client, keys))
    patches.when_imported("sglang.srt.utils.network", network)
