"""Sending and receiving inside SGLang, where an error must not stop the server.

An exception in the scheduler's loop ends it, and a dropped batch hangs every request in it. So
outputs are sent with their bad values replaced, and bad frames are dropped.
"""

import copy
import logging
import math
import time
from collections.abc import Awaitable
from types import ModuleType
from typing import Any

import zmq

from tokenwire import _settings
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._stats import DROPPED, REPLACED, Counters
from tokenwire._transport._frames import (
    NOBLOCK,
    async_receive_frame,
    async_send_frame,
    milliseconds_left,
    receive_frame,
    send_frame,
)
from tokenwire.sglang._callbacks import SGLangCallbacks

logger = logging.getLogger("tokenwire")

_DROPPED = object()
_ARRAY_HEADS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))
_REASON_FIELDS = ("message", "error_message", "error")


class Transport:
    EncodeError = EncodeError

    def __init__(self, io_struct: ModuleType, mode: _settings.Mode) -> None:
        self.native = mode == "native"
        self.PickleWrapper = io_struct.PickleWrapper
        self.counters = Counters(_settings.stats_folder(), mode)
        self.callbacks = SGLangCallbacks(io_struct, self.counters, native=self.native)
        self.encode = self.counters.meter_encode(self.callbacks.core.encode)
        self.decode = self.counters.meter_decode(self.callbacks.core.decode)
        self.unwrap_object_fields = self.callbacks.unwrap_object_fields
        self._requests = {
            cls
            for name, cls in vars(io_struct).items()
            if "Tokenized" in name and isinstance(cls, type)
        }
        self._last_received = 0  # its id

    def unwrap(self, wrapper: Any) -> Any:
        return self.callbacks.open_pickle(wrapper.data, "unwrap_from_pickle")

    def send(self, socket: Any, obj: Any, flags: int) -> Any:
        """On an asyncio socket this returns pyzmq's future, which SGLang's tokenizer watches."""
        return send_frame(socket, self._frame_for(socket, obj), flags)

    def async_send(self, socket: Any, obj: Any, flags: int) -> Awaitable[None]:
        return async_send_frame(socket, self._frame_for(socket, obj), flags)

    def _frame_for(self, socket: Any, obj: Any) -> bytes:
        # Only a router sends on a request that it has just received, and it has no more use for
        # the request's pooled buffers.
        destination = socket, id(obj) == self._last_received and type(obj) in self._requests
        self._last_received = 0
        try:
            return self.encode(obj, destination)
        except EncodeError as error:
            return self.encode_damaged(obj, destination, error)

    def encode_damaged(self, obj: Any, destination: object, error: Exception) -> bytes:
        """Encode an output or a reply that has bad values. For a request, raise `error`."""
        name = type(obj).__name__
        if not name.endswith(("Output", "AbortReq", "Metrics")):
            raise error
        reply = getattr(obj, "payload", obj)  # an elastic scheduler wraps its replies
        if hasattr(reply, "success"):
            logger.error("%s is sent as a failure: %s", name, error)
            obj = _as_failure(obj, f"the reply could not be encoded: {error}")

        errors: list[Exception] = []
        while True:
            try:
                frame: bytes = self.encode(obj, destination, errors)
                break
            except EncodeError as refusal:  # no one value is at fault: the frame is too large
                obj = self._without_largest_field(obj, refusal)
                errors = [refusal]
        self.counters.values[REPLACED] += len(errors)
        if errors:
            logger.error("%s is sent with None for %d value(s): %s", name, len(errors), errors[0])
        return frame

    def _without_largest_field(self, obj: Any, refusal: Exception) -> Any:
        def size(name: str) -> float:
            try:
                return len(self.callbacks.core.encode(getattr(obj, name)))
            except EncodeError:
                return math.inf

        fields = obj.__struct_fields__[2:]  # after the ids and the routes
        payload = [name for name in fields if getattr(obj, name) is not None]
        if not payload or not self.native:
            raise refusal
        smaller = copy.copy(obj)
        setattr(smaller, max(payload, key=size), None)
        return smaller

    def receive(self, socket: Any, flags: int) -> Any:
        start = time.monotonic()
        message = self._read(socket, receive_frame(socket, flags))
        while message is _DROPPED:
            timeout = None if int(flags) & NOBLOCK else milliseconds_left(socket, start)
            if timeout is not None and not (timeout and socket.poll(timeout)):
                raise zmq.Again
            message = self._read(socket, receive_frame(socket, flags))
        return message

    async def async_receive(self, socket: Any, flags: int) -> Any:
        start = time.monotonic()
        message = _DROPPED
        while message is _DROPPED:
            message = self._read(socket, await async_receive_frame(socket, flags, start))
        return message

    def _read(self, socket: Any, frame: bytes) -> Any:
        try:
            message = self.decode(frame)
        except DecodeError as error:
            if _is_lockstep(socket):
                raise
            return self._drop(frame, error)
        if frame[0] not in _ARRAY_HEADS and not _is_lockstep(socket):
            return self._drop(frame, f"a bare {type(message).__name__} is not a message")
        self._last_received = id(message)
        return message

    def _drop(self, frame: bytes, reason: object) -> object:
        self.counters.values[DROPPED] += 1
        logger.error("dropped a frame of %d bytes: %s", len(frame), reason)
        return _DROPPED


def _is_lockstep(socket: Any) -> bool:
    """REQ and REP sockets cannot receive twice in a row."""
    return getattr(socket, "type", None) in (zmq.REQ, zmq.REP)


def _as_failure(reply: Any, reason: str) -> Any:
    failure = copy.copy(reply)
    if not hasattr(reply, "success"):
        failure.payload = _as_failure(reply.payload, reason)
        return failure
    failure.success = False
    for name in _REASON_FIELDS:
        if hasattr(failure, name):
            setattr(failure, name, reason)
    return failure
