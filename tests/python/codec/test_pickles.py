"""Wrapped fields, and the reader that treats a pickle as data."""

import dataclasses
import logging
import os
import pickle
from typing import Any

import msgspec
import numpy as np
import pytest
import torch

from tests.forged import Calls
from tokenwire import (
    Codec,
    DecodeError,
    Message,
    PickleWrapper,
    unwrap_from_pickle,
    wrap_as_pickle,
)


class Job(Message):
    name: str
    legacy: PickleWrapper | None = None


@dataclasses.dataclass
class Legacy:
    value: Any


def wrap(value):
    return wrap_as_pickle(value, transport="msgpack")


def test_wrapping_follows_the_transport(monkeypatch):
    value = {"a": 1}
    assert pickle.loads(wrap_as_pickle(value).data) == value
    assert wrap_as_pickle(None) is None
    monkeypatch.setenv("SGLANG_USE_PICKLE_IPC", "1")
    assert wrap_as_pickle(value) is value
    assert unwrap_from_pickle(value) is value


def test_a_wrapped_field_stays_wrapped_until_it_is_unwrapped():
    codec = Codec(Job, allow=[Legacy])
    job = codec.decode(codec.encode(Job("j", wrap(Legacy((1,))))))
    assert type(job.legacy) is PickleWrapper
    assert unwrap_from_pickle(job.legacy, codec=codec) == Legacy((1,))
    with pytest.raises(DecodeError, match=f"TOKENWIRE_ALLOW={__name__}.Legacy"):
        unwrap_from_pickle(job.legacy)


def test_a_wrapped_field_carries_a_value_that_was_left_unwrapped():
    codec = Codec(Job)
    for value in ({"a": (1,)}, ["PickleWrapper", b"not one"], 5):
        assert codec.decode(codec.encode(Job("j", value))).legacy == value


def test_a_wrapped_frame_arrives_unwrapped():
    codec = Codec(Job)
    assert codec.decode(codec.encode(wrap({"a": 1}))) == {"a": 1}
    assert codec.decode(msgspec.msgpack.encode(wrap({"a": 1}))) == {"a": 1}


def test_the_audit_names_the_message_the_field_the_class_and_the_size(monkeypatch, caplog):
    codec, wrapper = Codec(Job), wrap([Legacy(1)])
    frame = codec.encode(Job("j", wrapper))
    codec.decode(frame)
    assert not caplog.messages

    monkeypatch.setenv("SGLANG_LOG_PICKLE_IPC_OBJECTS", "1")
    codec.decode(frame)
    assert caplog.messages == [
        f"pickle in Job.legacy: list of {__name__}.Legacy, {len(wrapper.data)} bytes"
    ]


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_that_calls_a_function_is_refused_by_its_name(tmp_path, protocol):
    frame = msgspec.msgpack.encode(
        PickleWrapper(pickle.dumps([Calls(os.mkdir, str(tmp_path / "ran"))], protocol))
    )
    with pytest.raises(DecodeError, match=r"refused a pickle that needs posix\.mkdir"):
        Codec(Job).decode(frame)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_nested_in_a_tensor_cannot_call_either(tmp_path):
    nested = pickle.dumps(Calls(os.mkdir, str(tmp_path / "ran")), 2)
    with pytest.raises(DecodeError, match="storage is more than plain data"):
        unwrap_from_pickle(wrap(Calls(torch.storage._load_from_bytes, nested)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (Calls(getattr, Legacy, "__init__"), "calls builtins.getattr"),
        (Calls(Legacy, 1), "refused to call .*Legacy"),
        (Calls(bytearray, 2**40), "needs builtins.bytearray"),
        (Calls(list, range(2**40)), "calls builtins.list"),
        (Calls(np.ndarray, (2**40,)), "calls numpy.ndarray"),
        (Calls(torch.Tensor, 2**40), "calls torch.Tensor"),
        (Calls(np._core.numeric._frombuffer, b"12345678", np.dtype("O"), (1,), "C"), "objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_that_are_allowed_cannot_be_misused(call, reason):
    with pytest.raises(DecodeError, match=reason):
        unwrap_from_pickle(wrap(call), codec=Codec(Job, allow=[Legacy]))


def test_one_blob_cannot_be_copied_without_end():
    blob = bytes(1 << 20)
    with pytest.raises(DecodeError, match="shared references expand past the limit"):
        unwrap_from_pickle(wrap([Calls(bytearray, blob) for _ in range(100_000)]))


def test_a_refused_module_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DecodeError, match=r"planted\.Thing"):
        unwrap_from_pickle(PickleWrapper(b"\x80\x02cplanted\nThing\n."))


def test_trusting_pickles_runs_them_and_logs_each_use(monkeypatch, caplog):
    monkeypatch.setenv("TOKENWIRE_TRUST_PICKLE", "1")
    with caplog.at_level(logging.WARNING, "tokenwire"):
        assert [unwrap_from_pickle(wrap(Calls(abs, -n))) for n in (1, 2)] == [1, 2]
    assert ["builtins.abs" in message for message in caplog.messages] == [True, True]
