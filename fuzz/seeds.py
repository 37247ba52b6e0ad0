"""Each target's first inputs: the fixtures, and what our own encoders write."""

import dataclasses
import enum
import json
import pickle
import struct
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import tokenwire
from fuzz import messages
from tokenwire._codec import _export

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
OWN, OLD = b"\0", b"\1"  # as schema_numbered has them

_ANSWER = "▁red\nĠÃ\n ' \n<s>\n山\n\n".encode() + bytes.fromhex(
    "0100 0301 02a9 0104 02e5 00b1 02b1 0303 0302 0273 0220 022e 02ef 02bf 02bd 0280 0300"
)
_HEADER = {
    "prompt_tail_ids": [0, 1],
    "skip_special_tokens": False,
    "spaces_between_special_tokens": True,
    "no_stop_trim": False,
    "http_worker_ipc": "w0",
}
_STEP = {
    "rids": ["a", "b", "a"],
    "http_worker_ipcs": [None, "w1", None],
    "finished_reasons": [None, {"type": "stop", "matched": "a"}, {"matched": 2}],
    "output_ids_flat": [2, 0, 1, 2, 9],
    "output_ids_offsets": [0, 1, 2, 5],
    "detokenize_headers": [_HEADER, _HEADER, None],
    "completion_tokens": [1, 200, 300],
    "routed_experts": [None, {"$tensor": "uint8", "shape": [2], "data": "AAE="}, None],
}


def _routed_messages() -> bytes:
    """As JSON, the newest release's messages that a router looks into, with the least in each."""
    least: dict[str, Any] = {
        "int": 1,
        "str": "a",
        "bool": True,
        "float": 0.5,
        "list": [],
        "array": [],
    }
    types = json.loads((ROOT / "schemas/1.0.1.json").read_text())["types"]
    lines = []
    for name, record in types.items():
        if record.get("tag", "").startswith(
            ("BatchTokenID", "BatchEmb", "Abort", "Active", "Pause")
        ):
            kinds = {f["name"]: f["type"] for f in record["fields"] if "default" not in f}
            fields = {f: least.get(k if isinstance(k, str) else min(k)) for f, k in kinds.items()}
            lines.append(_compact({"$type": name} | fields))
            if record["tag"] == "BatchTokenIDOutput":
                lines.append(_compact({"$type": name} | fields | _STEP))
    return b"\n".join(lines)


def own_schema() -> dict[str, Any]:
    return _export.of_classes("fuzz", messages.MESSAGES)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _join(frames: Iterable[bytes]) -> bytes:
    return b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)


def _split(data: bytes) -> Iterator[bytes]:
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        yield data[4:end]
        data = data[end:]


def _recording(frames: Iterable[bytes]) -> bytes:
    """Its schema has one small type, so that most mutations fall outside it."""
    fields = [{"name": "rid", "type": "any"}, {"name": "w", "type": "wrapped", "default": None}]
    record = {"kind": "record", "module": "m", "message": True, "tag": "R", "fields": fields}
    schema = {"format": 1, "name": "m", "buffers": "ext", "types": {"m.R": record}}
    entries = [(1, _compact(schema)), *((2 + i % 2, f) for i, f in enumerate(frames)), (4, b"")]
    return b"TWR\x89\r\n\x1a\n\1\0\0\0\7\0\0\0" + b"".join(
        struct.pack("<IHHQ", len(data), 1, kind, time) + b"p" + data
        for time, (kind, data) in enumerate(entries)
    )


def _batches(native: list[bytes]) -> Iterator[bytes]:
    """Batches of three rows for two workers, with each kind of column that can be split."""
    twice = messages.Stats([1])
    columns = [[twice, messages.Stats(2), twice], {"k": [1, 2]}, np.eye(3), ([twice], [twice], 3)]
    for frame in native:
        header, name, *fields = msgspec.msgpack.decode(frame)
        if not name.endswith("Output") or not name.startswith("Batch"):
            continue
        fields = [f[:1] * 3 if isinstance(f, list) else f for f in fields]
        fields[:2] = ["a", "b", "c"], ["w0", "w1", "w0"]
        for column in columns:
            own_header, value = msgspec.msgpack.decode(_untyped(column))
            flagged = msgspec.msgpack.Ext(header.code, own_header.data[:2] + header.data[2:])
            yield msgspec.msgpack.encode([flagged, name, *fields[:-1], value])


def _untyped(value: object) -> bytes:
    return messages.make_codec(strict=False).encode(value)


def _own_frames() -> tuple[list[bytes], list[bytes], list[bytes]]:
    return (
        [*map(_untyped, messages.samples())],
        [*map(msgspec.msgpack.encode, messages.stock_samples())],
        [pickle.dumps(m, protocol) for m in messages.samples() for protocol in (2, 5)],
    )


def _frames_of_other_layouts() -> list[bytes]:
    """From a sender whose classes have other fields, in another order and of other types."""
    box = dataclasses.make_dataclass("Box", [("depth", Any), ("width", int)])
    color = enum.Enum("color", {"BLUE": "blue", "RED": 1})
    color.__name__ = "Color"
    fields: list[Any] = [
        ("gone", Any),
        ("either", bytes | int),
        ("color", color),
        ("count", int | float),
    ]
    scalars = msgspec.defstruct("Scalars", fields, bases=(tokenwire.Message,))
    fields = [("gone", Any), ("extra", Any), ("child", scalars | None), ("box", box | None)]
    tree = msgspec.defstruct("Tree", fields, bases=(tokenwire.Message,))
    codec = tokenwire.Codec([scalars, tree], allow=[messages.Stats])
    twice, row = [1, (2,)], messages.Stats(1)
    wider = box([1], 2)
    wider.area = [3]
    values = [
        tree(None, wider, None, wider),
        scalars((1,), 2, color.RED, 3),
        tree({2}, [1], scalars(None, 2, color.BLUE, 3), box([1], 2)),
        tree([twice, [row, messages.Stats(2)]], [twice, row], None, None),
    ]
    return [*map(codec.encode, values)]


def _streams() -> Iterator[bytes]:
    """Events in the shapes of SGLang's routes, each with its step and three more. See stream.c."""
    for text in ("n", 'é"\n\x01\\'):
        usage = {"done": 9, "total": 30, "details": {"thought": 2}}
        delta = {"role": None, "content": text, "text": None}
        events: list[tuple[bool, bytes, object]] = [
            (False, b"data: ", {"text": text, "ids": [5, 60], "meta": usage}),
            (True, b"data: ", {"text": "so\tfar" + text, "ids": [4, 5, 60], "meta": usage}),
            (False, b"data: ", {"id": '"text":', "choices": [{"delta": delta}], "usage": usage}),
            (False, b"event: delta\ndata: ", {"delta": {"type": "text", "text": text}, "p": 0.5}),
        ]
        steps = [
            b"\x09\2\2\5\x3c" + text.encode(),
            b"\x0a\2\1\7 a",
            b"\x0a\2\0",
            b"\x80\3\2\x80\xc0\0",
        ]
        for is_cumulative, prefix, value in events:
            event = prefix + msgspec.json.encode(value) + b"\n\n"
            for options, part in ((0, event), (2, b"%x\r\n%b\r\n" % (len(event), event))):
                yield bytes([options | is_cumulative]) + b"\xff".join([part, *steps])


def own_frames() -> list[bytes]:
    """The samples as native, stock and pickle frames, and native frames of other layouts."""
    return [frame for frames in _own_frames() for frame in frames] + _frames_of_other_layouts()


def make(command: Path, schema_path: Path) -> dict[str, list[bytes]]:
    """The seeds by target. `command` is a built `tokenwire`."""

    def convert(verb: str, schema: object, data: bytes, *options: str) -> bytes:
        arguments = [str(command), verb, "--schema", str(schema), *options]
        return subprocess.run(arguments, input=data, stdout=subprocess.PIPE, check=True).stdout

    def tagged(prefix: bytes, frames: Iterable[bytes]) -> list[bytes]:
        return [prefix + frame for frame in frames]

    native, stock, pickles = _own_frames()
    own_json = convert("decode", schema_path, _join(native)).splitlines()

    old_stock = (FIXTURES / "0.5.18-msgpack-sample.frames").read_bytes()
    old_pickles = (FIXTURES / "0.5.18-pickle-sample.frames").read_bytes()
    old_json = convert("decode", "0.5.18", old_stock)
    old_native = [*_split(convert("encode", "0.5.18", old_json, "--transport", "native"))]

    new_json = _routed_messages()
    new_native = [*_split(convert("encode", "1.0.1", new_json, "--transport", "native"))]
    routed = [*old_native, *_batches(old_native)]

    small = [pickle.dumps(value) for value in messages.undeclared_values()]
    records = [msgspec.msgpack.encode(["R", "a", ["PickleWrapper", data]]) for data in small]
    files = [_recording([r, p]) for r, p in zip(records, small, strict=True)]
    files += [_join([frame]) for frame in stock + native]
    schema = _compact(own_schema())
    loose = own_schema()
    loose["handle_class"] = "m.Handle"  # which gives SGLang's extensions their meaning
    for definition in loose["types"].values():
        definition.pop("fingerprint", None)  # or any change to a field would be refused

    return {
        "msgpack": tagged(OWN, native + stock) + tagged(OLD, [*_split(old_stock), *old_native]),
        "pickle": tagged(OWN, pickles) + tagged(OLD, _split(old_pickles)),
        "schema": [schema, *tagged(_compact(loose) + b"\0", stock + pickles[:8])],
        "recording": [bytes([reader]) + file for reader in range(6) for file in files],
        "json": tagged(OWN, own_json) + tagged(OLD, old_json.splitlines()),
        "split": tagged(b"\0", routed)
        + tagged(b"\2", routed)
        + tagged(b"\1", [*new_native, *_batches(new_native)])
        + [bytes([rules]) + frame for rules in (4, 12) for frame in routed]
        + [bytes([rules]) + frame for rules in (5, 13) for frame in new_native],
        "text": [bytes([options]) + _ANSWER for options in range(0, 256, 7)],
        "stream": [*_streams()],
        "link": [
            b"".join(struct.pack("<IIQ", step, size, 16) for step in (1, 0, kind, 2, 0, 2, 2))
            for kind in range(8)
            for size in (0, 1, 10_000, 70_000)
        ],
        "python": [bytes([codec]) + f for codec in (0, 1) for f in native + stock + pickles],
        "differential": own_frames(),
    }
