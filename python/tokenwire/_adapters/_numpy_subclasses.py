"""Subclasses of ndarray: numpy's own, which need no listing, and those that a program allows.

An object travels as a plain ndarray, and the receiver views that as the class. As under pickle, its
attributes stay behind, unless the class has pickling methods of its own. Those then run.
"""

from functools import partial
from typing import Any

import numpy as np

from tokenwire._adapters import _numpy, _objects
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._objects import PICKLING, REDUCING, Adapter, overrides
from tokenwire._errors import DecodeError
from tokenwire._names import import_class, qualified_name

_NUMPYS_OWN = {
    "numpy.char.chararray",
    "numpy.ma.MaskedArray",
    "numpy.ma.core.MaskedConstant",
    "numpy.ma.core.mvoid",
    "numpy.ma.mrecords.MaskedRecords",
    "numpy.matrix",
    "numpy.memmap",
    "numpy.rec.recarray",
}
_OLDER_NAMES = {
    "numpy.chararray": "numpy.char.chararray",
    "numpy.ma.core.MaskedArray": "numpy.ma.MaskedArray",
    "numpy.recarray": "numpy.rec.recarray",
}
_BLANK = ((0,), "b")  # the shape and dtype of the array to which a pickle gives its state


def find_class(name: str) -> type | None:
    """The subclass of numpy's own that has this name in some release."""
    name = _OLDER_NAMES.get(name, name)
    return import_class(name) if name in _NUMPYS_OWN else None


def adapter_for(cls: type, limits: Limits) -> Adapter:
    if cls is type(np.ma.masked):
        return Adapter(lambda _: None, lambda _: np.ma.masked)
    if pickles_itself(cls):
        return Adapter(_own_state, partial(_from_own_state, limits, cls))
    if issubclass(cls, np.ma.MaskedArray):
        return Adapter(_masked_state, partial(_from_masked_state, cls))
    return Adapter(_plain, partial(view_as, cls))


def _plain(array: Any) -> Any:
    return np.ndarray.view(array, np.ndarray)


def view_as(cls: Any, data: Any) -> Any:
    if issubclass(cls, np.ma.MaskedArray):
        raise DecodeError("a masked array cannot be made of its data alone")
    return only(data, np.ndarray).view(cls)


# Masked arrays


def _masked_state(array: Any) -> dict[str, Any]:
    fill = array._fill_value  # the public one would store a default in the sender's array
    if fill is None and array.dtype.names is not None:
        fill = np.ma.default_fill_value(array.dtype)
    with np.errstate(over="ignore"):  # a default need not fit the dtype, and pickle casts it too
        fill = None if fill is None else np.asarray(fill).astype(array.dtype)
    data = np.ndarray.view(array, array.baseclass)
    return {"data": data, "mask": _plain(np.asarray(np.ma.getmaskarray(array))), "fill_value": fill}


def _from_masked_state(cls: type, state: Any) -> Any:
    """Building one takes memory for a mask and a fill value, so the frame must have held both."""
    data, fill = _as_array(only(state, dict)["data"]), state["fill_value"]
    mask = _numpy.take(state["mask"], np.ma.make_mask_descr(data.dtype)).copy("K")
    if fill is not None or data.dtype.names is not None:
        fill = _numpy.take(fill, data.dtype).copy()
    return masked(cls, data, mask, fill)


def masked(cls: Any, data: Any, mask: Any, fill: Any) -> Any:
    """No constructor of a subclass runs."""
    if mask.shape != data.shape or isinstance(data, np.ma.MaskedArray):
        raise DecodeError("a masked array needs plain data, and a mask of the same shape")
    array: Any = np.ma.MaskedArray.__new__(cls, data, mask)
    if fill is not None:
        array.fill_value = only(fill, np.ndarray).reshape(())
    return array


def _as_array(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise DecodeError(f"expected an ndarray, got {type(value).__name__}")
    return value


# Classes that pickle themselves


def pickles_itself(cls: type) -> bool:
    return overrides(cls, PICKLING, "numpy")


def _own_state(array: Any) -> Any:
    """Such a class mostly keeps the function that numpy names, and adds to numpy's state."""
    cls, reduced = type(array), array.__reduce_ex__(4)
    if reduced[0] is np.empty(0).__reduce__()[0] and reduced[1][0] is cls:
        return {"state": reduced[2]}
    if reduced[0] is np.ma.array(0).__reduce__()[0] and reduced[1][0] is cls:
        return {"state": reduced[2], "base": np.empty(*_BLANK).view(reduced[1][1])}
    return _objects.adapter_for(cls).to_state(array)


def _from_own_state(limits: Limits, cls: type, parts: Any) -> Any:
    if "call" in only(parts, dict) or "new" in parts:
        check_call(limits, cls, parts.get("state"))
        return _objects.adapter_for(cls).from_state(parts)
    base = type(_as_array(parts["base"])) if "base" in parts else np.ndarray
    return with_own_state(limits, cls, base, parts["state"])


def with_own_state(limits: Limits, cls: Any, base: Any, state: Any) -> Any:
    """What pickle does. `base` is the class of the data, if `cls` is that of a masked array."""
    _check_objects(limits, state)
    if issubclass(cls, np.ma.MaskedArray):
        data = np.ndarray.__new__(base, *_BLANK)
        array = cls.__new__(cls, data, mask=np.empty(0, bool), dtype=data.dtype)
    else:
        array = np.ndarray.__new__(cls, *_BLANK)
    cls.__setstate__(array, state)
    return array


def check_call(limits: Limits, cls: type, state: Any) -> None:
    """numpy's constructors allocate whatever they are told to, and a memmap's opens a file."""
    if not overrides(cls, REDUCING, "numpy"):
        raise DecodeError(f"refused to call {qualified_name(cls)}: it is never rebuilt that way")
    _check_objects(limits, state)


def _check_objects(limits: Limits, state: Any) -> None:
    """numpy's `__setstate__` reads past the end of a list of objects that is too short.

    Its state is `([version,] shape, dtype, is_fortran, items)`, which a class extends or wraps.
    """
    parts = state.values() if type(state) is dict else state if type(state) in (list, tuple) else ()
    for row in (state, *parts):
        for at, item in enumerate(row[:3] if type(row) in (list, tuple) and len(row) > 3 else ()):
            if isinstance(item, np.dtype) and item.hasobject:
                _numpy.object_array(limits, row[at - 1], item, row[at + 2])
