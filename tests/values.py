"""Values of every kind, and the assertion that two are the same."""

import array
import collections
import datetime
import decimal
import fractions
import http
import importlib.util
import pathlib
import types
import uuid

import numpy as np
import PIL.Image
import pytest
from hypothesis import strategies as st

from dev.oracle import describe

# The tests also run on a Python that is too new for our release of PyTorch.
torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
needs_torch = pytest.mark.skipif(torch is None, reason="it needs PyTorch")


def assert_same(actual, expected):
    assert describe(actual) == describe(expected)


any_text = st.text(st.characters(), max_size=40) | st.text(st.characters(max_codepoint=127))
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(),
    any_text,
    st.just("lone \ud800 surrogate"),
    st.binary(),
)
keys = st.recursive(
    scalars.filter(lambda value: value == value),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
token_arrays = st.lists(st.integers(0, 2**40), max_size=8).map(lambda ids: array.array("q", ids))
standard_objects = st.one_of(
    st.complex_numbers(),
    st.binary().map(bytearray),
    token_arrays,
    st.datetimes(timezones=st.none() | st.just(datetime.timezone.utc)),
    st.dates(),
    st.timedeltas(),
    st.uuids(),
    st.sampled_from(http.HTTPStatus),
    st.sampled_from(
        [
            decimal.Decimal("1.10"),
            pathlib.PurePosixPath("/a/b"),
            uuid.UUID(int=7),
            range(1, 9, 2),
            slice(1, None),
            collections.deque([1, (2,)], maxlen=3),
            collections.Counter("aab"),
            collections.OrderedDict(b=1, a=2),
            collections.defaultdict(list, a=[1]),
        ]
    ),
)
anything = st.recursive(
    scalars | standard_objects,
    lambda inner: st.one_of(
        st.lists(inner, max_size=5),
        st.lists(inner, max_size=5).map(tuple),
        st.sets(keys, max_size=4),
        st.frozensets(keys, max_size=4),
        st.dictionaries(keys, inner, max_size=4),
    ),
    max_leaves=12,
)


# Values at the edges of the limits. Some of them are past one, and cannot be encoded.


LAYERS = {
    "list": lambda value: [value],
    "tuple": lambda value: (value,),
    "dict": lambda value: {"k": value},
    "shared": lambda value: [value, value] if type(value) is not list else [value],
    "object": lambda value: types.SimpleNamespace(a=value),
    "table": lambda value: [types.SimpleNamespace(a=value), types.SimpleNamespace()],
    "deque": lambda value: collections.deque([value]),
}


def nest(value, layers):
    for layer in layers:
        value = LAYERS[layer](value)
    return value


def doubled(times):
    value = (0,)
    for _ in range(times):
        value = (value, value)
    return value


def near(limit):
    return st.integers(max(limit - 2, 0), limit + 2)


def _records(size):
    return np.array([(1, b"a"), ([2], b"b")], [("o", "O"), ("s", f"S{size - 8}")])


def _padded(size):
    dtype = np.dtype({"names": ["o"], "formats": ["O"], "itemsize": size + 8})
    return np.array([(1,)], dtype)


def _with_attribute(name):
    tensor = torch.ones(2)
    vars(tensor)[name] = 1
    return tensor


def _sparse(index, length):
    return torch.sparse_coo_tensor([[index]], [1.0], [length], check_invariants=False)


small_edge_leaves = st.one_of(
    st.sampled_from([0, "", [], (), {}, set(), frozenset(), 2**64, b"", bytearray()]),
    near(4096).map(lambda size: decimal.Decimal("1" * size)),
    near(4096).map(lambda size: pathlib.PurePosixPath("a" * size)),
    near(4096).map(lambda bits: range(1 << bits - 1)),
    near(4096).map(lambda bits: fractions.Fraction(1, 1 << bits - 1)),
    near(4096).map(_records),
    near(4096).map(_padded),
    near(1024).map(lambda height: PIL.Image.new("L", (0, height))),
    near(64).map(lambda dimensions: torch.ones([1] * dimensions)),
    near(64).map(lambda dimensions: torch.ones([1] * dimensions, requires_grad=True)),
    near(64).map(lambda dimensions: torch.empty([1] * dimensions, device="meta")),
    st.sampled_from(["shape", "sum", "note"]).map(_with_attribute),
    st.builds(np.ndarray, st.sampled_from([0, 3, (2, 0)]), st.sampled_from(["V0", "S0", "U0", []])),
    st.sampled_from([slice(range(3)), np.void(b""), np.floating, [http.HTTPStatus] * 2]),
    token_arrays,
)
# Also those that are huge if they are spelled out, as a stock frame or a comparison would.
edge_leaves = st.one_of(
    small_edge_leaves,
    near(2**29).map(lambda length: torch.ones(1).expand(length)),
    st.builds(_sparse, st.sampled_from([0, -1, 2**30]), near(2**29)),
    st.integers(20, 25).map(doubled),
)


def at_the_limits(max_depth, leaves=edge_leaves):
    """Such a value alone, or under containers of all kinds that come to about `max_depth`."""
    mixed = st.lists(st.sampled_from(sorted(LAYERS)), max_size=4)
    padding = st.just(0) | st.integers(max(max_depth - 10, 0), max_depth + 1)
    return st.builds(
        lambda leaf, layers, count: nest(leaf, [*layers, *["list"] * count]), leaves, mixed, padding
    )
