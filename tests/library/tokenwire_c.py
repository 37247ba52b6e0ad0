"""The shared library that `make` builds, through ctypes."""

import ctypes
import json
import struct
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path

ROOT = Path(__file__).parents[2]
PICKLE, MSGPACK, NATIVE = range(3)
PULL = 2
_WITH_TYPE = 2


class Error(Exception):
    pass


class _Error(ctypes.Structure):
    _fields_ = (("status", c_int), ("offset", c_size_t), ("message", ctypes.c_char * 400))


class _Value(ctypes.Structure):
    _fields_ = (("private", c_void_p * 4),)


class _Text(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


_Counter = ctypes.CFUNCTYPE(c_size_t, c_void_p, _Text)
_lib = ctypes.CDLL(str(ROOT / "build" / "libtokenwire.so"))


def _function(name, result, *parameters):
    function = getattr(_lib, name)
    function.restype, function.argtypes = result, parameters
    return function


def _fallible(name, *parameters):
    function = _function(name, c_void_p, *parameters, POINTER(_Error))

    def call(*arguments):
        error = _Error()
        result = function(*arguments, byref(error))
        if error.status:
            raise Error(error.message.decode())
        return result

    return call


_free = _function("tw_free", None, c_void_p)
_free_message = _function("tw_message_free", None, c_void_p)
_root = _function("tw_root", _Value, c_void_p)
_close = _function("tw_channel_close", None, c_void_p)
_load = _fallible("tw_schema_load", c_char_p)
_decode = _fallible("tw_decode", c_void_p, c_char_p, c_size_t)
_encode = _fallible("tw_encode", c_void_p, c_int, POINTER(c_size_t))
_to_json = _fallible("tw_to_json", _Value, c_uint)
_from_json = _fallible("tw_from_json", c_void_p, c_char_p, c_char_p, c_size_t)
_json_schema = _fallible("tw_json_schema", c_void_p, c_char_p)
_openapi = _fallible("tw_openapi", c_void_p, c_void_p, c_size_t)
_normalize = _fallible("tw_normalize_sampling", c_void_p, c_int64, _Counter, c_void_p)
_open = _fallible("tw_channel_open", c_void_p, c_int, c_void_p)
_bind = _fallible("tw_channel_bind", c_void_p, c_char_p)
_recv = _fallible("tw_channel_recv", c_void_p, c_int)


def _take(pointer, size=-1):
    data = ctypes.string_at(pointer, size)
    _free(pointer)
    return data


class Message:
    def __init__(self, pointer, frame=None):
        self._pointer, self._borrowed = pointer, frame

    def __del__(self):
        _free_message(self._pointer)

    def encode(self, wire_format):
        size = c_size_t()
        pointer = _encode(self._pointer, wire_format, byref(size))
        return _take(pointer, size.value)

    def json(self):
        return json.loads(_take(_to_json(_root(self._pointer), _WITH_TYPE)))

    def normalize_sampling(self, vocab_size, count_tokens=None):
        def count(_, text):
            return count_tokens(ctypes.string_at(text.data, text.size).decode())

        counter = _Counter(count) if count_tokens else _Counter()
        return Message(_normalize(self._pointer, vocab_size, counter, None))


class Schema:
    def __init__(self, release_or_path):
        self._pointer = _load(str(release_or_path).encode())

    def decode(self, frame):
        return Message(_decode(self._pointer, frame, len(frame)), frame)

    def from_json(self, value, name=None):
        text = json.dumps(value).encode()
        return Message(_from_json(self._pointer, name and name.encode(), text, len(text)))

    def json_schema(self, name):
        return json.loads(_take(_json_schema(self._pointer, name.encode())))

    def openapi(self):
        return json.loads(_take(_openapi(self._pointer, None, 0)))

    def receive_one(self, endpoint, send):
        """Bind a channel, call `send`, and return what arrives."""
        channel = _open(self._pointer, PULL, None)
        try:
            _bind(channel, endpoint.encode())
            send()
            return Message(_recv(channel, 30_000))
        finally:
            _close(channel)


def read_frames(path):
    """The frames of a file in which each follows its length."""
    data, at = path.read_bytes(), 0
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at)
        yield data[at + 4 : at + 4 + size]
        at += 4 + size
