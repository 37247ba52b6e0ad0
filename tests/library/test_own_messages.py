"""A program's own classes, exported, and exchanged between Python and C."""

import array
import enum
import pickle
import subprocess
import sys
from typing import Literal

import jsonschema
import msgspec
import numpy as np
import pytest
import torch
import zmq
from hypothesis import given

import tokenwire
from tests import values
from tests.values import assert_same
from tokenwire._codec import _export

from . import own_messages
from .own_messages import Box, Color, Job, Note, Part
from .tokenwire_c import MSGPACK, NATIVE, PICKLE, ROOT, Error, Schema

codec = tokenwire.Codec([Job, Part, Note])


def export(*arguments):
    command = [sys.executable, "-m", "tokenwire", "export", *map(str, arguments)]
    folder = ROOT / "tests" if own_messages.__name__.startswith("library") else ROOT
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "own.json"
    assert export(own_messages.__name__, "--output", path).stderr == ""
    return Schema(path)


def job(**fields):
    return Job(name="a", ids=array.array("q", [1, -2]), id="x", **fields)


def through_c(schema, message):
    """The message after each way in and out of C."""
    for frame in (pickle.dumps(message, 4), pickle.dumps(message, 5), codec.encode(message)):
        decoded = schema.decode(frame)
        yield pickle.loads(decoded.encode(PICKLE))
        yield codec.decode(decoded.encode(NATIVE))


@pytest.mark.parametrize("odd", [None, True, False, 0.5, b"raw", (1, 2), 2**63, 2**70, -(2**64)])
def test_c_writes_a_readable_layout_for_an_enum_with_any_value(tmp_path, odd):
    mode = enum.Enum("Mode", {"FAST": "fast", "ODD": odd}, module=__name__)
    fields = [("mode", mode), ("size", Literal["any", 2**64 - 1, 2**64], "any")]
    order = msgspec.defstruct("Order", fields, bases=(tokenwire.Message,))
    (tmp_path / "order.json").write_text(_export.dumps(_export.of_classes("order", [order])))
    schema, own = Schema(tmp_path / "order.json"), tokenwire.Codec(order)

    frame = schema.from_json({"$type": "Order", "mode": "fast"}).encode(NATIVE)

    assert frame == own.encode(order(mode.FAST))
    assert schema.decode(frame).encode(NATIVE) == frame
    for member in mode:
        again = schema.decode(own.encode(order(member))).encode(NATIVE)
        assert own.decode(again).mode is member


def test_every_declared_kind_goes_both_ways(schema):
    message = job(
        color=Color.RED,
        part=Part(data=b"\xff", parts=[Part(data=b"")]),
        either=Note(text="x"),
        box=Box(2),
        weights={-3: 0.5},
        items=[tokenwire.MooncakeMMUrlItem(b"raw", tokenwire.Modality.VIDEO, {"fps": (1, 2)})],
    )
    for arrived in through_c(schema, message):
        assert_same(arrived, message)

    printed = schema.decode(codec.encode(message)).json()
    jsonschema.validate(printed, schema.json_schema("Job"))
    assert_same(codec.decode(schema.from_json(printed).encode(NATIVE)), message)


@given(extra=values.anything)
def test_an_undeclared_value_survives_pickle_and_json(schema, extra):
    for frame in (pickle.dumps(job(extra=extra)), codec.encode(job(extra=extra))):
        again = schema.from_json(schema.decode(frame).json())
        assert_same(pickle.loads(again.encode(PICKLE)).extra, extra)


@pytest.mark.parametrize(
    "extra",
    [
        torch.arange(24).reshape(2, 3, 4),
        torch.arange(24.0).reshape(2, 3, 4).bfloat16().permute(2, 0, 1)[1:],
        torch.tensor(True),
        torch.zeros(0, 3),
        torch.ones(2, dtype=torch.uint16),
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.arange(6).reshape(2, 3).T,
        [np.float32(1.5), np.int16(-3), np.uint64(2**63), np.bool_(True), np.dtype("<f2")],
        [torch.bfloat16, torch.Size([2, 3]), torch.device("cpu"), array.array("f", [0.5])],
        [Note(text="undeclared"), Color.RED],
    ],
    ids=lambda extra: type(extra).__name__,
)
def test_buffers_and_their_kin_go_both_ways(schema, extra):
    for arrived in through_c(schema, job(extra=extra)):
        assert_same(arrived.extra, extra)


def test_tables_and_shared_values_are_spelled_out(schema):
    shared = {"k": [1, 2]}
    message = job(extra=[[np.int32(i) for i in range(5)], shared, shared])

    assert_same(codec.decode(schema.decode(codec.encode(message)).encode(NATIVE)), message)


def test_a_channel_claims_a_tensor_from_shared_memory(schema, tmp_path):
    tensor = torch.arange(1 << 20)
    endpoint = f"ipc://{tmp_path}/s"
    with zmq.Context() as context, context.socket(zmq.PUSH) as sender:

        def send():
            sender.connect(endpoint)
            tokenwire.sock_send(sender, job(extra=tensor), codec=codec, transport="msgpack")

        received = schema.receive_one(endpoint, send)

    assert torch.equal(codec.decode(received.encode(NATIVE)).extra, tensor)


def test_defaults_come_from_the_schema(schema):
    built = schema.from_json({"job_name": "a", "ids": [1, -2], "id": "x"}, "Job")

    assert_same(codec.decode(built.encode(MSGPACK)), job())


def test_a_default_that_only_python_can_compute_must_be_given(schema):
    with pytest.raises(Error, match=r"Job\.id: .*only Python"):
        schema.from_json({"job_name": "a", "ids": []}, "Job")


def test_a_pickled_call_is_shown_and_not_made(schema, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    printed = schema.decode(pickle.dumps(Touch())).json()

    assert printed["$class"].endswith("io.open")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("target", "words"),
    [("json", "no subclass"), ("no_such_module", "No module"), ("json:JSONDecoder", "neither")],
)
def test_export_says_what_is_wrong_with_its_target(target, words):
    done = export(target)

    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
