"""numpy's arrays, scalars and dtypes. Imported only once one of them has been met."""

import datetime
import importlib
import json
import math
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from tokenwire._adapters import _checks, _permuted
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._objects import Adapter
from tokenwire._core import LARGE_BUFFER, Binding
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import imported_class, printable, qualified_name

_NDARRAY = 3  # tw_buffer_kind
_NUMPYS_OWN, _FOREIGN = 1, 2  # as dtype.isbuiltin
LARGEST_RECORD = 4096  # with objects in it, which a few bytes of a frame can stand for
LARGEST_PIECE = 2**32 - 1  # msgpack's limit on one run of bytes
_SCALARS = (
    int,
    float,
    complex,
    str,
    bytes,
    datetime.date,
    datetime.timedelta,
    np.generic,
    NoneType,
)
_KINDS = {"bool": "b", "int": "iu", "float": "iuf"}


def counts_as(kind: str, value: object) -> bool:
    return isinstance(value, np.generic) and value.dtype.kind in _KINDS[kind]


def find_class(name: str) -> type | None:
    """The class of numpy's or of ml_dtypes' called `name`, if it is one that `bind` knows."""
    module, _, short = name.rpartition(".")
    if module == "numpy.dtypes":  # which numpy has from 1.25 on
        found = vars(np.dtypes).get(short) if hasattr(np, "dtypes") else np.dtype
    elif module == "ml_dtypes":
        found = vars(importlib.import_module(module)).get(short)
    else:
        found = vars(np).get("bool_" if short == "bool" else short) if module == "numpy" else None
    return found if isinstance(found, type) and (found is np.ndarray or is_data(found)) else None


def is_data(cls: type) -> bool:
    """Whether `cls` is the type of a dtype or of its scalars, and not a Python subclass of one."""
    if cls.__module__ == "numpy" or not issubclass(cls, np.generic):
        return issubclass(cls, np.generic | np.dtype)
    return np.dtype(cls).type is cls and np.dtype(cls).isbuiltin == _FOREIGN


def bind(cls: type, limits: Limits) -> Binding:
    name = qualified_name(cls)
    if cls is np.ndarray:
        return Binding(
            cls,
            name,
            to_state=partial(_to_state, limits),
            from_state=partial(_array_of, limits),
            to_buffer=partial(_to_buffer, limits),
            from_buffer=lambda shape, dtype, _, data: from_bytes(shape, _parse(dtype), data),
            buffer_kind=_NDARRAY,
            empty=np.empty,
            plain_dtypes={np.dtype(code).str: np.dtype(code) for code in "?bBhHiIlLefd"},
        )
    if issubclass(cls, np.dtype):
        name = name if find_class(name) is cls else "numpy.dtype"
        return Binding(cls, name, to_state=_text, from_state=_parse)
    adapter = _scalar_adapter(cls)
    return Binding(cls, name, to_state=adapter.to_state, from_state=adapter.from_state)


def _scalar_adapter(cls: Any) -> Adapter:
    is_number = issubclass(cls, np.bool_ | np.integer | np.floating)
    if is_number and cls not in (np.longdouble, np.timedelta64):
        return Adapter(cls.item, lambda number: cls(only(number, bool, int, float)))
    if cls is np.record:
        return Adapter(
            np.asarray, lambda array: only(array, np.ndarray).view(np.recarray).reshape(())[()]
        )
    # No Python number holds the rest exactly.
    return Adapter(np.asarray, lambda array: only(array, np.ndarray).reshape(())[()])


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        return [_describe(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.names is None or dtype.fields is None:
        return dtype.str if dtype.type.__module__ == "numpy" else _foreign_name(dtype)
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": dtype.names,
        "formats": [_describe(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _foreign_name(dtype: np.dtype[Any]) -> str:
    """numpy's string for a dtype of another library says only how large it is."""
    if dtype.kind == "T":
        raise EncodeError("numpy's StringDType is not supported; use astype(object)")
    name = qualified_name(dtype.type)
    if _build(name) != dtype:
        raise EncodeError(f"the dtype {name} is supported only in its plain, native form")
    return name


def _build(description: Any) -> Any:
    if isinstance(description, list):
        return np.dtype((_build(description[0]), tuple(description[1])))
    if isinstance(description, dict):
        spec: Any = description | {"formats": [_build(f) for f in description["formats"]]}
        return np.dtype(spec)
    if "." not in only(description, str):
        return np.dtype(description)
    cls = find_class(description) or imported_class(description)
    if cls is None or not issubclass(cls, np.generic) or not is_data(cls):
        raise DecodeError(f"{printable(description)} is not a dtype of a module that is imported")
    return np.dtype(cls)


def _text(dtype: np.dtype[Any]) -> str:
    """numpy's own string for a simple dtype, and JSON for a structured one."""
    description = dtype.str if dtype.isbuiltin == _NUMPYS_OWN else _describe(dtype)
    if isinstance(description, str):
        return description
    text = json.dumps(description)
    if _parse(text) != dtype:
        raise EncodeError(f"the dtype {dtype} cannot be described; are its titles strings?")
    return text


def _parse(text: str) -> Any:
    if only(text, str).startswith(("<", ">", "|")):
        return np.dtype(text)
    return _build(json.loads(text) if text.startswith(("{", "[")) else text)


def _to_buffer(
    limits: Limits, array: Any, wants_source: bool
) -> tuple[tuple[int, ...], str, str, Any] | None:
    dtype, size = array.dtype, array.nbytes
    limits.check_buffer(size)
    if size > limits.expanded and 0 in array.strides:  # before a broadcast view is spelled out
        limits.shape(array.shape, dtype.itemsize, array[distinct(array.strides)].nbytes)
    if dtype.hasobject or not dtype.itemsize or size > LARGEST_PIECE or _memory_order(array):
        return None
    if not (wants_source and size >= LARGE_BUFFER):
        return array.shape, _text(dtype), "", _bytes_of(array)
    # As plain bytes, a structure's padding is copied too, and leaves none of an earlier message.
    source = _bytes_of(array) if array.flags.c_contiguous else partial(_gather, _as_void(array))
    return array.shape, _text(dtype), "", (size, source)


def _as_void(array: Any) -> Any:
    return array.view((np.void, array.itemsize))


def _gather(array: Any, room: memoryview) -> None:
    np.copyto(np.frombuffer(room, array.dtype).reshape(array.shape), array)


def _memory_order(array: Any) -> list[int] | None:
    if array.flags.c_contiguous:
        return None
    return _permuted.memory_order(array.shape, array.strides, array.itemsize)


def distinct(strides: tuple[int, ...]) -> tuple[slice, ...]:
    """The index that leaves out what a view only repeats."""
    return tuple(slice(1 if stride == 0 else None) for stride in strides)


def _bytes_of(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def from_bytes(shape: Any, dtype: np.dtype[Any], data: Any, order: Any = "C") -> Any:
    """An array over `data`, which it keeps."""
    if dtype.hasobject:
        raise DecodeError("an array of Python objects cannot be made of bytes")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def split(data: Any) -> list[Any]:
    data = np.frombuffer(data, np.uint8)
    return [data[start : start + LARGEST_PIECE] for start in range(0, len(data), LARGEST_PIECE)]


def take_pieces(pieces: Any) -> list[Any]:
    taken = [take(piece, np.dtype(np.uint8)) for piece in only(pieces, list)]
    if not all(piece.flags.c_contiguous for piece in taken):
        raise DecodeError("a part of an array cannot be a view with gaps")
    return taken


def take(part: Any, dtype: Any) -> Any:
    """A part is copied, so it may serve once: a few bytes of a frame can refer to it again."""
    base = only(part, np.ndarray).base
    owner = base if type(base) is np.ndarray else part  # a frame can make many views of one
    if part.dtype != dtype or not (part.flags.writeable and owner.flags.writeable):
        raise DecodeError("a part of an array has another dtype, or has been used before")
    part.flags.writeable = owner.flags.writeable = False
    return part


def _to_state(limits: Limits, array: Any) -> list[Any] | dict[str, Any]:
    dtype = array.dtype
    if not dtype.itemsize:
        return [list(limits.shape(array.shape, 0)), dtype, []]
    if order := _memory_order(array):
        return _permuted.to_state(array, order, np.transpose)
    if not dtype.hasobject:
        return [list(array.shape), dtype, split(_bytes_of(array))]
    limits.shape(array.shape, dtype.itemsize)
    if dtype.itemsize <= LARGEST_RECORD:
        return [list(array.shape), dtype, array.reshape(-1).tolist()]
    return [list(array.shape), _check_padding(dtype), {name: array[name] for name in dtype.names}]


def _array_of(limits: Limits, state: Any) -> Any:
    if type(only(state, list, dict)) is list:
        return from_state(limits, *state)
    data = only(state["data"], np.ndarray)
    return data.transpose(_permuted.checked_axes(state["axes"], data.ndim))


def from_state(limits: Limits, shape: Any, dtype: Any, contents: Any) -> Any:
    if not as_dtype(dtype).itemsize:
        return np.ndarray(limits.shape(shape, 0), dtype)
    if not dtype.hasobject:
        return from_bytes(_checks.shape(shape), dtype, bytearray().join(take_pieces(contents)))
    if type(contents) is not dict:
        return object_array(limits, shape, dtype, contents)
    shape = limits.shape(shape, _check_padding(dtype).itemsize)
    for name in dtype.names:
        if take(contents[name], dtype[name].base).shape != shape + dtype[name].shape:
            raise DecodeError("an array's fields do not fit its shape")
    array = np.empty(shape, dtype)
    for name in dtype.names:
        array[name] = contents[name]
    return array


def _check_padding(dtype: Any) -> Any:
    if dtype.itemsize - sum(dtype[name].itemsize for name in dtype.names) > LARGEST_RECORD:
        raise DecodeError(f"a record with Python objects has over {LARGEST_RECORD} unused bytes")
    return dtype


def as_dtype(value: Any) -> Any:
    if not isinstance(value, np.dtype):
        raise DecodeError(f"expected a numpy dtype, got {type(value).__name__}")
    return value


def object_array(limits: Limits, shape: Any, dtype: Any, items: Any) -> Any:
    if len(only(items, list)) != math.prod(_checks.shape(shape)):
        raise DecodeError("an array's items do not fit its shape")
    if dtype.subdtype:
        raise DecodeError(f"an array of dtype {dtype.str} cannot be made of Python objects")
    if dtype.itemsize > LARGEST_RECORD:
        raise DecodeError(f"a record with Python objects is limited to {LARGEST_RECORD} bytes")
    limits.shape(shape, dtype.itemsize)
    for item in items if dtype.names else ():
        _check_item(dtype, item)
    array = np.empty(len(items), dtype)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def _check_item(dtype: Any, item: Any) -> None:
    """It must be what `tolist` gives, since numpy would convert anything else at any cost."""
    if dtype.names is not None:
        for name, part in zip(dtype.names, only(item, tuple), strict=True):
            _check_item(dtype[name], part)
    elif dtype.subdtype:
        if only(item, np.ndarray).dtype != dtype.base:
            raise DecodeError("an array's items do not fit its dtype")
    elif dtype.kind != "O" and not isinstance(item, _SCALARS):
        raise DecodeError(f"a field of dtype {dtype.str} cannot hold a {type(item).__name__}")
