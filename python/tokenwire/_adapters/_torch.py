"""PyTorch's tensors and their attributes. Imported only once one of them has been met.

Bytes move by the buffer protocol, so nothing is built against PyTorch.
"""

import copyreg
import ctypes
import math
import sys
from functools import partial
from typing import Any

import torch

from tokenwire._adapters import _checks, _numpy, _permuted, _torch_layouts
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._objects import Adapter
from tokenwire._adapters._torch_layouts import bare, is_dense
from tokenwire._core import LARGE_BUFFER, Binding
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import import_class, qualified_name

_TENSOR = 2  # tw_buffer_kind
# From this size on, an expanded view is expanded again by the receiver. SGLang sends megabytes of
# placeholder zeros as such views.
_WORTH_EXPANDING = 64 * 1024
_JAGGED = "torch.nested._internal.nested_tensor.NestedTensor"
_CPU = torch.device("cpu")
_DTYPES = {name: dtype for name, dtype in vars(torch).items() if isinstance(dtype, torch.dtype)}
_DTYPE_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in _DTYPES.values()}
_QUANTIZED = {dtype for dtype, name in _DTYPE_NAMES.items() if name.startswith("q")}


def dtype_named(name: str) -> torch.dtype:
    dtype = _DTYPES.get(only(name, str))
    if dtype is None:
        raise DecodeError(f"PyTorch has no dtype {name!r}")
    return dtype


def _to_buffer(
    limits: Limits, tensor: Any, wants_source: bool
) -> tuple[tuple[int, ...], str, str, Any] | None:
    if tensor.requires_grad or tensor.is_meta or tensor.__dict__ or not is_dense(tensor):
        return None
    size = tensor.nbytes
    if not tensor.is_contiguous():
        is_worth_expanding = size >= _WORTH_EXPANDING and 0 in tensor.stride()
        if is_worth_expanding or _memory_order(tensor):
            return None
    limits.check_buffer(size)
    if size > _numpy.LARGEST_PIECE:
        return None
    device = "" if tensor.is_cpu else str(tensor.device)
    is_left_out = wants_source and size >= LARGE_BUFFER
    data = (size, partial(_copy_into, tensor, tensor.shape)) if is_left_out else _bytes_of(tensor)
    return tensor.shape, _DTYPE_NAMES[tensor.dtype], device, data


def _memory_order(tensor: Any) -> list[int] | None:
    if tensor.is_contiguous():
        return None
    return _permuted.memory_order(tensor.shape, tensor.stride(), 1)


class _Memory(ctypes.c_ubyte * (sys.maxsize // 2)):  # type: ignore[misc]
    """All that follows an address. One class serves every size, and making a class is slow."""

    owner: object


def _is_its_bytes(tensor: Any) -> bool:
    return tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def _copy_into(tensor: Any, shape: torch.Size, room: memoryview) -> memoryview | None:
    """A view is gathered, and a GPU's tensor is fetched, with no copy on the way.

    Plain bytes are returned for the caller to copy: PyTorch's threads can hang after a fork.
    """
    if tensor.shape != shape or tensor.nbytes != len(room):
        raise EncodeError("a tensor changed its shape while it was encoded")
    if _is_its_bytes(tensor) or ctypes.addressof(ctypes.c_char.from_buffer(room)) % tensor.itemsize:
        return _bytes_of(tensor)
    torch.frombuffer(room, dtype=tensor.dtype).view(shape).copy_(tensor)
    return None


def _bytes_of(tensor: Any) -> memoryview:
    """Not by way of `numpy()`, after which the sender's tensor could never be resized."""
    if not _is_its_bytes(tensor):
        tensor = tensor.resolve_conj().resolve_neg().cpu().contiguous()
    size = tensor.nbytes
    if not size:
        return memoryview(b"")
    end = tensor.storage_offset() * tensor.itemsize + size
    if not (address := tensor.data_ptr()) or end > tensor.untyped_storage().nbytes():
        raise EncodeError("the tensor's storage has been freed or shrunk")
    memory = _Memory.from_address(address)
    memory.owner = tensor
    return memoryview(memory)[:size]


def from_bytes(shape: Any, dtype: torch.dtype, device: str, data: Any) -> torch.Tensor:
    """`data` is memory that the tensor keeps, or a list of runs that it copies.

    A run is an address and a size. Only memory that PyTorch has allocated can be resized.
    """
    if dtype in _QUANTIZED:
        raise DecodeError("a quantized tensor cannot be made of bytes alone")
    if type(data) is not list:
        tensor = torch.frombuffer(data, dtype=dtype).reshape(shape)
    else:
        total = data[0][1] if len(data) == 1 else sum(size for _, size in data)
        if math.prod(shape) * dtype.itemsize != total:
            raise DecodeError(f"{total} bytes do not fit the shape {tuple(shape)} of {dtype}")
        tensor = torch.empty(shape, dtype=dtype, device=_CPU)
        to = tensor.data_ptr()
        if total and not to:
            raise DecodeError("a tensor cannot be received under a mode that gives it no memory")
        for address, size in data if total else ():
            to = size + ctypes.memmove(to, address, size)
    return tensor if device in ("", "cpu") else tensor.to(device)


def _to_state(limits: Limits, tensor: Any) -> dict[str, Any]:
    """For a tensor that is more than its elements in C order, or has too many for one run."""
    cls, attributes = type(tensor), vars(tensor)
    if qualified_name(cls) == _JAGGED:
        attributes = {name: value for name, value in attributes.items() if name[0] != "_"}
    with torch._C.DisableTorchFunctionSubclass():
        state = {"requires_grad": tensor.requires_grad, "attributes": _attributes(cls, attributes)}
        tensor = tensor.detach()
    if not is_dense(tensor):
        return state | _torch_layouts.to_parts(limits, tensor)
    state["shape"] = torch.Size(_checks.shape(tensor.shape))
    if tensor.is_meta:
        return state | {"dtype": tensor.dtype}
    is_bare = cls is torch.Tensor and not (attributes or state["requires_grad"])
    if is_bare and (order := _memory_order(tensor)):
        return _permuted.to_state(tensor, order, torch.permute)
    data = tensor[_numpy.distinct(tensor.stride())]
    limits.shape(tensor.shape, tensor.element_size(), data.nbytes)
    limits.check_buffer(data.nbytes)
    if _memory_order(data):
        return state | {"data": data}
    if data.shape != tensor.shape or data.nbytes <= _numpy.LARGEST_PIECE:
        return state | {"data": data.contiguous()}
    pieces = _numpy.split(_bytes_of(data))
    return state | {"dtype": data.dtype, "device": str(data.device), "pieces": pieces}


def _attributes(cls: type, attributes: Any) -> Any:
    for name in only(attributes, dict):
        if hasattr(torch.Tensor, name) or callable(getattr(cls, name, None)):
            raise DecodeError(f"refused a tensor whose attribute would hide Tensor.{name}")
    return attributes


def _from_state(limits: Limits, cls: Any, state: Any) -> torch.Tensor:
    is_jagged = qualified_name(cls) == _JAGGED
    if is_jagged != (only(only(state, dict).get("layout", ""), str) == "jagged"):
        raise DecodeError("a jagged tensor is of its own class, and no other is")
    if "axes" in state and cls is torch.Tensor:
        data: torch.Tensor = bare(state["data"])
        return data.permute(_permuted.checked_axes(state["axes"], data.ndim)).detach()
    if "layout" in state or "indices" in state:
        tensor = _torch_layouts.from_parts(limits, state)
    else:
        tensor = _dense(limits, _checks.shape(state["shape"]), state)
    return dress(cls, tensor, state["requires_grad"], state["attributes"])


def _dense(limits: Limits, shape: tuple[int, ...], state: dict[str, Any]) -> Any:
    if "pieces" in state:
        pieces = _numpy.take_pieces(state["pieces"])
        runs = [(piece.ctypes.data, piece.nbytes) for piece in pieces]
        return from_bytes(shape, only(state["dtype"], torch.dtype), state["device"], runs)
    if "data" not in state:
        return torch.empty(shape, dtype=state["dtype"], device="meta")
    data = bare(state["data"])
    held = data.untyped_storage().nbytes() * (not data.is_meta)
    return data.expand(limits.shape(shape, data.element_size(), held))


def dress(cls: Any, data: torch.Tensor, requires_grad: Any, attributes: Any) -> torch.Tensor:
    """`data` as an object of `cls`, none of whose own methods run."""
    if qualified_name(cls) == _JAGGED:
        tensor = data.detach().requires_grad_(only(requires_grad, bool))
        if not vars(tensor).keys().isdisjoint(only(attributes, dict)):
            raise DecodeError("refused an attribute that would replace a part of a jagged tensor")
    else:
        tensor = torch.Tensor._make_subclass(cls, data, only(requires_grad, bool))
    vars(tensor).update(_attributes(cls, attributes))
    return tensor


def size(lengths: Any) -> torch.Size:
    return torch.Size(map(_checks.small, only(lengths, list, tuple)))


_TENSORS = (torch.Tensor, torch.nn.Parameter)
_ADAPTERS: dict[type, Adapter] = {
    torch.dtype: Adapter(_DTYPE_NAMES.__getitem__, dtype_named),
    torch.device: Adapter(str, torch.device),
    torch.Size: Adapter(list, size),
}


def find_class(name: str) -> type | None:
    """The class called `name`, if it is one that `bind` knows."""
    if name == _JAGGED:
        return import_class(name)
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
