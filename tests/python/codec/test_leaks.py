"""Memory and reference counts, over many round trips and when an allocation fails."""

import array
import collections
import contextlib
import enum
import functools
import pickle
from typing import Any

import msgspec
import numpy as np
import pytest
import torch

from tests.python.codec.workload import Row, Span, batch, make_codec
from tests.resources import (
    assert_failed_allocations_leak_nothing,
    assert_flat,
    in_child,
    parts_of,
)
from tokenwire import Codec, DecodeError, EncodeError, Message, PickleWrapper, unwrap_from_pickle

codec, spans_codec = make_codec(), Codec(list[Span])
SENT = batch()
FRAME = codec.encode(SENT)
SPANS = [Span(1000, 0.5, "label"), Span(2000, 1.5)]
STOCK_FRAME = msgspec.msgpack.encode([[1000, 0.5, "label"], [2000, 1.5]])
PICKLED = PickleWrapper(pickle.dumps(SENT.extra[:3]))
LARGE = [["text"] * 20_000, array.array("q", range(1000))]  # past the encoder's room on the stack
TYPED = msgspec.structs.replace(SENT, legacy=None, extra=[SENT.named, SENT.named, (2**70,)])
TYPED_FRAME = codec.encode(TYPED)
UNSENDABLE = [
    msgspec.structs.replace(SENT, **{name: value})
    for name, value in {
        "spans": [*SENT.spans, Span(1, "not a float")],
        "tokens": [[1, 2, None]],
        "named": {"k": [0.5], 1: []},
        "extra": [SENT.extra, object()],
    }.items()
]


def round_trips_and_errors(i):
    codec.decode(codec.encode(TYPED))
    with contextlib.suppress(DecodeError):
        codec.decode(TYPED_FRAME[: i % len(TYPED_FRAME)])
    with contextlib.suppress(EncodeError):
        codec.encode(UNSENDABLE[i % 3])
    spans_codec.decode(STOCK_FRAME)


def callbacks_and_pickles(i):
    codec.decode(codec.encode(SENT))
    with contextlib.suppress(DecodeError):
        codec.decode(FRAME[: i % len(FRAME)])
    with contextlib.suppress(EncodeError):
        codec.encode(UNSENDABLE[3])
    with contextlib.suppress(DecodeError):
        whole = PickleWrapper(PICKLED.data[: i % len(PICKLED.data)]) if i % 9 else PICKLED
        unwrap_from_pickle(whole, codec=codec)


@pytest.mark.parametrize(
    ("action", "times"),
    [
        (round_trips_and_errors, 3000),
        (callbacks_and_pickles, 1000),
        pytest.param(round_trips_and_errors, 1_000_000, marks=pytest.mark.slow),
        pytest.param(callbacks_and_pickles, 30_000, marks=pytest.mark.slow),
    ],
)
def test_round_trips_and_errors_leave_memory_and_reference_counts_flat(action, times):
    watched = parts_of([SENT, TYPED, UNSENDABLE, FRAME, TYPED_FRAME, STOCK_FRAME, PICKLED])
    growth = in_child(lambda: assert_flat(action, times, watched), cpu_seconds=900)
    print("growth in blocks and in bytes:", growth)


def version(order):
    stop = enum.Flag("Stop", ["EOS", "ABORT"][::order])
    span = collections.namedtuple("Span", ["start", "end"][::order])
    fields = [("stop", stop), ("span", span), ("either", list[int] | list[str]), ("held", Any)]
    fields.append((f"only_{order + 1}", Any, None))
    cls = msgspec.defstruct("Job", fields[::order], bases=(Message,), kw_only=True)
    shared = [stop.EOS, dict.fromkeys(range(1000, 1200), 0.5)]
    sent = cls(stop=stop(3), span=span(300, 400), either=["a"], held=shared)
    setattr(sent, f"only_{order + 1}", [shared])
    return Codec(cls), sent


def test_other_layouts_and_small_messages_leave_memory_and_reference_counts_flat():
    (sender, sent), (receiver, ours) = version(1), version(-1)
    small = msgspec.defstruct("Small", [("a", dict[str, Any]), ("b", list[Span])], bases=(Message,))
    own, message = Codec(small), small({"ké": [0.5, {"k": -300}]}, SPANS)
    frames = sender.encode(sent), own.encode(message)

    def round_trips_and_errors(i):
        receiver.decode(sender.encode(sent))
        own.decode(own.encode(message))
        for reader, frame in zip((receiver, own), frames, strict=True):
            with contextlib.suppress(DecodeError):
                reader.decode(frame[: 7 * i % len(frame)])

    in_child(lambda: assert_flat(round_trips_and_errors, 1000, parts_of([sent, ours, message])))


def test_buffers_leave_memory_and_reference_counts_flat():
    sent = [np.arange(3), torch.ones(2), np.array([None]), np.float32(1), LARGE[1], bytes(40_000)]
    frame = codec.encode(sent)

    def round_trip_and_error(i):
        codec.decode(codec.encode(sent))
        with contextlib.suppress(DecodeError):
            codec.decode(frame[: i % 300])

    in_child(lambda: assert_flat(round_trip_and_error, 1000, [*sent, *map(type, sent)]))


@pytest.mark.parametrize("leaked", [object, lambda: SENT.spans[0]], ids=["memory", "a reference"])
def test_the_measure_notices_a_leak(leaked):
    kept = [None] * 600

    def leak(_):
        kept[kept.index(None)] = leaked()

    with pytest.raises(pytest.fail.Exception, match="AssertionError"):
        in_child(lambda: assert_flat(leak, 100, parts_of(SENT)))


# CPython 3.11 itself leaks or crashes if an allocation fails in bytearray(), list(tuple) or
# dict.items(), so these use none. No Python frame stands between a test and the codec core.
lean = make_codec()
lean.register(Row, vars, lambda state: Row(**state))
encode, decode = lean._core.encode, lean._core.decode
PLAIN = ({(1, 2): frozenset({300}), "k": {b"bytes"}}, 2**70, 2**63, "lone \ud800", 0.5)
LEAN = msgspec.structs.replace(SENT, extra=[*SENT.extra[:2], PLAIN, SENT.ids, SENT.either[0]])
ACTIONS = {
    "encode": (encode, LEAN, LEAN),
    "decode": (decode, encode(LEAN), LEAN),
    "encode a large frame": (encode, LARGE, LARGE),
    "decode a stock frame": (spans_codec._core.decode, STOCK_FRAME, SPANS),
    "read a pickle": (decode, encode(PickleWrapper(pickle.dumps(PLAIN))), PLAIN),
    "refuse a value": (encode, UNSENDABLE[0], EncodeError),
    "refuse a frame": (decode, encode(LEAN)[:-3], DecodeError),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_an_allocation_that_fails_at_any_point_raises_and_leaks_nothing(name):
    function, argument, expected = ACTIONS[name]

    def check(result):
        result = decode(result) if type(result) is bytes else result
        assert (type(result) if isinstance(expected, type) else result) == expected

    action, watched = functools.partial(function, argument), parts_of([argument, expected])
    print("failures:", assert_failed_allocations_leak_nothing(action, check, watched))


def test_a_pickle_that_is_too_large_for_memory_raises():
    wrapper = PickleWrapper(pickle.dumps([None] * 4_000_000))

    def read():
        with pytest.raises(MemoryError):
            unwrap_from_pickle(wrapper)
        return unwrap_from_pickle(PICKLED, codec=codec)

    assert in_child(read, memory=16 << 20) == SENT.extra[:3]
