"""PyTorch's tensors and their attributes. Imported only once one of them has been met.

Bytes move by the buffer protocol, so nothing is built against PyTorch.
"""

import copyreg
from functools import partial
from typing import Any

import torch

from tokenwire._adapters import _checks, _numpy
from tokenwire._adapters._checks import Limits, only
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


def _to_buffer(limits: Limits, tensor: Any) -> tuple[tuple[int, ...], str, str, Any] | None:
    if tensor.requires_grad or tensor.is_meta or tensor.__dict__ or not _is_dense(tensor):
        return None
    size = tensor.nbytes
    if size >= _WORTH_EXPANDING and 0 in tensor.stride() and not tensor.is_contiguous():
        return None
    limits.check_buffer(size)
    if size > _numpy.LARGEST_PIECE:
        return None
    device = "" if tensor.is_cpu else str(tensor.device)
    return tensor.shape, _dtype_name(tensor.dtype), device, _bytes_of(tensor)


def _bytes_of(tensor: Any) -> Any:
    elements = tensor.resolve_conj().resolve_neg().cpu().contiguous()
    # A contiguous tensor can still have any stride along a dimension of length 1.
    return elements.as_strided((elements.numel(),), (1,)).view(torch.uint8).numpy()


def from_bytes(shape: Any, dtype: torch.dtype, device: str, data: Any) -> torch.Tensor:
    """A tensor over `data`, which it keeps, or its copy on `device`."""
    if _dtype_name(dtype).startswith("q"):
        raise DecodeError("a quantized tensor cannot be made of bytes alone")
    if len(data):
        flat = torch.frombuffer(data, dtype=dtype)
    else:
        flat = torch.empty(0, dtype=dtype, device="cpu")
    tensor = flat.reshape(shape)
    return tensor if device in ("", "cpu") else tensor.to(device)


def _to_state(limits: Limits, tensor: Any) -> dict[str, Any]:
    """For a tensor that is more than its elements, or has too many for one run of bytes."""
    attributes = _attributes(type(tensor), vars(tensor))
    with torch._C.DisableTorchFunctionSubclass():
        state = {"requires_grad": tensor.requires_grad, "attributes": attributes}
        tensor = tensor.detach()
    if tensor.layout == torch.sparse_coo and not tensor.is_meta:
        sparse = tensor.coalesce()
        indices, data = sparse.indices().contiguous(), sparse.values().contiguous()
        _sparse(limits, indices, data, sparse.shape)
        return state | {"shape": sparse.shape, "indices": indices, "data": data}
    if not _is_dense(tensor):
        raise EncodeError(
            "quantized, nested and compressed sparse tensors are not supported; send their parts"
        )
    state["shape"] = torch.Size(_checks.shape(tensor.shape))
    if tensor.is_meta:
        return state | {"dtype": tensor.dtype}
    data = tensor[_numpy.distinct(tensor.stride())]
    limits.shape(tensor.shape, tensor.element_size(), data.nbytes)
    limits.check_buffer(data.nbytes)
    if data.shape != tensor.shape or data.nbytes <= _numpy.LARGEST_PIECE:
        return state | {"data": data.contiguous()}
    pieces = _numpy.split(_bytes_of(data))
    return state | {"dtype": data.dtype, "device": str(data.device), "pieces": pieces}


def _attributes(cls: type, attributes: Any) -> Any:
    for name in only(attributes, dict):
        if hasattr(torch.Tensor, name) or callable(getattr(cls, name, None)):
            raise DecodeError(f"refused a tensor whose attribute would hide Tensor.{name}")
    return attributes


def bare(tensor: Any) -> Any:
    """A tensor from the sender, which has no attributes that could hide its methods."""
    if vars(only(tensor, torch.Tensor)) or not _is_dense(tensor):
        raise DecodeError("a tensor's data must be a dense tensor with no attributes")
    return tensor


def _from_state(limits: Limits, cls: Any, state: Any) -> torch.Tensor:
    shape = _checks.shape(only(state, dict)["shape"])
    if "pieces" in state:
        data = _numpy.join(state["pieces"])
        tensor = from_bytes(shape, only(state["dtype"], torch.dtype), state["device"], data)
    elif "data" not in state:
        tensor = torch.empty(shape, dtype=state["dtype"], device="meta")
    elif "indices" in state:
        tensor = _sparse(limits, bare(state["indices"]), bare(state["data"]), shape)
    else:
        data = bare(state["data"])
        held = data.untyped_storage().nbytes() * (not data.is_meta)
        tensor = data.expand(limits.shape(shape, data.element_size(), held))
    return dress(cls, tensor, state["requires_grad"], state["attributes"])


def dress(cls: Any, data: torch.Tensor, requires_grad: Any, attributes: Any) -> torch.Tensor:
    """`data` as an object of `cls`, none of whose own methods run."""
    tensor: torch.Tensor = torch.Tensor._make_subclass(cls, data, only(requires_grad, bool))
    vars(tensor).update(_attributes(cls, attributes))
    return tensor


def _sparse(limits: Limits, indices: Any, data: Any, shape: Any) -> torch.Tensor:
    if not (indices.is_contiguous() and data.is_contiguous()):  # each element would be visited
        raise DecodeError("a sparse tensor cannot be made of expanded views")
    shape = limits.shape(shape, data.element_size())
    return torch.sparse_coo_tensor(indices, data, shape, device=data.device, check_invariants=True)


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


def is_data(cls: Any) -> bool:
    """Whether `cls` is a subclass of Tensor whose objects are their elements and attributes."""
    return (
        issubclass(cls, torch.Tensor)
        and cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not hasattr(cls, "__del__")
        and not copyreg._slotnames(cls)  # type: ignore[attr-defined]
    )


def bind(cls: type, limits: Limits) -> Binding:
    name = qualified_name(cls)
    to_state, from_state = _ADAPTERS.get(cls) or Adapter(
        partial(_to_state, limits), partial(_from_state, limits, cls)
    )
    if cls is not torch.Tensor:
        return Binding(cls, name, to_state=to_state, from_state=from_state)
    return Binding(
        cls,
        name,
        to_state=to_state,
        from_state=from_state,
        to_buffer=partial(_to_buffer, limits),
        from_buffer=lambda shape, dtype, *rest: from_bytes(shape, dtype_named(dtype), *rest),
        buffer_kind=_TENSOR,
    )
