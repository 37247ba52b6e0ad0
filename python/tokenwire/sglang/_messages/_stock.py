"""What a stock SGLang peer writes and reads, where that goes beyond plain values."""

import array
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import msgspec
import numpy as np
import torch

from tokenwire._adapters import _torch
from tokenwire._errors import EncodeError

_BUFFERS = (array.array, np.ndarray, torch.Tensor)


class StockWriter:
    """Writes, in compat mode, the values that do not plainly fit their annotation.

    It uses the release's own encoder, and then its decoder to prove that a peer will read them.
    """

    def __init__(self, io_struct: ModuleType) -> None:
        self._stock_hook = io_struct._msgpack_encoder.enc_hook
        self._encode = msgspec.msgpack.Encoder(enc_hook=self._hook).encode
        stock = io_struct._msgpack_decoder
        self._hooks = {"dec_hook": stock.dec_hook, "ext_hook": stock.ext_hook}
        self._decoders: dict[Any, msgspec.msgpack.Decoder[Any]] = {}
        self.ext_dialect = stock.ext_hook is not None

    def _hook(self, value: object) -> object:
        """The stock encoder names an array's dtype by a string that may say only its size."""
        if isinstance(value, np.ndarray) and not _is_named_by_its_string(value.dtype):
            raise TypeError(f"it would lose the dtype {value.dtype}")
        return self._stock_hook(value)

    def write(self, annotation: Any, value: object) -> bytes:
        if annotation in (Any, object) and isinstance(value, _BUFFERS) and not self.ext_dialect:
            raise EncodeError(f"a stock peer would get a list for this {type(value).__name__}")
        if annotation not in self._decoders:
            self._decoders[annotation] = msgspec.msgpack.Decoder(annotation, **self._hooks)

        reasons = []
        for candidate in (value, *_equal_values(value)):
            try:
                data: bytes = self._encode(candidate)
                self._decoders[annotation].decode(data)
            except (TypeError, ValueError, OverflowError, RuntimeError, msgspec.MsgspecError) as e:
                reasons.append(str(e).partition(" with enc_hook")[0])
            else:
                return data
        raise EncodeError(
            f"a stock peer cannot read this {type(value).__name__} ({reasons[0]}); "
            "TOKENWIRE=native can carry it"
        )


def _is_named_by_its_string(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "numpy" and dtype.names is None


def _equal_values(value: Any) -> Iterator[object]:
    """The same value as other types."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
        yield value
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        yield int(value)
    if isinstance(value, int | float) and value in (0, 1):
        yield bool(value)
    if isinstance(value, array.array):
        yield value.tolist()
    if isinstance(value, list | tuple) and all(type(i) is int and abs(i) < 2**63 for i in value):
        yield array.array("q", value)


def read_shm_state(data: bytes) -> Any:
    """The state in the extension of a `ShmPointerMMData`, whose shape and dtype are marked maps."""
    state = msgspec.msgpack.decode(data, type=dict[str, Any])
    return state | {
        "shape": _torch.size(state["shape"]["__torch_size__"]),
        "dtype": _torch.dtype_named(state["dtype"]["__torch_dtype__"]),
    }
