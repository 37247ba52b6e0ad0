"""The functions of SGLang's `io_struct` that every message passes through, and their new bodies.

The bodies run with the globals of `io_struct`, where `_tokenwire` is the process's Transport.
"""

import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, cast

import zmq

from tokenwire._core import raise_if_empty
from tokenwire._transport._linked_sockets import Again, LinkedSocket, adopt_when_bound
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches

# Only for the type checker. Two are the Transport's methods, a lookup closer.
_tokenwire = cast(Transport, None)
_tokenwire_encode = cast(Callable[[Any], bytes], None)
_tokenwire_decode = cast(Callable[[bytes], Any], None)
_tokenwire_linked, _tokenwire_poll, _tokenwire_again = LinkedSocket, raise_if_empty, Again


def msgpack_encode(obj: Any) -> bytes:
    return _tokenwire_encode(obj)


def msgpack_decode(data: bytes) -> Any:
    return _tokenwire_decode(data)


def sock_send(socket: Any, obj: Any, flags: int = 0) -> Any:
    return _tokenwire.send(socket, obj, flags)


def sock_recv(socket: Any, flags: int = 0) -> Any:
    # The scheduler's empty poll, for which each Python frame that an exception leaves is costly.
    if not _tokenwire.notices:
        _tokenwire_poll(socket, flags, _tokenwire_linked, _tokenwire_again)
    return _tokenwire.receive(socket, flags)


async def async_sock_send(socket: Any, obj: Any, flags: int = 0) -> None:
    await _tokenwire.async_send(socket, obj, flags)


async def async_sock_recv(socket: Any, flags: int = 0) -> Any:
    return await _tokenwire.async_receive(socket, flags)


def unwrap_from_pickle(obj: Any) -> Any:
    # The decoder has opened whatever came over the wire. This is for what was wrapped here.
    return _tokenwire.unwrap(obj) if type(obj) is _tokenwire.PickleWrapper else obj


def unwrap_object_fields_from_pickle(obj: Any) -> Any:
    return None if obj is None else _tokenwire.unwrap_object_fields(obj)


def wrap_as_pickle(obj: Any) -> Any:
    return obj


def _do_nothing(self: Any) -> None:
    pass


_REQUIRED = (
    msgpack_encode,
    msgpack_decode,
    sock_send,
    sock_recv,
    async_sock_send,
    async_sock_recv,
    unwrap_from_pickle,
    wrap_as_pickle,
)
_CLASSES = ("BaseReq", "BaseBatchReq", "PickleWrapper", "_all_types", "_msgpack_encoder")


def _shape(function: Any) -> object:
    parameters = inspect.signature(function).parameters.values()
    return inspect.iscoroutinefunction(function), [(p.name, p.default) for p in parameters]


def check(io_struct: ModuleType) -> None:
    """Refuse a release whose io_struct is not the one that the bodies above were written for."""
    problems = [f"{name} is missing" for name in _CLASSES if not hasattr(io_struct, name)]
    for model in _REQUIRED:
        function = getattr(io_struct, model.__name__, None)
        if not inspect.isfunction(function):
            problems.append(f"{model.__name__} is missing")
        elif _shape(function) != _shape(model) or function.__globals__ is not vars(io_struct):
            problems.append(f"{model.__name__} has changed")
    if problems:
        raise RuntimeError(
            f"tokenwire cannot run this release of SGLang: in {io_struct.__name__}, "
            f"{', '.join(problems)}. Set TOKENWIRE=off to use SGLang's own msgpack transport."
        )


def replace(io_struct: ModuleType, transport: Transport, patches: Patches) -> None:
    bodies: dict[str, Any] = {model.__name__: model for model in _REQUIRED}
    bodies["unwrap_object_fields_from_pickle"] = unwrap_object_fields_from_pickle
    if transport.native:  # values travel as data, so there is nothing to wrap
        bodies["wrap_object_fields_as_pickle"] = wrap_as_pickle
    else:
        del bodies["wrap_as_pickle"]

    patches.set(io_struct, "_tokenwire", transport)
    patches.set(io_struct, "_tokenwire_encode", transport.encode)
    patches.set(io_struct, "_tokenwire_decode", transport.decode)
    patches.set(io_struct, "_tokenwire_linked", LinkedSocket)
    patches.set(io_struct, "_tokenwire_poll", raise_if_empty)
    patches.set(io_struct, "_tokenwire_again", Again)
    for name, model in bodies.items():
        if hasattr(io_struct, name):
            patches.replace_body(getattr(io_struct, name), model)
    for method in _field_wrappers(io_struct) if transport.native else ():
        patches.replace_body(method, _do_nothing)

    def network(module: ModuleType) -> None:
        if "config_socket" in vars(module):
            patches.wrap(module, module.config_socket, _config_socket)

    if transport.links:
        patches.when_imported("sglang.srt.utils.network", network)


def _config_socket(stock: Any, socket: Any, socket_type: int) -> None:
    """SGLang calls this on each of its sockets before it binds or connects it."""
    stock(socket, socket_type)
    if socket_type == zmq.PUSH:
        adopt_when_bound(socket)


def _field_wrappers(io_struct: ModuleType) -> Iterator[Any]:
    """The methods of requests that do nothing but wrap or unwrap their fields."""
    for cls in vars(io_struct).values():
        for name in ("wrap_pickle_fields", "unwrap_pickle_fields") if isinstance(cls, type) else ():
            method = vars(cls).get(name)
            if inspect.isfunction(method) and not method.__closure__:
                calls = set(method.__code__.co_names) - set(cls.__struct_fields__)
                if calls and all(call.endswith(("_as_pickle", "_from_pickle")) for call in calls):
                    yield method
