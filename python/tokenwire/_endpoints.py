"""Where each pyzmq socket has been bound and connected.

Shared memory is only for a frame whose receiver is known, and ZeroMQ tells only a socket's last
endpoint. So importing this wraps pyzmq's `bind`, `connect` and `close`, which do as before and
leave a note on the socket. A socket that had an endpoint before then never gets a complete note.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import zmq

_KEY = "_tokenwire_endpoints"
_MOST = 16  # a socket may connect and disconnect without end


class Endpoints:
    def __init__(self, *, is_complete: bool) -> None:
        self.is_complete = is_complete
        self.all: list[tuple[bool, bytes]] = []
        """Whether it was bound, and the endpoint."""
        self.before_first_bind: Callable[[Any, str], None] | None = None
        self.on_attach: list[Callable[[bool, bytes], None]] = []
        self.on_close: list[Callable[[], object]] = []
        self.has_mailboxes = self.is_judged = False  # so that each is decided once


def _has_endpoint(socket: Any) -> bool:
    try:
        return bool(socket.get(zmq.LAST_ENDPOINT))
    except zmq.ZMQError:  # it is longer than pyzmq allows for
        return True


def _in_full(socket: Any, endpoint: bytes) -> bytes:
    """So that it names the same file after the program has changed its folder."""
    if endpoint == b"ipc://*":
        endpoint = socket.get(zmq.LAST_ENDPOINT)
    scheme, _, path = endpoint.partition(b"://")
    is_relative = scheme == b"ipc" and not path.startswith((b"/", b"@"))
    return b"ipc://" + os.path.join(os.getcwdb(), path) if is_relative else endpoint


def endpoints_of(socket: Any) -> Endpoints:
    endpoints: Endpoints | None = socket.__dict__.get(_KEY)
    if endpoints is None:
        is_new = not socket._shadow and not _has_endpoint(socket)
        endpoints = socket.__dict__[_KEY] = Endpoints(is_complete=is_new)
    return endpoints


def _noting(stock: Any, *, binds: bool) -> Any:
    @functools.wraps(stock)
    def attach(socket: Any, addr: Any) -> Any:
        endpoints = endpoints_of(socket)
        if binds and not endpoints.all and endpoints.before_first_bind:
            endpoints.before_first_bind(socket, addr)
        result = stock(socket, addr)
        endpoint = _in_full(socket, os.fsencode(addr))
        endpoints.is_complete &= len(endpoints.all) < _MOST
        if endpoints.is_complete:
            endpoints.all.append((binds, endpoint))
        for tell in endpoints.on_attach:
            tell(binds, endpoint)
        return result

    return attach


def _closing(stock: Any) -> Any:
    @functools.wraps(stock)
    def close(socket: Any, linger: int | None = None) -> Any:
        endpoints = socket.__dict__.get(_KEY)
        while endpoints and endpoints.on_close:
            endpoints.on_close.pop()()
        return stock(socket, linger)

    return close


zmq.Socket.bind = _noting(zmq.Socket.bind, binds=True)  # type: ignore[method-assign]
zmq.Socket.connect = _noting(zmq.Socket.connect, binds=False)  # type: ignore[method-assign]
zmq.Socket.close = _closing(zmq.Socket.close)  # type: ignore[method-assign]
