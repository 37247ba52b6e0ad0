"""Sparse, nested and quantized tensors, as the dense tensors that they are made of.

PyTorch's kernels trust indices and offsets, so each is checked. A sender runs the checks too.
"""

from types import NoneType
from typing import Any

import torch

from tokenwire._adapters._checks import Limits, only
from tokenwire._errors import DecodeError, EncodeError

_BY_ROWS = {"csr": torch.sparse_csr, "bsr": torch.sparse_bsr}
_COMPRESSED = _BY_ROWS | {"csc": torch.sparse_csc, "bsc": torch.sparse_bsc}
_INDEXES = (torch.int32, torch.int64)


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def bare(tensor: Any) -> Any:
    """A tensor from the sender, which has no attributes that could hide its methods."""
    if vars(only(tensor, torch.Tensor)) or not is_dense(tensor):
        raise DecodeError("a tensor's data must be a dense tensor with no attributes")
    return tensor


def _part(tensor: Any) -> Any:
    if not bare(tensor).is_contiguous():  # each element would be visited
        raise DecodeError("a sparse, nested or quantized tensor cannot be made of expanded views")
    return tensor


def to_parts(limits: Limits, tensor: Any) -> dict[str, Any]:
    parts = _parts_of(tensor)
    from_parts(limits, parts)
    return parts


def _parts_of(tensor: Any) -> dict[str, Any]:
    layout = str(tensor.layout).removeprefix("torch.").removeprefix("sparse_")
    if tensor.is_meta or layout not in (*_COMPRESSED, "coo", "jagged", "strided"):
        raise EncodeError(f"a tensor of layout {layout} on {tensor.device} is not supported")
    if layout == "jagged":
        return _jagged_parts(tensor)
    if tensor.is_nested:
        items = [item.contiguous() for item in tensor.unbind()]
        return {"layout": "nested", "items": items, "dtype": tensor.dtype}
    if tensor.is_quantized:
        return _quantized_parts(tensor)
    if layout == "coo":
        tensor = tensor.coalesce()
        parts = {"indices": tensor.indices().contiguous()}
    else:
        by_rows = layout in _BY_ROWS
        starts = tensor.crow_indices() if by_rows else tensor.ccol_indices()
        indices = tensor.col_indices() if by_rows else tensor.row_indices()
        parts = {"layout": layout, "starts": starts.contiguous(), "indices": indices.contiguous()}
    return {"shape": tensor.shape, **parts, "data": tensor.values().contiguous()}


def from_parts(limits: Limits, parts: dict[str, Any]) -> torch.Tensor:
    layout = only(parts.get("layout", "coo"), str)
    if layout == "nested":
        items = [_part(item) for item in only(parts["items"], list)]
        limits.shape([sum(item.nbytes for item in items)], 1)  # one item can be there many times
        device = items[0].device if items else "cpu"
        return torch.nested.nested_tensor(items, dtype=parts["dtype"], device=device)
    data = _part(parts["data"])
    if layout == "jagged":
        return _jagged(data, parts)
    if layout == "quantized":
        return _quantized(data, parts)
    indices, shape = _part(parts["indices"]), limits.shape(parts["shape"], data.element_size())
    checked = {"device": data.device, "check_invariants": True}
    if layout == "coo":
        return torch.sparse_coo_tensor(indices, data, shape, **checked)
    return torch.sparse_compressed_tensor(
        _part(parts["starts"]), indices, data, shape, layout=_COMPRESSED[layout], **checked
    )


def _jagged_parts(tensor: Any) -> dict[str, Any]:
    """Tensors can be added only if they share their offsets, which so travel as the same object."""
    lengths = tensor.lengths()
    return {
        "layout": "jagged",
        "data": tensor._values.detach().contiguous(),
        "offsets": tensor.offsets().contiguous(),
        "lengths": None if lengths is None else lengths.contiguous(),
        "dim": tensor._ragged_idx,
        "extremes": [tensor._maybe_min_seqlen, tensor._maybe_max_seqlen],  # padding goes by them
    }


def _jagged(data: Any, parts: dict[str, Any]) -> torch.Tensor:
    # The public nested_tensor_from_jagged comes down to this, and logs a warning about tracing.
    from torch.nested._internal.nested_tensor import (
        nested_view_from_values_offsets_lengths as build,
    )

    offsets, lengths, dim = _part(parts["offsets"]), parts["lengths"], only(parts["dim"], int)
    spans = offsets.diff() if lengths is None else _part(lengths)
    if offsets.dtype not in _INDEXES or spans.dtype not in _INDEXES or not 0 < dim <= data.ndim:
        raise DecodeError("a jagged tensor needs integer offsets, and a dimension that it has")
    if offsets.ndim != 1 or spans.shape != (len(offsets) - 1,):
        raise DecodeError("a jagged tensor needs one more offset than it has rows")
    bounds = torch.cat([offsets, spans, offsets[:-1].long() + spans])
    if bounds.min() < 0 or bounds.max() > data.shape[dim - 1]:
        raise DecodeError("a jagged tensor has a row that lies outside its values")
    shortest, longest = (only(length, int, NoneType) for length in only(parts["extremes"], list))
    # Building one marks its values for the compiler, and so they are not the frame's own object.
    return build(data.detach(), offsets, lengths, dim, shortest, longest)  # type: ignore[no-any-return,no-untyped-call]


def _quantized_parts(tensor: Any) -> dict[str, Any]:
    if tensor.dtype not in (torch.qint8, torch.quint8, torch.qint32):
        raise EncodeError(f"a tensor of {tensor.dtype} is not supported; send its parts")
    parts = {"layout": "quantized", "data": tensor.int_repr().contiguous()}
    if tensor.qscheme() == torch.per_tensor_affine:
        return parts | {"scale": tensor.q_scale(), "zero": tensor.q_zero_point()}
    scale, zero = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return parts | {"scale": scale, "zero": zero, "dim": tensor.q_per_channel_axis()}


def _quantized(data: Any, parts: dict[str, Any]) -> torch.Tensor:
    scale, zero = parts["scale"], parts["zero"]
    if "dim" not in parts:
        return torch._make_per_tensor_quantized_tensor(data, only(scale, float), only(zero, int))
    dim = only(parts["dim"], int)
    if dim < 0 or not _part(scale).shape == _part(zero).shape == (data.shape[dim],):
        raise DecodeError("a quantized tensor needs a scale and a zero point for each channel")
    return torch._make_per_channel_quantized_tensor(data, scale, zero, dim)
