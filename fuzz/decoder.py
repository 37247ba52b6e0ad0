"""The Python target: a byte that picks the codec, then a frame or a pickle."""

import contextlib
import warnings

import tokenwire
from fuzz import messages

CODECS = [messages.make_codec(strict=strict) for strict in (True, False)]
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
