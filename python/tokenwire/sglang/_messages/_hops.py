"""The ways, other than `sock_send`, by which the parts of a request leave a process.

An *encoder* is a server that only turns images into embeddings. It sends each one as an
`EmbeddingData`, which it pickles by itself, and the language server reads that with
`safe_pickle_loads`. The features of an image go by shared memory: see _features.py.
"""

import functools
import inspect
import pickle
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from tokenwire.sglang._messages import _features
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches

# Each module has had two names.
_ENCODERS = ("sglang.srt.disaggregation.encode_server", "sglang.srt.disaggregation.encoder.server")
_RECEIVERS = (
    "sglang.srt.disaggregation.encode_receiver",
    "sglang.srt.disaggregation.encoder.receiver",
)
_FEATURES = "sglang.srt.managers.mm_utils"


def load_embedding(transport: Transport, stock: Callable[[Any], Any], frame: Any) -> Any:
    """Stands in for `safe_pickle_loads`. The encoder is a server of its own, in any mode."""
    if bytes(memoryview(frame)[:1]) != pickle.PROTO:
        return transport.decode(frame)
    if transport.native:
        return transport.callbacks.open_pickle(bytes(frame), "EmbeddingData")
    return stock(frame)


def embedding_senders(encoder: ModuleType) -> Iterator[FunctionType]:
    """The methods that pickle an `EmbeddingData`. Each first takes the tensor itself out of it."""
    for cls in list(vars(encoder).values()):
        if isinstance(cls, type) and cls.__module__ == encoder.__name__:
            for method in map(inspect.unwrap, filter(inspect.isfunction, vars(cls).values())):
                if "copy_without_embedding" in method.__code__.co_names:
                    yield method


def _patch_encoder(transport: Transport, patches: Patches, module: ModuleType) -> None:
    for method in embedding_senders(module):
        patches.redirect(module, method, "pickle", SimpleNamespace(dumps=transport.encode))


def _patch_receiver(transport: Transport, patches: Patches, module: ModuleType) -> None:
    loads = functools.partial(load_embedding, transport, module.safe_pickle_loads)
    patches.set(module, "safe_pickle_loads", loads)


def _patch_features(patches: Patches, module: ModuleType) -> None:
    if {"wrap_shm_features", "has_shm_features"} <= vars(module).keys():
        patches.wrap(module, module.wrap_shm_features, _features.wrap_shm_features)
        patches.wrap(module, module.has_shm_features, _features.has_shm_features)


def replace(transport: Transport, patches: Patches) -> None:
    for name in _RECEIVERS:
        patches.when_imported(name, functools.partial(_patch_receiver, transport, patches))
    if transport.native:
        for name in _ENCODERS:
            patches.when_imported(name, functools.partial(_patch_encoder, transport, patches))
        patches.when_imported(_FEATURES, functools.partial(_patch_features, patches))
