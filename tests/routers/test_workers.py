"""The native tokenizer and detokenizer routers deliver what SGLang's deliver."""

import functools
import pickle
import random
import typing

import msgspec
import pytest
import torch

from tests.release import RELEASE
from tokenwire.sglang._attach._scenarios import _workers
from tokenwire.sglang._attach._scenarios._compare import plain
from tokenwire.sglang._attach._scenarios._traffic import batch, rows_of

from .wiring import SEEDS


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("router", ["tokenizer_router", "detokenizer_router", "output_split"])
def test_a_router_delivers_what_sglangs_does(sglang, router, seed):
    getattr(_workers, router)(seed)  # which raises at the first difference


@pytest.fixture
def tokenizers(sglang, wiring):
    return lambda: _workers.native_tokenizer_router(wiring)


@pytest.fixture
def split(sglang, wiring):
    """Sends an output as a detokenizer does, and returns what each tokenizer worker gets."""
    split = functools.partial(_workers.native_split, wiring)
    split.routes = list(map(wiring.sink, _workers.WORKERS))
    return split


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["BatchStrOutput", "BatchTokenIDOutput", "BatchEmbeddingOutput"])
def test_each_worker_gets_one_message_with_every_field_of_its_rows(sglang, split, name, seed):
    rng = random.Random(seed)
    routes = [split.routes[0], *rng.choices(split.routes[1:], k=12)]
    message = batch(getattr(sglang.io, name), routes, rng)
    message.placeholder_tokens_idx = [[i] for i in range(len(routes))]
    if hasattr(message, "spec_verify_ct"):
        message.spec_verify_ct = []

    for worker, [part] in split(message).items():
        own = [row for row in rows_of(message) if row["http_worker_ipcs"].endswith(worker)]
        assert rows_of(part) == own


def test_a_column_that_breaks_its_annotation_keeps_its_type(sglang, split):
    message = batch(sglang.io.BatchStrOutput, split.routes * 2, random.Random(0))
    message.spec_verify_ct = None
    message.output_strs = tuple("abcdef")
    message.completion_tokens = torch.arange(6)

    [part] = split(message)["worker1"]

    assert plain([part.output_strs, part.completion_tokens]) == plain(
        [("b", "e"), torch.tensor([1, 4])]
    )


def test_rows_go_one_by_one_if_sglang_is_told_not_to_group_them(sglang, split, monkeypatch):
    if RELEASE < (0, 5, 23):
        pytest.skip("this release has no such setting")
    monkeypatch.setenv("SGLANG_BATCH_TOKENIZER_OUTPUTS", "0")
    message = batch(sglang.io.BatchEmbeddingOutput, split.routes[:1] * 3, random.Random(0))

    assert [part.rids for part in split(message)["worker0"]] == [[rid] for rid in message.rids]


def test_a_stock_batch_has_its_pickled_column_sliced(sglang, tokenizers):
    ours = tokenizers()
    message = batch(sglang.io.BatchStrOutput, ours.routes[:2], random.Random(0))
    for field in msgspec.structs.fields(message):
        if not field.name.startswith(("rids", "http_", "output_ids_")):
            setattr(message, field.name, [] if typing.get_origin(field.type) is list else None)
    message.customized_info = sglang.io.PickleWrapper(pickle.dumps({"k": [[(1,)], [(2,)]]}))

    frames = ours.driver.frames(ours.outputs, sglang.io._msgpack_encoder.encode(message))

    assert ours.driver.decoded(frames)["worker1"][0].customized_info == {"k": [[(2,)]]}


def test_a_pooled_batch_reaches_several_workers(sglang, wiring, tokenizers):
    wiring.links = True
    ours = tokenizers()
    message = batch(sglang.io.BatchEmbeddingOutput, ours.routes[:2], random.Random(0))
    stack = torch.arange(2.0**20).reshape(2, -1)
    message.pooled_hidden_states = [stack]
    frame = sglang.transport.encode(message, ours.outputs.link)
    assert len(frame) < stack.numel()

    sent = ours.driver.decoded(ours.driver.frames(ours.outputs, frame))

    assert torch.equal(sent["worker1"][0].pooled_hidden_states[0], stack[1])


def test_a_stack_that_is_not_in_c_order_is_cut_into_its_rows(sglang, split):
    message = batch(sglang.io.BatchEmbeddingOutput, split.routes[:2], random.Random(0))
    stack = torch.arange(6.0).reshape(3, 2).T
    message.pooled_hidden_states = [stack]

    sent = split(message)

    assert torch.equal(sent["worker1"][0].pooled_hidden_states[0], stack[1])


def test_a_row_with_a_bad_route_does_not_cost_the_others_theirs(sglang, split, caplog):
    routes = ["nonsense", split.routes[0], None]
    message = batch(sglang.io.BatchStrOutput, routes, random.Random(0))

    *notices, part = split(message)["worker0"]
    assert part.rids == message.rids[1:2]
    assert [notice.rid for notice in notices] == message.rids[::2]
    assert caplog.text.count("cannot route BatchStrOutput") == 2
