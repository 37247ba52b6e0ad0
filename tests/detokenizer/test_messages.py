"""All that the stage does besides text: the other fields and messages, routes, and failures."""

import logging

import msgspec
import numpy as np
import pytest
import torch

import tokenwire.sglang
from tests.links import eventually
from tokenwire import _stats

from .rows import LENGTH, A, B, C, notice, one_each, summaries


def embeddings(sglang, **more):
    cls = sglang.io.BatchEmbeddingOutput
    nothing = {field.name: None for field in msgspec.structs.fields(cls)}
    return cls(**nothing | {"rids": ["a"], "embeddings": [[0.5, -1.0]]} | more)


def test_other_fields_arrive_as_they_were_sent(sglang, stage, steps):
    shared = {"scores": [0.5, (1, 2)]}
    batch = one_each(
        steps,
        [steps.Request("a"), steps.Request("b")],
        output_token_logprobs_val=[[-0.25], [-1.5]],
        output_top_logprobs_idx=[[[1, 2]], []],
        output_hidden_states=[[[0.5, 1.0]], []],
        reasoning_tokens=(np.int64(3), 2**70),
        # The first of them is in a field that the text does not have.
        placeholder_tokens_idx=[shared, None],
        customized_info={"key": [[shared], [shared]]},
    )

    output = stage.native(batch)

    assert output == stage.python(batch)
    assert type(output.reasoning_tokens[0]) is np.int64
    assert output.customized_info["key"][0][0] is output.customized_info["key"][1][0]


def test_columns_that_are_read_may_be_shared(stage, steps):
    requests = [steps.Request(f"{number:0300}", [A]) for number in range(100)]
    batch = one_each(steps, requests)
    batch.dp_ranks = batch.reasoning_tokens = batch.completion_tokens
    batch.token_steps = batch.rids[::-1]

    assert stage.native(batch) == stage.python(batch)


def test_an_idle_batch_goes_on(stage, steps):
    assert stage.native(steps.batch([])) == stage.python(steps.batch([]))


def test_routed_experts_become_base64(stage, steps):
    tensors = [torch.arange(size, dtype=torch.uint8) for size in (0, 1, 2, 3)]
    tensors += [None, torch.arange(24, dtype=torch.int32).reshape(2, 3, 4).transpose(0, 2)]
    requests = [steps.Request(str(number)) for number in range(len(tensors))]
    batch = one_each(steps, requests, routed_experts=tensors, indexer_topk=tensors[::-1])

    assert stage.native(batch) == stage.python(batch)


def test_the_experts_of_long_answers_become_the_same_base64(stage, steps):
    generator = torch.Generator().manual_seed(0)
    sizes = [*range(20_000, 20_006), 5_000_000]  # the last is enough to ask for huge pages
    tensors = [torch.randint(256, [n], dtype=torch.uint8, generator=generator) for n in sizes]
    batch = one_each(steps, [steps.Request(str(size)) for size in sizes], routed_experts=tensors)

    assert stage.native(batch) == stage.python(batch)


@pytest.mark.parametrize("kind", ["experts", "embeddings"])
def test_a_tensor_from_the_pool_arrives(sglang, wiring, stage_for, steps, kind):
    wiring.links = True
    sender, receiver = wiring.pipe("in")
    wiring.links = False
    stage = stage_for("tiktoken", recv_from_scheduler=receiver)
    tensor = torch.arange(2**19)
    batch = one_each(steps, [steps.Request("a")], routed_experts=[tensor])
    if kind == "embeddings":
        batch = embeddings(sglang, pooled_hidden_states=[tensor])

    def goes_by_the_pool():
        received, pooled = stage.driver.router.totals.decoded, _stats.own().pooled_bytes
        sglang.io.sock_send(sender, batch)
        is_pooled = _stats.own().pooled_bytes > pooled
        stage.driver.run_until(lambda totals: totals.decoded > received)
        output = sglang.io.sock_recv(wiring.sinks["tokenizer"])
        if kind == "embeddings":
            assert torch.equal(*output.pooled_hidden_states, tensor)
        else:
            assert output.routed_experts == stage.manager._b64_encode_per_request([tensor])
        return is_pooled

    eventually(goes_by_the_pool)
    assert goes_by_the_pool()


def test_experts_that_are_no_tensor_fail_their_request_alone(stage, steps):
    requests = [steps.Request(rid) for rid in "abc"]

    sent = stage.sent(one_each(steps, requests, routed_experts=[torch.zeros(1), "text", 5]))

    rows = dict.fromkeys("abc", "a")
    assert summaries(sent) == {"tokenizer": [("notice", "b"), ("notice", "c"), rows]}
    assert "routed_experts cannot be read as a tensor" in sent["tokenizer"][0].abort_message


def test_sglang_decodes_the_beams_and_the_stage_goes_on(sglang, stage_for, steps):
    types = pytest.importorskip("sglang.srt.beam_search.types")
    stage = stage_for("llama-3")
    ids, end = stage.manager.tokenizer.encode("red fox"), stage.manager.tokenizer.eos_token_id
    stop = {"type": "stop", "matched": end}
    plain = steps.Request("plain")
    leaders = [steps.Request("trims"), steps.Request("keeps", (), None, False, True, True)]
    beams = [
        sglang.io.BeamSearchOutput(
            sequences=[types.BeamSearchSequence(tokens=[*ids, end], finish_reason=stop)]
        )
        for _ in leaders
    ]
    rows = [steps.Row(plain, ids), *(steps.Row(leader, [0], LENGTH) for leader in leaders)]
    batch = steps.batch(rows, beam_search_output=[None, *beams])

    output = stage.native(batch)

    assert output == stage.python(batch)
    assert [beam.sequences[0].text for beam in output.beam_search_output[1:]] == [
        "red fox",
        "red fox</s>",
    ]
    assert stage.native(steps.batch([steps.Row(plain, ids)])).output_strs == ["red fox"]


def test_a_token_that_closes_a_tool_call_is_kept(module, stage_for, steps):
    if not hasattr(module, "tool_close_token_ids"):
        pytest.skip("this release has no such tokens")
    stage = stage_for("tiktoken", tool_close_token_ids=frozenset([B]))
    rows = [
        steps.Row(steps.Request(str(stop)), [A, stop], {"type": "stop", "matched": stop})
        for stop in (B, C)
    ]

    assert stage.native(steps.batch(rows)).output_strs == ["ab", "a"]


def test_embeddings_go_on_as_they_are(sglang, stage):
    batch = embeddings(sglang)

    assert stage.native(batch) == batch


def test_sglang_handles_a_control_message(sglang, stage):
    root = logging.getLogger()
    level = root.level
    try:
        assert stage.sent(sglang.io.ConfigureLoggingReq(log_level="critical")) == {}
        assert root.level == logging.CRITICAL
    finally:
        root.setLevel(level)


def test_a_message_that_a_detokenizer_does_not_take_fails_its_call(sglang, stage):
    sent = stage.sent(sglang.io.FlushCacheReqInput(rid="call"))

    assert summaries(sent) == {"tokenizer": [("notice", "call")]}
    assert "Invalid object" in sent["tokenizer"][0].abort_message


# Failures


def test_a_notice_keeps_its_place_and_frees_its_request(sglang, stage, steps):
    request = steps.Request("a")
    stage.native(one_each(steps, [request], 0xC3))

    assert stage.native(notice(sglang, "a")) == notice(sglang, "a")

    assert stage.native(one_each(steps, [request], 0xA9)).output_strs == [""]


@pytest.mark.parametrize("cause", ["cut short", "layout", "finished_reasons must"])
def test_a_batch_that_cannot_be_read_fails_its_requests_only(sglang, stage, steps, cause):
    bystander, victims = steps.Request("bystander"), [steps.Request("a"), steps.Request("b")]
    stage.native(one_each(steps, [bystander], 0xC3))
    wrong = {"finished_reasons": [None]} if cause.startswith("finished") else {}
    frame = bytearray(sglang.transport.encode(one_each(steps, victims, **wrong)))
    frame[frame.index(b"\xd7T") + 9] ^= cause == "layout"

    sent = stage.sent(bytes(frame[: -1 if cause == "cut short" else None]))

    assert summaries(sent) == {"tokenizer": [("notice", "a"), ("notice", "b")]}
    assert cause in sent["tokenizer"][0].abort_message
    assert stage.native(one_each(steps, [bystander], 0xA9)).output_strs == ["é"]


@pytest.fixture
def small_limit(sglang, module):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKENWIRE_MAX_FRAME", "3000")
        tokenwire.sglang.install()
        sglang.transport = sglang.io._tokenwire
        yield
    tokenwire.sglang.install()


def test_text_over_the_frame_limit_goes_in_parts(small_limit, stage_for, steps):
    stage = stage_for("openai-community/gpt2")
    long = stage.manager.tokenizer.convert_tokens_to_ids("-" * 64)
    sizes = {"a": 20, "huge": 50, "b": 20, "c": 20}

    sent = stage.sent(
        steps.batch([steps.Row(steps.Request(rid), [long] * size) for rid, size in sizes.items()])
    )

    text = "-" * 64 * 20
    first, failure, *rest = summaries(sent)["tokenizer"]
    assert (first, failure) == ({"a": text}, ("notice", "huge"))
    assert [row for part in rest for row in part.items()] == [("b", text), ("c", text)]
    assert "limit of 3000" in sent["tokenizer"][1].abort_message


def test_a_stock_frame_is_detokenized(sglang, stage, steps):
    frame = msgspec.msgpack.encode(
        one_each(steps, [steps.Request("a")]), enc_hook=lambda ids: ("q", ids.tobytes())
    )

    assert summaries(stage.sent(frame)) == {"tokenizer": [{"a": "a"}]}


# Several tokenizer workers


@pytest.fixture
def shared_stage(stage_for, wiring, steps):
    """And three requests from two workers, which have had a row each."""
    stage = stage_for("tiktoken", workers=True)
    one, two = wiring.sink("one"), wiring.sink("two")
    requests = [
        steps.Request(rid, route=route) for rid, route in zip("abc", (one, two, one), strict=True)
    ]
    stage.sent(one_each(steps, requests))
    return stage, requests


def test_each_row_goes_to_its_worker(shared_stage, steps):
    stage, requests = shared_stage

    sent = summaries(stage.sent(one_each(steps, requests, B)))

    assert {
        name: [row for part in parts for row in part.items()] for name, parts in sent.items()
    } == {
        "one": [("a", "b"), ("c", "b")],
        "two": [("b", "b")],
    }


def test_a_notice_goes_the_way_of_its_requests_rows(sglang, shared_stage, steps, with_headers):
    stage, requests = shared_stage
    damaged = sglang.transport.encode(one_each(steps, requests[:1]))[:-1]

    assert summaries(stage.sent(damaged)) == {"one": [("notice", "a")]}
    assert summaries(stage.sent(notice(sglang, "b"))) == {"two": [("notice", "b")]}
    assert summaries(stage.sent(notice(sglang, "unknown"))) == {"back": [("notice", "unknown")]}
