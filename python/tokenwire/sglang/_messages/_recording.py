"""TOKENWIRE_RECORD, in every mode: SGLang's four socket functions get a socket that records.

As in _io_struct.py, the bodies run with the globals of `io_struct`.
"""

from types import ModuleType, SimpleNamespace
from typing import Any, cast

from tokenwire import _settings
from tokenwire._codec import _export
from tokenwire._transport._recording import RecordedAsyncSocket, RecordedSocket, Recording
from tokenwire.sglang._messages import _schema
from tokenwire.sglang._patches import Patches, clone

_tokenwire_recorded = cast(SimpleNamespace, None)  # only for the type checker


def sock_send(socket: Any, obj: Any, flags: int = 0) -> Any:
    return _tokenwire_recorded.sock_send(_tokenwire_recorded.wrap(socket), obj, flags)


def sock_recv(socket: Any, flags: int = 0) -> Any:
    return _tokenwire_recorded.sock_recv(_tokenwire_recorded.wrap(socket), flags)


async def async_sock_send(socket: Any, obj: Any, flags: int = 0) -> None:
    await _tokenwire_recorded.async_sock_send(_tokenwire_recorded.wrap(socket), obj, flags)


async def async_sock_recv(socket: Any, flags: int = 0) -> Any:
    return await _tokenwire_recorded.async_sock_recv(_tokenwire_recorded.wrap_async(socket), flags)


def replace(io_struct: ModuleType, patches: Patches) -> None:
    """Wrap the functions as they are now, so this comes after every other patch."""
    recording = Recording(
        _settings.record_folder(),
        _settings.record_size(),
        lambda: _export.dumps(_schema.of_sglang()),
    )
    recorded = SimpleNamespace(
        wrap=lambda socket: RecordedSocket(socket, recording),
        wrap_async=lambda socket: RecordedAsyncSocket(socket, recording),
    )
    patches.set(io_struct, "_tokenwire_recorded", recorded)
    for model in (sock_send, sock_recv, async_sock_send, async_sock_recv):
        function = getattr(io_struct, model.__name__)
        setattr(recorded, model.__name__, clone(function))
        patches.replace_body(function, model)
