"""Typed messages over the caller's pyzmq sockets, in either transport."""

import pickle
import time
from typing import Any

import zmq
import zmq.asyncio

from tokenwire._codec._codec import Codec
from tokenwire._codec._default import callbacks_of
from tokenwire._errors import DecodeError
from tokenwire._settings import Transport, uses_pickle
from tokenwire._transport._frames import (
    async_receive_frame,
    async_send_frame,
    receive_frame,
    send_frame,
)


def _encode(
    obj: object, transport: Transport | None, codec: Codec | None, destination: object
) -> bytes:
    if uses_pickle(transport):
        return pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)
    return callbacks_of(codec).core.encode(obj, destination)


def _decode(frame: bytes, is_pickle: bool, codec: Codec | None) -> Any:
    if not is_pickle:
        return callbacks_of(codec).core.decode(frame)
    try:
        return pickle.loads(frame)
    except (pickle.UnpicklingError, EOFError) as error:
        raise DecodeError(
            f"not a pickle ({error}): both sides must use the same transport "
            "(see SGLANG_USE_PICKLE_IPC)"
        ) from error


def sock_send(
    socket: "zmq.Socket[Any]",
    obj: object,
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
    pool: bool = False,
) -> None:
    """Send `obj` as one frame. Later changes to `obj` never reach the receiver.

    Args:
        transport: "pickle" or "msgpack". By default pickle, unless `SGLANG_USE_PICKLE_IPC=0`.
        codec: For msgpack. By default a strict one that knows every `Message` class.
        pool: For msgpack on an `ipc://` socket: put large tensors and arrays in shared memory.
            This process must then keep running until the message has been received.
    """
    send_frame(socket, _encode(obj, transport, codec, socket if pool else None), flags)


def sock_recv(
    socket: "zmq.Socket[bytes]",
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
) -> Any:
    """Receive one message. A frame that cannot be read is consumed and raises `DecodeError`."""
    is_pickle = uses_pickle(transport)
    return _decode(receive_frame(socket, flags), is_pickle, codec)


async def async_sock_send(
    socket: zmq.asyncio.Socket,
    obj: object,
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
    pool: bool = False,
) -> None:
    """`sock_send` for an asyncio socket."""
    frame = _encode(obj, transport, codec, socket if pool else None)
    await async_send_frame(socket, frame, flags)


async def async_sock_recv(
    socket: zmq.asyncio.Socket,
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
) -> Any:
    """`sock_recv` for an asyncio socket. Cancelling it loses no message."""
    is_pickle = uses_pickle(transport)
    return _decode(await async_receive_frame(socket, flags, time.monotonic()), is_pickle, codec)
