"""Typed messages over the caller's pyzmq sockets."""

import pickle
import re
import time
from collections.abc import Iterable
from typing import Any

import zmq
import zmq.asyncio

from tokenwire._codec._codec import Codec
from tokenwire._codec._default import callbacks_of
from tokenwire._codec._wrapping import read_pickle
from tokenwire._core import format_of
from tokenwire._errors import DecodeError
from tokenwire._settings import Transport, check_transport, sends_pickle
from tokenwire._transport._frames import (
    async_receive_frame,
    async_send_frame,
    destination_of,
    receive_frame,
    remaining_parts,
    send_frame,
)
from tokenwire._transport._links import AnyFrame

Envelope = bytes | str | Iterable[bytes | str]

_PICKLE, _NATIVE = 0, 2  # what `format_of` returns, as a tw_format
_is_array = re.compile(rb"[\x90-\x9f]|\xdc..|\xdd....", re.DOTALL).match
_HAVE_ENVELOPES = (zmq.ROUTER, zmq.DEALER, zmq.SUB, zmq.XSUB)


def _encode(socket: Any, obj: object, transport: Transport | None, codec: Codec | None) -> AnyFrame:
    if sends_pickle(transport):
        return pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)
    return callbacks_of(codec).core.encode(obj, destination_of(socket))


def _parts_of(envelope: Envelope) -> list[bytes]:
    """Before anything is sent, since half a message cannot be taken back."""
    parts = [envelope] if isinstance(envelope, bytes | bytearray | memoryview | str) else envelope
    return [part.encode() if isinstance(part, str) else bytes(memoryview(part)) for part in parts]


def decode_frame(frame: AnyFrame, transport: Transport | None, codec: Codec | None) -> Any:
    if transport == "pickle" and not _is_array(frame):
        try:
            return pickle.loads(frame)
        except (pickle.UnpicklingError, EOFError) as error:
            raise DecodeError(f"neither a pickle nor a message: {error}") from error
    if format_of(frame) == _PICKLE:
        return read_pickle(bytes(frame), codec)
    return callbacks_of(codec).core.decode(frame)


def _read(
    socket: Any, first: AnyFrame, transport: Transport | None, codec: Codec | None, envelope: bool
) -> Any:
    """The message whose first part has just been received."""
    if envelope:
        *before, frame = first, *remaining_parts(socket)
        parts = list(map(bytes, before))
        try:
            return parts, decode_frame(frame, transport, codec)
        except DecodeError as error:
            error.envelope = parts
            raise
    frame = first
    if not _is_message(first) and socket.get(zmq.TYPE) in _HAVE_ENVELOPES:
        for frame in remaining_parts(socket):
            if _is_message(frame):
                break
    return decode_frame(frame, transport, codec)


def _is_message(part: AnyFrame) -> bool:
    """Whether it is surely no identity or topic, which can pass for plain msgpack."""
    kind = format_of(part)
    if kind == _PICKLE:  # its second byte is the protocol, and its last is the STOP opcode
        return 2 <= part[1] <= pickle.HIGHEST_PROTOCOL and part[-1] == pickle.STOP[0]
    return kind == _NATIVE


def sock_send(
    socket: "zmq.Socket[Any]",
    obj: object,
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
    envelope: Envelope | None = None,
) -> None:
    """Send `obj` as one frame. Later changes to `obj` never reach the receiver.

    Args:
        transport: "msgpack" for a native frame, or "pickle", which takes no codec.
            By default a native frame, unless `SGLANG_USE_PICKLE_IPC` is set to true.
        codec: By default a strict one that knows every `Message` class.
        envelope: What goes before the frame: a topic, or the identities that `sock_recv` gave.
    """
    parts = () if envelope is None else _parts_of(envelope)
    send_frame(socket, _encode(socket, obj, transport, codec), flags, parts)


def sock_recv(
    socket: "zmq.Socket[bytes]",
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
    envelope: bool = False,
) -> Any:
    """Receive one message. A frame that cannot be read is consumed and raises `DecodeError`.

    Native frames, msgspec's frames and pickles are all read as data.

    Args:
        transport: With "pickle", a pickle goes to `pickle.loads`, which runs what the sender chose.
        codec: By default a strict one that knows every `Message` class.
        envelope: Return `(envelope, message)`, where the envelope is the list of the identity or
            topic frames before the message. Otherwise they are left out.
    """
    check_transport(transport)
    if isinstance(socket, zmq.asyncio.Socket):
        raise TypeError("an asyncio socket needs async_sock_recv")
    return _read(socket, receive_frame(socket, flags), transport, codec, envelope)


async def async_sock_send(
    socket: zmq.asyncio.Socket,
    obj: object,
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
    envelope: Envelope | None = None,
) -> None:
    """`sock_send` for an asyncio socket."""
    _check_is_async(socket, "sock_send")
    parts = () if envelope is None else _parts_of(envelope)
    frame = _encode(socket, obj, transport, codec)
    await async_send_frame(socket, frame, flags, parts)


async def async_sock_recv(
    socket: zmq.asyncio.Socket,
    flags: int = 0,
    *,
    transport: Transport | None = None,
    codec: Codec | None = None,
    envelope: bool = False,
) -> Any:
    """`sock_recv` for an asyncio socket. Cancelling it loses no message."""
    check_transport(transport)
    _check_is_async(socket, "sock_recv")
    first = await async_receive_frame(socket, flags, time.monotonic())
    return _read(socket, first, transport, codec, envelope)


def _check_is_async(socket: object, other: str) -> None:
    if type(socket) is zmq.Socket:
        raise TypeError(f"a socket that is not of zmq.asyncio needs {other}")
