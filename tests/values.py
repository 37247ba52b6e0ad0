"""Values of every kind, and the assertion that two are the same."""

import array
import collections
import datetime
import decimal
import http
import pathlib
import uuid

from hypothesis import strategies as st

from dev.oracle import describe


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
