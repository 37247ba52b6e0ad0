"""The four modes, and the two ways in: the start-up hook and `install`."""

import os
import pickle
import subprocess
import sys

import pytest
from sglang.srt.managers import io_struct
from sglang.srt.managers.io_struct import sock_recv, sock_send  # before any install

import tokenwire.sglang
from tests.sglang.messages import request
from tests.sglang.test_multimodal import encoder
from tokenwire import DecodeError

PING = io_struct.AbortReq(rid="r")


def test_each_mode_puts_its_own_frames_on_the_wire(use, connect):
    sender, receiver = connect()
    frames = {}
    for mode in ("native", "compat", "pickle", "off", "native", "pickle"):
        use(mode)
        use(mode)
        sock_send(sender, PING)
        sock_send(sender, PING)
        assert frames.setdefault(mode, frame := receiver.recv()) == frame
        assert sock_recv(receiver) == PING

    assert frames["pickle"] == pickle.dumps(PING, pickle.HIGHEST_PROTOCOL)
    assert frames["compat"] == frames["off"] == io_struct._msgpack_encoder.encode(PING)
    assert frames["native"][1:4] == b"\xd7T\x01"


@pytest.mark.parametrize("reader", ["native", "compat"])
@pytest.mark.parametrize("writer", ["native", "compat", "off"])
def test_the_decoder_accepts_native_and_stock_frames_in_either_mode(use, writer, reader):
    use(writer)
    sent = request()
    sent.wrap_pickle_fields()
    frame = io_struct.msgpack_encode(sent)
    use(reader)
    got = io_struct.msgpack_decode(frame)
    got.unwrap_pickle_fields()
    assert (got.input_ids, type(got.time_stats)) == (sent.input_ids, type(request().time_stats))


def test_pickles_are_counted_and_audited(counters, monkeypatch, caplog):
    monkeypatch.setenv("SGLANG_LOG_PICKLE_IPC_OBJECTS", "1")
    data = pickle.dumps(request().time_stats)
    frame = io_struct._msgpack_encoder.encode(request(time_stats=io_struct.PickleWrapper(data)))
    io_struct.msgpack_encode(io_struct.msgpack_decode(frame))

    stats = counters()
    assert (stats.pickles, stats.decoded, stats.decoded_bytes, stats.encoded) == (
        1,
        1,
        len(frame),
        1,
    )
    assert caplog.messages == [
        "pickle in TokenizedGenerateReqInput.time_stats: "
        f"sglang.srt.observability.req_time_stats.APIServerReqTimeStats, {len(data)} bytes"
    ]


def test_the_limits_apply_inside_sglang(use):
    use("native", TOKENWIRE_MAX_FRAME="10")
    with pytest.raises(DecodeError, match="over the limit of 10"):
        io_struct.msgpack_decode(bytes(11))


def test_a_replaced_socket_function_is_an_error_that_leaves_sglang_as_it_was(use, monkeypatch):
    monkeypatch.setattr(io_struct, "sock_send", lambda socket, obj, flags=0: None)
    with pytest.raises(RuntimeError, match="a plugin or a subclass has replaced sock_send"):
        use("native")
    assert io_struct._USE_PICKLE_IPC


def test_a_mode_that_does_not_exist_matters_only_with_msgpack(use):
    use("pickle", TOKENWIRE="fast")
    os.environ["SGLANG_USE_PICKLE_IPC"] = "0"
    with pytest.raises(ValueError, match="TOKENWIRE must be native, compat or off, not 'fast'"):
        tokenwire.sglang.install()


def run(code, cwd, **env):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | env, cwd=cwd, capture_output=True, text=True, check=False
    )


@pytest.fixture
def unknown_sglang(tmp_path):
    """A folder with an `sglang` that imports at once, with an io_struct that is unknown."""
    folder = tmp_path
    for name in ("sglang", "srt", "managers"):
        (folder := folder / name).mkdir()
        (folder / "__init__.py").touch()
    (folder / "io_struct.py").write_text("_USE_PICKLE_IPC = True")
    return tmp_path


def test_the_hook_stops_a_process_that_tokenwire_cannot_serve(unknown_sglang):
    code = (
        "import os; os.environ['SGLANG_USE_PICKLE_IPC'] = '0'; import sglang.srt.managers.io_struct"
    )
    assert "tokenwire cannot run this release of SGLang" in run(code, unknown_sglang).stderr
    assert run(code, unknown_sglang, TOKENWIRE="off").returncode == 0


def test_a_process_that_began_in_native_mode_can_go_back_to_pickle(use, monkeypatch):
    monkeypatch.setattr(io_struct, "_USE_PICKLE_IPC", False)
    use("native")
    use("pickle")
    assert io_struct._USE_PICKLE_IPC


def test_the_hook_imports_nothing_for_other_programs_or_in_pickle_mode(unknown_sglang):
    report = "import sys; print('_tokenwire_hook' in sys.modules, 'tokenwire' in sys.modules)"
    in_pickle_mode = run(f"import sglang.srt.managers.io_struct; {report}", unknown_sglang)
    other_program = run(f"import json; {report}", unknown_sglang, SGLANG_USE_PICKLE_IPC="0")
    assert in_pickle_mode.stdout == other_program.stdout == "True False\n"


def test_a_module_that_is_the_first_to_import_io_struct_is_patched_too(tmp_path):
    code = (
        f"import {encoder.__name__} as receiver; "
        "from sglang.srt.managers import io_struct, mm_utils; "
        "print(receiver.safe_pickle_loads.func.__module__, "
        "mm_utils.wrap_shm_features.__code__.co_name)"
    )
    output = run(code, tmp_path, SGLANG_USE_PICKLE_IPC="0").stdout
    assert output.splitlines()[-1] == "tokenwire.sglang._messages._embeddings _forward"
