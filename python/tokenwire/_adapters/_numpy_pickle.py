"""Arrays from pickles: those that C has found, and the calls for dtypes that are no numbers.

numpy's own __setstate__ methods trust their input, so none is used.
"""

from typing import Any

import numpy as np

from tokenwire._adapters import _checks, _numpy
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._numpy import as_dtype


def from_storage(_: Limits, name: str, data: bytearray, *view: Any) -> Any:
    _device, _offset, shape, strides, _grad = view
    dtype = np.dtype(name)
    return np.ndarray(shape, dtype, data, strides=[step * dtype.itemsize for step in strides])


def _dtype(_: Limits, args: tuple[Any, ...], state: Any) -> Any:
    byte_order, subarray, names, fields, size, _alignment, flags, *extra = only(state, tuple)[1:]
    if subarray is not None:
        base, shape = subarray
        return np.dtype((as_dtype(base), _checks.shape(shape)))
    if names is not None:
        parts = [only(only(fields, dict)[name], tuple) for name in only(names, tuple)]
        spec: Any = {
            "names": names,
            "formats": [as_dtype(part[0]) for part in parts],
            "offsets": [part[1] for part in parts],
            "titles": [part[2] if len(part) > 2 else None for part in parts],
            "itemsize": size,
        }
        return np.dtype(spec, align=bool(only(flags, int) & 0x80))
    if isinstance(args[0], type) and issubclass(args[0], np.generic):  # another library's
        return np.dtype(args[0]).newbyteorder(byte_order)
    text = only(args[0], str)
    if text in ("M8", "m8"):
        unit, count = only(only(extra[0], tuple)[1], tuple)[:2]
        text += "" if only(unit, bytes) == b"generic" else f"[{only(count, int)}{unit.decode()}]"
    return np.dtype(text).newbyteorder(byte_order)


def _from_pickled_bytes(shape: Any, dtype: Any, data: Any, order: Any = "C") -> Any:
    data = bytearray(only(data, bytes, bytearray))
    return _numpy.from_bytes(_checks.shape(shape), as_dtype(dtype), data, order)


def _array(limits: Limits, _: tuple[Any, ...], state: Any) -> Any:
    _version, shape, dtype, fortran, data = state
    if as_dtype(dtype).hasobject:
        array = _numpy.object_array(limits, shape, dtype, data)  # the items are always in C order
        return array.copy("F") if fortran else array
    if not dtype.itemsize:
        return _numpy.from_state(limits, shape, dtype, data)
    return _from_pickled_bytes(shape, dtype, data, "F" if fortran else "C")


def _buffer(_: Limits, args: tuple[Any, ...], __: Any) -> Any:
    data, dtype, shape, order, *axes = args
    if only(order, str) == "K":
        return _from_pickled_bytes(shape, dtype, data).transpose(_checks.shape(axes[0]))
    return _from_pickled_bytes(shape, dtype, data, order)


def _scalar(_: Limits, args: tuple[Any, ...], __: Any) -> Any:
    dtype, data = args
    return _from_pickled_bytes((), dtype, data)[()] if data else as_dtype(dtype).type()


_IN_CORE = {
    "multiarray._reconstruct": _array,
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _buffer,
}
CALLS = {"numpy.dtype": _dtype} | {
    f"numpy.{core}.{name}": call for core in ("core", "_core") for name, call in _IN_CORE.items()
}
