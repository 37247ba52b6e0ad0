"""numpy's arrays, scalars and dtypes. Imported only once one of them has been met."""

import datetime
import json
import math
from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from tokenwire._adapters import _checks
from tokenwire._adapters._checks import only
from tokenwire._adapters._objects import Adapter
from tokenwire._core import Binding
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import qualified_name

_NDARRAY = 3  # tw_buffer_kind
_LARGEST_RECORD = 4096  # with objects in it, which a few bytes of a frame can stand for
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
    """The class called `name`, if it is one that `bind` knows."""
    module, _, short = name.rpartition(".")
    found = {"numpy": vars(np), "numpy.dtypes": vars(np.dtypes)}.get(module, {}).get(short)
    if isinstance(found, type) and (
        found is np.ndarray or issubclass(found, np.generic | np.dtype)
    ):
        return found
    return None


def bind(cls: type, max_bytes: int) -> Binding:
    name = qualified_name(cls)
    if cls is np.ndarray:
        return Binding(
            cls,
            name,
            to_state=_objects_to_state,
            from_state=lambda state: _object_array(max_bytes, *only(state, list)),
            to_buffer=partial(_to_buffer, max_bytes),
            from_buffer=lambda shape, dtype, _, data: from_bytes(shape, _parse(dtype), data),
            buffer_kind=_NDARRAY,
        )
    adapter = Adapter(_text, _parse) if issubclass(cls, np.dtype) else _scalar_adapter(cls)
    return Binding(cls, name, to_state=adapter.to_state, from_state=adapter.from_state)


def _scalar_adapter(cls: Any) -> Adapter:
    if cls is not np.longdouble and np.dtype(cls).kind in "biuf":
        return Adapter(cls.item, lambda number: cls(only(number, bool, int, float)))
    # No Python number holds the rest exactly.
    return Adapter(np.asarray, lambda array: only(array, np.ndarray).reshape(())[()])


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        return [_describe(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.names is None or dtype.fields is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": dtype.names,
        "formats": [_describe(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _build(description: Any) -> Any:
    if isinstance(description, list):
        return np.dtype((_build(description[0]), tuple(description[1])))
    if isinstance(description, dict):
        spec: Any = description | {"formats": [_build(f) for f in description["formats"]]}
        return np.dtype(spec)
    return np.dtype(only(description, str))


def _text(dtype: np.dtype[Any]) -> str:
    """numpy's own string for a simple dtype, and JSON for a structured one."""
    if dtype.kind == "T":
        raise EncodeError("numpy's StringDType is not supported; use astype(object)")
    description = _describe(dtype)
    return description if isinstance(description, str) else json.dumps(description)


def _parse(text: str) -> Any:
    return _build(json.loads(text) if only(text, str).startswith(("{", "[")) else text)


def _to_buffer(max_bytes: int, array: Any) -> tuple[tuple[int, ...], str, str, Any] | None:
    if array.nbytes > max_bytes:  # before a broadcast view is spelled out
        raise EncodeError(f"an array of {array.nbytes} bytes is over the limit of {max_bytes}")
    dtype = _text(array.dtype)
    if array.dtype.hasobject:
        return None
    return array.shape, dtype, "", np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def from_bytes(shape: Any, dtype: np.dtype[Any], data: Any, order: Any = "C") -> Any:
    """An array over `data`, which it keeps."""
    if dtype.hasobject:
        raise DecodeError("an array of Python objects cannot be made of bytes")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _objects_to_state(array: Any) -> list[Any]:
    return [list(array.shape), array.dtype, array.reshape(-1).tolist()]


def _dtype(value: Any) -> Any:
    if not isinstance(value, np.dtype):
        raise DecodeError(f"expected a numpy dtype, got {type(value).__name__}")
    return value


def _object_array(max_bytes: int, shape: Any, dtype: Any, items: Any) -> Any:
    if len(only(items, list)) != math.prod(_checks.shape(shape)):
        raise DecodeError("an array's items do not fit its shape")
    if not _dtype(dtype).hasobject or dtype.subdtype:
        raise DecodeError(f"an array of dtype {dtype.str} cannot be made of Python objects")
    if dtype.itemsize > _LARGEST_RECORD:
        raise DecodeError(f"a record with Python objects is limited to {_LARGEST_RECORD} bytes")
    _checks.bounded_shape(shape, dtype.itemsize, max_bytes)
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


# What numpy's pickles call. Its own __setstate__ methods trust their input, so none is used.


def _unpickle_dtype(args: tuple[Any, ...], state: Any) -> Any:
    _, byte_order, subarray, names, fields, size, _, flags, *extra = only(state, tuple)
    if subarray is not None:
        base, shape = subarray
        return np.dtype((_dtype(base), _checks.shape(shape)))
    if names is not None:
        parts = [only(only(fields, dict)[name], tuple) for name in only(names, tuple)]
        spec: Any = {
            "names": names,
            "formats": [_dtype(part[0]) for part in parts],
            "offsets": [part[1] for part in parts],
            "titles": [part[2] if len(part) > 2 else None for part in parts],
            "itemsize": size,
        }
        return np.dtype(spec, align=bool(only(flags, int) & 0x80))
    text = only(args[0], str)
    if text in ("M8", "m8"):
        unit, count = only(only(extra[0], tuple)[1], tuple)[:2]
        text += "" if only(unit, bytes) == b"generic" else f"[{only(count, int)}{unit.decode()}]"
    return np.dtype(text).newbyteorder(byte_order)


def _from_pickled_bytes(shape: Any, dtype: Any, data: Any, order: Any = "C") -> Any:
    data = bytearray(only(data, bytes, bytearray))
    return from_bytes(_checks.shape(shape), _dtype(dtype), data, order)


def _unpickle_array(max_bytes: int, _: tuple[Any, ...], state: Any) -> Any:
    _, shape, dtype, fortran, data = state
    if _dtype(dtype).hasobject:
        return _object_array(max_bytes, shape, dtype, data)
    return _from_pickled_bytes(shape, dtype, data, "F" if fortran else "C")


def _unpickle_buffer(args: tuple[Any, ...], _: Any) -> Any:
    data, dtype, shape, order, *axes = args
    if only(order, str) == "K":
        return _from_pickled_bytes(shape, dtype, data).transpose(_checks.shape(axes[0]))
    return _from_pickled_bytes(shape, dtype, data, order)


def _unpickle_scalar(args: tuple[Any, ...], _: Any) -> Any:
    dtype, data = args
    return _from_pickled_bytes((), dtype, data)[()] if data else _dtype(dtype).type()


def pickle_calls(max_bytes: int) -> dict[str, Callable[[tuple[Any, ...], Any], object]]:
    in_core = {
        "multiarray._reconstruct": partial(_unpickle_array, max_bytes),
        "multiarray.scalar": _unpickle_scalar,
        "numeric._frombuffer": _unpickle_buffer,
    }
    calls: dict[str, Any] = {"numpy.dtype": _unpickle_dtype}
    for core in ("core", "_core"):
        calls |= {f"numpy.{core}.{name}": function for name, function in in_core.items()}
    return calls
