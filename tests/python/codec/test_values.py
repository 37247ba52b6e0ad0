"""The value rule for undeclared values: what pickle delivers, with pickle as the oracle."""

import copyreg
import dataclasses
import enum
import io
import pickle
import sys
import threading
from typing import Any

import msgspec
import PIL.Image
import pytest
from hypothesis import given, settings

from tests.forged import Calls, frame, instance, pickled
from tests.values import anything, assert_same
from tokenwire import Codec, DecodeError, EncodeError, Modality, MooncakeMMUrlItem

codec = Codec(Any)


def through(value, codec=codec):
    return codec.decode(codec.encode(value))


@dataclasses.dataclass
class Plain:
    a: Any = None


class Slotted:
    __slots__ = ("a", "b")


class Stateful:
    def __getstate__(self):
        return self.sent

    def __setstate__(self, state):
        self.received = state


class Text(str):
    pass


class Items(list):
    pass


class Level(enum.IntEnum):
    LOW = 1


@settings(max_examples=500)
@given(anything)
def test_any_value_arrives_as_pickle_delivers_it(value):
    assert_same(through(value), pickle.loads(pickle.dumps(value)))


@given(anything)
def test_a_native_frame_is_valid_msgpack(value):
    header = msgspec.msgpack.decode(codec.encode(value), type=list[msgspec.Raw])[0]
    header = msgspec.msgpack.decode(header)
    assert (header.code, bytes(header.data)[0]) == (84, 1)


def test_an_object_referenced_twice_arrives_as_one():
    inner = [1]
    outer = {"inner": inner, "again": inner}
    got = through([outer, (inner,), outer, [1]])
    assert got[0] is got[2]
    assert got[0]["inner"] is got[0]["again"] is got[1][0]
    assert got[3] is not got[1][0]


def test_rows_of_one_class_keep_their_identities_and_their_own_states():
    rows = [Plain(1), Plain([2]), Plain(3)]
    rows[2].extra = "only here"
    sent = [rows[1], [*rows, rows[0]], rows[2]]
    got = through(sent, Codec(Any, allow=[Plain]))
    assert_same(got, sent)
    assert got[1][0] is got[1][3]
    assert got[0] is got[1][1]
    assert got[2] is got[1][2]


def test_a_list_of_objects_names_their_class_once():
    assert Codec(Any, allow=[Plain]).encode([Plain(i) for i in range(9)]).count(b"Plain") == 1


@pytest.mark.parametrize("value", [Text("a"), Items([1]), Plain()], ids=type)
def test_a_subclass_is_refused_by_name_until_it_is_allowed(value):
    name = f"{__name__}.{type(value).__name__}"
    with pytest.raises(EncodeError) as error:
        codec.encode({"k": [value]})
    assert str(error.value) == (
        f"['k'][0]: {name} is not an allowed class; "
        f"set TOKENWIRE_ALLOW={name} on both sides to allow it, or give it to Codec(allow=...)"
    )

    allowing = Codec(Any, allow=[type(value)])
    assert_same(through(value, allowing), value)
    with pytest.raises(DecodeError, match=f"{name} is not an allowed class"):
        codec.decode(allowing.encode(value))


class Mode(enum.Flag):
    READ, WRITE = 1, 2


class Lenient(enum.Enum):
    KNOWN = "known"

    @classmethod
    def _missing_(cls, value):
        return cls.KNOWN


@pytest.mark.parametrize("value", [Level.LOW, Mode.READ | Mode.WRITE, Mode(0), Lenient.KNOWN])
def test_a_member_of_an_imported_enum_needs_no_listing(value):
    assert through(value) is value
    assert codec.decode(pickled(value)) is value


def test_an_enum_that_is_not_listed_runs_no_code_and_is_no_value():
    unknown = frame(instance(f"{__name__}.Lenient", "other"))
    assert Codec(Any, allow=[Lenient]).decode(unknown) is Lenient.KNOWN
    for data in (unknown, pickled(Calls(Lenient, "other"))):
        with pytest.raises(DecodeError, match="Lenient has no such member"):
            codec.decode(data)
    with pytest.raises(EncodeError, match="Lenient cannot travel as a value"):
        codec.encode(Lenient)


def test_no_module_is_imported_to_find_an_enum(tmp_path, monkeypatch):
    (tmp_path / "unseen.py").write_text("import enum\nKind = enum.Enum('Kind', 'A')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DecodeError, match=r"set TOKENWIRE_ALLOW=unseen\.Kind"):
        codec.decode(frame(instance("unseen.Kind", 1)))
    assert "unseen" not in sys.modules


def test_the_environment_can_allow_classes(monkeypatch):
    monkeypatch.setenv("TOKENWIRE_ALLOW", " argparse.Namespace , json.JSONDecodeError,")
    import argparse

    assert through(argparse.Namespace(a=(1,)), Codec(Any)) == argparse.Namespace(a=(1,))


def test_a_misspelt_allowed_class_is_named(monkeypatch):
    monkeypatch.setenv("TOKENWIRE_ALLOW", "argparse.Namespac")
    with pytest.raises(EncodeError, match=r"TOKENWIRE_ALLOW names argparse\.Namespac, but"):
        Codec(Any).encode(Plain())


def test_an_object_travels_by_its_slots_or_its_own_state_methods():
    slotted, stateful = Slotted(), Stateful()
    slotted.a, stateful.sent = (1,), {1: {2}}
    got = through([slotted, stateful], Codec(Any, allow=[Slotted, Stateful]))
    assert (got[0].a, hasattr(got[0], "b")) == ((1,), False)
    assert vars(got[1]) == {"received": {1: {2}}}


def test_a_class_can_be_registered_with_functions():
    lock_type = type(threading.Lock())

    def rebuild(locked):
        lock = threading.Lock()
        return lock if not locked or lock.acquire() else None

    own = Codec(Any)
    own.register(lock_type, lock_type.locked, rebuild)
    assert [lock.locked() for lock in through([rebuild(True), rebuild(False)], own)] == [
        True,
        False,
    ]


def test_a_class_that_pickles_through_a_function_is_refused_at_the_sender():
    class Indirect:
        def __reduce__(self):
            return copyreg._reconstructor, ()

    with pytest.raises(EncodeError, match="is pickled by way of _reconstructor"):
        Codec(Any, allow=[Indirect]).encode(Indirect())


def test_a_function_is_not_data():
    with pytest.raises(EncodeError, match=r"\[0\]: a function object cannot be sent as data"):
        codec.encode([through])


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [("RGB", None), ("P", "PNG"), ("L", "JPEG"), ("RGBA", "PNG"), ("1", None)],
)
def test_an_image_arrives_as_pickle_delivers_it(mode, file_format):
    image = PIL.Image.effect_noise((9, 5), 50).convert(mode)
    if file_format:
        image.save(file := io.BytesIO(), file_format)
        image = PIL.Image.open(file)
    got, expected = through(image), pickle.loads(pickle.dumps(image))
    assert type(got) is type(expected)
    assert got == expected


@pytest.mark.parametrize("modality", Modality)
@pytest.mark.parametrize("url", ["http://a/b.png", b"\x89PNG", {"url": "u", "size": (1, 2)}, None])
def test_a_mooncake_url_comes_back_as_what_it_was(url, modality):
    own = Codec(list[MooncakeMMUrlItem] | None)
    items = [MooncakeMMUrlItem(url, modality), MooncakeMMUrlItem(url, modality, {"detail": "low"})]
    for value in (items, [], None):
        assert_same(through(value, own), value)
