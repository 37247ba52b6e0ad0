"""PyTorch's tensors and their attributes. Imported only once one of them has been met.

Bytes move by the buffer protocol, so nothing is built against PyTorch.
"""

from functools import partial
from typing import Any

import torch

from tokenwire._core import Binding
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import qualified_name
from tokenwire._objects import Adapter

_TENSOR = 2  # tw_buffer_kind
# From this size on, an expanded view is expanded again by the receiver. SGLang sends megabytes of
# placeholder zeros as such views.
_WORTH_EXPANDING = 64 * 1024


def find_dtype(name: str) -> torch.dtype | None:
    found = vars(torch).get(name)  # getattr would import submodules on demand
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


def _to_buffer(max_bytes: int, tensor: Any) -> tuple[tuple[int, ...], str, str, Any] | None:
    if tensor.requires_grad or tensor.is_meta or tensor.__dict__ or not _is_dense(tensor):
        return None
    if tensor.nbytes > max_bytes:  # before an expanded view is spelled out
        raise EncodeError(f"a tensor of {tensor.nbytes} bytes is over the limit of {max_bytes}")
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


def _to_state(tensor: Any) -> dict[str, Any]:
    """For a tensor that is more than its elements."""
    state = {"requires_grad": tensor.requires_grad, "attributes": tensor.__dict__}
    if tensor.is_meta:
        return state | {"shape": tensor.shape, "dtype": tensor.dtype}
    if tensor.layout == torch.sparse_coo:
        sparse = tensor.detach().coalesce()
        return state | {"shape": sparse.shape, "indices": sparse.indices(), "data": sparse.values()}
    if not _is_dense(tensor):
        raise EncodeError(
            "quantized, nested and compressed sparse tensors are not supported; send their parts"
        )
    data = tensor.detach().as_subclass(torch.Tensor)
    distinct = tuple(slice(1 if stride == 0 else None) for stride in data.stride())
    return state | {"shape": data.shape, "data": data[distinct].contiguous()}


def _from_state(state: dict[str, Any], *, parameter: bool = False) -> torch.Tensor:
    if "data" not in state:
        tensor = torch.empty(state["shape"], dtype=state["dtype"], device="meta")
    elif not all(
        isinstance(state.get(k, state["data"]), torch.Tensor) for k in ("data", "indices")
    ):
        raise DecodeError("a tensor's data must be a tensor")
    elif "indices" in state:
        tensor = torch.sparse_coo_tensor(
            state["indices"], state["data"], state["shape"], check_invariants=True
        )
    else:
        tensor = state["data"].expand(size(state["shape"])).detach()
    if parameter:
        tensor = torch.nn.Parameter(tensor, requires_grad=False)
    tensor.__dict__.update(state["attributes"].items())
    return tensor.requires_grad_(state["requires_grad"])


def size(lengths: Any) -> torch.Size:
    if not isinstance(lengths, list | tuple):
        raise DecodeError("a torch.Size must be made of a list")
    return torch.Size(lengths)


_ADAPTERS: dict[type, Adapter] = {
    torch.Tensor: Adapter(_to_state, _from_state),
    torch.nn.Parameter: Adapter(_to_state, partial(_from_state, parameter=True)),
    torch.dtype: Adapter(_dtype_name, dtype_named),
    torch.device: Adapter(str, torch.device),
    torch.Size: Adapter(list, size),
}


def find_class(name: str) -> type | None:
    """The class called `name`, if it is one that `bind` knows."""
    return next((cls for cls in _ADAPTERS if qualified_name(cls) == name), None)


def bind(cls: type, max_bytes: int) -> Binding:
    name, (to_state, from_state) = qualified_name(cls), _ADAPTERS[cls]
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
