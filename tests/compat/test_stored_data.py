"""Native frames, a schema file and recordings, in Python and with the command."""

import json
import pickletools
import subprocess
import sys

import pytest

from dev.oracle import describe
from tests.command.support import ROOT, decode, objects, report, run, split
from tests.compat.stored import CODEC, MESSAGES

from . import STORED

SCHEMA = STORED / "schema.json"
FRAMES = split((STORED / "messages.frames").read_bytes())
AS_JSON = objects((STORED / "messages.jsonl").read_bytes())


def test_the_frames_hold_every_form_that_can_be_stored():
    """Form 16, `pooled`, names the memory of a running process."""
    forms = {part[0] for frame in FRAMES for part in frame.split(b"\xd4T")[1:]}
    assert forms == set(range(1, 16))


@pytest.mark.parametrize(
    ("frame", "message"),
    list(zip(FRAMES, MESSAGES, strict=True)),
    ids=[getattr(message, "rid", type(message).__name__) for message in MESSAGES],
)
def test_python_reads_a_frame(frame, message):
    assert describe(CODEC.decode(frame)) == describe(message)


def test_a_value_that_was_referenced_twice_is_one():
    values = {getattr(message, "rid", None): message for message in map(CODEC.decode, FRAMES)}
    for name in ("shared", "table"):
        assert values[name].value[-1] is values[name].value[-2]


def test_the_command_reads_the_frames_with_the_schema_file():
    assert decode("--schema", SCHEMA, STORED / "messages.frames") == AS_JSON


def test_the_schema_file_has_the_layout_that_the_classes_export(tmp_path):
    export = ["-m", "tokenwire", "export", "tests.compat.stored", "-o", tmp_path / "today.json"]
    subprocess.run([sys.executable, *export], cwd=ROOT, check=True)
    run("schema", "diff", SCHEMA, tmp_path / "today.json")

    def fingerprints(schema):
        return {
            row["type"]: row["fingerprint"] for row in report("schema", "show", schema)["types"]
        }

    assert fingerprints(SCHEMA) == fingerprints(tmp_path / "today.json")
    assert fingerprints(SCHEMA)["Declared"] == FRAMES[0][7:13].hex()


def test_python_reads_what_the_command_makes_of_the_stored_json():
    """The first message has a field of each kind, which the schema file must describe."""
    line = json.dumps(AS_JSON[0]).encode()
    (frame,) = split(run("encode", "--schema", SCHEMA, "--transport=native", stdin=line).stdout)
    assert describe(CODEC.decode(frame)) == describe(MESSAGES[0])


def test_the_command_reads_a_recording_by_tap():
    assert decode(STORED / "tap.twr") == AS_JSON


def test_the_command_reads_a_recording_of_a_real_scheduler():
    request, output = decode("--meta", STORED / "scheduler.twr")

    assert request["$type"] == "TokenizedGenerateReqInput"
    assert (request["rid"], request["input_text"]) == ("hello", "Good morning")
    assert request["input_ids"] == [40, 80, 80, 69, 222, 78, 80, 83, 79, 74, 79, 72]
    assert request["sampling_params"]["max_new_tokens"] == 3
    assert (output["rids"], output["output_ids_flat"]) == (["hello"], [254, 184, 78])
    assert output["output_token_logprobs_val"][0][0] == -1.396490216255188
    for message, direction in ((request, "received"), (output, "sent")):
        meta = message["$meta"]
        assert (meta["process"], meta["pid"], meta["direction"]) == ("scheduler", 23126, direction)
        assert meta["time"].startswith("2026-12-29T23:06:")
    assert report("audit", STORED / "scheduler.twr")["verdict"] == "clean"


def test_a_recording_of_a_real_scheduler_is_replayed_as_pickles(connect):
    _, receiver = connect()
    endpoint = receiver.last_endpoint.decode()
    run("replay", "--fast", "--transport=pickle", endpoint, STORED / "scheduler.twr")
    request, output = ({arg for _, arg, _ in pickletools.genops(receiver.recv())} for _ in range(2))
    assert {"Good morning", "APIServerReqTimeStats"} <= request
    assert "BatchTokenIDOutput" in output
