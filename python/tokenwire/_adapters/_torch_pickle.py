"""Tensors from pickles: the views that C has found, and the calls that it leaves to us."""

from typing import Any

import torch

from tokenwire._adapters import _checks, _torch
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._torch_layouts import bare
from tokenwire._errors import DecodeError


def from_storage(limits: Limits, name: str, runs: Any, device: str, *view: Any) -> Any:
    dtype, ((_, size),) = _torch.dtype_named(name), runs
    return _view(limits, _torch.from_bytes([size // dtype.itemsize], dtype, device, runs), *view)


def _view(limits: Limits, storage: Any, offset: Any, shape: Any, strides: Any, grad: Any) -> Any:
    shape = limits.shape(shape, storage.element_size(), storage.untyped_storage().nbytes())
    view = storage.as_strided(shape, _checks.shape(strides), only(offset, int))  # checks bounds
    return view.detach().requires_grad_(grad)


def _tensor(limits: Limits, args: tuple[Any, ...], _: Any = None) -> Any:
    """After the hooks may come a dtype, and flags that change what the elements mean."""
    storage, flags = bare(args[0]), {}
    for extra in args[6:]:
        if type(extra) is torch.dtype and not str(extra).startswith("torch.q"):
            storage = storage.view(extra)
        else:
            flags = only(extra, dict)
    tensor = _view(limits, storage, *args[1:5])
    tensor = tensor.conj() if flags.get("conj") else tensor
    return torch._neg_view(tensor) if flags.get("neg") else tensor


def _of_class(limits: Limits, args: tuple[Any, ...], _: Any) -> torch.Tensor:
    rebuild, cls, rebuild_args, attributes = args
    is_plain = _torch.is_data(cls) and cls.__setstate__ is torch.Tensor.__setstate__
    if rebuild is not _tensor or not is_plain:
        raise DecodeError(f"refused a pickle that sets the state of a {cls.__name__}")
    tensor = _tensor(limits, only(rebuild_args, tuple))
    return _torch.dress(cls, tensor.detach(), tensor.requires_grad, attributes or {})


def _parameter(_: Limits, args: tuple[Any, ...], __: Any) -> torch.Tensor:
    data, requires_grad, _hooks, *attributes = args
    return _torch.dress(torch.nn.Parameter, bare(data), requires_grad, *attributes or [{}])


def _meta(_: Limits, args: tuple[Any, ...], __: Any) -> torch.Tensor:
    return torch.empty(_checks.shape(args[1]), dtype=args[0], device="meta")


def _storage(*_: Any) -> None:
    raise DecodeError("refused a pickled tensor whose storage is more than plain data")


CALLS = {
    "torch.storage._load_from_bytes": _storage,
    "torch._tensor._rebuild_from_type_v2": _of_class,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor,
    "torch.device": lambda _, args, __: torch.device(*args),
}
