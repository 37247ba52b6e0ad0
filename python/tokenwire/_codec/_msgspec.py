"""The parts of msgspec's frames that only msgspec's own decoder can read."""

import contextlib
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec

Reader = Callable[[bytes], object]


def reader_of(annotation: Any, read_untyped: Reader) -> Reader:
    """A function that gives NotImplemented if msgspec knows no such type."""

    def read_extension(code: int, data: memoryview) -> object:
        return read_untyped(msgspec.msgpack.encode(msgspec.msgpack.Ext(code, data)))

    def readers(annotations: list[Any]) -> list[Reader]:
        found: list[Reader] = []
        for each in annotations:
            with contextlib.suppress(TypeError, NameError):
                found.append(msgspec.msgpack.Decoder(each, ext_hook=read_extension).decode)
        return found

    # msgspec has no union of two kinds of tag, which a codec's messages may be.
    candidates = readers([annotation]) or readers(_tagged_structs(annotation))

    def read(data: bytes) -> object:
        for candidate in candidates[:-1]:
            with contextlib.suppress(msgspec.ValidationError):
                return candidate(data)
        return candidates[-1](data) if candidates else NotImplemented

    return read


def _tagged_structs(annotation: Any) -> list[Any]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return [
        cls
        for cls in (typing.get_args(annotation) if is_union else ())
        if getattr(getattr(cls, "__struct_config__", None), "tag", None) is not None
    ]
