"""New bodies for the functions of SGLang's `io_struct` that every message passes through.

SGLang's functions keep their identity and run this code, so it sees the globals of `io_struct` and
not those of this module. `variables` gives the ones that it needs there.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import zmq

from tokenwire import _settings
from tokenwire._core import raise_if_empty
from tokenwire._transport._linked_sockets import Again, LinkedSocket, open_linked
from tokenwire.sglang._messages._transport import Transport

# These are declared here only for the type checker. `encode` and `decode` have names of their own,
# which saves an attribute lookup for each message.
_tokenwire = cast(Transport, None)
_tokenwire_encode = cast(Callable[[Any], bytes], None)
_tokenwire_decode = cast(Callable[[bytes], Any], None)
_tokenwire_linked, _tokenwire_poll, _tokenwire_again = LinkedSocket, raise_if_empty, Again


def variables(transport: Transport) -> dict[str, object]:
    return {
        "_tokenwire": transport,
        "_tokenwire_encode": transport.encode,
        "_tokenwire_decode": transport.decode,
        "_tokenwire_linked": LinkedSocket,
        "_tokenwire_poll": raise_if_empty,
        "_tokenwire_again": Again,
    }


def msgpack_encode(obj: Any) -> bytes:
    return _tokenwire_encode(obj)


def msgpack_decode(data: bytes) -> Any:
    return _tokenwire_decode(data)


def sock_send(socket: Any, obj: Any, flags: int = 0) -> Any:
    return _tokenwire.send(socket, obj, flags)


def sock_recv(socket: Any, flags: int = 0) -> Any:
    # A scheduler polls at every step, and mostly finds nothing. Each Python frame that the
    # exception would pass through is costly, so it is raised from here.
    if not _tokenwire.notices:
        _tokenwire_poll(socket, flags, _tokenwire_linked, _tokenwire_again)
    return _tokenwire.receive(socket, flags)


async def async_sock_send(socket: Any, obj: Any, flags: int = 0) -> None:
    await _tokenwire.async_send(socket, obj, flags)


async def async_sock_recv(socket: Any, flags: int = 0) -> Any:
    return await _tokenwire.async_receive(socket, flags)


def unwrap_from_pickle(obj: Any) -> Any:
    # The decoder has opened what came over the wire, so a wrapper here was made in this process.
    return _tokenwire.unwrap(obj) if type(obj) is _tokenwire.PickleWrapper else obj


def unwrap_object_fields_from_pickle(obj: Any) -> Any:
    return None if obj is None else _tokenwire.unwrap_object_fields(obj)


def wrap_as_pickle(obj: Any) -> Any:
    # In native mode values travel as data, so there is nothing to wrap.
    return obj


def wrap_pickle_fields(self: Any) -> None:
    pass


def get_zmq_socket(
    stock: Any, context: Any, socket_type: int, endpoint: str | None = None, *args: Any, **more: Any
) -> Any:
    """Stands in for the function with which SGLang opens its sockets. Where one can have the link,
    that function is given a context that makes it a linked one."""
    is_local = socket_type in (zmq.PUSH, zmq.PULL) and endpoint and endpoint.startswith("ipc://")
    if is_local and not _settings.record_folder():  # a recording needs each frame whole
        context = SimpleNamespace(socket=functools.partial(open_linked, context))
    return stock(context, socket_type, endpoint, *args, **more)
