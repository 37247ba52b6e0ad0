"""The parts of msgspec's frames that only msgspec's own decoder can read."""

import contextlib
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from tokenwire import _core
from tokenwire._codec import _key_types

_Decode = Callable[[bytes], Any]

_ARRAY_OF_ONE, _LONG_ARRAY = b"\x91", b"\xdd"
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class _Decoder:
    """msgspec's decoder of one annotation. It raises if msgspec knows no such type."""

    def __init__(self, annotation: Any, ext_hook: Callable[[int, memoryview], object]) -> None:
        self.annotation, self._ext_hook = annotation, ext_hook
        self.read = self._decode_as(annotation)

    def read_key(self, data: bytes) -> object:
        """The value as it is in a set or in a dict's key, where an undeclared array is a tuple."""
        (holder,) = self._read_held(2 * _ARRAY_OF_ONE + data)
        return holder.value

    def leading_keys(self, items: list[msgspec.Raw]) -> tuple[object, ...]:
        """The keys that msgspec would store, up to the first item that it would stop at."""
        with contextlib.suppress(Exception):  # a __post_init__ may raise anything
            at_once = tuple(self._read_list(_array(len(items), b"".join(items))))
            hash(at_once)  # which fails if an array should have been a tuple
            return at_once
        keys = []
        with contextlib.suppress(Exception):
            for item in items:
                keys.append(self.read_key(bytes(item)))
        return tuple(keys)

    @functools.cached_property
    def _read_held(self) -> _Decode:
        # The holder is hashed by its identity, so the value is not hashed at all.
        fields = [("value", self.annotation)]
        holder: Any = msgspec.defstruct("Key", fields, array_like=True, eq=False)
        return self._decode_as(frozenset[holder])

    @functools.cached_property
    def _read_list(self) -> _Decode:
        return self._decode_as(types.GenericAlias(list, self.annotation))

    def _decode_as(self, annotation: Any) -> _Decode:
        return msgspec.msgpack.Decoder(annotation, ext_hook=self._ext_hook).decode


class Reader:
    """Reads the values of one annotation. `read_untyped` reads an undeclared extension."""

    def __init__(self, annotation: Any, read_untyped: _Decode) -> None:
        self._read_untyped = read_untyped
        # msgspec has no union of two kinds of tag, which a codec's messages may be.
        self._choices = self._decoders([annotation]) or self._decoders(_tagged_structs(annotation))
        self._reads = [choice.read for choice in self._choices]
        self._key_reads: list[_Decode] = [choice.read_key for choice in self._choices]

    def read(self, data: bytes, is_key: bool) -> object:
        """The value, or NotImplemented if msgspec knows no such type."""
        reads = self._key_reads if is_key else self._reads
        for read in reads[:-1]:
            with contextlib.suppress(msgspec.ValidationError):
                return read(data)
        return reads[-1](data) if reads else NotImplemented

    def check_keys(self, is_map: bool, count: int, content: bytes) -> None:
        """Refuse an array or a map within a value, if its items or its keys could collide.

        It is tried as each set or dict that the annotation has anywhere.
        """
        if decoders := self._key_decoders[is_map]:
            stride = 2 if is_map else 1
            items = _split(_array(stride * count, content))[::stride]
            for decoder in decoders:
                _core.check_keys(decoder.leading_keys(items), is_map)

    @functools.cached_property
    def _key_decoders(self) -> tuple[list[_Decoder], list[_Decoder]]:
        of_sets, of_dicts = _key_types.within([choice.annotation for choice in self._choices])
        return self._decoders(of_sets), self._decoders(of_dicts)

    def _decoders(self, annotations: list[Any]) -> list[_Decoder]:
        found = []
        for annotation in annotations:
            with contextlib.suppress(TypeError, NameError):
                found.append(_Decoder(annotation, self._read_extension))
        return found

    def _read_extension(self, code: int, data: memoryview) -> object:
        return self._read_untyped(msgspec.msgpack.encode(msgspec.msgpack.Ext(code, data)))


def _array(count: int, content: bytes) -> bytes:
    return _LONG_ARRAY + count.to_bytes(4, "big") + content


def _tagged_structs(annotation: Any) -> list[Any]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return [
        cls
        for cls in (typing.get_args(annotation) if is_union else ())
        if getattr(getattr(cls, "__struct_config__", None), "tag", None) is not None
    ]
