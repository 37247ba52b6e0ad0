"""Pickles among typed messages: one field that stays pickled, or a peer that still sends them."""

import pickle
from typing import Any

from tokenwire import _settings
from tokenwire._codec._codec import Codec
from tokenwire._codec._default import callbacks_of
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._message import PickleWrapper


def wrap_as_pickle(obj: object, *, transport: _settings.Transport | None = None) -> Any:
    """Return `obj` pickled in a `PickleWrapper`, for a field of that type or as a whole message.

    As in SGLang, None stays None, and in the pickle transport nothing is wrapped.
    """
    if obj is None or _settings.sends_pickle(transport):
        return obj
    return PickleWrapper(pickle.dumps(obj, pickle.HIGHEST_PROTOCOL))


def unwrap_from_pickle(obj: object, *, codec: Codec | None = None) -> Any:
    """Return the value in a `PickleWrapper`. Anything else is returned as it is.

    The pickle is read as data. If it calls a function, or needs a class that `codec` does not
    allow, this raises `DecodeError`.
    """
    if not isinstance(obj, PickleWrapper):
        return obj
    return callbacks_of(codec).load_pickles([obj.data], "unwrap_from_pickle")[0]


def read_pickle(frame: bytes, codec: Codec | None) -> Any:
    """The value of a frame that is a pickle, if `codec` would have sent that value."""
    callbacks = callbacks_of(codec)
    value = callbacks.open_pickle(frame, "")
    if not _settings.trusts_pickle():
        try:
            callbacks.core.encode(value)
        except EncodeError as error:
            raise DecodeError(str(error)) from None
    return value
