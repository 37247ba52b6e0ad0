"""TOKENWIRE_RECORD, in every mode: SGLang's socket functions are given a socket that records."""

from typing import Any

from tokenwire import _settings
from tokenwire._codec import _export
from tokenwire._transport._recording import RecordedAsyncSocket, RecordedSocket, Recording
from tokenwire.sglang._messages import _schema


def start() -> Recording:
    folder, size = _settings.record_folder(), _settings.record_size()
    return Recording(folder, size, lambda: _export.dumps(_schema.of_sglang()))


def record(recording: Recording, stock: Any, socket: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `sock_send` and `sock_recv`."""
    return stock(RecordedSocket(socket, recording), *args, **kwargs)


def record_async(recording: Recording, stock: Any, socket: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `async_sock_send` and `async_sock_recv`."""
    return stock(RecordedAsyncSocket(socket, recording), *args, **kwargs)
