"""Our reader against CPython's, on what CPython's two picklers write in protocols 2 to 5."""

import array
import collections
import dataclasses
import enum
import io
import pickle
import pickletools
import types
import typing
from typing import Any

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.oracle import describe
from tests.values import anything, assert_same, keys
from tokenwire import Codec, DecodeError, PickleWrapper, unwrap_from_pickle

PROTOCOLS = range(2, 6)


@dataclasses.dataclass
class Plain:
    value: Any


@dataclasses.dataclass(slots=True)
class Slotted:
    value: Any

    def __eq__(self, other):
        return describe(self.value) == describe(other.value)

    __hash__ = None


class Stateful(Plain):
    def __getstate__(self):
        return [self.value]

    def __setstate__(self, state):
        self.value, self.restored = state[0], True


class Reduced(Plain):
    def __reduce__(self):
        return Reduced, (None,), {"value": self.value}


class Pair(typing.NamedTuple):
    first: Any
    second: Any


class Positional(msgspec.Struct):
    value: Any


class Keyword(msgspec.Struct, kw_only=True):
    value: Any


class Items(list):
    pass


class Table(dict):
    pass


class Level(enum.IntEnum):
    LOW = 1


HOLDERS = [Plain, Slotted, Stateful, Reduced, Positional]
codec = Codec(Any, allow=[*HOLDERS, Pair, Keyword, Items, Table, Level])
WRAPPERS = [
    *(lambda a, b, cls=cls: cls([a, b]) for cls in HOLDERS),
    lambda a, b: [a, b],
    lambda a, b: (a, b, a, b),
    lambda a, b: {"a": a, 2: b},
    lambda a, b: Pair([a], [b]),
    lambda a, b: Keyword(value=(a, b)),
    lambda a, b: Items([a, b]),
    lambda a, b: Table(a=a, b=b),
    lambda a, b: collections.OrderedDict(a=a, b=b),
    lambda a, b: types.SimpleNamespace(a=a, b=b),
]


@st.composite
def graphs(draw):
    """Values, and then containers of any of those before, so that many are shared."""
    classes = st.sampled_from([Level.LOW, int, str, bytes, Plain])
    values = draw(st.lists(anything | keys | classes, min_size=1, max_size=3))
    for wrap in draw(st.lists(st.sampled_from(WRAPPERS), max_size=5)):
        index = st.integers(0, len(values) - 1)
        values.append(wrap(values[draw(index)], values[draw(index)]))
    return values


def sharing(value, seen):
    """For each mutable object on the way down, the number that it got when it was first met."""
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, types.SimpleNamespace):
        parts = list(vars(value).values())
    elif isinstance(value, (*HOLDERS, Keyword)):
        parts = [value.value]
    elif isinstance(value, set | bytearray | array.array):
        parts = []
    else:
        return None
    number = None if type(value) is tuple else seen.setdefault(id(value), len(seen))
    return number, [sharing(part, seen) for part in parts]


def assert_read_alike(data):
    ours, theirs = unwrap_from_pickle(PickleWrapper(data), codec=codec), pickle.loads(data)
    assert_same(ours, theirs)
    assert sharing(ours, {}) == sharing(theirs, {})


@pytest.mark.parametrize("examples", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_pickle_reads_as_cpython_reads_it(examples):
    @settings(max_examples=examples)
    @given(graphs())
    def compare(value):
        for protocol in PROTOCOLS:
            assert_read_alike(pickle.dumps(value, protocol))
            assert_read_alike(pickle._dumps(value, protocol))  # the pickler in Python

    compare()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_size_of_an_opcode_reads_alike(protocol):
    numbers = [
        sign * 2**bits + step
        for bits in (8, 16, 31, 32, 63, 64, 2040, 2048)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    texts = [unit * n for unit in ("é", b"\xff", bytearray(1)) for n in (0, 255, 256, 70_000)]
    rows = [[n] for n in range(1001)]  # more than a batch, and than a one-byte memo index
    value = [numbers, texts, rows, rows[::-1], dict(enumerate(rows)), set(range(1001))]
    data = pickle.dumps(value, protocol)
    assert_read_alike(data)
    assert_read_alike(pickletools.optimize(data))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_pickles_of_one_pickler_share_its_memo(protocol):
    file, row = io.BytesIO(), [1]
    pickler = pickle.Pickler(file, protocol)
    for value in ([row], (row, row)):
        pickler.dump(value)
    first, second = codec._callbacks.load_pickles([file.getvalue(), b""], "a test")
    assert first[0] is second[0] is second[1]


@pytest.mark.parametrize("value", [frozenset, [bytearray], {"f": getattr}, array.array], ids=repr)
def test_a_name_that_only_has_a_stand_in_is_refused_as_a_value(value):
    with pytest.raises(
        DecodeError, match=r"refused a pickle that needs builtins|cannot travel as a value"
    ):
        unwrap_from_pickle(PickleWrapper(pickle.dumps(value)))
