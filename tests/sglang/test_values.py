"""Values that SGLang's own msgpack transport gets wrong."""

import array
import http
import os
import pickle
import sys

import ml_dtypes
import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sglang.srt.managers import io_struct

from tests.forged import Calls
from tests.sglang.messages import batch, by_pickle, by_sglang, request
from tests.values import anything, assert_same, at_the_limits, small_edge_leaves
from tokenwire import DecodeError, EncodeError
from tokenwire.sglang._messages._transport import Transport


def rpc(**parameters):
    return io_struct.RpcReqInput(method="m", parameters=parameters)


KINDS = {
    "nested user data": lambda: request({"custom_params": {"a": {"b": [1, {"c": None}]}}}),
    "a float for an int": lambda: request({"top_k": 5.0, "max_new_tokens": 16.0}),
    "an int for a flag": lambda: request({"ignore_eos": 1}, stream=0),
    "an int for a float": lambda: request({"top_p": 1, "temperature": 2}),
    "keys that are not strings": lambda: request({"logit_bias": {17: -5.0}}),
    "a list for an array": lambda: request(input_ids=[1, 2, 3]),
    "a list that looks like an array": lambda: request(input_ids=["q", b"12345678"]),
    "an array for a list": lambda: request(token_ids_logprob=array.array("q", [1])),
    "a flat hidden state": lambda: batch(1, output_hidden_states=[[0.5, 1.5]]),
    "numpy scalars": lambda: request(priority=np.int64(3), stream=np.bool_(True)),
    "a big integer": lambda: request(bootstrap_room=2**70),
    "a lone surrogate": lambda: request(input_text="a\udc80"),
    "rich RPC arguments": lambda: rpc(dtype=torch.bfloat16, layers=[1, 2]),
    "a strided tensor": lambda: batch(1, routed_experts=[torch.arange(8)[::4][:1]]),
    "an empty tensor": lambda: batch(1, routed_experts=[torch.from_numpy(np.empty(0))]),
    "types inside Any": lambda: io_struct.GetInternalStateReqOutput(
        internal_state={"t": (1,), "s": {2}, "x": torch.ones(2)}
    ),
    "an enum for an int": lambda: batch(
        1, finished_reasons=[{"status_code": http.HTTPStatus(400)}]
    ),
    "customized info": lambda: batch(2, customized_info={"k": [[(1, 2)], [np.float32(1), None]]}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_in_native_mode_the_value_that_was_sent_arrives(native, kind):
    message = KINDS[kind]()
    assert_same(by_sglang(message), by_pickle(message))


@pytest.mark.parametrize(
    "value",
    ["1", [5000, 5001], {"req_id": "r", "mm_items": [b"png", {"url": "u"}], "shape": (1, 2)}, 7],
    ids=type,
)
def test_a_wrapped_object_travels_as_data(counters, value):
    assert_same(by_sglang(io_struct.wrap_as_pickle(value)), value)
    assert counters().pickles == 0


def test_a_view_in_an_opaque_field_sends_only_its_row(native):
    row = torch.zeros(256, 1000)[3]
    message = batch(1, customized_info=io_struct.wrap_as_pickle({"k": [[row]]}))
    assert 4000 < len(io_struct.msgpack_encode(message)) < 5000


@pytest.mark.parametrize("mode", ["native", "compat"])
def test_a_pickle_that_calls_a_function_is_refused(use, mode, tmp_path):
    use(mode)
    wrapper = io_struct.PickleWrapper(pickle.dumps(Calls(os.mkdir, str(tmp_path / "ran"))))
    for message in (wrapper, request(time_stats=wrapper)):
        with pytest.raises(DecodeError, match=r"posix\.mkdir"):
            io_struct.msgpack_decode(io_struct._msgpack_encoder.encode(message))
    with pytest.raises(DecodeError, match=r"posix\.mkdir"):
        io_struct.unwrap_from_pickle(wrapper)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (lambda: request({"top_k": 5.0}), lambda: request({"top_k": 5})),
        (lambda: request({"ignore_eos": 1}), lambda: request({"ignore_eos": True})),
        (lambda: request(input_ids=[1, 2]), lambda: request(input_ids=array.array("q", [1, 2]))),
        (lambda: request(priority=np.int64(3)), lambda: request(priority=3)),
    ],
)
def test_compat_mode_converts_what_it_can_without_loss(use, sent, expected):
    use("compat")
    received = io_struct._msgpack_decoder.decode(io_struct.msgpack_encode(sent()))
    assert_same(
        msgspec.structs.replace(received, time_stats=None),
        msgspec.structs.replace(expected(), time_stats=None),
    )


@pytest.mark.parametrize(
    ("message", "path"),
    [
        (lambda: request({"top_k": 5.5}), "sampling_params.top_k"),
        (KINDS["keys that are not strings"], r"sampling_params.logit_bias\[17\]"),
        (KINDS["nested user data"], "sampling_params.custom_params"),
        (KINDS["a big integer"], "bootstrap_room"),
    ],
)
def test_compat_mode_raises_at_the_sender_for_the_rest(use, message, path):
    use("compat")
    with pytest.raises(EncodeError, match=f"TokenizedGenerateReqInput.{path}.*a stock peer cannot"):
        io_struct.msgpack_encode(message())


def lora_config():
    import peft

    return peft.LoraConfig(target_modules=["q_proj"], task_type=peft.TaskType.CAUSAL_LM).to_dict()


def video_metadata():
    from transformers.video_utils import VideoMetadata

    return VideoMetadata(8, fps=2.0, frames_indices=np.arange(2))


def tensor_subclass():
    from torchvision import tv_tensors

    return tv_tensors.Video(torch.rand(2, 3, 4, 4))


@pytest.mark.parametrize("make", [lora_config, video_metadata, tensor_subclass])
def test_a_class_that_real_requests_hold_needs_no_setting(native, make):
    message = rpc(value=make())
    assert_same(by_sglang(message), by_pickle(message))


def test_a_scheduler_that_has_not_imported_peft_reads_its_enums(native, monkeypatch):
    sent = io_struct.msgpack_encode(rpc(value=lora_config()))
    monkeypatch.delitem(sys.modules, "peft.utils.peft_types")
    reader = Transport(io_struct, "native")
    assert reader.decode(sent).parameters["value"]["peft_type"].name == "LORA"


@pytest.mark.parametrize("mode", ["native", "compat"])
def test_a_newer_stock_peers_message_is_delivered(use, mode):
    use(mode)
    abort = io_struct.AbortReq(rid="r", abort_message="why")
    sent = msgspec.msgpack.encode([*msgspec.to_builtins(abort), {"added": [1]}])
    assert io_struct.msgpack_decode(sent) == io_struct._msgpack_decoder.decode(sent) == abort


def state(value):
    return io_struct.GetInternalStateReqOutput(internal_state={"k": value})


@pytest.mark.parametrize(
    "make",
    [
        lambda: state([(1, [2]), {3}, frozenset()]),
        lambda: state({((1, 2), 3): 4}),
        lambda: batch(1, output_hidden_states=[[0.5, 1.5]]),
    ],
    ids=["a tuple and sets", "a nested key", "the last hidden state"],
)
def test_compat_mode_delivers_what_stock_does_or_raises(use, make):
    use("off")
    try:
        expected = by_sglang(make())
    except msgspec.ValidationError:
        use("compat")
        with pytest.raises(EncodeError, match="a stock peer cannot read"):
            io_struct.msgpack_encode(make())
    else:
        use("compat")
        assert_same(by_sglang(make()), expected)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "i4,f4"])
def test_compat_mode_refuses_an_array_whose_dtype_stock_would_lose(use, dtype):
    use("compat")
    with pytest.raises(EncodeError, match="would lose the dtype"):
        io_struct.msgpack_encode(state((np.zeros(2, dtype),)))


@pytest.mark.parametrize("mode", ["native", "compat"])
def test_whatever_encodes_also_decodes_and_then_encodes_again(use, mode):
    use(mode, TOKENWIRE_MAX_DEPTH="12")

    @settings(max_examples=200)
    @given(at_the_limits(12, small_edge_leaves | anything), st.booleans())
    def check(value, wrapped):
        try:
            info = io_struct.wrap_as_pickle({"k": [[value]]})
            sent = io_struct.msgpack_encode(
                batch(1, customized_info=info) if wrapped else state(value)
            )
        except EncodeError:
            return
        received = io_struct.msgpack_decode(sent)
        io_struct.msgpack_decode(io_struct.msgpack_encode(received))

    check()


def test_a_type_hooked_in_later_is_a_message(native, monkeypatch):
    class Metrics(msgspec.Struct, tag=True, array_like=True):
        load: float

    for name in ("_all_types", "_msgpack_decoder"):
        monkeypatch.setattr(io_struct, name, getattr(io_struct, name))
    io_struct.hook_custom_types(Metrics)
    assert by_sglang(Metrics(0.5)) == Metrics(0.5)
    assert io_struct.msgpack_decode(msgspec.msgpack.encode(Metrics(0.5))) == Metrics(0.5)
