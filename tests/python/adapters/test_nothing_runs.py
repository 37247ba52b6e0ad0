"""Building an allowed class runs nothing that the sender chooses, and opens no file."""

import collections
import dataclasses
import enum
import pickle
import sys
import types
from typing import Any

import msgspec
import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest
import torch

from tests import forged
from tests.forged import Calls, class_named, form, frame, instance, pickle_of_new, pickled, real
from tests.resources import in_child
from tokenwire import Codec, DecodeError, EncodeError, Message

constructed = []


class Marker:
    """It is allowed, and is rebuilt without its constructor."""

    def __init__(self, *args):
        constructed.append(args)


class Plain:
    pass


class Color(enum.Enum):
    RED = 1


class Checked(Message):
    value: int


codec = Codec([Checked, Any], allow=[Marker, Plain, Color])
MARKER, PLAIN = f"{__name__}.Marker", f"{__name__}.Plain"
PNG = "PIL.PngImagePlugin.PngImageFile"


def duck(*methods):
    """An object whose "methods" are the marker's constructor."""
    return types.SimpleNamespace(**dict.fromkeys(methods, Marker))


def sent(value):
    return msgspec.Raw(codec.encode(value)[len(forged.HEADER) :])


def tensor(**state):
    plain = {"requires_grad": False, "attributes": {}, "shape": [1], "data": real(torch.ones(1))}
    return instance("torch.Tensor", plain | state)


def pickled_tensor(flags):
    rebuild, args = torch.ones(1).__reduce_ex__(4)
    return pickled(Calls(rebuild, *args[:6], flags))


factory = collections.defaultdict(Marker)
CASES = {
    "a pickled call": lambda: pickled(Calls(Marker, 1)),
    "a tensor's method": lambda: frame(tensor(attributes={"requires_grad_": class_named(MARKER)})),
    "a method of its data": lambda: frame(
        tensor(data=tensor(attributes={"expand": class_named(MARKER)}))
    ),
    "data with attributes": lambda: frame(tensor(data=tensor(attributes={"note": 1}))),
    "its attributes": lambda: frame(tensor(attributes=sent(duck("items")))),
    "a factory for a tensor's state": lambda: frame(instance("torch.Tensor", sent(factory))),
    "a factory for arguments": lambda: frame(instance("collections.deque", sent(factory))),
    "a factory for a Fraction": lambda: frame(instance("fractions.Fraction", sent(factory))),
    "an object's attributes": lambda: frame(instance(PLAIN, sent(duck("items")))),
    "a Counter's argument": lambda: frame(
        instance("collections.Counter", {"call": [sent(duck("items", "keys"))]})
    ),
    "a dict's argument": lambda: pickled(Calls(collections.OrderedDict, duck("keys"))),
    "a dtype": lambda: frame(instance("numpy.dtypes.Int8DType", sent(duck("startswith")))),
    "a scalar's dtype": lambda: pickled(Calls(np._core.multiarray.scalar, duck("type"), b"")),
    "a tensor's flags": lambda: pickled_tensor(duck("get")),
    "a parameter's data": lambda: pickled(
        Calls(torch._utils._rebuild_parameter, duck("detach"), False)
    ),
    "a pickle in a tensor": lambda: pickled(
        Calls(torch.storage._load_from_bytes, pickle.dumps(Calls(Marker), 2))
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_class_that_arrives_as_a_value_is_not_called(case):
    data = CASES[case]()
    constructed.clear()
    with pytest.raises(DecodeError):
        codec.decode(data)
    assert not constructed


def test_a_default_factory_arrives_without_having_been_called():
    constructed.clear()
    for data in (codec.encode(factory), pickled(factory)):
        assert codec.decode(data).default_factory is Marker
    assert not constructed


@pytest.mark.parametrize("name", ["os.system", "builtins.eval", "subprocess.Popen", "io.FileIO"])
def test_only_an_allowed_class_can_be_a_value_or_a_factory(name):
    named = class_named(name)
    for value in (named, instance("collections.defaultdict", {"call": [named]})):
        with pytest.raises(DecodeError, match=f"{name} is not an allowed class"):
            codec.decode(frame(value))


def test_a_class_whose_constructor_opens_files_cannot_be_a_value():
    cls = PIL.PngImagePlugin.PngImageFile
    with pytest.raises(EncodeError, match=f"{PNG} cannot travel as a value"):
        codec.encode(cls)
    for data in (frame(class_named(PNG)), pickled([cls])):
        with pytest.raises(DecodeError, match=f"{PNG} cannot travel as a value"):
            codec.decode(data)


@pytest.mark.parametrize("route", ["frame", "pickle"])
def test_a_state_cannot_turn_an_object_into_another_class(route):
    state = (None, {"__class__": Marker})
    data = frame(instance(PLAIN, sent(state)))
    with pytest.raises(DecodeError, match="refused to set an object's __class__"):
        codec.decode(data if route == "frame" else pickled(pickle_of_new(Plain, (), state)))


@pytest.mark.parametrize(("cls", "args"), [(Color, (1,)), (Checked, ())])
def test_a_pickle_cannot_set_the_state_of_an_enums_member_or_a_struct(cls, args):
    with pytest.raises(DecodeError, match="refused a pickle that sets the state of a"):
        codec.decode(pickled(pickle_of_new(cls, args, {"_value_": 2})))
    assert Color.RED.value == 1


@dataclasses.dataclass
class Listed:
    color: Color


def test_a_frame_cannot_add_to_the_allowed_classes(monkeypatch):
    own = Codec(Any)
    catalog = own._callbacks.registry.catalog
    monkeypatch.setattr(catalog, "find_class", {f"{__name__}.Listed": Listed}.get)
    header = msgspec.msgpack.Ext(84, b"\x01\x00ABCDEF")
    with pytest.raises(DecodeError, match="the layouts differ"):
        own.decode(frame([header, f"{__name__}.Listed", 1]))
    with pytest.raises(DecodeError, match="Color cannot travel as a value"):
        own.decode(codec.encode(Color))


@pytest.mark.parametrize("dtype", ["|O", "T", "i4,O", '["|O", [1]]'])
def test_bytes_never_become_pointers(dtype):
    with pytest.raises(DecodeError, match="cannot be made of bytes"):
        codec.decode(frame(form(forged.NDARRAY, [1], dtype, b"A" * 16)))


def test_a_pickled_dtype_cannot_hide_its_objects():
    rebuild, args, state = np.dtype("O").__reduce__()
    disguised = Calls(rebuild, *args, state=(*state[:7], 0))  # its flags
    with pytest.raises(DecodeError, match="cannot be made of bytes"):
        codec.decode(pickled(Calls(np._core.numeric._frombuffer, b"A" * 8, disguised, (1,), "C")))


def test_a_path_in_a_frame_is_never_opened(tmp_path):
    path = tmp_path / "secret.png"
    PIL.Image.new("L", (2, 2), 7).save(path)
    with PIL.Image.open(path) as image:
        harmless = codec.encode([image, path])
    refused = [
        pickled(Calls(PIL.PngImagePlugin.PngImageFile, str(path))),
        frame(instance(PNG, {"call": [str(path)]})),
        frame(tensor(attributes={"requires_grad_": class_named(PNG)}, requires_grad=str(path))),
        frame(instance("zoneinfo.ZoneInfo", str(path))),
        frame(instance("zoneinfo.ZoneInfo", "../" * 9 + str(path))),
    ]

    def opened():
        paths = []
        sys.addaudithook(lambda event, args: event == "open" and paths.append(str(args[0])))
        assert codec.decode(harmless)[0].getpixel((0, 0)) == 7
        for data in refused:
            with pytest.raises(DecodeError):
                codec.decode(data)
        return [name for name in paths if path.name in name]

    assert in_child(opened) == []
