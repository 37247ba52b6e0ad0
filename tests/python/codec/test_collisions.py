"""Keys that would take quadratic time to store are refused, and no others."""

import collections
import pickle
from collections.abc import Sequence
from typing import Any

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
