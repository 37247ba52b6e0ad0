"""Sending and receiving inside SGLang, where every request must end and the server must live.

A message that cannot be encoded or decoded becomes a failure notice for each request that it names.
Only a sender that has a caller of its own, above all the tokenizer manager, gets an exception.
"""

import collections
import functools
import sys
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import zmq

from tokenwire import _core, _settings, _stats
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._transport._frames import (
    async_receive_frame,
    async_send_frame,
    destination_of,
    milliseconds_left,
    receive_frame,
    send_frame,
)
from tokenwire._transport._linked_sockets import NOBLOCK, LinkedSocket
from tokenwire._transport._links import AnyFrame
from tokenwire.sglang._messages import _batches, _features
from tokenwire.sglang._messages._callbacks import SGLangCallbacks
from tokenwire.sglang._messages._failures import Failures, is_notice, requests_in

_NOTHING = object()
_ARRAY_HEADS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))
_SPARE_DEPTH = 16  # for what a scheduler puts around the values of a request


class Transport:
    def __init__(self, io_struct: ModuleType, mode: _settings.Mode) -> None:
        self.io_struct: Any = io_struct
        self.native = mode == "native"
        self.PickleWrapper = io_struct.PickleWrapper
        self.failures = Failures(io_struct)
        self.callbacks = SGLangCallbacks(io_struct, native=self.native)
        self.encode = _stats.meter_encode(self.callbacks.core.encode)
        self.decode = _stats.meter_decode(self.callbacks.core.decode)
        self.unwrap_object_fields = self.callbacks.unwrap_object_fields
        # Notices for outputs that were lost here, which the next receives of outputs return.
        self.notices: collections.deque[Any] = collections.deque()

    def join_server(self, port_args: Any) -> None:
        """Learn the server's addresses, before SGLang builds this process's main object."""
        self.failures.endpoint = port_args.tokenizer_ipc_name
        _features.join_server(port_args)
        # SGLang chooses TCP for data-parallel attention, so that is no fault to be alerted to.
        if port_args.tokenizer_ipc_name.startswith("tcp://"):
            _stats.report("link", _stats.NOT_NEEDED)
            _stats.report("pool", _stats.NOT_NEEDED)

    @functools.cached_property
    def unlimited(self) -> SGLangCallbacks:
        """The codec for what no limit may stop: notices, and requests that a scheduler admitted."""
        return SGLangCallbacks(
            self.io_struct,
            native=self.native,
            max_frame=sys.maxsize,
            max_depth=_settings.max_depth() + _SPARE_DEPTH,
        )

    def unwrap(self, wrapper: Any) -> Any:
        return self.callbacks.open_pickle(wrapper.data, "unwrap_from_pickle")

    # Sending

    def send(self, socket: Any, obj: Any, flags: int) -> Any:
        """On an asyncio socket this returns pyzmq's future, which SGLang's tokenizer watches."""
        try:  # each Python call costs microseconds after a sleep, so the common case makes none
            destination = socket.link if type(socket) is LinkedSocket else destination_of(socket)
            frame: AnyFrame = self.encode(obj, destination)
        except EncodeError as error:
            frames = self._salvage(obj, socket, error)
        else:
            return send_frame(socket, frame, flags)
        last_sent = None
        for frame in frames:
            last_sent = send_frame(socket, frame, flags)
        return last_sent

    async def async_send(self, socket: Any, obj: Any, flags: int) -> None:
        for frame in self.frames_of(obj, socket):
            await async_send_frame(socket, frame, flags)

    def frames_of(self, obj: Any, socket: Any = None) -> list[AnyFrame]:
        """What to send for `obj`, in order. With no `socket`, they have no slots."""
        try:
            return [self.encode(obj, destination_of(socket))]
        except EncodeError as error:
            return self._salvage(obj, socket, error)

    def _salvage(self, obj: Any, socket: Any, error: EncodeError) -> list[AnyFrame]:
        """The frames that take the place of a message that cannot be encoded whole: its good parts,
        and a notice for each bad row. For a sender that has a caller it is all or nothing."""
        if is_notice(obj):
            return [self.unlimited.core.encode(obj)]
        name = type(getattr(obj, "payload", obj)).__name__  # an elastic scheduler wraps its replies
        has_caller = not (self.failures.relays or name.endswith(("Output", "Metrics")))
        if _is_lockstep(socket):
            raise error

        frames: list[AnyFrame] = []
        for part, result in self._encode_in_parts(obj, socket, error):
            if not isinstance(result, EncodeError):
                frames.append(result)
            elif has_caller:
                for rid, _ in requests_in(obj):
                    _features.remove_segments(rid)
                raise self.failures.refusal(obj, result) from None
            elif _batches.has_rows(part):
                notices = self.failures.notices(name, [_batches.request_of_row(part)], result)
                frames += map(self.unlimited.core.encode, notices)
            elif hasattr(part, "rid") or hasattr(part, "batch"):
                self.failures.send_back(self.failures.notices(name, requests_in(part), result))
            else:
                self.failures.drop(f"a {name}", result)
        return frames

    def _encode_in_parts(
        self, obj: Any, socket: Any, error: EncodeError
    ) -> Iterator[tuple[Any, AnyFrame | EncodeError]]:
        """Halve `obj` until each part has a frame, or is a single request or row with an error."""
        if _batches.size_of(obj) < 2:
            yield obj, error
            return
        for half in _batches.halves(obj, self.PickleWrapper):
            try:
                yield half, self.encode(half, destination_of(socket))
            except EncodeError as refusal:
                yield from self._encode_in_parts(half, socket, refusal)

    # Receiving

    def receive(self, socket: Any, flags: int) -> Any:
        if self.notices and self.failures.outputs_socket == socket.FD:
            return self.notices.popleft()
        is_linked = type(socket) is LinkedSocket
        start = time.monotonic()
        frame = socket.receive_frame(flags) if is_linked else receive_frame(socket, flags)
        message = self._read(socket, frame)
        while message is _NOTHING:
            timeout = None if int(flags) & NOBLOCK else milliseconds_left(socket, start)
            if timeout is not None and not (timeout and socket.poll(timeout)):
                raise zmq.Again
            message = self._read(socket, receive_frame(socket, flags))
        return message

    async def async_receive(self, socket: Any, flags: int) -> Any:
        if self.notices and self.failures.outputs_socket == socket.FD:
            return self.notices.popleft()
        start = time.monotonic()
        message = _NOTHING
        while message is _NOTHING:
            message = self._read(socket, await async_receive_frame(socket, flags, start))
        return message

    def _read(self, socket: Any, frame: AnyFrame) -> Any:
        try:
            message = self.decode(frame)
        except DecodeError as error:
            if _is_lockstep(socket):
                raise
            return self._lose(socket, frame, error)
        if frame[0] not in _ARRAY_HEADS and not _is_lockstep(socket):
            return self._lose(socket, frame, f"a bare {type(message).__name__} is not a message")
        return message

    def _lose(self, socket: Any, frame: AnyFrame, cause: object) -> object:
        """End the requests that an unreadable frame names. Returns what the socket's reader gets
        in its place, or `_NOTHING` if the reader should go on waiting."""
        failures = self.failures
        name, requests = _core.requests_in(frame)
        is_known = name is not None and self.callbacks.catalog.find_messages(name)
        if name is None or not any(rid or is_known for rid, _ in requests):
            failures.drop(f"a frame of {len(frame)} bytes", cause)
            return _NOTHING

        _stats.count("dropped_decode")
        notices = failures.notices(name, requests, f"a {name} could not be decoded: {cause}")
        if name.startswith("RpcReq") and socket.type == zmq.DEALER:  # the Engine's own socket
            reply = self.io_struct.RpcReqOutput(success=False, message=notices[0].abort_message)
            if name == "RpcReqOutput":
                return reply
            self.send(socket, reply, 0)
        elif failures.outputs_socket == socket.FD and (notices[0].rid or not failures.relays):
            self.notices += notices
            return self.notices.popleft()
        else:
            failures.send_back(notices)
        return _NOTHING


def _is_lockstep(socket: Any) -> bool:
    """REQ and REP sockets must send and receive by turns, so neither step can be left out."""
    return getattr(socket, "type", None) in (zmq.REQ, zmq.REP)
