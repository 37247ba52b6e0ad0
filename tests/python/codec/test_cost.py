"""A frame cannot ask for much more time or memory than its size warrants."""

import collections
import decimal
import pickle
import time
import tracemalloc
from typing import Any

import msgspec
import numpy as np
import pytest
import torch

from tests import forged
from tests.forged import Calls, form, frame, instance, pickled, real
from tests.python.codec.workload import batch, make_codec
from tests.resources import UNDER_ASAN, in_child
from tokenwire import Codec, DecodeError, EncodeError, PickleWrapper

codec = Codec(Any)
HUGE = range(2**31)
EXPANDS = "shared references expand past the limit"


def doubled(kind=tuple):
    value = kind()
    for _ in range(60):
        value = kind((value, value))
    return value


def doubled_form(wrap=lambda value: value):
    """Each level is defined once, and passed through `wrap`."""
    levels = [form(forged.SHARED, 0, form(forged.TUPLE))]
    for n in range(60):
        pair = form(forged.TUPLE, form(forged.REF, n), form(forged.REF, n))
        levels.append(wrap(form(forged.SHARED, n + 1, pair)))
    return frame(levels)


def as_key(value):
    return msgspec.Raw(b"\x81" + msgspec.msgpack.encode(value) + b"\xc0")


def doubled_pickle(before, after):
    return pickled(b"\x80\x04" + before + pickle.dumps(doubled(), 3)[2:-1] + after + b".")


def big_number_hashed_often():
    number = form(forged.SHARED, 0, form(forged.BIGINT, b"\x01" * 500_000))
    return frame([number, form(forged.SET, *[form(forged.REF, 0)] * 100_000)])


def text_parsed_often():
    number = instance("decimal.Decimal", {"call": [form(forged.REF, 0)]})
    return frame([form(forged.SHARED, 0, "1" * 500_000), *[number] * 10_000])


def tensor(**state):
    state = {"requires_grad": False, "attributes": {}, "data": real(torch.ones(1))} | state
    return frame(instance("torch.Tensor", state))


def sparse(shape, count=1):
    indices = torch.zeros(len(shape), 1, dtype=torch.int64).expand(-1, count)
    return tensor(shape=shape, indices=real(indices), data=real(torch.ones(1).expand(count)))


def strided(shape):
    rebuild, (storage, *_) = torch.ones(1).__reduce_ex__(4)
    return pickled(Calls(rebuild, storage, 0, shape, (0,) * len(shape), False, {}))


def objects(shape, dtype, items):
    return frame(instance("numpy.ndarray", [real(shape), real(np.dtype(dtype)), real(items)]))


def call(name, *args):
    return frame(instance(name, {"call": real(list(args))}))


def image(size, palette=None):
    return frame(instance("PIL.Image.Image", real([{}, "P", size, palette, b"\0"])))


CASES = {
    # Lengths
    "a list's length": (lambda: b"\xdd\xff\xff\xff\xff", "cut short"),
    "a dict's length": (lambda: b"\xdf\xff\xff\xff\xff", "cut short"),
    "a string's length": (lambda: b"\xdb\xff\xff\xff\xff", "cut short"),
    "lengths that each fit": (lambda: b"\xdd\x00\x80\x00\x00" * 250 + bytes(1 << 23), "cut short"),
    "a pickle's length": (lambda: pickled(b"\x80\x05\x96" + b"\x7f" * 8), "cut short"),
    "a pickle's memo index": (lambda: pickled(b"\x80\x02Nr\xff\xff\xff\x7f."), "out of sequence"),
    # Depth
    "nested lists": (lambda: b"\x91" * 1_000_000, "nest deeper|cut short"),
    "nested keys": (lambda: forged.HEADER + b"\x92\xd4T\x02" * 100_000 + b"\0", "nest deeper"),
    "a nested pickle": (lambda: pickled(b"\x80\x02N" + b"\x85" * 1_000_000 + b"."), "nests deeper"),
    "a nested dtype": (
        lambda: frame(form(forged.NDARRAY, [0], "[" * 100_000, b"")),
        "dtype|[rR]ecursion",
    ),
    # Cycles
    "a cycle": (lambda: frame(form(forged.SHARED, 1, [form(forged.REF, 1)])), "before its end"),
    "a pickled cycle": (lambda: pickled(b"\x80\x02]q\x00h\x00a."), "has a cycle"),
    # Doubling
    "references": (doubled_form, EXPANDS),
    "references as keys": (lambda: doubled_form(as_key), EXPANDS),
    "references as members": (lambda: doubled_form(lambda v: form(forged.SET, v)), EXPANDS),
    "a big number, hashed often": (big_number_hashed_often, EXPANDS),
    "a pickle that doubles": (lambda: pickled(doubled(list)), EXPANDS),
    "a pickled key": (lambda: doubled_pickle(b"}", b"Ns"), EXPANDS),
    "a pickled member": (lambda: doubled_pickle(b"(", pickle.FROZENSET), EXPANDS),
    "a pickle in a tensor": (
        lambda: pickled(Calls(torch.storage._load_from_bytes, pickle.dumps(doubled()))),
        "more than plain data",
    ),
    # Shapes
    "a tensor's shape": (lambda: frame(form(forged.TENSOR, [2**32] * 2, "int8", b"")), "overflow"),
    "an ndarray's shape": (
        lambda: frame(form(forged.NDARRAY, [2**32] * 2, "|u1", b"")),
        "overflow",
    ),
    "an expanded tensor": (lambda: tensor(shape=[2**40]), "expands past the limit of 2147483648"),
    "one that overflows": (lambda: tensor(shape=[2**32] * 2), "expands past the limit"),
    "a pickled one": (lambda: strided((2**20, 2**20)), "expands past the limit"),
    "a sparse tensor": (lambda: sparse([2**32] * 2), "expands past the limit"),
    "sparse views": (lambda: sparse([1], 2**27), "cannot be made of expanded views"),
    "a range for a shape": (lambda: tensor(shape=real(HUGE)), "expected a shape, got range"),
    "objects' shape": (lambda: objects([2**32] * 2, object, []), "do not fit its shape"),
    "objects' dimensions": (lambda: objects([2**62] * 200_000, object, []), "64 dimensions"),
    "a range for objects' shape": (lambda: objects(HUGE, object, []), "expected a shape"),
    "wide strings": (lambda: objects([500_000], "S4096", [0] * 500_000), "expected ndarray"),
    "wide records": (lambda: objects([500_000], "O,S4000", [0] * 500_000), "expected tuple"),
    "too many records": (
        lambda: objects([600_000], "O,S4000", [(0, b"")] * 600_000),
        "expands past the limit",
    ),
    "a range in a record": (lambda: objects([1], "O,(2,)i8", [(0, HUGE)]), "expected ndarray"),
    "a pickled ndarray's shape": (
        lambda: pickled(Calls(np._core.numeric._frombuffer, b"", np.dtype("u1"), HUGE, "C")),
        "expected a shape",
    ),
    "a pickled dtype's state": (lambda: pickled(Calls(np.dtype, "u1", state=HUGE)), "got range"),
    "an image's size": (lambda: image((2**16, 2**16)), "too few for an image"),
    "an image's palette": (lambda: image((1, 1), 2**31), "got int"),
    # Constructors
    "a deque of a range": (lambda: call("collections.deque", HUGE), "made of a range"),
    "a range among pairs": (lambda: call("collections.OrderedDict", [HUGE]), "made of a list"),
    "the same, pickled": (lambda: pickled(Calls(collections.OrderedDict, [HUGE])), "of a list"),
    "a Counter of a view": (
        lambda: call("collections.Counter", torch.ones(1).expand(2**28)),
        "made of a Tensor",
    ),
    "a power of ten": (lambda: frame(instance("fractions.Fraction", ["1e999999999", None])), "str"),
    "long division": (lambda: call("builtins.range", 0, 1 << 2**23, (1 << 2**22) - 1), "4096"),
    "a text parsed often": (text_parsed_often, "limited to 4096 characters"),
    "a long decimal": (lambda: pickled(Calls(decimal.Decimal, 1 << 2**23)), "made of a int"),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_within_a_second_and_a_gibibyte(case):
    make, reason = CASES[case]

    def refuse():
        data = make()
        start = time.thread_time()
        with pytest.raises(DecodeError, match=reason):
            codec.decode(data)
        return time.thread_time() - start

    seconds = in_child(refuse, cpu_seconds=5)
    print(f"{case}: {seconds:.3f} s")
    assert seconds < 1 or UNDER_ASAN  # where the child's limit of five still holds


@pytest.mark.parametrize(
    "value",
    [
        lambda: torch.ones(1, requires_grad=True).expand(2**40),
        lambda: torch.sparse_coo_tensor([[0]], [1.0], [2**40], check_invariants=True),
    ],
    ids=["expanded", "sparse"],
)
def test_the_sender_refuses_a_shape_that_the_receiver_would(value):
    with pytest.raises(EncodeError, match="expands past the limit of 2147483648"):
        codec.encode(value())


def cost(action):
    """The least CPU time of a few runs, and the peak of Python's memory."""
    times = []
    for _ in range(5):
        start = time.thread_time()
        action()
        times.append(time.thread_time() - start)
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


ROUTES = {
    "frame": lambda message: message,
    "shared": lambda message: [message.tokens, message.tokens[::-1]],
    "pickle": lambda message: PickleWrapper(pickle.dumps([message.extra[:3], message.named])),
}


@pytest.mark.parametrize("route", ROUTES)
def test_ten_times_the_rows_take_about_ten_times_the_time_and_memory(route):
    own = make_codec()

    def measure():
        usual, large = (ROUTES[route](batch(rows)) for rows in (256, 2560))
        base = cost(lambda: own.decode(own.encode(usual)))
        grown = cost(lambda: own.decode(own.encode(large)))
        return grown[0] / base[0], grown[1] / base[1]

    time_ratio, memory_ratio = in_child(measure)
    print(f"{route}: time x{time_ratio:.1f}, memory x{memory_ratio:.1f}")
    assert time_ratio < 40  # quadratic work would be 100
    assert memory_ratio < 15
