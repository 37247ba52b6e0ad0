"""pandas' frames and series, with pandas' own comparison as the oracle."""

import decimal
from typing import Any

import numpy as np
import pandas as pd
import pytest

from tests.forged import frame, instance, real
from tokenwire import Codec, DecodeError, EncodeError, Message


class Report(Message):
    table: pd.DataFrame


codec = Codec([Report, Any])


def through(value):
    return codec.decode(codec.encode(value))


COLUMNS = {
    "int": pd.Series([1, 2, 3], dtype="int16"),
    "float": pd.Series([0.5, np.nan, -0.0]),
    "text": pd.Series(["a", None, "é"]),
    "text as objects": pd.Series(["a", None, "b"], dtype=object),
    "nullable text": pd.Series(["a", None, "b"], dtype="string"),
    "objects": pd.Series([[1], (2,), decimal.Decimal(3)]),
    "missing": pd.Series([pd.NA, pd.NaT, None], dtype=object),
    "nullable": pd.Series([2**63 + 1, None, 3], dtype="UInt64"),
    "nullable float": pd.Series([0.5, None, 3], dtype="Float32"),
    "nullable bool": pd.Series([True, None, False], dtype="boolean"),
    "category": pd.Series(pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True)),
    "bins": pd.cut(pd.Series([1, 5, 9]), 2),
    "moments": pd.Series(pd.to_datetime(["2026-01-01", None, "2026-01-03"])),
    "zoned": pd.Series(pd.date_range("2026-10-25", periods=3, freq="2h", tz="Europe/Paris")),
    "stamps as objects": pd.Series([pd.Timestamp(n, tz="UTC") for n in range(3)], dtype=object),
    "spans": pd.Series(pd.to_timedelta([1, None, 3], unit="s")),
    "periods": pd.Series(pd.period_range("2026-01", periods=3, freq="M")),
    "intervals": pd.Series(pd.interval_range(0, 3)),
    "sparse": pd.Series([0.5, np.nan, 1], dtype="Sparse[float]"),
}
INDEXES = {
    "range": pd.RangeIndex(9, 0, -3, name="step"),
    "repeated": pd.Index(["a", "a", "b"]),
    "tuples": pd.Index([(1, 2), (3, 4), (5, 6)], tupleize_cols=False),
    "levels": pd.MultiIndex.from_tuples([("a", 1), ("a", None), ("b", 2)], names=["x", ("y", 1)]),
    "days": pd.date_range("2026-01-01", periods=3, freq="B", tz="Asia/Tokyo"),
    **{name: pd.Index(COLUMNS[name]) for name in ("category", "spans", "periods", "intervals")},
}


@pytest.mark.parametrize("column", COLUMNS)
def test_a_series_of_any_dtype_arrives_equal(column):
    for sent in (COLUMNS[column].rename(("a", 1)), COLUMNS[column][:0], COLUMNS[column][::-2]):
        pd.testing.assert_series_equal(through(sent), sent, check_exact=True, check_index_type=True)
        pd.testing.assert_frame_equal(through(sent.to_frame()), sent.to_frame(), check_exact=True)


@pytest.mark.parametrize("index", INDEXES)
def test_a_frame_keeps_its_columns_its_index_and_its_attributes(index):
    table = pd.DataFrame(COLUMNS).set_axis(INDEXES[index])
    table.attrs["run"] = 7
    for sent in (table, table[["int", "float"]].T, table[[]], table[["int", "text", "int"]]):
        got = through(Report(sent)).table
        pd.testing.assert_frame_equal(got, sent, check_index_type=True, check_column_type=True)
        assert got.attrs == {"run": 7}


def test_a_received_frame_is_writable():
    for sent in (pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"a": [1], "b": ["x"]})):
        got = through(sent)
        got.loc[0, "a"] = 5
        assert (got.a[0], sent.a[0]) == (5, 1)


@pytest.mark.parametrize("column", ["zoned", "moments", "spans", "periods", "intervals", "missing"])
def test_a_cell_travels_by_itself(column):
    cells = list(COLUMNS[column])
    assert [(type(c), repr(c)) for c in through(cells)] == [(type(c), repr(c)) for c in cells]


def test_a_frequency_that_cannot_be_named_is_refused():
    days = pd.offsets.CustomBusinessDay(holidays=["2026-01-02"])
    with pytest.raises(EncodeError, match="has no name; set freq to None"):
        codec.encode(pd.date_range("2026-01-01", periods=3, freq=days))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (["category", real(np.array([9])), real(pd.Index([1])), False], "codes need to be"),
        (
            ["zoned", real(np.array([0], "M8[s]")), "dateutil//etc/localtime"],
            "expected a time zone",
        ),
        (["named", [0], "datetime64[s, dateutil//etc/localtime]"], "names a file"),
    ],
)
def test_a_forged_column_is_refused(data, reason):
    with pytest.raises(DecodeError, match=reason):
        codec.decode(frame(instance("pandas.Index", {"name": None, "data": data})))
