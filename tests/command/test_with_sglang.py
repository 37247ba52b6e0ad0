"""The command, recording and the doctor, beside the installed SGLang's own functions."""

import asyncio
import base64
import importlib.metadata
import json
import math
import os
import pickle
import subprocess
import sys
from unittest import mock

import pytest
import torch
from sglang.srt.managers import io_struct

import tokenwire.sglang
from dev.oracle import describe
from tokenwire.sglang._attach import _doctor

from .support import decode, every_capture, run, split

RELEASE = importlib.metadata.version("sglang")
STREAMS = set() if RELEASE.startswith("0.") else {"streams", "parsers"}
ROWS = set() if RELEASE.startswith("0.") else {"rows"}
MODES = ["pickle", "off", "compat", "native"]


@pytest.fixture
def use():
    def use(mode, **settings):
        os.environ["SGLANG_USE_PICKLE_IPC"] = "1" if mode == "pickle" else "0"
        os.environ["TOKENWIRE"] = "" if mode == "pickle" else mode
        os.environ.update({name: str(value) for name, value in settings.items()})
        tokenwire.sglang.install()

    with mock.patch.dict(os.environ):
        yield use
    tokenwire.sglang.install()


def comparable(value):
    """As `describe`, but 100 equals 100.0, and wrappers are opened."""
    if isinstance(value, io_struct.PickleWrapper):
        return comparable(pickle.loads(value.data))
    if hasattr(value, "__struct_fields__"):
        return type(value), [comparable(getattr(value, name)) for name in value.__struct_fields__]
    if isinstance(value, list | tuple):
        return type(value), [comparable(item) for item in value]
    if type(value) is dict:
        return {key: comparable(item) for key, item in value.items()}
    return value if type(value) in (int, float) and not math.isnan(value) else describe(value)


@every_capture
def test_sglang_reads_a_frame_as_equal_after_decode_and_encode(capture):
    release, transport, _ = capture.stem.split("-")
    if release != RELEASE:
        pytest.skip(f"needs SGLang {release}")
    read = pickle.loads if transport == "pickle" else io_struct.msgpack_decode
    text = run("decode", "--schema", release, capture).stdout
    again = run("encode", "--schema", release, "--transport", transport, stdin=text).stdout
    for before, after in zip(split(capture.read_bytes()), split(again), strict=True):
        assert comparable(read(after)) == comparable(read(before))


@pytest.mark.parametrize("mode", MODES)
def test_a_process_records_what_it_sends_and_receives(use, mode, connect, tmp_path):
    folder = tmp_path / "recordings"
    use(mode, TOKENWIRE_RECORD=folder)
    sender, receiver = connect()
    io_struct.sock_send(sender, io_struct.AbortReq(rid="plain"))
    assert io_struct.sock_recv(receiver).rid == "plain"

    async def exchange():
        sender, receiver = connect(asynchronous=True)
        await io_struct.async_sock_send(sender, io_struct.AbortReq(rid="async"))
        return await io_struct.async_sock_recv(receiver)

    assert asyncio.run(exchange()).rid == "async"

    messages = decode("--meta", folder)
    assert [(m["rid"], m["$meta"]["direction"]) for m in messages] == [
        (rid, direction) for rid in ("plain", "async") for direction in ("sent", "received")
    ]
    meta = messages[0]["$meta"]
    assert meta["endpoint"] == receiver.last_endpoint.decode()
    assert meta["transport"] == {"off": "msgpack", "compat": "msgpack"}.get(mode, mode)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_recording_holds_the_bytes_of_large_buffers(use, connect, tmp_path):
    use("native", TOKENWIRE_RECORD=tmp_path)
    sender, receiver = connect()
    tensor = torch.arange(2**16)
    io_struct.sock_send(sender, io_struct.AbortReq(finished_reason={"tensor": tensor}))
    assert torch.equal(io_struct.sock_recv(receiver).finished_reason["tensor"], tensor)

    recorded = [base64.b64decode(m["finished_reason"]["tensor"]["data"]) for m in decode(tmp_path)]
    assert recorded == [tensor.numpy().tobytes()] * 2


def test_traffic_goes_on_when_the_cap_is_reached(use, connect, tmp_path, caplog):
    use("native", TOKENWIRE_RECORD=tmp_path, TOKENWIRE_RECORD_SIZE=500_000)
    sender, receiver = connect()
    for _ in range(10):
        io_struct.sock_send(sender, io_struct.AbortReq(rid="x" * 50_000))
        assert len(io_struct.sock_recv(receiver).rid) == 50_000

    (path,) = tmp_path.iterdir()
    assert 449_000 < path.stat().st_size <= 500_000
    assert "size cap" in run("decode", path, status=1).stderr
    assert caplog.text.count("stops recording") == 1


def test_a_process_with_the_same_pid_keeps_the_earlier_recording(use, connect, tmp_path):
    for cap in (10**6, 10**7):  # a change of settings starts afresh
        use("native", TOKENWIRE_RECORD=tmp_path, TOKENWIRE_RECORD_SIZE=cap)
        io_struct.sock_send(connect()[0], io_struct.AbortReq(rid=str(cap)))
    assert [message["rid"] for message in decode(tmp_path)] == ["1000000", "10000000"]


def test_a_folder_that_cannot_be_used_stops_the_start(use, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="TOKENWIRE_RECORD must name a folder"):
        use("native", TOKENWIRE_RECORD=tmp_path / "file")


@pytest.mark.parametrize(
    ("mode", "settings", "slow"),
    [
        ("native", {}, set()),
        ("native", {"TOKENWIRE_POOL_SIZE": 0}, {"shared_memory"}),
        (
            "native",
            {"TOKENWIRE_RECORD": "recordings"},
            {"link", "shared_memory", "routers", "detokenizer"},
        ),
        ("native", {"TOKENWIRE_DETOKENIZER": 0}, {"detokenizer"}),
        ("native", {"TOKENWIRE_LINK": 0}, {"link", "shared_memory"}),
        ("native", {"TOKENWIRE_STREAMS": 0}, STREAMS),
        ("native", {"TOKENWIRE_ROWS": 0}, ROWS),
        (
            "compat",
            {},
            {"link", "shared_memory", "ranks", "routers", "detokenizer", "wrappers", "admission"}
            | STREAMS
            | ROWS,
        ),
    ],
)
def test_the_doctor_names_the_fast_paths(use, mode, settings, slow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use(mode, **settings)
    report = _doctor.examine()
    assert (report.exit_status(), report.mode, report.sglang) == (0, mode, RELEASE)
    paths = json.loads(report.as_json())["fast_paths"]
    assert {name for name, path in paths.items() if not path["on"]} == slow


def test_the_doctor_says_what_an_unknown_release_would_lose(use, monkeypatch):
    from sglang.srt.managers import data_parallel_controller, detokenizer_manager

    use("native")
    monkeypatch.setattr(data_parallel_controller.DPBudget, "dispatch", lambda _: 0)
    monkeypatch.setattr(detokenizer_manager.DetokenizerManager, "trim_matched_stop", lambda _: "")
    report = _doctor.examine()

    assert report.on
    reasons = {name: reason for name, reason in report.fast_paths.items() if reason}
    assert reasons.keys() == {"routers", "detokenizer"}
    assert reasons["routers"] == "a plugin or a subclass has replaced DPBudget.dispatch"


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        ({}, 3, "off: SGLang uses pickle; set SGLANG_USE_PICKLE_IPC=0"),
        ({"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "off"}, 3, "off: TOKENWIRE is off"),
        ({"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "fast"}, 1, "broken: TOKENWIRE must be"),
    ],
)
def test_the_doctor_says_why_tokenwire_would_be_off(settings, status, words):
    doctor = [sys.executable, "-m", "tokenwire", "doctor"]
    done = subprocess.run(
        doctor, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert done.returncode == status
    assert words in done.stdout
    assert RELEASE in done.stdout
