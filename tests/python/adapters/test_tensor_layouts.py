"""Sparse, nested and quantized tensors."""

from typing import Any

import pytest
import torch

from tests.forged import frame, instance, real
from tokenwire import Codec, DecodeError, Message

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # beta, prototype, deprecated

JAGGED = "torch.nested._internal.nested_tensor.NestedTensor"
GRID = torch.arange(16.0).reshape(4, 4).tril()


class Batch(Message):
    logprobs: torch.Tensor
    rewards: torch.Tensor | None = None


codec = Codec([Batch, Any])


def through(value):
    return codec.decode(codec.encode(value))


def rows(tensor):
    return [row.tolist() for row in tensor.unbind()]


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_sparse_tensor_keeps_its_layout(layout):
    blocks = (2, 2) if layout.startswith("b") else None
    sent = GRID.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks)
    got = through(sent.requires_grad_())
    assert (got.layout, got.requires_grad) == (sent.layout, True)
    assert torch.equal(got.to_dense(), GRID)


def nested_tensors():
    parts = [GRID[:1], GRID[:0], GRID[1:]]
    jagged = torch.nested.nested_tensor(parts, layout=torch.jagged)
    starts, lengths = torch.tensor([1, 0, 2, 0]), torch.tensor([2, 4, 1, 0])
    return {
        "jagged": jagged,
        "transposed": jagged.transpose(1, 2),
        "with holes": torch.nested.narrow(GRID, 1, starts, lengths, layout=torch.jagged),
        "a gradient": torch.nested.nested_tensor(parts, layout=torch.jagged, requires_grad=True),
        "strided": torch.nested.nested_tensor(parts),
    }


@pytest.mark.parametrize("kind", ["jagged", "transposed", "with holes", "a gradient", "strided"])
def test_a_nested_tensor_keeps_its_rows(kind):
    sent = nested_tensors()[kind]
    got = through(Batch(sent)).logprobs
    assert (type(got), got.layout, got.requires_grad) == (
        type(sent),
        sent.layout,
        sent.requires_grad,
    )
    assert rows(got) == rows(sent)


def test_jagged_tensors_that_shared_their_offsets_can_still_be_added_and_padded():
    sent = nested_tensors()["jagged"]
    got = through(Batch(sent, sent * 2))
    assert rows(got.logprobs + got.rewards) == rows(sent * 3)
    assert torch.equal(got.logprobs.to_padded_tensor(0), sent.to_padded_tensor(0))
    assert rows(through(got).rewards) == rows(sent * 2)


@pytest.mark.parametrize(
    ("offsets", "lengths"),
    [([0, 5], None), ([3, 1], None), ([-1, 2], None), ([3, 4], [2]), ([1, 4], [2**63 - 1])],
)
def test_a_row_outside_the_values_is_refused(offsets, lengths):
    state = {"requires_grad": False, "attributes": {}, "layout": "jagged", "data": real(GRID)}
    state |= {"offsets": real(torch.tensor(offsets)), "dim": 1, "extremes": [None, None]}
    state["lengths"] = lengths and real(torch.tensor(lengths))
    with pytest.raises(DecodeError, match="a row that lies outside its values"):
        codec.decode(frame(instance(JAGGED, state)))


def test_a_quantized_tensor_keeps_its_scales():
    for sent in (
        torch.quantize_per_tensor(GRID, 0.3, 2, torch.qint8),
        torch.quantize_per_channel(GRID, GRID[3] / 10, torch.arange(4), 1, torch.quint8),
    ):
        got = through(sent)
        assert (got.dtype, got.qscheme()) == (sent.dtype, sent.qscheme())
        assert torch.equal(got.dequantize(), sent.dequantize())
