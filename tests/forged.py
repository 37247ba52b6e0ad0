"""Frames and pickles that no honest sender writes."""

import pickle
from typing import Any

import msgspec

from tokenwire import Codec

HEADER = bytes.fromhex("92 d754 0101 000000000000")
TUPLE, SET, BIGINT, TENSOR, NDARRAY = 2, 3, 5, 9, 10
OBJECT, SHARED, REF, PICKLE, POOLED = 11, 13, 14, 15, 16

_codec = Codec(Any)


def form(number, *items):
    return [msgspec.msgpack.Ext(84, bytes([number])), *items]


def instance(name, state):
    return form(OBJECT, name, state)


def class_named(name):
    return instance("builtins.type", name)


def real(value):
    """`value` as the encoder writes it."""
    return msgspec.Raw(without_layout(_codec.encode(value))[len(HEADER) :])


def frame(value):
    return HEADER + msgspec.msgpack.encode(value)


def without_layout(native):
    """A frame as SGLang's codec would write it, or as 0.1.0 did."""
    header, *rest = msgspec.msgpack.decode(native, type=list[msgspec.Raw])
    header = bytearray(header)
    has_layout, header[3] = bool(header[3] & 4), header[3] & ~4
    return msgspec.msgpack.encode([msgspec.Raw(bytes(header)), *rest[has_layout:]])


def pickled(value):
    """A frame that is the pickle of `value`, or is `value` if that is already one."""
    return frame(form(PICKLE, value if type(value) is bytes else pickle.dumps(value, 4)))


class Calls:
    """Pickles as a call of `function`."""

    def __init__(self, function, *args, state=None):
        self.reduced = function, args, state

    def __reduce__(self):
        return self.reduced


def pickle_of_new(cls, args=(), state=None):
    """The pickle of `cls.__new__(cls, *args)` with a state, which CPython writes only if honest."""
    parts = [pickle.dumps(part, 3)[2:-1] for part in (cls, args, state)]
    return b"\x80\x03" + parts[0] + parts[1] + pickle.NEWOBJ + parts[2] + pickle.BUILD + pickle.STOP
