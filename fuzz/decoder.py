"""The Python target: a byte that picks the codec, then a frame or a pickle."""

import contextlib
import warnings
from typing import NoReturn

import tokenwire
from fuzz import messages
from tokenwire import _pool

CODECS = [messages.make_codec(strict=strict) for strict in (True, False)]


def _refuse(ref: _pool.SlotRef) -> NoReturn:
    raise tokenwire.DecodeError("a fuzzer has no senders")


# A pooled buffer names a process, and random bytes must not reach the others on this machine.
_pool._core.Attachment = _refuse  # type: ignore[attr-defined]
warnings.simplefilter("ignore")


def run(data: memoryview) -> None:
    """Any exception but the two that a codec promises is a finding."""
    if not data:
        return
    codec, frame = CODECS[data[0] % len(CODECS)], data[1:]
    with contextlib.suppress(tokenwire.DecodeError, tokenwire.EncodeError):
        if bytes(frame[:1]) == b"\x80":
            value = tokenwire.unwrap_from_pickle(tokenwire.PickleWrapper(bytes(frame)), codec=codec)
        else:
            value = codec.decode(frame)
        codec.decode(codec.encode(value))
