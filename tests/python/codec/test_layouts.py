"""Two services whose classes differ: what is matched by name, and what the errors say."""

import dataclasses
import enum
import sys
import types
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pytest

from tests.forged import without_layout
from tokenwire import Codec, DecodeError, Message


def job(*fields, **options):
    return msgspec.defstruct("Job", fields, bases=(Message,), kw_only=True, **options)


def deliver(message, receiver, *, also=(), **options):
    return Codec(receiver, **options).decode(Codec([type(message), *also]).encode(message))


def test_fields_are_matched_by_name_and_defaults_fill_the_rest():
    old = job(("a", int), ("gone", dict[str, set[int]]), ("b", str))
    new = job(("b", str), ("added", list[int], msgspec.field(default_factory=list)), ("a", int))
    got = deliver(old(a=1, gone={"k": {2}}, b="x"), new)
    assert got == new(b="x", added=[], a=1)
    assert got.added is not deliver(old(a=1, gone={}, b="x"), new).added


@pytest.mark.parametrize(
    ("theirs", "value", "ours", "message"),
    [
        (int | None, None, int, "Job.a: expected int, got None"),
        (list[int], [1], set[int], r"Job.a: expected set\[int\], got list"),
        (list[int | str], [1, "x"], list[int], r"Job.a\[1\]: expected int, got str 'x'"),
        (int, 1, enum.Enum("Stop", "EOS"), "Job.a: expected Stop, got int 1"),
        (set[int], {-1}, Annotated[Any, msgspec.Meta(min_length=2)], "Job.a: "),
    ],
)
def test_a_value_that_does_not_fit_is_named_unless_the_receiver_is_lenient(
    theirs, value, ours, message
):
    sent, receiver = job(("a", theirs))(a=value), job(("a", ours))
    with pytest.raises(DecodeError, match=message):
        deliver(sent, receiver)
    got = deliver(sent, receiver, strict=False).a
    assert (got, type(got)) == (value, type(value))


def test_a_missing_and_a_forbidden_field_are_named():
    sent = job(("a", int), ("b", int))(a=1, b=2)
    with pytest.raises(DecodeError, match="the sender's Job lacks the required field 'c'"):
        deliver(sent, job(("a", int), ("c", int)))
    with pytest.raises(DecodeError, match="our Job forbids the unknown field 'b'"):
        deliver(sent, job(("a", int), forbid_unknown_fields=True))


@pytest.mark.parametrize("place", [lambda e: e, lambda e: e | int, lambda e: Any])
@pytest.mark.parametrize("value_of", [int, str, lambda n: (n, 0.5), lambda n: 2**70 + n])
def test_an_enums_members_are_matched_by_name(place, value_of):
    def stop(names):
        return enum.Enum("Stop", {name: value_of(n) for n, name in enumerate(names.split())})

    old, new = stop("EOS ABORT GONE"), stop("LENGTH EOS ABORT")
    sender, receiver = (job(("a", list[place(e)]), ("b", e | None, None)) for e in (old, new))
    got = deliver(sender(a=[old.EOS, old.ABORT], b=old.EOS), receiver)
    assert (got.a, got.b) == ([new.EOS, new.ABORT], new.EOS)
    with pytest.raises(DecodeError, match=r"Job.a\[0\]: .* our Stop has no member 'GONE'"):
        deliver(sender(a=[old.GONE]), receiver)


def test_a_member_can_be_renamed_if_it_keeps_an_alias():
    old, new = enum.Enum("Stop", {"EOS": 1}), enum.Enum("Stop", {"END": 7, "EOS": 7})
    assert deliver(job(("a", old))(a=old.EOS), job(("a", new))).a is new.END
    assert deliver(job(("a", new))(a=new.END), job(("a", old))).a is old.EOS


def test_flags_are_matched_bit_by_bit():
    old = enum.IntFlag("Access", {"READ": 1, "WRITE": 2, "ALL": 3})
    new = enum.IntFlag("Access", {"RUN": 1, "WRITE": 2, "READ": 4, "ALL": 7, "ADMIN": 8})
    sender, receiver = job(("a", old)), job(("a", new))
    assert deliver(sender(a=old.ALL), receiver).a == new.READ | new.WRITE
    assert deliver(sender(a=old(17)), receiver).a == new(20)
    with pytest.raises(DecodeError, match="no place for the sender's bit 0x8"):
        deliver(sender(a=old(8)), receiver)


def test_a_named_tuples_items_are_matched_by_name():
    def old():
        class Span(NamedTuple):
            start: int
            end: int

        return Span

    def new():
        class Span(NamedTuple):
            end: int
            start: int
            step: int = 1

        return Span

    old, new = old(), new()
    new.__qualname__ = old.__qualname__
    sent = job(("a", list[old]))(a=[old(1, 2), old(3, 4)])
    assert deliver(sent, job(("a", list[new]))).a == [new(2, 1, 1), new(4, 3, 1)]


def test_a_class_may_move_to_another_module_and_a_tagged_one_be_renamed():
    def version(module, name):
        point = NamedTuple("Point", [("x", int)])  # noqa: UP014
        left, right = (dataclasses.make_dataclass(n, [("p", point)]) for n in ("Left", "Right"))
        point.__module__ = left.__module__ = right.__module__ = module
        part = msgspec.defstruct(name, [("x", int)], tag="part", array_like=True)
        return job(("a", left | right), ("b", part)), right, point, part

    old, new = version("old_service", "Part"), version("new_service", "Piece")
    sent, meant = (cls(a=right(point(1)), b=part(2)) for cls, right, point, part in (old, new))
    got = deliver(sent, new[0])
    assert (got, type(got.a.p)) == (meant, new[2])


def test_a_class_of_another_module_is_not_taken_for_ours_in_an_any(monkeypatch):
    ours, theirs = (enum.Enum("Color", "RED", module=module) for module in (__name__, "paints"))
    monkeypatch.setitem(sys.modules, "paints", types.SimpleNamespace(Color=theirs))
    sender = job(("a", Any), ("b", theirs))
    frame = Codec(sender).encode(sender(a=theirs.RED, b=theirs.RED))
    monkeypatch.delitem(sys.modules, "paints")
    with pytest.raises(DecodeError, match=r"Job\.a: paints\.Color is not an allowed class"):
        Codec(job(("a", Any), ("b", ours))).decode(frame)


def test_what_a_skipped_field_shares_with_others_arrives():
    unknown = dataclasses.make_dataclass("Unknown", [("held", Any)])
    old = job(("gone", Any), ("also_gone", np.ndarray), ("a", Any), ("b", np.ndarray))
    items, array = [1, 2], np.arange(3)
    holder = unknown(items)
    sent = old(gone=[holder, holder], also_gone=array, a=items, b=array)
    got = deliver(sent, job(("a", Any), ("b", np.ndarray)), also=[list[unknown]])
    assert (got.a, got.b.tolist()) == ([1, 2], [0, 1, 2])


def test_a_class_that_holds_itself_is_mapped_at_every_level():
    old = job(("next", "Job | None", None), ("a", int))
    new = job(("a", int), ("b", str, "new"), ("next", "Job | None", None))
    assert deliver(old(a=1, next=old(a=2)), new) == new(a=1, next=new(a=2))


def test_a_dataclass_with_other_attributes_is_mapped_too():
    old = dataclasses.make_dataclass("Job", [("a", int), ("gone", int)])
    new = dataclasses.make_dataclass("Job", [("a", int), ("added", int, 5)])
    sent = old(1, 2)
    sent.note = "kept"
    assert vars(deliver(sent, new)) == {"a": 1, "note": "kept", "added": 5}


def test_more_layouts_than_the_cache_holds_are_read_in_turn():
    receiver = job(("a", int))
    codec, senders = Codec(receiver), [job((f"other{n}", int, 0), ("a", int)) for n in range(150)]
    frames = [Codec(cls).encode(cls(a=n)) for n, cls in enumerate(senders)]
    assert [codec.decode(frame).a for frame in frames * 2] == [*range(150)] * 2


def test_versions_that_have_one_fingerprint_are_told_apart():
    first, second = enum.Enum("Stop", "EOS ABORT"), enum.Enum("Stop", "ABORT EOS")
    classes = job(("a", first)), job(("a", second))
    frames = [
        Codec(cls).encode(cls(a=e.EOS)) for cls, e in zip(classes, (first, second), strict=True)
    ]
    codec = Codec(classes[0])
    assert [codec.decode(frame).a for frame in frames * 3] == [first.EOS] * 6


def test_a_damaged_layout_is_refused_or_read_as_it_says():
    old = job(("a", list[tuple[int, str]]), ("b", enum.Flag("F", "X Y") | None, None))
    codec, frame = Codec(job(("a", list[tuple[int, str]]))), Codec(old).encode(old(a=[(1, "x")]))
    refusals = 0
    for at in range(11, 11 + len(frame) - len(without_layout(frame))):
        for byte in (0, 7, 11, 13, 15, 16, 0x90, 0x92, 0xA0, 0xC3, 0xFE, 0xFF):
            try:
                assert codec.decode(frame[:at] + bytes([byte]) + frame[at + 1 :]).a == [(1, "x")]
            except DecodeError:
                refusals += 1
    assert refusals > 300
