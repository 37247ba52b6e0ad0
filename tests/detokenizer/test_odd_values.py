"""A value that breaks its annotation means to the native detokenizer what it means to SGLang's."""

import collections
import copy
import decimal
import http
import itertools
import random
from array import array

import numpy as np
import pytest
import torch

from .rows import LENGTH, A, B, C, one_each

FLAGS = [0, 1, None, "", "no", 0.0, [], [0], (), set(), b"", 2**70, decimal.Decimal(0)]
FLAGS += [np.False_, np.True_, np.int64(0), np.float32(0), np.array(False), np.array([1])]
FLAGS += [torch.tensor(False), torch.tensor(True), array("q"), collections.OrderedDict()]

STOPS = [B, 2**70, -(2**70), True, 0, None, "b", "", b"b", 1.5, [B]]
STOPS += [np.int64(B), np.str_("b"), http.HTTPStatus.OK]


@pytest.mark.parametrize("flag", FLAGS, ids=repr)
def test_an_option(stage_for, steps, flag):
    stage = stage_for("llama-3")
    tokenizer = stage.manager.tokenizer
    ids = [*tokenizer.encode("red fox"), tokenizer.eos_token_id]
    # The tokenizer itself takes only a real bool for skip_special_tokens.
    request = steps.Request("a", skip_special_tokens=False, no_stop_trim=flag)
    batch = steps.batch([steps.Row(request, ids, {"type": "stop", "matched": ids[-1]})])

    texts = stage.native(batch).output_strs

    assert texts == stage.python(batch).output_strs == ["red fox</s>" if flag else "red fox"]


@pytest.mark.parametrize("container", [dict, collections.OrderedDict])
@pytest.mark.parametrize("matched", STOPS, ids=repr)
def test_a_matched_stop(stage, steps, matched, container):
    finish = container(type="stop", matched=matched)
    batch = steps.batch([steps.Row(steps.Request("a"), [A, B, C], finish)])

    assert stage.native(batch) == stage.python(batch)


@pytest.mark.parametrize(
    "ids",
    [
        [A, B],
        [A, -1],
        array("i", [A, -1]),
        array("h", [A, -1]),
        array("B", [A, B]),
        (np.int64(A), 2**70),
        np.array([A, -1]),
        [torch.tensor(A), B],
    ],
    ids=repr,
)
def test_ids_in_another_container(stage, steps, ids):
    column = {"output_ids_flat": ids} if steps.HAS_HEADERS else {"decode_ids": [ids]}
    batch = steps.batch([steps.Row(steps.Request("a"), [0, 0])], **column)

    assert stage.native(batch).output_strs == stage.python(batch).output_strs


@pytest.mark.parametrize("container", [tuple, collections.deque, np.array])
def test_a_column_in_another_container(stage, steps, container):
    batch = steps.batch([steps.Row(steps.Request(rid, [C]), [A, B]) for rid in "ab"])
    for name in ("completion_tokens", "output_ids_offsets", "read_offsets", "finished_reasons"):
        if hasattr(batch, name):
            setattr(batch, name, container(getattr(batch, name)))

    assert stage.native(batch).output_strs == stage.python(batch).output_strs == ["ab", "ab"]


def with_attribute(tensor):
    tensor.note = "more than its elements"
    return tensor


TENSORS = {
    "expanded": lambda: torch.arange(8, dtype=torch.int32).expand(4096, 8),
    "expanded within": lambda: torch.arange(6).reshape(2, 1, 3).expand(2, 4096, 3),
    "a parameter": lambda: torch.nn.Parameter(torch.ones(3), requires_grad=False),
    "with an attribute": lambda: with_attribute(torch.arange(3)),
}


@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_that_is_not_laid_out_in_the_frame(stage, steps, kind):
    tensor = TENSORS[kind]()
    requests = list(map(steps.Request, "abc"))
    batch = one_each(
        steps, requests, routed_experts=[tensor, None, tensor], indexer_topk=[None, tensor, None]
    )

    assert stage.native(batch) == stage.python(batch)


def test_a_value_that_python_refuses_fails_with_its_reason(stage, steps):
    request = steps.Request("a", no_stop_trim=np.zeros(2))

    assert "truth value of an array" in stage.native(one_each(steps, [request])).abort_message


@pytest.mark.parametrize("seed", range(5))
def test_rows_of_one_id_in_a_batch_are_taken_in_turn(stage, steps, seed):
    """The texts are those that SGLang gives the same rows in a batch each.

    Within one batch SGLang appends all the rows before it decodes any, and so repeats the text.
    """
    rng, running = random.Random(seed), {}
    for _ in range(20):
        rows = []
        for rid in rng.choices("ab", k=4):
            request = running.setdefault(rid, steps.Request(rid, [C]))
            finish = rng.choice([None] * 5 + [LENGTH])
            rows.append(steps.Row(request, rng.choice([[A], [B, C], [0xC3, 0xA9]]), finish))
            if finish:
                del running[rid]
        singles = [steps.batch([row]) for row in rows]

        texts = stage.native(joined(singles)).output_strs

        assert texts == [stage.python(single).output_strs[0] for single in singles]


def joined(batches):
    """One batch with the rows of several that have a row each."""
    whole = copy.copy(batches[0])
    for name in whole.__struct_fields__:
        columns = [getattr(batch, name) for batch in batches]
        if name == "output_ids_flat":
            whole.output_ids_flat = sum(columns, array("q"))
        elif name == "output_ids_offsets":
            whole.output_ids_offsets = [0, *itertools.accumulate(ends[1] for ends in columns)]
        elif any(columns):
            setattr(whole, name, [column[0] if column else None for column in columns])
    return whole
