"""Native frames, schema files and recordings, in Python and with the command."""

import json
import pickletools
import subprocess
import sys

import msgspec
import pandas as pd
import PIL.Image
import pytest

import tokenwire
from dev.oracle import describe
from tests.command.support import ROOT, decode, objects, report, run, split
from tests.compat import stored, stored_0_2

from . import FIXTURES, VERSIONS

# Files of frames, each with its schema file and the module that holds its messages.
COLLECTIONS = [
    ("0.1.0/messages", "0.1.0/schema.json", stored),
    ("0.2.0/messages", "0.2.0/schema.json", stored),
    ("0.2.0/more", "0.2.0/more.schema.json", stored_0_2),
]
every_collection = pytest.mark.parametrize(
    ("name", "schema", "module"), COLLECTIONS, ids=[name for name, _, _ in COLLECTIONS]
)
every_version = pytest.mark.parametrize("version", VERSIONS)


def frames_of(name):
    return split((FIXTURES / f"{name}.frames").read_bytes())


def json_of(name):
    """What the command of that version printed for the frames."""
    return objects((FIXTURES / f"{name}.jsonl").read_bytes())


def contents(message):
    """As `describe`, which cannot see into an image or a data frame."""
    value = getattr(message, "value", None)
    if isinstance(value, PIL.Image.Image):
        return message.rid, value.mode, value.size, value.tobytes()
    if isinstance(value, pd.DataFrame):
        return message.rid, describe(value.to_dict("tight")), list(value.dtypes)
    return describe(message)


@every_version
def test_the_frames_hold_every_form_that_can_be_stored(version):
    """Form 16, `pooled`, names the memory of a running process."""
    frames = frames_of(f"{version}/messages")
    forms = {part[0] for frame in frames for part in frame.split(b"\xd4T")[1:]}
    assert forms == set(range(1, 16))


@pytest.mark.parametrize(
    ("codec", "frame", "message"),
    [
        pytest.param(module.CODEC, frame, message, id=f"{name}-{getattr(message, 'rid', number)}")
        for name, _, module in COLLECTIONS
        for number, (frame, message) in enumerate(
            zip(frames_of(name), module.MESSAGES, strict=True)
        )
    ],
)
def test_python_reads_a_frame(codec, frame, message):
    assert contents(codec.decode(frame)) == contents(message)


@every_version
def test_a_value_that_was_referenced_twice_is_one(version):
    messages = map(stored.CODEC.decode, frames_of(f"{version}/messages"))
    values = {getattr(message, "rid", None): message for message in messages}
    for name in ("shared", "table"):
        assert values[name].value[-1] is values[name].value[-2]


def test_a_class_that_has_changed_since_reads_a_frame_by_its_layout():
    fields = [("span", stored_0_2.Span), ("budget", int | None), ("rid", str), ("new", int, 7)]
    job = msgspec.defstruct("Job", fields, bases=(tokenwire.Message,))
    codec = tokenwire.Codec(job, allow=[stored_0_2.Options, stored_0_2.Adapter])
    assert codec.decode(frames_of("0.2.0/more")[0]) == job(stored_0_2.Span(3, 9), 5, "job")


@every_collection
def test_the_command_reads_the_frames_with_the_schema_file(name, schema, module):
    assert decode("--schema", FIXTURES / schema, FIXTURES / f"{name}.frames") == json_of(name)


@every_collection
def test_the_schema_file_has_the_layout_that_the_classes_export(tmp_path, name, schema, module):
    export = ["-m", "tokenwire", "export", module.__name__, "-o", tmp_path / "today.json"]
    subprocess.run([sys.executable, *export], cwd=ROOT, check=True)
    run("schema", "diff", FIXTURES / schema, tmp_path / "today.json")

    def fingerprints(path):
        return {row["type"]: row["fingerprint"] for row in report("schema", "show", path)["types"]}

    then = fingerprints(FIXTURES / schema)
    assert then == fingerprints(tmp_path / "today.json")
    assert then[type(module.MESSAGES[0]).__name__] == header_of(frames_of(name)[0])[2:].hex()


def header_of(frame):
    return frame.partition(b"\xd7T")[2][:8]


@every_version
def test_python_reads_what_the_command_makes_of_the_stored_json(version):
    """The first message has a field of each kind, which the schema file must describe."""
    line = json.dumps(json_of(f"{version}/messages")[0]).encode()
    schema = FIXTURES / version / "schema.json"
    (frame,) = split(run("encode", "--schema", schema, "--transport=native", stdin=line).stdout)
    assert describe(stored.CODEC.decode(frame)) == describe(stored.MESSAGES[0])


@every_version
def test_the_command_reads_a_recording_by_tap(version):
    assert decode(FIXTURES / version / "tap.twr") == json_of(f"{version}/messages")


@pytest.mark.parametrize(
    ("version", "pid", "minute"),
    [("0.1.0", 23126, "2026-12-29T23:06:"), ("0.2.0", 20986, "2027-01-02T11:45:")],
)
def test_the_command_reads_a_recording_of_a_real_scheduler(version, pid, minute):
    *_, request, output = decode("--meta", FIXTURES / version / "scheduler.twr")

    assert request["$type"] == "TokenizedGenerateReqInput"
    assert (request["rid"], request["input_text"]) == ("hello", "Good morning")
    assert request["input_ids"] == [40, 80, 80, 69, 222, 78, 80, 83, 79, 74, 79, 72]
    assert request["sampling_params"]["max_new_tokens"] == 3
    assert (output["rids"], output["output_ids_flat"]) == (["hello"], [254, 184, 78])
    assert output["output_token_logprobs_val"][0][0] == -1.396490216255188
    for message, direction in ((request, "received"), (output, "sent")):
        meta = message["$meta"]
        assert (meta["process"], meta["pid"], meta["direction"]) == ("scheduler", pid, direction)
        assert meta["time"].startswith(minute)
    assert report("audit", FIXTURES / version / "scheduler.twr")["verdict"] == "clean"


def test_every_field_of_a_recording_reads_as_it_did():
    assert decode(FIXTURES / "0.2.0/scheduler.twr") == json_of("0.2.0/scheduler")


@pytest.mark.parametrize(("version", "count"), [("0.1.0", 2), ("0.2.0", 4)])
def test_a_recording_of_a_real_scheduler_is_replayed_as_pickles(connect, version, count):
    _, receiver = connect()
    endpoint = receiver.last_endpoint.decode()
    run("replay", "--fast", "--transport=pickle", endpoint, FIXTURES / version / "scheduler.twr")
    *_, request, output = (
        {arg for _, arg, _ in pickletools.genops(receiver.recv())} for _ in range(count)
    )
    assert {"Good morning", "APIServerReqTimeStats"} <= request
    assert "BatchTokenIDOutput" in output
