"""The requests that a scheduler has received in one step, as frames for its other ranks.

Each request has a frame of its own, so one that cannot be encoded or decoded fails alone. No limit
on size applies, since the request has already been admitted.
"""

import array
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from tokenwire import _stats
from tokenwire._errors import DecodeError, EncodeError
from tokenwire.sglang._messages._failures import requests_in
from tokenwire.sglang._messages._transport import Transport

STEP = b"\xc1"  # opens a step. No encoded value starts with it, since msgpack never uses this byte
_SIZE_BYTES = array.array("Q").itemsize


class Step(list[Any]):
    """The messages of one broadcast."""

    def __init__(self) -> None:
        super().__init__()
        self.frames: list[bytes] = []
        """On the sender, the frame of each message."""
        self.unread: dict[int, str] = {}
        """On a receiver, why each message that is None could not be decoded, by its index."""


class StepCodec:
    """It also serves as the `pickle` module of SGLang's functions, by `dumps` and `loads`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._messages = transport.io_struct.BaseReq, transport.io_struct.BaseBatchReq

    @functools.cached_property
    def encode(self) -> Callable[..., bytes]:
        return _stats.meter_encode(self._transport.unlimited.core.encode)

    @functools.cached_property
    def decode(self) -> Callable[[Any], Any]:
        return _stats.meter_decode(self._transport.unlimited.core.decode)

    def is_step(self, data: object) -> bool:
        """SGLang also broadcasts other values, such as its random seed."""
        return type(data) is list and all(isinstance(item, self._messages) for item in data)

    def pack(self, messages: list[Any], link: object = None) -> Step:
        """Fail and leave out what cannot be encoded. With a `link`, tensors may go by the pool."""
        step = Step()
        for message in messages:
            try:
                step.frames.append(self.encode(message, link))
            except EncodeError as error:
                self.fail(message, f"the request could not be encoded for the other ranks: {error}")
            else:
                step.append(message)
        return step

    def unpack(self, frames: Iterable[Any]) -> Step:
        step = Step()
        for index, frame in enumerate(frames):
            try:
                step.append(self.decode(frame))
            except DecodeError as error:
                step.append(None)
                step.unread[index] = str(error)
        return step

    def fail(self, message: Any, cause: str) -> None:
        """Tell the tokenizer that the requests in `message` have failed."""
        failures, name = self._transport.failures, type(message).__name__
        failures.send_back(failures.notices(name, requests_in(message), cause))

    def dumps(self, data: Any) -> bytes:
        """A step becomes one string: STEP, the count of frames, their sizes, and the frames."""
        if isinstance(data, Step):
            frames = data.frames
        elif self.is_step(data):
            frames = list(map(self.encode, data))
        else:
            return self.encode(data)
        return b"".join([STEP, array.array("Q", [len(frames), *map(len, frames)]), *frames])

    def loads(self, data: bytes) -> Any:
        view = memoryview(data)
        if not data.startswith(STEP):
            return self.decode(view)
        (count,) = view[1 : 1 + _SIZE_BYTES].cast("Q")
        start = 1 + _SIZE_BYTES * (1 + count)
        ends = itertools.accumulate(view[1 + _SIZE_BYTES : start].cast("Q"), initial=start)
        return self.unpack(view[first:end] for first, end in itertools.pairwise(ends))
