"""Puts the keys of TOKENWIRE_CURVE on the TCP sockets of SGLang's runtime, in every mode.

SGLang opens sockets in many places, and a release may add more. So this wraps pyzmq's `bind` and
`connect`, and protects whatever SGLang calls them for, unless it is listed below. The sockets of
other code in the process are left alone.

The keys, the check of clients and the verdict on a handshake are those of src/transport/zmq, which
channels use too. This file only chooses the sockets, and reports in Python's terms.
"""

import functools
import logging
import sys
import threading
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import zmq

from tokenwire import _core
from tokenwire._transport import _links  # noqa: F401 (it finds libzmq)

if TYPE_CHECKING:
    from tokenwire._core import _Monitor

logger = logging.getLogger("tokenwire")

# The sockets of these modules talk to other programs, which have none of our keys.
_TO_OUTSIDERS = (
    "sglang.srt.disaggregation.kv_events",
    "sglang.srt.managers.scheduler_components.load_publisher",
    "sglang.srt.mem_cache.storage.",
    "sglang.srt.observability.forward_pass_metrics",
)
_SGLANG_DOMAIN = b"sglang"  # SGLang's mark on the sockets that obey SGLANG_ZMQ_ALLOWED_PEERS

# That setting's addresses, by the address of a context. SGLang never ends a context that has some.
_allowed_peers: dict[int, set[str]] = {}


def checked_folder() -> bytes:
    """The key folder. Any flaw raises ValueError."""
    try:
        return _core.checked_key_folder()
    except OSError as error:
        raise ValueError(f"TOKENWIRE_CURVE: {error}") from None


# Servers


def _judge_clients(context: int, folder: bytes) -> None:
    """Has the context log each client that it refuses, and obey SGLANG_ZMQ_ALLOWED_PEERS."""
    warn = functools.lru_cache(1024)(logger.warning)  # once, however often a client retries

    def admits(domain: bytes, address: str, has_allowed_key: bool) -> bool:
        if not has_allowed_key:
            reason = "its key is not allowed"
        elif domain == _SGLANG_DOMAIN and address not in _allowed_peers.get(context, ()):
            reason = "SGLANG_ZMQ_ALLOWED_PEERS lacks its address"
        else:
            return True
        warn("refused a client at %s: %s", address, reason)
        return False

    _core.judge_clients(folder, context, admits)


def _bind(stock: Any, socket: Any, address: str, folder: bytes) -> Any:
    _judge_clients(socket.context.underlying, folder)
    _core.secure(folder, socket.context.underlying, socket.underlying, True, address)
    return stock(socket, address)


# Clients


def _disable(socket: Any, message: str) -> None:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise ConnectionRefusedError(message)

    if socket is not None:
        socket.send = socket.recv = refuse
    logger.error("%s", message)


def _watch_for_refusal(monitor: "_Monitor", socket: "weakref.ref[Any]", address: str) -> None:
    """If a server that starts later refuses the socket, makes its sends and receives raise.

    This runs until the socket closes, because only the socket's own thread may stop its monitor.
    """
    reason = None
    while _core.await_events(monitor):
        if reason is None and (reason := _core.refusal(monitor)):
            _disable(socket(), f"{address}: {reason}")


def _connect(stock: Any, socket: Any, address: str, folder: bytes) -> Any:
    """ZeroMQ takes a refusal in silence, so this waits for the server's verdict."""
    context, handle = socket.context.underlying, socket.underlying
    _core.secure(folder, context, handle, False, address)
    monitor = _core.open_monitor(context, handle)
    is_watched = False
    try:
        result = stock(socket, address)
        if not _core.await_verdict(monitor):
            if reason := _core.refusal(monitor):
                raise ConnectionRefusedError(f"{address}: {reason}")
            arguments = monitor, weakref.ref(socket), address
            threading.Thread(
                None, _watch_for_refusal, "tokenwire-keys", arguments, daemon=True
            ).start()
            is_watched = True
        return result
    finally:
        if not is_watched:
            _core.close_monitor(monitor, handle)


# Which sockets are protected


def _caller() -> str:
    """The module that called into pyzmq."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("zmq."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _secured(stock: Any, secure: Callable[[Any, Any, str, bytes], Any]) -> Any:
    folder = checked_folder()

    @functools.wraps(stock)
    def attach(socket: Any, addr: Any) -> Any:
        caller = _caller()
        if caller.startswith("sglang.srt.") and not addr.startswith(("ipc://", "inproc://")):
            if not caller.startswith(_TO_OUTSIDERS):
                return secure(stock, socket, addr, folder)
            logger.warning("TOKENWIRE_CURVE does not cover %s, of %s", addr, caller)
        return stock(socket, addr)

    return attach


def bind(stock: Any) -> Any:
    """The replacement of `zmq.Socket.bind`. A flaw in the key folder raises ValueError."""
    return _secured(stock, _bind)


def connect(stock: Any) -> Any:
    """The replacement of `zmq.Socket.connect`. A flaw in the key folder raises ValueError."""
    return _secured(stock, _connect)


def authenticator(_stock: Any) -> Any:
    """The replacement of the `ThreadAuthenticator` with which SGLang checks clients' addresses.

    That is a ZAP handler, and a context has room for only one. So ours checks the addresses too.
    """
    folder = checked_folder()

    def make(context: "zmq.Context[Any]") -> SimpleNamespace:
        addresses = _allowed_peers[context.underlying] = set()
        return SimpleNamespace(
            context=context,
            start=lambda: _judge_clients(context.underlying, folder),
            allow=lambda *more: addresses.update(more),
        )

    return make
