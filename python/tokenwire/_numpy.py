"""numpy's arrays, scalars and dtypes. Imported only once one of them has been met."""

import json
import math
from functools import partial
from typing import Any

import numpy as np

from tokenwire._core import Binding
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import qualified_name
from tokenwire._objects import Adapter

_NDARRAY = 3  # tw_buffer_kind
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
            from_state=lambda state: object_array(*state),
            to_buffer=partial(_to_buffer, max_bytes),
            from_buffer=lambda shape, dtype, _, data: from_bytes(shape, _parse(dtype), data),
            buffer_kind=_NDARRAY,
        )
    adapter = Adapter(_text, _parse) if issubclass(cls, np.dtype) else _scalar_adapter(cls)
    return Binding(cls, name, to_state=adapter.to_state, from_state=adapter.from_state)


def _scalar_adapter(cls: Any) -> Adapter:
    if cls is not np.longdouble and np.dtype(cls).kind in "biuf":
        return Adapter(cls.item, lambda number: cls(_only(number, bool, int, float)))
    # No Python number holds the rest exactly.
    return Adapter(np.asarray, lambda array: _only(array, np.ndarray).reshape(())[()])


def _only(value: Any, *classes: type) -> Any:
    if type(value) not in classes:
        raise DecodeError(f"a numpy value cannot be made of a {type(value).__name__}")
    return value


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
    return np.dtype(_only(description, str))


def _text(dtype: np.dtype[Any]) -> str:
    """numpy's own string for a simple dtype, and JSON for a structured one."""
    if dtype.kind == "T":
        raise EncodeError("numpy's StringDType is not supported; use astype(object)")
    description = _describe(dtype)
    return description if isinstance(description, str) else json.dumps(description)


def _parse(text: str) -> Any:
    return _build(json.loads(text) if text.startswith(("{", "[")) else text)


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


def object_array(shape: Any, dtype: Any, items: Any) -> Any:
    if len(_only(items, list)) != math.prod(_only(length, int) for length in shape):
        raise DecodeError("an array's items do not fit its shape")
    if dtype.itemsize > 4096:
        raise DecodeError("the records of an array of Python objects are limited to 4096 bytes")
    array = np.empty(len(items), dtype)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


# What numpy's pickles call. Its own __setstate__ methods trust their input, so none is used.


def _unpickle_dtype(args: tuple[Any, ...], state: Any) -> Any:
    _, byte_order, subarray, names, fields, size, _, flags, *extra = state
    if subarray is not None:
        return np.dtype(subarray)
    if names is not None:
        spec: Any = {
            "names": names,
            "formats": [fields[name][0] for name in names],
            "offsets": [fields[name][1] for name in names],
            "titles": [fields[name][2] if len(fields[name]) > 2 else None for name in names],
            "itemsize": size,
        }
        return np.dtype(spec, align=bool(flags & 0x80))
    text = _only(args[0], str)
    if text in ("M8", "m8"):
        unit, count = extra[0][1][:2]
        text += "" if unit == b"generic" else f"[{count}{unit.decode()}]"
    return np.dtype(text).newbyteorder(byte_order)


def _unpickle_array(_: tuple[Any, ...], state: Any) -> Any:
    _, shape, dtype, fortran, data = state
    if dtype.hasobject:
        return object_array(shape, dtype, data)
    return from_bytes(shape, dtype, bytearray(_only(data, bytes)), "F" if fortran else "C")


def _unpickle_buffer(args: tuple[Any, ...], _: Any) -> Any:
    data, dtype, shape, order, *axes = args
    data = bytearray(_only(data, bytes, bytearray))
    if order == "K":
        return from_bytes(shape, dtype, data).transpose(*axes)
    return from_bytes(shape, dtype, data, order)


def _unpickle_scalar(args: tuple[Any, ...], _: Any) -> Any:
    dtype, data = args
    return from_bytes((), dtype, bytearray(_only(data, bytes)))[()] if data else dtype.type()


PICKLE_CALLS = {"numpy.dtype": _unpickle_dtype} | {
    f"numpy.{core}.{name}": function
    for core in ("core", "_core")
    for name, function in {
        "multiarray._reconstruct": _unpickle_array,
        "multiarray.scalar": _unpickle_scalar,
        "numeric._frombuffer": _unpickle_buffer,
    }.items()
}
