"""pandas' frames, series, indexes and scalars. Imported only once one of them has been met.

They are taken apart into ndarrays and built again by pandas' public constructors, which check what
they are given. So the two sides may have different releases of pandas.
"""

import contextlib
import datetime
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tokenwire._adapters._checks import Limits, only
from tokenwire._core import Binding
from tokenwire._errors import DecodeError, EncodeError

_MASKED = (pd.arrays.BooleanArray, pd.arrays.IntegerArray, pd.arrays.FloatingArray)
_INDEXES = (
    pd.Index,
    pd.RangeIndex,
    pd.MultiIndex,
    pd.CategoricalIndex,
    pd.IntervalIndex,
    pd.DatetimeIndex,
    pd.TimedeltaIndex,
    pd.PeriodIndex,
)

# Columns: an ndarray, or a list that starts with the kind of one of pandas' own arrays.


def _column_state(holder: Any) -> Any:
    dtype, array = holder.dtype, holder.array
    if isinstance(dtype, np.dtype):
        return holder.to_numpy()
    if isinstance(dtype, pd.CategoricalDtype):
        return ["category", array.codes, dtype.categories, bool(dtype.ordered)]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", array.tz_convert(None).to_numpy(), dtype.tz]
    if isinstance(dtype, pd.StringDtype):
        items = array.to_numpy(object, na_value=None).tolist()
        return ["string", items, dtype.storage, dtype.na_value is pd.NA]
    if isinstance(dtype, pd.IntervalDtype):
        return ["interval", array.left, array.right, array.closed]
    if isinstance(array, _MASKED):
        return ["masked", array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna()]
    name = str(dtype)
    name = "utf8[pyarrow]" if name == "string[pyarrow]" else name  # which also names a StringDtype
    with contextlib.suppress(TypeError, ValueError, NotImplementedError):
        if _dtype_named(name) == dtype:
            return ["named", list(array), name]
    raise EncodeError(f"the pandas dtype {dtype} is not supported; use astype(object)")


def _dtype_named(name: Any) -> Any:
    if "dateutil/" in only(name, str):  # what follows may be any path
        raise DecodeError("refused a dtype that names a file")
    dtype = pd.api.types.pandas_dtype(name)
    if isinstance(dtype, np.dtype):  # whose items may have any size
        raise DecodeError("expected one of pandas' own dtypes")
    return dtype


def _column(state: Any) -> Any:
    if type(state) is np.ndarray:
        return state
    kind, values, *rest = only(state, list)
    if kind == "category":
        categories, ordered = rest
        return pd.Categorical.from_codes(_array(values), _index(categories), only(ordered, bool))
    if kind == "zoned":
        return pd.DatetimeIndex(_array(values), tz="UTC").tz_convert(_zone(*rest)).array
    if kind == "string":
        storage, has_na = rest
        missing = () if has_na else (np.nan,)
        return pd.array(only(values, list), pd.StringDtype(only(storage, str), *missing))
    if kind == "interval":
        right, closed = rest
        return pd.arrays.IntervalArray.from_arrays(_index(values), _index(right), only(closed, str))
    if kind == "masked":
        cls = _MASKED[{"b": 0, "i": 1, "u": 1, "f": 2}[_array(values).dtype.kind]]
        return cls(values, _array(*rest))
    return pd.array(only(values, list), _dtype_named(*rest))


def _array(value: Any) -> Any:
    return only(value, np.ndarray)


def _index(value: Any) -> Any:
    return only(value, *_INDEXES)


def _zone(value: Any) -> Any:
    if not isinstance(value, datetime.tzinfo):  # a string may name a file
        raise DecodeError(f"expected a time zone, got {type(value).__name__}")
    return value


# Indexes


def _index_state(limits: Limits, index: Any) -> dict[str, Any]:
    limits.shape([len(index)], 8)
    if isinstance(index, pd.MultiIndex):
        return {"names": list(index.names), "levels": [*index.levels], "codes": [*index.codes]}
    if isinstance(index, pd.RangeIndex):
        return {"name": index.name, "range": range(index.start, index.stop, index.step)}
    state = {"name": index.name, "data": _column_state(index)}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        if pd.tseries.frequencies.to_offset(index.freqstr) != index.freq:
            raise EncodeError(f"the frequency {index.freq} has no name; set freq to None")
        state["freq"] = index.freqstr
    return state


def _index_of(limits: Limits, state: Any) -> Any:
    if "levels" in only(state, dict):
        levels, codes = only(state["levels"], list), only(state["codes"], list)
        limits.shape([sum(map(len, (*map(_index, levels), *map(_array, codes))))], 8)
        return pd.MultiIndex(levels, codes, names=only(state["names"], list))
    if "range" in state:
        limits.shape([len(only(state["range"], range))], 8)
        return pd.RangeIndex.from_range(state["range"], name=state["name"])
    data = _column(state["data"])
    index = pd.Index(data, dtype=data.dtype, name=state["name"], tupleize_cols=False, copy=False)
    if "freq" in state:
        index.freq = only(state["freq"], str)
    return index


# Series and frames


def _labels(table: Any) -> dict[str, Any]:
    unique = not table.flags.allows_duplicate_labels
    return {"index": table.index, "attrs": table.attrs, "unique": unique}


def _labelled(table: Any, state: Any) -> Any:
    table.index, table.attrs = _index(state["index"]), only(state["attrs"], dict)
    table.flags.allows_duplicate_labels = not only(state["unique"], bool)
    return table


def _series_state(_: Limits, series: Any) -> dict[str, Any]:
    return {"data": _column_state(series), "name": series.name, **_labels(series)}


def _unlabelled(data: Any) -> Any:
    return pd.Series(data, dtype=data.dtype, copy=False)  # or it would infer one from objects


def _series_of(_: Limits, state: Any) -> Any:
    series = _unlabelled(_column(only(state, dict)["data"]))
    series.name = state["name"]
    return _labelled(series, state)


def _frame_state(limits: Limits, frame: Any) -> dict[str, Any]:
    limits.shape(frame.shape, 1)
    first, *others = frame.dtypes.values if len(frame.columns) else [None]
    is_matrix = isinstance(first, np.dtype) and all(dtype is first for dtype in others)
    data = frame.to_numpy().T if is_matrix else [_column_state(c) for _, c in frame.items()]
    return {"data": data, "columns": frame.columns, **_labels(frame)}


def _frame_of(limits: Limits, state: Any) -> Any:
    data, rows = only(only(state, dict)["data"], list, np.ndarray), len(_index(state["index"]))
    limits.shape([rows, len(data)], 1)  # one column can be there many times
    if type(data) is np.ndarray:
        frame = pd.DataFrame(data.T, dtype=data.dtype, copy=False)
    else:
        arrays = list(map(_column, data))
        if any(array.shape != (rows,) for array in arrays):
            raise DecodeError("a frame's columns do not fit its index")
        columns = {i: _unlabelled(a) if a.dtype == object else a for i, a in enumerate(arrays)}
        frame = pd.DataFrame(columns, index=pd.RangeIndex(rows))
    frame.columns = _index(state["columns"])
    return _labelled(frame, state)


def _timestamp_of(_: Limits, state: Any) -> Any:
    moment, zone = only(state, list)
    stamp = pd.Timestamp(only(moment, np.datetime64))
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_zone(zone))


_Function = Callable[[Limits, Any], Any]
_ADAPTERS: dict[type, tuple[_Function, _Function]] = {
    pd.DataFrame: (_frame_state, _frame_of),
    pd.Series: (_series_state, _series_of),
    **dict.fromkeys(_INDEXES, (_index_state, _index_of)),
    pd.Timestamp: (lambda _, stamp: [stamp.to_datetime64(), stamp.tz], _timestamp_of),
    pd.Timedelta: (
        lambda _, span: span.to_timedelta64(),
        lambda _, span: pd.Timedelta(only(span, np.timedelta64)),
    ),
    pd.Period: (
        lambda _, period: [period.ordinal, period.freqstr],
        lambda _, state: pd.Period(ordinal=only(state[0], int), freq=only(state[1], str)),
    ),
    pd.Interval: (
        lambda _, interval: [interval.left, interval.right, interval.closed],
        lambda _, state: pd.Interval(*only(state, list)),
    ),
    type(pd.NaT): (lambda *_: None, lambda *_: pd.NaT),
    type(pd.NA): (lambda *_: None, lambda *_: pd.NA),
}
_CLASSES = {cls.__name__: cls for cls in _ADAPTERS}


def find_class(name: str) -> type | None:
    """By the last part of `name`, since releases disagree on a class's module."""
    return _CLASSES.get(name.rpartition(".")[2])


def is_data(cls: type) -> bool:
    return cls in _ADAPTERS


def bind(cls: type, limits: Limits) -> Binding:
    to_state, from_state = (partial(function, limits) for function in _ADAPTERS[cls])
    return Binding(cls, f"pandas.{cls.__name__}", to_state=to_state, from_state=from_state)
