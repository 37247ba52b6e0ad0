"""Keys that would take quadratic time to store are refused, and no others."""

import collections
import dataclasses
import decimal
import pickle
import uuid
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar

import msgspec
import pytest

from tests import forged
from tokenwire import Codec, DecodeError, EncodeError, Message

codec = Codec(Any)
# One hash for all, in 64 bits for each number.
PRIME = 2**61 - 1
EQUAL = [tuple(PRIME * (n >> shift & 7) for shift in (0, 3, 6, 9)) for n in range(4096)]


def one_path(count):
    """Distinct hashes, which fill the path through a dict that those after them must walk."""
    mask, keys, at = 2**15 - 1, [], 0
    for _ in range(count // 2):
        keys.append(at := (5 * at + 1) & mask)
    filled, candidate = set(keys), mask
    while len(keys) < count:
        perturb = candidate = candidate + 1
        at, is_on_path = candidate & mask, True
        while perturb and (is_on_path := at in filled):
            perturb >>= 5
            at = (5 * at + 1 + perturb) & mask
        keys += [candidate] * (is_on_path and at in filled)
    return keys


def as_map(keys):
    pairs = b"".join(msgspec.msgpack.encode(key) + b"\xc0" for key in keys)
    return b"\xde" + len(keys).to_bytes(2, "big") + pairs


def as_pickle(opening, keys, closing):
    items = b"".join(pickle.dumps(key, 2)[2:-1] for key in keys)
    return forged.pickled(b"\x80\x04" + opening + pickle.MARK + items + closing + pickle.STOP)


BIG = [PRIME * n for n in range(20_000)]
FRAMES = {
    "set": lambda: forged.frame(forged.form(forged.SET, *map(forged.real, BIG))),
    "stock map": lambda: as_map(EQUAL),
    "distinct hashes": lambda: forged.HEADER + as_map(one_path(20_000)),
    "pickled set": lambda: as_pickle(pickle.EMPTY_SET, BIG, pickle.ADDITEMS),
    "pickled dict": lambda: as_pickle(pickle.EMPTY_DICT, sorted(BIG * 2), pickle.SETITEMS),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_receiver_refuses_keys_that_collide(name):
    with pytest.raises(DecodeError, match="keys collide"):
        codec.decode(FRAMES[name]())


@pytest.mark.parametrize("annotation", [set[tuple[int, ...]], Sequence[frozenset[tuple[int, ...]]]])
def test_so_it_does_in_msgspecs_frames(annotation):
    cls = msgspec.defstruct("M", [("value", annotation)], bases=(Message,))
    frame = msgspec.msgpack.encode(["M", EQUAL if annotation.__origin__ is set else [EQUAL]])
    with pytest.raises(DecodeError, match=r"M\.value: .* keys collide"):
        Codec(cls).decode(frame)


T = TypeVar("T")


class Box(msgspec.Struct, Generic[T]):
    item: T


class Key(msgspec.Struct, frozen=True):
    id: uuid.UUID


@dataclasses.dataclass(frozen=True)
class Frozen:
    id: uuid.UUID


class Named(NamedTuple):
    id: uuid.UUID


def as_id(number):
    return uuid.UUID(int=number)


# Keys whose hashes are not those of what a frame has for them, each made of a number.
KEYS = {
    uuid.UUID: as_id,
    uuid.UUID | None: as_id,
    Annotated[decimal.Decimal, msgspec.Meta(title="price")]: decimal.Decimal,
    tuple[uuid.UUID, Any]: lambda n: (as_id(n), (1,)),
    tuple[uuid.UUID, ...]: lambda n: (as_id(n),),
    frozenset[uuid.UUID]: lambda n: frozenset([as_id(n)]),
    Key: lambda n: Key(as_id(n)),
    Frozen: lambda n: Frozen(as_id(n)),
    Named: lambda n: Named(as_id(n)),
}
# The annotations that msgspec reads for us, each with a value that holds some keys.
HANDED_OVER = {
    "generic": lambda key, keys: (Box[set[key]], Box(keys)),
    "dict": lambda key, keys: (Box[dict[key, None]], Box(msgspec.Raw(as_map(keys)))),
    "mapping": lambda key, keys: (Sequence[Mapping[key, None]], [msgspec.Raw(as_map(keys))]),
    "nested": lambda key, keys: (Box[set[frozenset[key]]], Box([keys, *[[]] * 200])),
    "typed dict": lambda key, keys: (TypedDict("D", {"k": frozenset[key]}), {"k": keys}),
    "named tuple": lambda key, keys: (NamedTuple("N", [("k", set[key])]), [keys]),
}


def handed_over(place, key, numbers, last=()):
    annotation, value = HANDED_OVER[place](key, [*map(KEYS[key], numbers), *last])
    cls = msgspec.defstruct("M", [("value", annotation)], bases=(Message,))
    return cls, msgspec.msgpack.encode(cls(value))


@pytest.mark.parametrize("place", HANDED_OVER)
@pytest.mark.parametrize("key", KEYS, ids=lambda key: str(key)[-30:])
def test_keys_that_msgspec_would_make_are_refused_only_if_they_collide(place, key):
    cls, frame = handed_over(place, key, BIG[:500])
    with pytest.raises(DecodeError, match=r"M\.value: .* 500 keys collide"):
        Codec(cls).decode(frame)

    cls, frame = handed_over(place, key, range(500))
    assert Codec(cls).decode(frame) == msgspec.msgpack.decode(frame, type=cls)


def test_a_bad_key_at_the_end_does_not_hide_those_before_it():
    cls, frame = handed_over("generic", uuid.UUID, BIG[:500], last=["no id"])
    with pytest.raises(DecodeError, match="keys collide"):
        Codec(cls).decode(frame)
    with pytest.raises(DecodeError, match="keys collide"):
        codec.decode(forged.frame(forged.form(forged.SET, *map(forged.real, BIG[:500]), [])))


@pytest.mark.parametrize("annotation", [list, list[object], list[dict]])
def test_an_undeclared_dict_within_them_is_checked_too(annotation):
    frame = msgspec.msgpack.encode(Box([msgspec.Raw(as_map(EQUAL))]))
    with pytest.raises(DecodeError, match="keys collide"):
        codec.decode(frame, type=Box[annotation])


def test_a_list_that_becomes_no_set_may_hold_anything():
    frame = msgspec.msgpack.encode(Box(EQUAL))
    assert codec.decode(frame, type=Box[list[tuple]]) == Box(EQUAL)


class Tags(frozenset):
    pass


class Ordered(collections.OrderedDict):
    pass


@pytest.mark.parametrize(
    ("cls", "items"), [(Tags, BIG[:500]), (Ordered, [(n, None) for n in BIG[:500]])]
)
def test_the_constructor_of_a_subclass_is_not_given_keys_that_collide(cls, items):
    allowing = Codec(Any, allow=[cls])
    call = forged.instance(f"{__name__}.{cls.__name__}", {"call": [forged.real(items)]})
    for frame in (forged.frame(call), forged.pickled(forged.Calls(cls, items))):
        with pytest.raises(DecodeError, match="keys collide"):
            allowing.decode(frame)
    assert allowing.decode(allowing.encode(cls(items[:100]))) == cls(items[:100])


@pytest.mark.parametrize("make", [set, frozenset, dict.fromkeys, collections.Counter])
def test_a_sender_refuses_them_too(make):
    with pytest.raises(EncodeError, match="keys collide"):
        codec.encode(make(BIG[:1000]))


@pytest.mark.parametrize(
    "key",
    [
        lambda n: n,
        lambda n: n << 16,
        lambda n: n << 46,
        lambda n: n / 1024,
        lambda n: (n // 99, n % 99),
    ],
)
def test_regular_keys_are_not_taken_for_colliding(key):
    keys = [key(n) for n in range(30_000)]
    value = [set(keys), dict.fromkeys(keys)]
    assert codec.decode(codec.encode(value)) == value


def test_a_set_may_be_sent_with_repeats():
    assert codec.decode(forged.frame(forged.form(forged.SET, *[1, 2] * 5000))) == {1, 2}
