"""Tensors from pickles, without `torch.load`, which would run any pickle nested in them."""

from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any, NamedTuple, NoReturn

import torch

from tokenwire._adapters import _checks, _torch
from tokenwire._adapters._checks import Limits, only
from tokenwire._core import CodecCore
from tokenwire._errors import DecodeError

_STORAGE_DTYPES = {
    "torch.storage.UntypedStorage": torch.uint8,
    "torch.ByteStorage": torch.uint8,
    "torch.CharStorage": torch.int8,
    "torch.ShortStorage": torch.int16,
    "torch.IntStorage": torch.int32,
    "torch.LongStorage": torch.int64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.ComplexFloatStorage": torch.complex64,
    "torch.ComplexDoubleStorage": torch.complex128,
    "torch.BoolStorage": torch.bool,
}


class _Storage(NamedTuple):
    dtype: torch.dtype
    device: str
    data: bytearray


class _StorageRules:
    """A storage's nested pickles may name its type, and nothing else."""

    def find(self, module: str, name: str) -> torch.dtype:
        if f"{module}.{name}" not in _STORAGE_DTYPES:
            raise DecodeError(f"refused a pickled tensor whose storage names {module}.{name}")
        return _STORAGE_DTYPES[f"{module}.{name}"]

    def persistent(self, identifier: Any) -> Any:
        return identifier

    def call(self, callee: Any, *parts: Any) -> NoReturn:
        raise DecodeError("refused a pickled tensor whose storage makes a call")

    new = call


def _load_storage(core: CodecCore, blob: bytes) -> _Storage:
    """Five pickles (magic, version, system, storage, keys), a 64-bit count, and the data."""
    rest, values = memoryview(only(blob, bytes)), []
    for _ in range(5):
        loaded, end = core.unpickle(rest, _StorageRules(), 1)
        values += loaded
        rest = rest[end:]
    _, dtype, _, device, *_ = only(values[3], tuple)
    return _Storage(only(dtype, torch.dtype), only(device, str), bytearray(rest[8:]))


def _rebuild_tensor(
    limits: Limits, args: tuple[Any, ...], dtype: Any = None, flags: Any = None
) -> torch.Tensor:
    storage, offset, shape, strides, requires_grad = args[:5]
    if not isinstance(storage, _Storage):
        raise DecodeError("a pickled tensor has no storage")
    dtype = only(dtype, torch.dtype, NoneType) or storage.dtype
    shape = limits.shape(shape, dtype.itemsize, len(storage.data))
    flat = _torch.from_bytes(-1, dtype, storage.device, storage.data)
    tensor = flat.as_strided(shape, _checks.shape(strides), offset)  # checks bounds
    if only(flags, dict, NoneType) and flags.get("conj"):
        tensor = tensor.conj()
    if flags and flags.get("neg"):
        tensor = torch._neg_view(tensor)
    return tensor.requires_grad_(requires_grad)


def _retype(rebuild: Any, function: Any, callee: Any, args: Any, attributes: Any) -> torch.Tensor:
    cls: Any = callee if isinstance(callee, type) else callee.cls
    if not _torch.is_data(cls) or cls.__setstate__ is not torch.Tensor.__setstate__:
        raise DecodeError(f"refused a pickle that sets the state of a {cls.__name__}")
    tensor = rebuild(args, *([None] if function.name.endswith("v2") else []), *args[6:])
    return _torch.dress(cls, tensor.detach(), tensor.requires_grad, attributes or {})


def pickle_calls(
    core: CodecCore, limits: Limits
) -> dict[str, Callable[[tuple[Any, ...], Any], object]]:
    rebuild = partial(_rebuild_tensor, limits)
    return {
        "torch.storage._load_from_bytes": lambda args, _: _load_storage(core, *args),
        "torch._utils._rebuild_tensor_v2": lambda args, _: rebuild(args, None, *args[6:]),
        "torch._utils._rebuild_tensor_v3": lambda args, _: rebuild(args, *args[6:]),
        "torch._utils._rebuild_parameter": lambda args, _: torch.nn.Parameter(
            _torch.bare(args[0]), args[1]
        ),
        "torch._utils._rebuild_parameter_with_state": lambda args, _: _torch.dress(
            torch.nn.Parameter, _torch.bare(args[0]), args[1], args[3]
        ),
        "torch._tensor._rebuild_from_type_v2": lambda args, _: _retype(rebuild, *args),
        "torch._utils._rebuild_meta_tensor_no_storage": lambda args, _: torch.empty(
            _checks.shape(args[1]), dtype=args[0], device="meta"
        ),
        "torch.Size": lambda args, _: _torch.size(*args),
        "torch.device": lambda args, _: torch.device(*args),
    }
