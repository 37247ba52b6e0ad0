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
import uuid
import weakref
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import zmq
from zmq.utils.monitor import recv_monitor_message

from tokenwire import _core
from tokenwire._transport import _links  # noqa: F401 (it finds libzmq)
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

_VERDICT_MS = 2000  # that `connect` waits for a server that is there
# How sure each makes us. A server that is stopping also hangs up, but only once.
_REFUSALS: dict[int, int] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: 3,
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: 3,
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: 1,
}
_SURE = 3


def checked_folder() -> bytes:
    """The key folder. Any flaw raises ValueError."""
    try:
        return _core.checked_key_folder()
    except OSError as error:
        raise ValueError(f"TOKENWIRE_CURVE: {error}") from None


class _ZapHandler:
    """The thread that tells ZeroMQ which clients may connect.

    Unlike pyzmq's authenticators it does not keep its context alive, and it ends with it. SGLang
    makes some contexts for a single request.
    """

    def __init__(self, context: int, folder: bytes) -> None:
        self.addresses: set[str] = set()
        self._context, self._folder = context, folder
        self._warn = functools.lru_cache(1024)(logger.warning)  # once, however often it retries
        self._socket: zmq.Socket[bytes] = zmq.Context.shadow(context).socket(zmq.REP)
        try:
            self._socket.bind("inproc://zeromq.zap.01")
            threading.Thread(target=self._serve, name="tokenwire-zap", daemon=True).start()
        except (zmq.ZMQError, RuntimeError) as error:
            self._socket.close()
            raise RuntimeError(f"TOKENWIRE_CURVE: cannot be the ZAP handler: {error}") from None

    def _serve(self) -> None:
        with self._socket:
            _core.serve_zap(self._socket.underlying, self._folder, self._admits)
            # Until the socket closes, no new context can have this one's address. The lock may be
            # with a thread whose garbage collection waits for this context to end.
            del _handlers[self._context, self._folder]

    def _admits(self, domain: bytes, address: bytes, is_allowed: int) -> bool:
        if not is_allowed:
            reason = "its key is not allowed"
        elif domain == _SGLANG_DOMAIN and address.decode() not in self.addresses:
            reason = "SGLANG_ZMQ_ALLOWED_PEERS lacks its address"
        else:
            return True
        self._warn("refused a client at %s: %s", address.decode(), reason)
        return False


_lock = threading.Lock()
_handlers: dict[tuple[int, bytes], _ZapHandler] = {}


def _handler_of(context: "zmq.Context[Any]", folder: bytes) -> _ZapHandler:
    place = context.underlying, folder
    with _lock:
        if place not in _handlers:
            _handlers[place] = _ZapHandler(*place)
        return _handlers[place]


def _bind(stock: Any, socket: Any, address: str, folder: bytes) -> Any:
    _handler_of(socket.context, folder)
    socket.zap_domain = socket.zap_domain or b"tokenwire"
    _core.set_keys(socket.underlying, True, folder)
    return stock(socket, address)


class _Handshake:
    """Watches a client's handshakes. ZeroMQ itself takes a refusal in silence."""

    def __init__(self, socket: Any, address: str) -> None:
        self._socket, self._address, self._doubt = weakref.ref(socket), address, 0
        name = f"inproc://tokenwire.{uuid.uuid4()}"
        ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_CLOSED | zmq.EVENT_MONITOR_STOPPED
        socket.monitor(name, ends | sum(_REFUSALS))
        self.events: zmq.Socket[bytes] = zmq.Context.shadow(socket.context.underlying).socket(
            zmq.PAIR
        )
        self.events.connect(name)

    def next_event(self) -> int:
        """Raises ConnectionRefusedError once it is sure."""
        event = recv_monitor_message(self.events)["event"]
        self._doubt = 0 if event == zmq.EVENT_HANDSHAKE_SUCCEEDED else self._doubt
        self._doubt += _REFUSALS.get(event, 0)
        if self._doubt >= _SURE and event in _REFUSALS:
            self._refuse()
        return int(event)

    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise ConnectionRefusedError(
            f"{self._address} refuses the handshake: check the keys of TOKENWIRE_CURVE at both "
            "ends. It must have our client.key in allowed/, and we its server.key"
        )

    def watch(self) -> None:
        """Until the socket closes, since libzmq would block on an event that nobody takes."""
        is_refused = False
        with self.events, contextlib.suppress(zmq.ContextTerminated):
            while True:
                try:
                    if self.next_event() == zmq.EVENT_MONITOR_STOPPED:
                        return
                except ConnectionRefusedError as error:
                    if not is_refused:
                        self._disable(error)
                    is_refused = True

    def _disable(self, error: Exception) -> None:
        if (socket := self._socket()) is not None:
            socket.send = socket.recv = self._refuse
        logger.error("%s", error)


def _connect(stock: Any, socket: Any, address: str, folder: bytes) -> Any:
    """A refusal raises: here if the server is there, or else in the socket's later calls."""
    _core.set_keys(socket.underlying, False, folder)
    handshake = _Handshake(socket, address)
    is_settled = True
    try:
        result = stock(socket, address)
        event: int = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        while event in _REFUSALS:
            event = handshake.next_event() if handshake.events.poll(_VERDICT_MS) else 0
        is_settled = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        return result
    finally:
        if is_settled:
            socket.monitor(None, 0)
            handshake.events.close()
        else:
            threading.Thread(target=handshake.watch, name="tokenwire-keys", daemon=True).start()


def _caller() -> str:
    """The module that called into pyzmq."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("zmq."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _secured(stock: Any, secure: Callable[[Any, Any, str, bytes], Any], folder: bytes) -> Any:
    @functools.wraps(stock)
    def attach(socket: Any, addr: Any) -> Any:
        caller = _caller()
        if caller.startswith("sglang.srt.") and not addr.startswith(("ipc://", "inproc://")):
            if caller.startswith(_TO_OUTSIDERS):
                logger.warning("TOKENWIRE_CURVE does not cover %s, of %s", addr, caller)
            elif addr.startswith("tcp://"):
                return secure(stock, socket, addr, folder)
            else:
                raise ValueError(f"TOKENWIRE_CURVE protects tcp://, and not {addr}")
        return stock(socket, addr)

    return attach


def replace(patches: Patches) -> None:
    folder = checked_folder()

    def authenticator(context: "zmq.Context[Any]") -> SimpleNamespace:
        """A context has room for one handler, so ours checks SGLang's list of addresses too."""
        addresses = _handler_of(context, folder).addresses
        return SimpleNamespace(
            context=context, start=lambda: None, allow=lambda *more: addresses.update(more)
        )

    def network(module: ModuleType) -> None:
        patches.set(module, "ThreadAuthenticator", authenticator)

    patches.set(zmq.Socket, "bind", _secured(zmq.Socket.bind, _bind, folder))
    patches.set(zmq.Socket, "connect", _secured(zmq.Socket.connect, _connect, folder))
    patches.when_imported("sglang.srt.utils.network", network)
