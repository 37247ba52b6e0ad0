"""To C, a tensor or an ndarray that Python has sent in another order is a buffer in C order."""

import itertools
import pickle
from typing import Any

import numpy as np
import pytest
import torch

import tokenwire
from tests.forged import frame, instance, real
from tests.values import assert_same
from tokenwire._codec import _export

from .tokenwire_c import MSGPACK, NATIVE, PICKLE, Schema


class Buffers(tokenwire.Message):
    array: np.ndarray | None = None
    tensor: torch.Tensor | None = None
    extra: Any = None


codec = tokenwire.Codec([Buffers, Any])


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "buffers.json"
    path.write_text(_export.dumps(_export.of_classes("buffers", [Buffers])))
    return Schema(path)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_c_reads_what_it_would_of_a_contiguous_copy(schema, order):
    grid = np.arange(24, dtype="i2").reshape(2, 3, 4)
    array, tensor = grid.transpose(order), torch.tensor(grid).permute(order)
    records = grid.astype("i1,f4").transpose(order)

    read = schema.decode(codec.encode(Buffers(array, tensor, [records, array])))

    copies = Buffers(array.copy(), tensor.contiguous(), [records.copy(), array.copy()])
    assert read.json() == schema.decode(codec.encode(copies)).json()
    assert_same(codec.decode(read.encode(NATIVE)), copies)


def test_c_converts_it_for_a_peer_of_another_format(schema):
    sent = Buffers(np.arange(6).reshape(2, 3).T, torch.arange(6.0).reshape(2, 3).T)
    read = schema.decode(codec.encode(sent))
    assert_same(pickle.loads(read.encode(PICKLE)), sent)
    assert_same(codec.decode(read.encode(MSGPACK), type=Buffers), sent)


@pytest.mark.parametrize("axes", [[0], [0, 0], [0, 2], [-1, 0], [0, 64], [0, 1, 2], None], ids=str)
def test_with_axes_that_are_no_order_it_stays_an_object(schema, axes):
    state = {"axes": axes, "data": real(np.ones((2, 2)))}
    assert (
        schema.decode(frame(instance("numpy.ndarray", state))).json()["$class"] == "numpy.ndarray"
    )
