"""What a frame can make of each class that the plugin allows."""

import contextlib
import enum
import functools
import importlib
import inspect
import os
import re
import sys
import types
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import msgspec
import pytest
import sglang
import torch
from sglang.srt.managers import io_struct, mm_utils

from tests.forged import Calls, class_named, frame, instance, pickle_of_new, pickled, real
from tests.resources import in_child
from tests.sglang.test_multimodal import media, vmm
from tokenwire import DecodeError
from tokenwire._names import qualified_name
from tokenwire.sglang._messages._catalog import _CLASSES, FOREIGN

pytestmark = pytest.mark.usefixtures("native")

# The methods that run as an object is rebuilt or dropped. None of these calls what a state holds
# with arguments from the sender, or opens anything but the segment that `_states.py` checks.
HOOKS = ("__new__", "__setstate__", "__post_init__", "__setattr__", "__del__", "_missing_")
REVIEWED = {
    "AbortReq.__post_init__",
    "LoRARef.__post_init__",
    "MultimodalDataItem.__post_init__",
    "MultimodalDataItem.__setattr__",
    "PositionalEmbeds.__post_init__",
    "ReqTimeStatsBase.__setstate__",
    "SamplingParams.__post_init__",
    "ShmPointerMMData.__del__",
    "ShmPointerMMData.__setstate__",
    "VideoEVSDataItem.__post_init__",
}


@functools.cache
def multimodal_dataclasses():
    root = Path(sglang.__path__[0])
    return [
        ".".join(("sglang", *path.relative_to(root).with_suffix("").parts, name))
        for path in root.glob("srt/multimodal/**/*.py")
        for name in re.findall(r"dataclass.*\nclass (\w+)", path.read_text())
    ]


def allowed_classes():
    registry = io_struct._tokenwire.callbacks.registry
    classes = {node.user.cls for node in registry.compiler.nodes if node.kind in ("record", "enum")}
    names = [f"sglang.{module}.{name}" for module, names in _CLASSES.items() for name in names]
    names += [*(name.replace(":", ".") for name in FOREIGN), *multimodal_dataclasses()]
    for name in (*names, *(f"{io_struct.__name__}.{name}" for name in vars(io_struct))):
        with contextlib.suppress(ImportError, AttributeError):  # it is another release's
            classes.add(registry.find_class(name))
    return sorted(classes - {None}, key=qualified_name)


def plain_classes():
    return [cls for cls in allowed_classes() if not issubclass(cls, enum.Enum | msgspec.Struct)]


def rebuilt_by_state():
    """Their `__post_init__` is part of a constructor, which the next test shows is never run."""
    record = io_struct._tokenwire.callbacks.registry.compiler.record
    return {cls for cls in plain_classes() if not record(cls)}


def test_every_method_that_a_frame_sets_off_has_been_reviewed():
    by_state = rebuilt_by_state()
    methods = [
        getattr(cls, name, None)
        for cls in allowed_classes()
        for name in HOOKS
        if name != "__post_init__" or cls not in by_state
    ]
    found = {
        method.__qualname__
        for method in methods
        if inspect.isfunction(method) and method.__code__.co_filename.count("/sglang/")
    }
    assert "ShmPointerMMData.__setstate__" in found
    assert found <= REVIEWED


def ways_to_reach(cls, path):
    """Frames that would have `cls` or a method of it called with `path`."""
    name, named = qualified_name(cls), class_named(qualified_name(cls))
    yield frame(instance(name, {"call": [path]}))
    yield frame(instance(name, {"new": [path], "appended": [path], "assigned": {path: path}}))
    yield frame(
        instance(name, instance("types.SimpleNamespace", {"call": [], "state": {"get": named}}))
    )
    yield frame(instance(name, instance("collections.defaultdict", {"call": [named]})))
    yield pickled(Calls(cls, path))
    yield pickled(pickle_of_new(cls, (path,), {"shm_name": path, "path": path, "url": path}))
    yield pickled(Calls(types.SimpleNamespace, state={"map_object_fields": cls}))
    state = {"data": real(torch.ones(1)), "shape": [1], "requires_grad": path}
    yield frame(instance("torch.Tensor", state | {"attributes": {"requires_grad_": named}}))


def test_no_frame_runs_a_constructor_or_opens_a_file(tmp_path):
    path, classes = str(tmp_path / "marker"), plain_classes()
    frames = [data for cls in allowed_classes() for data in ways_to_reach(cls, path)]
    constructors = {cls.__init__.__code__ for cls in classes if inspect.isfunction(cls.__init__)}
    constructors |= {
        cls.__post_init__.__code__ for cls in rebuilt_by_state() if hasattr(cls, "__post_init__")
    }

    def effects():
        seen = []

        def on_audit(event, args):
            if any(type(arg) is str and path in arg for arg in args):
                seen.append(event)

        def on_call(stack, event, _):
            if stack.f_code in constructors:
                seen.append(type(stack.f_locals["self"]).__name__)

        sys.addaudithook(on_audit)
        sys.settrace(on_call)
        for data in frames:
            with contextlib.suppress(DecodeError):
                io_struct.msgpack_decode(data)
        by_frames = seen.copy()
        media.ImageData(url=path)
        with contextlib.suppress(OSError):
            open(path).close()
        return by_frames, seen

    print(len(allowed_classes()), "classes,", len(frames), "frames")
    for cls in classes:
        if cls.__name__.endswith("ReqTimeStats"):  # which the plugin probes at their first use
            for data in both_routes(cls, {}):
                io_struct.msgpack_decode(data)
    assert in_child(effects) == ([], ["ImageData", "open"])


def test_a_class_with_a_constructor_of_its_own_cannot_be_a_value():
    for cls in rebuilt_by_state():
        for data in (frame(class_named(qualified_name(cls))), pickled([cls])):
            with pytest.raises(DecodeError, match="cannot travel as a value"):
                io_struct.msgpack_decode(data)


def both_routes(cls, state):
    return [
        frame(instance(qualified_name(cls), real(state))),
        pickled(pickle_of_new(cls, (), state)),
    ]


@pytest.mark.parametrize(
    "name",
    [
        "other",
        "../other",
        "sgl/../other",
        "/sgl_shm_mm_1_0123abcd",
        "sgl_shm_mm_1_0123abcd\n",
        "sglang_loads_a_0123abcd.shm",
    ],
)
def test_a_handle_names_no_segment_but_one_of_sglangs(name):
    state = {"shm_name": name, "shape": (1,), "dtype": torch.uint8}
    for data in both_routes(mm_utils.ShmPointerMMData, state):
        with pytest.raises(DecodeError, match="segment is not one of SGLang's"):
            io_struct.msgpack_decode(data)


def rust_prefixes():
    """The front end's names are a prefix and three numbers, so its format string has this shape."""
    (library,) = Path(sglang.__path__[0]).glob("srt/rust_extensions/_server.*.so")
    return re.findall(rb"(sgl[a-z]*-)\xc0\x01-\xc0\x01-\xc0", library.read_bytes())


def test_a_handle_can_name_a_segment_of_the_rust_front_end():
    (prefix,) = rust_prefixes()
    segment = SharedMemory(f"{prefix.decode()}{os.getpid()}-7-0", create=True, size=4)
    try:
        segment.buf[:] = b"\1\2\3\4"
        state = {"shm_name": segment.name, "shape": (4,), "dtype": torch.uint8}
        for data in both_routes(mm_utils.ShmPointerMMData, state):
            handle = io_struct.msgpack_decode(data)
            relayed = io_struct.msgpack_decode(io_struct.msgpack_encode(handle))
            assert relayed.tensor.tolist() == [1, 2, 3, 4]
    finally:
        segment.close()
        segment.unlink()


def test_a_processors_dataclass_is_allowed_only_if_it_runs_no_code(tmp_path, monkeypatch):
    folder = tmp_path / "srt" / "multimodal"
    folder.mkdir(parents=True)
    (folder / "no_dataclass.py").write_text("raise SystemExit\nclass Tiles: ...")
    (folder / "new_model.py").write_text(
        "from dataclasses import dataclass\n"
        "@dataclass(frozen=True)\nclass Tiles:\n    count: int\n"
        "@dataclass\nclass Active:\n    def __setstate__(self, state): raise SystemExit\n"
    )
    package = importlib.import_module("sglang.srt.multimodal")
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
    monkeypatch.setattr(sglang, "__path__", [str(tmp_path)])

    def decode(name):
        return io_struct.msgpack_decode(frame(instance(f"{package.__name__}.{name}", {"count": 3})))

    assert decode("new_model.Tiles").count == 3
    for name in ("new_model.Active", "no_dataclass.Tiles", "absent.Tiles"):
        with pytest.raises(DecodeError, match="is not an allowed class"):
            decode(name)


def test_another_object_cannot_become_a_handle_unchecked():
    state = ({"shm_name": "other"}, {"__class__": mm_utils.ShmPointerMMData})
    with pytest.raises(DecodeError, match="refused to set an object's __class__"):
        io_struct.msgpack_decode(pickled(pickle_of_new(media.ImageData, (), state)))


@pytest.mark.parametrize(
    "name",
    [
        "CudaVmmTensorTransportProxy",
        "CudaVmmPackedTensorTransportProxy",
        "_CudaVmmPackedTransportOwner",
    ],
)
def test_a_cuda_handle_names_no_socket_but_a_brokers(name, tmp_path):
    cls = getattr(vmm, name)
    for data in both_routes(cls, {"posix_socket_path": str(tmp_path / "socket")}):
        with pytest.raises(DecodeError, match="socket is not one of SGLang's"):
            io_struct.msgpack_decode(data)

    with open(tmp_path / "pool", "w") as file:
        broker = vmm._PosixFdBroker(file.fileno())
        broker.close()
    for data in both_routes(cls, {"posix_socket_path": broker.socket_path}):
        assert io_struct.msgpack_decode(data).posix_socket_path == broker.socket_path


def test_a_cuda_handle_names_no_segment_but_pytorchs():
    def routes(counter):
        handle = (0, b"c" * 64, 1 << 20, 0, counter, 0, b"e" * 64, True)
        state = {"proxy_state": {"ipc_extra": {"pool_handle": handle}}}
        return both_routes(vmm.CudaIpcTensorTransportProxy, state)

    for data in routes(b"/other"):
        with pytest.raises(DecodeError, match="segment is not one of PyTorch's"):
            io_struct.msgpack_decode(data)
    for data in routes(b"/torch_4242_3735928559_0"):
        assert type(io_struct.msgpack_decode(data)) is vmm.CudaIpcTensorTransportProxy


def test_a_pickle_cannot_change_a_member_of_an_enum():
    for cls in allowed_classes():
        if issubclass(cls, enum.Enum):
            member = next(iter(cls))
            with pytest.raises(DecodeError, match="refused a pickle that sets the state"):
                io_struct.msgpack_decode(pickled(pickle_of_new(cls, (member.value,), {"mark": 1})))
            assert not hasattr(member, "mark")
