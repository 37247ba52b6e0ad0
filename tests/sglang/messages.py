"""SGLang's messages: by hand, and from strategies made of their annotations."""

import array
import dataclasses
import enum
import pickle
import types
import typing

import msgspec
import numpy as np
import torch
from hypothesis import strategies as st
from sglang.srt.managers import io_struct
from sglang.srt.sampling.sampling_params import SamplingParams

from bench import messages as streams
from tests import values

MESSAGE_CLASSES = sorted(
    {
        cls
        for cls in (*vars(io_struct).values(), *io_struct._all_types)
        if isinstance(cls, type) and issubclass(cls, io_struct.BaseReq | io_struct.BaseBatchReq)
    }
    - {io_struct.BaseReq, io_struct.BaseBatchReq},
    key=lambda cls: cls.__name__,
)


def request(params=None, **fields):
    message = streams.requests(4, 1)[0]
    if params:
        message.sampling_params = SamplingParams(**params)
        message.sampling_params.is_normalized = True
    return msgspec.structs.replace(message, **fields)


def batch(rows=3, **fields):
    return msgspec.structs.replace(streams.batches(rows, 1)[0], **fields)


def by_pickle(message):
    return pickle.loads(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def by_sglang(message):
    return io_struct.msgpack_decode(io_struct.msgpack_encode(message))


def stock_safe(inner):
    return st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)


_plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(),
    stock_safe,
    max_leaves=4,
)
_LEAVES = {
    type(None): st.none(),
    bool: st.booleans(),
    int: st.integers(-(2**63), 2**64 - 1),
    float: st.floats(),
    str: st.text(max_size=40),
    bytes: st.binary(max_size=40),
    array.array: values.token_arrays,
    torch.Tensor: st.integers(0, 3).map(lambda n: torch.arange(2 * n).reshape(n, 2).bfloat16()),
    np.ndarray: st.integers(0, 3).map(lambda n: np.arange(n, dtype=np.int32)),
}


def strategy(annotation, for_stock):
    """With `for_stock`, only what the stock transport carries; else opaque fields hold anything."""
    origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)

    def inner(index=0):
        return strategy(args[index] if args else typing.Any, for_stock)

    if origin is io_struct.PickleWrapper and for_stock:
        return _plain.map(lambda value: io_struct.PickleWrapper(pickle.dumps(value)))
    if origin in (typing.Any, object, io_struct.PickleWrapper):
        return _plain if for_stock else values.anything
    if origin is typing.Annotated:
        return inner()
    if origin in (typing.Union, types.UnionType):
        return st.one_of([inner(i) for i in range(len(args))])
    if origin is typing.Literal:
        return st.sampled_from(args)
    if origin in _LEAVES:
        return _LEAVES[origin]
    if origin is tuple and args and args[-1] is not ...:
        return st.tuples(*map(inner, range(len(args))))
    if origin in (list, tuple, set, frozenset):
        return st.lists(inner(), max_size=2).map(origin)
    if origin is dict or typing.is_typeddict(origin):
        return st.dictionaries(inner() if args else st.text(), inner(1), max_size=2)
    if issubclass(origin, enum.Enum):
        return st.sampled_from(origin)
    return _record(origin, for_stock)


def _record(cls, for_stock):
    hints = typing.get_type_hints(cls)
    names = getattr(cls, "__struct_fields__", None) or [f.name for f in dataclasses.fields(cls)]
    fields = {name: strategy(hints[name], for_stock) for name in names}
    if cls.__name__ == "PositionalEmbeds":  # its __post_init__ ties these together
        fields = {"embeds": st.just(torch.ones(2, 3)), "positions": st.just([4, 5])}

    def build(chosen):
        try:
            return by_pickle(cls(**chosen))  # and so past any __post_init__ that changes it
        except (ValueError, TypeError):
            return None

    return st.fixed_dictionaries(fields).map(build).filter(lambda record: record is not None)
