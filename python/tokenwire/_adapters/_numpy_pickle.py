"""Arrays from pickles: those that C has found, and the calls for dtypes that are no numbers.

numpy's own __setstate__ methods trust their input. So none is used, except by an allowed subclass
that pickles itself.
"""

from typing import Any

import numpy as np

from tokenwire._adapters import _checks, _numpy, _numpy_subclasses
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._numpy import as_dtype
from tokenwire._errors import DecodeError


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
        dtype = np.dtype(spec, align=bool(only(flags, int) & 0x80))
        return np.dtype((np.record, dtype)) if args[0] is np.record else dtype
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


def _plain_array(limits: Limits, state: Any) -> Any:
    _version, shape, dtype, fortran, data = state
    if as_dtype(dtype).hasobject:
        array = _numpy.object_array(limits, shape, dtype, data)  # the items are always in C order
        return array.copy("F") if fortran else array
    if not dtype.itemsize:
        return _numpy.from_state(limits, shape, dtype, data)
    return _from_pickled_bytes(shape, dtype, data, "F" if fortran else "C")


def _subclass(cls: Any, base: type) -> Any:
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise DecodeError(f"a pickle rebuilds something else as a {base.__name__}")
    return cls


def _array(limits: Limits, args: tuple[Any, ...], state: Any) -> Any:
    if (cls := _subclass(args[0], np.ndarray)) is np.ndarray:
        return _plain_array(limits, state)
    if _numpy_subclasses.pickles_itself(cls):
        return _numpy_subclasses.with_own_state(limits, cls, np.ndarray, state)
    return _numpy_subclasses.view_as(cls, _plain_array(limits, state))


def _masked_array(limits: Limits, args: tuple[Any, ...], state: Any) -> Any:
    cls, base = _subclass(args[0], np.ma.MaskedArray), _subclass(args[1], np.ndarray)
    if _numpy_subclasses.pickles_itself(cls):
        return _numpy_subclasses.with_own_state(limits, cls, base, state)
    *plain, mask, fill = only(state, tuple)
    data = _plain_array(limits, plain)
    if not data.size and data.itemsize > _numpy.LARGEST_RECORD:  # which a fill value would take
        raise DecodeError(
            f"an empty masked array's items are limited to {_numpy.LARGEST_RECORD} bytes"
        )
    order = "F" if data.flags.fnc else "C"
    mask = _from_pickled_bytes(data.shape, np.ma.make_mask_descr(data.dtype), mask, order)
    return _numpy_subclasses.masked(cls, _numpy_subclasses.view_as(base, data), mask, fill)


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
_ELSEWHERE = {
    "numpy.dtype": _dtype,
    "numpy.ma.core.MaskedConstant": lambda *_: np.ma.masked,
    "numpy.ma.core._mareconstruct": _masked_array,
    "numpy.ma.mrecords._mrreconstruct": _masked_array,
}
CALLS = _ELSEWHERE | {
    f"numpy.{core}.{name}": call for core in ("core", "_core") for name, call in _IN_CORE.items()
}
