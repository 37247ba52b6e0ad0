"""PyTorch's tensors and their attributes. Imported only once one of them has been met.

Bytes move by the buffer protocol, so nothing is built against PyTorch.
"""

from functools import partial
from typing import Any

import torch

from tokenwire._adapters import _checks
from tokenwire._adapters._checks import only
from tokenwire._adapters._objects import Adapter
from tokenwire._core import Binding
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import qualified_name

_TENSOR = 2  # tw_buffer_kind
# From this size on, an expanded view is expanded again by the receiver. SGLang sends megabytes of
# placeholder zeros as such views.
_WORTH_EXPANDING = 64 * 1024


def find_dtype(name: str) -> torch.dtype | None:
    found = vars(torch).get(only(name, str))  # getattr would import submodules on demand
    return found if isinstance(found, torch.dtype) else None


def dtype_named(name: str) -> torch.dtype:
    dtype = find_dtype(name)
    if dtype is None:
        raise DecodeError(f"PyTorch has no dtype {name!r}")
    return dtype


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def _check_size(max_bytes: int, tensor: torch.Tensor) -> None:
    """Before an expanded view or a sparse tensor is spelled out, on either side."""
    size = tensor.numel() * tensor.element_size()
    if size > max_bytes:
        raise EncodeError(f"a tensor of {size} bytes is over the limit of {max_bytes}")


def _to_buffer(max_bytes: int, tensor: Any) -> tuple[tuple[int, ...], str, str, Any] | None:
    if tensor.requires_grad or tensor.is_meta or tensor.__dict__ or not _is_dense(tensor):
        return None
    _check_size(max_bytes, tensor)
    if tensor.nbytes >= _WORTH_EXPANDING and 0 in tensor.stride() and not tensor.is_contiguous():
        return None
    elements = tensor.resolve_conj().resolve_neg().cpu().contiguous()
    # A contiguous tensor can still have any stride along a dimension of length 1.
    flat = elements.as_strided((elements.numel(),), (1,))
    device = "" if tensor.is_cpu else str(tensor.device)
    return tensor.shape, _dtype_name(tensor.dtype), device, flat.view(torch.uint8).numpy()


def from_bytes(shape: Any, dtype: torch.dtype, device: str, data: Any) -> torch.Tensor:
    """A tensor over `data`, which it keeps, or its copy on `device`."""
    if _dtype_name(dtype).startswith("q"):
        raise DecodeError("a quantized tensor cannot be made of bytes alone")
    flat = torch.frombuffer(data, dtype=dtype) if len(data) else torch.empty(0, dtype=dtype)
    tensor = flat.reshape(shape)
    return tensor if device in ("", "cpu") else tensor.to(device)


def _to_state(max_bytes: int, tensor: Any) -> dict[str, Any]:
    """For a tensor that is more than its elements."""
    state = {"requires_grad": tensor.requires_grad, "attributes": tensor.__dict__}
    if tensor.is_meta:
        return state | {"shape": tensor.shape, "dtype": tensor.dtype}
    _check_size(max_bytes, tensor)
    if tensor.layout == torch.sparse_coo:
        sparse = tensor.detach().coalesce()
        indices, data = sparse.indices().contiguous(), sparse.values().contiguous()
        return state | {"shape": sparse.shape, "indices": indices, "data": data}
    if not _is_dense(tensor):
        raise EncodeError(
            "quantized, nested and compressed sparse tensors are not supported; send their parts"
        )
    data = tensor.detach().as_subclass(torch.Tensor)
    distinct = tuple(slice(1 if stride == 0 else None) for stride in data.stride())
    return state | {"shape": data.shape, "data": data[distinct].contiguous()}


def bare(tensor: Any) -> Any:
    """A tensor from the sender, which has no attributes that could hide its methods."""
    if vars(only(tensor, torch.Tensor)) or not _is_dense(tensor):
        raise DecodeError("a tensor's data must be a dense tensor with no attributes")
    return tensor


def _from_state(max_bytes: int, cls: type, state: Any) -> torch.Tensor:
    if "data" not in only(state, dict):
        tensor = torch.empty(_checks.shape(state["shape"]), dtype=state["dtype"], device="meta")
    else:
        data = bare(state["data"])
        shape = _checks.bounded_shape(state["shape"], data.element_size(), max_bytes)
        if "indices" in state:
            tensor = _sparse(bare(state["indices"]), data, shape)
        else:
            tensor = data.expand(shape).detach()
    if cls is torch.nn.Parameter:
        tensor = torch.nn.Parameter(tensor, requires_grad=False)
    tensor.requires_grad_(state["requires_grad"])
    for name, value in only(state["attributes"], dict).items():
        if hasattr(cls, name):
            raise DecodeError(f"refused a tensor whose attribute would hide Tensor.{name}")
        vars(tensor)[name] = value
    return tensor


def _sparse(indices: torch.Tensor, data: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    if not (indices.is_contiguous() and data.is_contiguous()):  # each element would be visited
        raise DecodeError("a sparse tensor cannot be made of expanded views")
    return torch.sparse_coo_tensor(indices, data, shape, check_invariants=True)


def size(lengths: Any) -> torch.Size:
    return torch.Size(map(_checks.small, only(lengths, list, tuple)))


_TENSORS = (torch.Tensor, torch.nn.Parameter)
_ADAPTERS: dict[type, Adapter] = {
    torch.dtype: Adapter(_dtype_name, dtype_named),
    torch.device: Adapter(str, torch.device),
    torch.Size: Adapter(list, size),
}


def find_class(name: str) -> type | None:
    """The class called `name`, if it is one that `bind` knows."""
    return next((cls for cls in (*_TENSORS, *_ADAPTERS) if qualified_name(cls) == name), None)


def bind(cls: type, max_bytes: int) -> Binding:
    name = qualified_name(cls)
    to_state, from_state = _ADAPTERS.get(cls) or Adapter(
        partial(_to_state, max_bytes), partial(_from_state, max_bytes, cls)
    )
    if cls is not torch.Tensor:
        return Binding(cls, name, to_state=to_state, from_state=from_state)
    return Binding(
        cls,
        name,
        to_state=to_state,
        from_state=from_state,
        to_buffer=partial(_to_buffer, max_bytes),
        from_buffer=lambda shape, dtype, *rest: from_bytes(shape, dtype_named(dtype), *rest),
        buffer_kind=_TENSOR,
    )
