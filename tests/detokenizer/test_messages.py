"""All that the stage does besides text: the other fields and messages, routes, and failures."""

import itertools
import logging
from array import array

import msgspec
import numpy as np
import pytest
import torch
import zmq

import tokenwire.sglang
from tests.links import eventually
from tests.resources import assert_flat
from tokenwire import _stats
from tokenwire.sglang._messages._failures import is_notice

A, B, C = b"abc"  # in the vocabulary "tiktoken"
LENGTH = {"type": "length", "length": 1}


@pytest.fixture
def with_headers(steps):
    if not steps.HAS_HEADERS:
        pytest.skip("this release sends the options and the route in every row")


@pytest.fixture
def stage(stage_for):
    return stage_for("tiktoken")


def one_each(steps, requests, token=A, finish=None, **more):
    return steps.batch([steps.Row(request, [token], finish) for request in requests], **more)


def embeddings(sglang, **more):
    cls = sglang.io.BatchEmbeddingOutput
    nothing = {field.name: None for field in msgspec.structs.fields(cls)}
    return cls(**nothing | {"rids": ["a"], "embeddings": [[0.5, -1.0]]} | more)


def notice(sglang, rid):
    return sglang.transport.failures.notices("BatchTokenIDOutput", [(rid, None)], "lost")[0]


def summary(message):
    if is_notice(message):
        return "notice", message.rid
    return dict(zip(message.rids, message.output_strs, strict=True))


def summaries(sent):
    return {name: list(map(summary, messages)) for name, messages in sent.items()}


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


@pytest.mark.parametrize("option", [0, 1, None, "", "no", 0.0, [], [0]], ids=repr)
def test_an_option_of_another_type_counts_as_python_would_count_it(stage, steps, option):
    request = steps.Request("a", no_stop_trim=option)
    batch = one_each(steps, [request], finish={"type": "stop", "matched": A})

    assert stage.native(batch) == stage.python(batch)


@pytest.mark.parametrize("ids", [[A, -1], array("i", [A, -1]), (np.int64(A), 2**70)], ids=repr)
def test_ids_in_another_container_are_read(stage, steps, with_headers, ids):
    batch = steps.batch([steps.Row(steps.Request("a"), [0, 0])], output_ids_flat=ids)

    assert stage.native(batch).output_strs == ["a\0"]


def test_routed_experts_become_base64(stage, steps):
    tensors = [torch.arange(size, dtype=torch.uint8) for size in (0, 1, 2, 3)]
    tensors += [None, torch.arange(24, dtype=torch.int32).reshape(2, 3, 4).transpose(0, 2)]
    requests = [steps.Request(str(number)) for number in range(len(tensors))]
    batch = one_each(steps, requests, routed_experts=tensors, indexer_topk=tensors[::-1])

    assert stage.native(batch) == stage.python(batch)


@pytest.mark.parametrize("kind", ["experts", "embeddings"])
def test_a_tensor_from_the_pool_arrives(sglang, wiring, stage_for, steps, kind):
    stage = stage_for("tiktoken", recv_from_scheduler=wiring.socket(zmq.PULL, "in", bind=True))
    sender = wiring.socket(zmq.PUSH, "in", bind=False)
    tensor = torch.arange(2**18)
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
    assert "routed_experts is not a plain tensor" in sent["tokenizer"][0].abort_message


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


# States


def test_a_released_request_has_no_more_text(sglang, stage, steps, with_headers, caplog):
    requests = [steps.Request("released"), steps.Request("other")]
    stage.native(one_each(steps, requests))

    assert stage.sent(sglang.io.DetokenizeReleaseReq(rid="released")) == {}

    assert stage.native(one_each(steps, requests)).output_strs == ["", "a"]
    assert "an output of released has no text" in caplog.text


def test_a_header_replaces_the_state_of_a_reused_id(stage, steps, with_headers):
    stage.native(one_each(steps, [steps.Request("a")], 0xC3))

    assert stage.native(one_each(steps, [steps.Request("a")], B)).output_strs == ["b"]


def test_the_oldest_state_is_evicted(module, monkeypatch, stage_for, steps, with_headers):
    monkeypatch.setattr(module, "DETOKENIZER_MAX_STATES", 100)
    stage = stage_for("tiktoken")
    requests = [steps.Request(str(number)) for number in range(130)]

    for batch in (one_each(steps, requests), one_each(steps, requests, finish=LENGTH)):
        output = stage.native(batch)
        assert output == stage.python(batch)
    assert output.output_strs == [""] * 30 + ["a"] * 100


def test_a_gap_in_a_requests_tokens_is_logged_once(stage, steps, with_headers, caplog):
    request = steps.Request("a")
    stage.native(one_each(steps, [request]))
    request.sent += 300

    assert [stage.native(one_each(steps, [request])).output_strs for _ in range(2)] == [["a"]] * 2
    assert caplog.messages == [
        "a has 302 output tokens by its scheduler's count, and 2 have arrived"
    ]


def test_memory_is_flat_over_a_million_requests(sglang, module, monkeypatch, stage_for, steps):
    """Half of them finish, and the others are evicted."""
    monkeypatch.setattr(module, "DETOKENIZER_MAX_STATES", 1000)
    stage = stage_for("tiktoken")
    rows = [
        steps.Row(steps.Request(f"########-{row}", [A]), [B, 0xC3], LENGTH if row % 2 else None)
        for row in range(500)
    ]
    frame, numbers = sglang.transport.encode(steps.batch(rows)), itertools.count()

    def serve(_):
        assert stage.driver.frames(stage.sender, frame.replace(b"#" * 8, b"%08d" % next(numbers)))

    assert_flat(serve, 2000, ())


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
