"""Arrays, tensors and ndarrays of every dtype and layout, in frames and in wrapped pickles."""

import array
import pickle
import subprocess
import sys
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra import numpy as numpy_strategies

from tests.values import assert_same
from tokenwire import Codec, DecodeError, EncodeError, PickleWrapper, unwrap_from_pickle
from tokenwire._adapters import _numpy

codec = Codec(Any)


def through(value):
    return codec.decode(codec.encode(value))


def through_pickle(value, protocol=5):
    return unwrap_from_pickle(PickleWrapper(pickle.dumps(value, protocol)))


@pytest.mark.parametrize("count", [0, 1, 3000])
@pytest.mark.parametrize("typecode", array.typecodes)
def test_an_array_keeps_its_typecode(typecode, count):
    value = array.array(typecode, "é" * count if typecode in "uw" else [7] * count)
    assert_same(through(value), value)


TORCH_DTYPES = sorted(
    {d for d in vars(torch).values() if isinstance(d, torch.dtype) and ".q" not in str(d)}, key=str
)


@pytest.mark.filterwarnings("ignore:.*support is experimental")
@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_a_tensor_of_any_dtype_keeps_its_bits(dtype):
    raw = (torch.arange(96) % 2).to(torch.uint8).reshape(2, 48)
    got = through(raw.view(dtype))
    assert (got.dtype, got.shape) == (dtype, raw.view(dtype).shape)
    assert torch.equal(got.view(torch.uint8), raw)


def tensor_layouts():
    grid = torch.arange(24.0).reshape(4, 6)
    return {
        "transposed": grid.T,
        "strided": grid[::2, 1::3],
        "one element with a stride": torch.arange(8)[::4][:1],
        "expanded": torch.tensor([1, 2]).expand(3, 2),
        "conjugated": torch.tensor([1 + 2j]).conj(),
        "negated": torch.tensor([1 + 2j, 3j]).conj().imag,
        "0-d": torch.tensor(2.5, dtype=torch.bfloat16),
        "empty": torch.empty(0, 3),
        "empty from numpy": torch.from_numpy(np.empty(0)),
        "channels last": grid.reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),
        "needs a gradient": grid.clone().requires_grad_(),
        "parameter": torch.nn.Parameter(grid),
        "meta": torch.empty(2, 3, device="meta"),
        "uint16": grid.to(torch.uint16),
    }


@pytest.mark.parametrize("route", [through, through_pickle])
@pytest.mark.parametrize("layout", tensor_layouts())
def test_a_tensor_of_any_layout_arrives_equal(layout, route):
    tensor = tensor_layouts()[layout]
    assert_same(route(tensor), tensor)


@pytest.mark.parametrize("route", [through, through_pickle])
@pytest.mark.parametrize("layout", ["transposed", "0-d", "empty"])
def test_a_tensor_can_be_resized_on_both_sides(route, layout):
    sent = tensor_layouts()[layout].contiguous()
    assert route(sent).resize_(1000).shape == sent.resize_(1000).shape == (1000,)


@pytest.mark.parametrize("size", [0, 8])
def test_a_tensor_whose_storage_has_gone_is_refused(size):
    tensor = torch.ones(100)[50:]
    tensor.untyped_storage().resize_(size)
    with pytest.raises(EncodeError, match="storage has been freed or shrunk"):
        codec.encode(tensor)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_tensor_returns_to_its_device():
    tensor = torch.arange(6.0, device="cuda").reshape(2, 3).T
    assert_same(through(tensor), tensor)


@pytest.mark.parametrize("route", [through, through_pickle])
def test_the_attributes_of_tensors_travel(route):
    value = [torch.bfloat16, torch.Size([2, 3]), torch.device("cuda", 1)]
    assert_same(route(value), value)


@pytest.mark.parametrize("parent", [torch.zeros(256, 1000), np.zeros((256, 1000), "f4")], ids=type)
def test_a_view_sends_only_its_own_elements(parent):
    assert 4000 < len(codec.encode(parent[7])) < 4100


def test_a_large_expanded_view_sends_each_element_once():
    view = torch.arange(3.0).reshape(3, 1).expand(3, 100_000)
    assert len(codec.encode(view)) < 200
    assert torch.equal(through(view), view)


@pytest.mark.parametrize("sent", [torch.ones(4), np.ones(4), array.array("d", [1] * 4)], ids=type)
def test_a_received_buffer_is_writable_and_aliases_nothing(sent):
    frame = bytearray(codec.encode(sent))
    got = codec.decode(frame)
    frame[:] = bytes(len(frame))
    got[0] = 5
    assert (got.tolist(), sent.tolist()) == ([5, 1, 1, 1], [1] * 4)


ndarrays = numpy_strategies.arrays(
    numpy_strategies.nested_dtypes(max_leaves=4),
    numpy_strategies.array_shapes(min_dims=0, min_side=0, max_side=3),
)


@given(ndarrays)
def test_an_ndarray_of_any_dtype_arrives_equal_in_any_layout(value):
    for view in (value, value.T, np.flip(value), np.broadcast_to(value, (2, *value.shape))):
        assert_same(through(view), view)


@given(ndarrays)
def test_a_pickled_ndarray_of_any_dtype_arrives_equal(value):
    for protocol in (2, 4, 5):
        for view in (value, value.T):
            assert_same(through_pickle(view, protocol), view)


@pytest.mark.parametrize("route", [through, through_pickle])
@pytest.mark.parametrize(
    "value",
    [
        np.array([[1, "a"], [None, (2,)]], dtype=object),
        np.zeros(2, np.dtype([("a", "u1"), ("b", "<f8")], align=True)),
        np.array(["2026-01-01"], "M8[D]"),
        np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        np.int64(3),
        np.uint64(2**64 - 1),
        np.float16(0.1),
        np.float64("nan"),
        np.longdouble(1) / 3,
        np.bool_(True),
        np.complex64(1j),
        np.datetime64("2026-01-01T12", "h"),
        np.timedelta64(5, "ms"),
        np.str_("é"),
        np.dtype(">i4"),
        np.float32,
    ],
    ids=repr,
)
def test_numpy_values_keep_their_type(value, route):
    assert_same(route(value), value)


@pytest.mark.parametrize(
    "huge", [torch.zeros(1).expand(2**40), np.broadcast_to(0.0, 2**40)], ids=["torch", "numpy"]
)
def test_a_view_larger_than_a_frame_is_refused_before_it_is_copied(huge):
    with pytest.raises(EncodeError, match="the limit of 2147483648"):
        codec.encode(huge)


FOREIGN = [
    cls for cls in vars(ml_dtypes).values() if isinstance(cls, type) and issubclass(cls, np.generic)
]


@pytest.mark.parametrize("route", [through, through_pickle])
@pytest.mark.parametrize("cls", FOREIGN, ids=lambda cls: cls.__name__)
def test_a_dtype_from_outside_numpy_arrives_as_itself(cls, route):
    values = np.arange(6 * np.dtype(cls).itemsize, dtype=np.uint8).view(cls).reshape(2, 3)
    records = np.zeros(2, [("a", cls), ("b", cls, (2,))])
    for value in (values, values.T, values[0, 0], [values.dtype] * 2, records):
        assert_same(route(value), value)


def test_a_receiver_imports_ml_dtypes_when_it_meets_one():
    code = """
import sys, typing, tokenwire
print(tokenwire.Codec(typing.Any).decode(sys.stdin.buffer.read()).dtype)
"""
    sent = codec.encode(np.ones(2, ml_dtypes.bfloat16))
    assert subprocess.check_output([sys.executable, "-c", code], input=sent) == b"bfloat16\n"


@pytest.mark.parametrize(
    ("dtype", "reason"),
    [(np.dtype(ml_dtypes.bfloat16).newbyteorder(), "native form"), ("T", "StringDType")],
)
def test_a_dtype_that_has_no_description_is_refused(dtype, reason):
    with pytest.raises(EncodeError, match=reason):
        codec.encode(np.zeros(2, dtype))


@pytest.mark.parametrize("route", [through, through_pickle])
def test_the_default_device_moves_no_tensor(route):
    sent = [torch.empty(0, 3), torch.ones(2), torch.ones(1).expand(2**15), torch.empty(0).long()]
    sent += [torch.eye(2).to_sparse()] if route is through else []
    with torch.device("meta"):
        got = route(sent)
    assert_same(got, sent)


class Samples(torch.utils.data.Dataset):
    """Its base is PyTorch's, and it is no tensor."""


def test_an_allowed_class_with_a_base_of_pytorchs_is_a_plain_object():
    sent, own = Samples(), Codec(Any, allow=[Samples])
    sent.rows = [1]
    assert_same(own.decode(own.encode(sent)), sent)
    assert_same(unwrap_from_pickle(PickleWrapper(pickle.dumps(sent)), codec=own), sent)


class Tagged(torch.Tensor):
    def __new__(cls, *args):
        raise AssertionError("a receiver runs no constructor")


class Dispatching(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


@pytest.mark.parametrize("route", [through, through_pickle])
@pytest.mark.parametrize("cls", [torch.Tensor, torch.nn.Parameter, Tagged])
def test_a_tensor_keeps_its_class_and_its_attributes(cls, route):
    sent = torch.arange(6.0).reshape(2, 3).T.as_subclass(cls)
    sent.source = ("camera", 1)
    got = route(sent)
    assert_same(got, sent)
    assert vars(got) == {"source": ("camera", 1)}


def test_a_subclass_that_is_more_than_elements_and_attributes_is_refused():
    with pytest.raises(EncodeError, match="Dispatching is not an allowed class"):
        codec.encode(torch.Tensor._make_subclass(Dispatching, torch.ones(1)))
    with pytest.raises(DecodeError, match="Tagged cannot travel as a value"):
        through_pickle([Tagged])


@pytest.mark.parametrize(
    "value",
    [
        torch.arange(35.0).reshape(5, 7).T,
        torch.arange(35.0, requires_grad=True),
        np.arange(70).reshape(5, 14)[:, ::2],
        np.arange(35, dtype=">i8").reshape(5, 7).T,
    ],
    ids=["tensor", "needs a gradient", "ndarray", "Fortran order"],
)
def test_a_buffer_too_long_for_msgpack_goes_in_pieces(value, monkeypatch):
    whole = codec.encode(value)
    monkeypatch.setattr(_numpy, "LARGEST_PIECE", 33)
    assert codec.encode(value).count(b"|u1") >= 5 > whole.count(b"|u1")
    assert_same(through(value), value)


def test_numpy_and_torch_are_not_imported_until_they_are_needed():
    code = """
import sys, typing, tokenwire
codec = tokenwire.Codec(typing.Any)
assert codec.decode(codec.encode({1: (2, {3})})) == {1: (2, {3})}
print(sorted({"numpy", "torch", "sglang", "PIL"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
