"""The codecs that are compared, each set up to be as fast as it can be on SGLang's messages."""

import array
import copy
import functools
import importlib
import operator
import os
import pickle
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
from sglang.srt.managers import io_struct
from sglang.srt.observability import req_time_stats

from bench.harness import PEERS_FOLDER

OURS = "tokenwire"


class Peer(NamedTuple):
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    transport: str | None = None
    """The one whose functions wrap and unwrap the opaque fields. None if they are not wrapped."""
    prepare: Callable[[Any], Any] = lambda message: message
    """Leaves out what the peer is excused from carrying. Not timed."""
    size: Callable[[Any], int] = len


@functools.cache
def opaque_fields(cls: type[msgspec.Struct]) -> tuple[str, ...]:
    """The fields that SGLang's msgpack transport carries as pickles."""
    return tuple(
        field.name
        for field in msgspec.structs.fields(cls)
        if io_struct.PickleWrapper in (field.type, *typing.get_args(field.type))
    )


def map_opaque(function: Callable[[Any], Any], message: Any) -> Any:
    """A copy of `message`, with `function` applied to its opaque fields and its requests'."""
    message = copy.copy(message)
    for name in opaque_fields(message.__class__):
        setattr(message, name, function(getattr(message, name)))
    if hasattr(message, "batch"):
        message.batch = [map_opaque(function, request) for request in message.batch]
    return message


def _any_message() -> Any:
    return functools.reduce(operator.or_, io_struct._all_types)


def _dumps(message: Any) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)  # as send_pyobj does


def _bare_msgspec() -> Peer:
    """No opaque fields, and the shortest hooks there can be for token arrays."""

    def enc_hook(value: Any) -> Any:
        return memoryview(value) if type(value) is array.array else io_struct.enc_hook(value)

    def dec_hook(cls: type, value: Any) -> Any:
        return array.array("q", value) if cls is array.array else io_struct.dec_hook(cls, value)

    ext_hook = getattr(io_struct, "ext_hook", None)
    return Peer(
        "bare msgspec",
        msgspec.msgpack.Encoder(enc_hook=enc_hook).encode,
        msgspec.msgpack.Decoder(_any_message(), dec_hook=dec_hook, ext_hook=ext_hook).decode,
        prepare=functools.partial(map_opaque, lambda _: None),
    )


def _subclasses(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        if subclass.__module__.startswith("sglang."):
            yield subclass
            yield from _subclasses(subclass)


def _fory() -> Peer:
    """As its performance tips have it: one instance, type ids, no references, no compatibility."""
    pyfory = importlib.import_module("pyfory")

    class StructSerializer(pyfory.serializer.Serializer):  # type: ignore[misc, name-defined]
        """Fory's own way with a struct is `__reduce__`, which takes over twice as long."""

        def write(self, context: Any, value: Any) -> None:
            context.write_ref(msgspec.structs.astuple(value))

        def read(self, context: Any) -> Any:
            cls = self.type_
            return cls(**dict(zip(cls.__struct_fields__, context.read_ref())))  # noqa: B905

    serializers = dict.fromkeys(_subclasses(msgspec.Struct), StructSerializer)
    # Taken for plain dataclasses, these would skip the __getstate__ that SGLang relies on.
    for cls in _subclasses(req_time_stats.ReqTimeStatsBase):
        serializers[cls] = pyfory.serializer.StatefulSerializer

    fory = pyfory.Fory(xlang=False, ref=False, strict=False, compatible=False)
    for type_id, (cls, serializer) in enumerate(serializers.items(), 100):
        fory.register(cls, type_id=type_id, serializer=serializer(fory.type_resolver, cls))
    return Peer("Fory", fory.serialize, fory.deserialize)


def _vllm() -> Peer:
    """With its fallback to pickle turned on, without which it refuses SGLang's token arrays."""
    os.environ.update(VLLM_ALLOW_INSECURE_SERIALIZATION="1", VLLM_LOGGING_LEVEL="ERROR")
    serial_utils = importlib.import_module("vllm.v1.serial_utils")
    importlib.import_module("vllm.envs").enable_envs_cache()  # as its engine does once it is up
    return Peer(
        "vLLM",
        serial_utils.MsgpackEncoder().encode,
        serial_utils.MsgpackDecoder(_any_message()).decode,
        "stock msgpack",
        size=lambda buffers: sum(memoryview(buffer).nbytes for buffer in buffers),
    )


@functools.cache
def load() -> tuple[list[Peer], list[str]]:
    """The peers, with tokenwire first, and a sentence on each one that is absent."""
    through_sglang = io_struct.msgpack_encode, io_struct.msgpack_decode
    peers = [
        Peer(OURS, *through_sglang, OURS),
        Peer("pickle", _dumps, pickle.loads, "pickle"),
        Peer("stock msgpack", *through_sglang, "stock msgpack"),
        _bare_msgspec(),
    ]
    absent = []
    sys.path.append(str(PEERS_FOLDER))
    for name, make in (("Fory", _fory), ("vLLM", _vllm)):
        try:
            peers.append(make())
        except ImportError as error:
            absent.append(f"{name} is absent, as it does not import: {error}.")
    return peers, absent
