"""Tensors from pickles, without `torch.load`, which would run any pickle nested in them."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch

from tokenwire import _torch
from tokenwire._core import Engine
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


def _load_storage(engine: Engine, blob: bytes) -> _Storage:
    """Five pickles (magic, version, system, storage, keys), a 64-bit count, and the data."""
    rest, values = memoryview(blob), []
    for _ in range(5):
        loaded, end = engine.unpickle(rest, _StorageRules(), 1)
        values += loaded
        rest = rest[end:]
    _, dtype, _, device, *_ = values[3]
    return _Storage(dtype, device, bytearray(rest[8:]))


def _rebuild_tensor(args: tuple[Any, ...], dtype: Any = None, flags: Any = None) -> torch.Tensor:
    storage, offset, shape, strides, requires_grad = args[:5]
    if not isinstance(storage, _Storage):
        raise DecodeError("a pickled tensor has no storage")
    flat = _torch.from_bytes(-1, dtype or storage.dtype, storage.device, storage.data)
    tensor = flat.as_strided(_torch.size(shape), _torch.size(strides), offset)  # checks bounds
    if flags and flags.get("conj"):
        tensor = tensor.conj()
    if flags and flags.get("neg"):
        tensor = torch._neg_view(tensor)
    return tensor.requires_grad_(requires_grad)


def pickle_calls(engine: Engine) -> dict[str, Callable[[tuple[Any, ...], Any], object]]:
    return {
        "torch.storage._load_from_bytes": lambda args, _: _load_storage(engine, *args),
        "torch._utils._rebuild_tensor_v2": lambda args, _: _rebuild_tensor(args, None, *args[6:]),
        "torch._utils._rebuild_tensor_v3": lambda args, _: _rebuild_tensor(args, *args[6:]),
        "torch._utils._rebuild_parameter": lambda args, _: torch.nn.Parameter(*args[:2]),
        "torch._utils._rebuild_meta_tensor_no_storage": lambda args, _: torch.empty(
            _torch.size(args[1]), dtype=args[0], device="meta"
        ),
        "torch.Size": lambda args, _: _torch.size(*args),
        "torch.device": lambda args, _: torch.device(*args),
    }
