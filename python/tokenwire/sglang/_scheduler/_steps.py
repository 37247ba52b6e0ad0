"""The requests that a scheduler has received in one step, as frames for its other ranks.

Each request has a frame of its own, so one that cannot be encoded or decoded fails alone. No limit
on size applies, since the request has already been admitted.

Where gloo carries a step, SGLang's own functions move it. They get all the small frames as one
string. A frame with large buffers follows by itself, so that it need not be copied into that.
"""

import array
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from tokenwire import _core, _stats
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._placing import IN_FRAME
from tokenwire._transport._links import AnyFrame
from tokenwire.sglang._messages._failures import requests_in
from tokenwire.sglang._messages._transport import Transport

STEP = b"\xc1"  # opens a step. No encoded value starts with it, since msgpack never uses this byte
_SIZE_BYTES = array.array("Q").itemsize


class Step(list[Any]):
    """The messages of one broadcast."""

    def __init__(self) -> None:
        super().__init__()
        self.frames: list[AnyFrame] = []
        """On the sender, the frame of each message."""
        self.unread: dict[int, str] = {}
        """On a receiver, why each message that is None could not be decoded, by its index."""
        self.missing: list[int] = []
        """On a receiver, the indexes of the messages whose frames are yet to follow."""

    def large_frames(self) -> list[_core.Frame]:
        return [frame for frame in self.frames if isinstance(frame, _core.Frame)]

    def read(self, index: int, decode: Callable[[], Any]) -> None:
        try:
            self[index] = decode()
        except DecodeError as error:
            self.unread[index] = str(error)


def keep_received(array: Any) -> AnyFrame:
    """Stands in for `bytes` in SGLang's functions, which call it on the new array of a receive."""
    return _core.Frame(array) if array.nbytes >= _core.LARGE_BUFFER else bytes(array)


class StepCodec:
    """It also serves as the `pickle` module of SGLang's functions, by `dumps` and `loads`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._messages = transport.io_struct.BaseReq, transport.io_struct.BaseBatchReq

    @functools.cached_property
    def encode(self) -> Callable[..., AnyFrame]:
        return _stats.meter_encode(self._transport.unlimited.core.encode)

    @functools.cached_property
    def decode(self) -> Callable[[Any], Any]:
        return _stats.meter_decode(self._transport.unlimited.core.decode)

    def is_step(self, data: object) -> bool:
        """SGLang also broadcasts other values, such as its random seed."""
        return type(data) is list and all(isinstance(item, self._messages) for item in data)

    def pack(self, messages: list[Any], destination: object = IN_FRAME) -> Step:
        """Fail and leave out what cannot be encoded. For a link, tensors may go by the pool."""
        step = Step()
        for message in messages:
            try:
                step.frames.append(self.encode(message, destination))
            except EncodeError as error:
                self.fail(message, f"the request could not be encoded for the other ranks: {error}")
            else:
                step.append(message)
        return step

    def pack_whole(self, messages: list[Any]) -> Step:
        """Raises if any of them cannot be encoded."""
        step = Step()
        step += messages
        step.frames = [self.encode(message, IN_FRAME) for message in messages]
        return step

    def unpack(self, frames: Iterable[Any]) -> Step:
        step = Step()
        for index, frame in enumerate(frames):
            step.append(None)
            if len(frame):
                step.read(index, functools.partial(self.decode, frame))
            else:
                step.missing.append(index)
        return step

    def fail(self, message: Any, cause: str) -> None:
        """Tell the tokenizer that the requests in `message` have failed."""
        failures, name = self._transport.failures, type(message).__name__
        failures.send_back(failures.notices(name, requests_in(message), cause))

    def dumps(self, data: Any) -> AnyFrame:
        """A step becomes one string: STEP, the count of frames, their sizes, and the frames. One
        that is to follow has no bytes there."""
        if isinstance(data, _core.Frame):
            return data
        if not isinstance(data, Step):
            return self.encode(data, IN_FRAME)
        frames = [frame if isinstance(frame, bytes) else b"" for frame in data.frames]
        return b"".join([STEP, array.array("Q", [len(frames), *map(len, frames)]), *frames])

    def loads(self, data: AnyFrame) -> Any:
        if data[0] != STEP[0]:
            return self.decode(data)
        view = memoryview(data)
        (count,) = view[1 : 1 + _SIZE_BYTES].cast("Q")
        start = 1 + _SIZE_BYTES * (1 + count)
        ends = itertools.accumulate(view[1 + _SIZE_BYTES : start].cast("Q"), initial=start)
        return self.unpack(view[first:end] for first, end in itertools.pairwise(ends))
