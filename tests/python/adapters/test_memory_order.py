"""A tensor or an ndarray whose elements lie side by side keeps their order, as under pickle."""

import itertools
import pickle
import tracemalloc
from typing import Any

import numpy as np
import pandas as pd
import pytest
import torch

from tests import forged
from tests.forged import form, frame, instance, pickled, real
from tests.links import is_in_pool
from tests.values import assert_same
from tokenwire import Codec, DecodeError, Message, bind, connect


class Declared(Message):
    array: np.ndarray | None = None
    tensor: torch.Tensor | None = None


codec = Codec([Declared, Any])
ORDERS = list(itertools.permutations(range(4)))


def through(value):
    return codec.decode(codec.encode(value))


def by_pickle(value):
    return pickle.loads(pickle.dumps(value, 5))


def steps(value):
    """The strides, but for those of axes that have one element, which mean nothing."""
    strides = value.strides if isinstance(value, np.ndarray) else value.stride()
    return [stride for stride, length in zip(strides, value.shape, strict=True) if length > 1]


def assert_same_order(actual, expected):
    assert_same(actual, expected)
    assert steps(actual) == steps(expected)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 2, 2, 2), (1, 3, 1, 2), (2, 0, 3, 1)], ids=str)
def test_every_order_of_the_axes_arrives_declared_or_not(shape):
    grid = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    for order in ORDERS:
        array, tensor = grid.transpose(order), torch.tensor(grid).permute(order)
        got = through(Declared(array, tensor))
        for arrived, sent in zip(
            [got.array, got.tensor, *through([array, tensor])], [array, tensor] * 2, strict=True
        ):
            (assert_same_order if grid.size else assert_same)(arrived, sent)


@pytest.mark.parametrize("dtype", ["f8", ">i2", "O", "M8[s]", "U3", "i1,f4", "O,i4"])
def test_a_fortran_array_of_any_dtype_arrives_as_from_pickle(dtype):
    sent = np.asfortranarray(np.arange(24).reshape(2, 3, 4).astype(dtype))
    for data in (codec.encode(sent), *(pickled(pickle.dumps(sent, n)) for n in (2, 4, 5))):
        got = codec.decode(data)
        assert_same_order(got, by_pickle(sent))
        assert got.flags.f_contiguous
        assert got.flags.writeable


def images(batch=2):
    return torch.rand(batch, 3, 64, 64).to(memory_format=torch.channels_last)


def with_attribute(tensor):
    tensor.source = "camera"
    return tensor


TENSORS = {
    "plain": images,
    "one image": lambda: images(1),
    "three dimensions": lambda: torch.rand(2, 3, 4, 5, 6).to(memory_format=torch.channels_last_3d),
    "needs a gradient": lambda: images().requires_grad_(),
    "parameter": lambda: torch.nn.Parameter(images()),
    "with an attribute": lambda: with_attribute(images()),
    "part of a batch": lambda: images(4)[1:3],
    "expanded": lambda: images(1).expand(5, -1, -1, -1),
    "conjugated": lambda: torch.rand(2, 3, dtype=torch.cfloat).mH,
}


@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_arrives_with_the_strides_that_pickle_gives(kind):
    sent = TENSORS[kind]()
    got, expected = through(sent), by_pickle(sent)
    assert_same(got, expected)
    assert (got.stride(), vars(got), got.is_leaf) == (expected.stride(), vars(expected), True)


def test_a_view_with_gaps_arrives_contiguous():
    grid = np.arange(24).reshape(4, 6).T
    assert through(grid[::2]).flags.c_contiguous
    assert through(grid[::-1]).flags.c_contiguous
    assert through(torch.tensor(grid)[::2]).is_contiguous()


def test_a_data_frame_keeps_the_order_of_its_values():
    for values in (np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(2, 3).T):
        sent = pd.DataFrame(values, copy=False)
        assert_same_order(through(sent).to_numpy(), by_pickle(sent).to_numpy())


def test_one_that_is_there_twice_arrives_as_one():
    array = np.ones((2, 3)).T
    declared, again = through([Declared(array), array])
    assert declared.array is again


def test_the_frame_is_the_senders_only_copy():
    sent = np.ones((1024, 1024), order="F")
    codec.encode(sent[:2, :2].copy("F"))
    tracemalloc.start()
    try:
        codec.encode(sent)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sent.nbytes < peak < 1.1 * sent.nbytes


def test_a_large_one_goes_by_the_pool(tmp_path):
    endpoint = f"ipc://{tmp_path}/s"
    with bind("pull", endpoint) as receiver, connect("push", endpoint) as sender:
        sender.send(None)
        receiver.recv(30)
        for sent in (np.random.default_rng(0).random((200, 300)).T, images()):
            sender.send(sent)
            got = receiver.recv(30)
            assert is_in_pool(got)
            assert_same_order(got, sent)


@pytest.mark.parametrize("axes", [[0], [0, 0], [0, 2], [-1, 0], [True, False], [0, 1, 2], None])
@pytest.mark.parametrize("data", [np.ones((2, 2)), torch.ones(2, 2)], ids=type)
def test_axes_that_are_no_order_are_refused(data, axes):
    name = f"{type(data).__module__}.{type(data).__name__}"
    with pytest.raises(DecodeError, match=r"each of 2 dimensions once|expected (int|list)"):
        codec.decode(frame(instance(name, {"axes": axes, "data": real(data)})))


def test_views_of_one_array_cannot_be_the_pieces_of_a_larger_one():
    pieces = [
        instance("numpy.ndarray", {"axes": [0], "data": data})
        for data in (form(forged.SHARED, 1, real(np.ones(4, "u1"))), form(forged.REF, 1))
    ]
    with pytest.raises(DecodeError, match="has been used before"):
        codec.decode(frame(instance("numpy.ndarray", [[8], real(np.dtype("u1")), pieces])))
