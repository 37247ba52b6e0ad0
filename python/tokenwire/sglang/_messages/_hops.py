"""The other ways by which parts of a request leave a process: embeddings, and image features."""

import inspect
import pickle
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from tokenwire import _settings
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches

# An encoder pickles EmbeddingData in a method, and its receivers call safe_pickle_loads.
_ENCODERS = ("sglang.srt.disaggregation.encode_server", "sglang.srt.disaggregation.encoder.server")
_RECEIVERS = (
    "sglang.srt.disaggregation.encode_receiver",
    "sglang.srt.disaggregation.encoder.receiver",
)


def replace(transport: Transport, patches: Patches) -> None:
    def encoder(module: ModuleType) -> None:
        codec = SimpleNamespace(dumps=transport.encode)
        for method in _methods(module):
            if "copy_without_embedding" in method.__code__.co_names:
                patches.redirect(module, method, "pickle", codec)

    def receiver(module: ModuleType) -> None:
        stock = module.safe_pickle_loads

        def loads(frame: Any) -> Any:
            """The encoder is a server of its own, and may be in any mode."""
            if bytes(memoryview(frame)[:1]) != pickle.PROTO:
                return transport.decode(frame)
            if transport.native:
                return transport.callbacks.open_pickle(bytes(frame), "EmbeddingData")
            return stock(frame)

        patches.set(module, "safe_pickle_loads", loads)

    def features(module: ModuleType) -> None:
        """A feature stays a tensor, for the pool. SGLang's own segments can be left behind."""
        if "_wrap_shm_or_inline" in vars(module) and _settings.pool_size() and transport.links:
            patches.set(module, "_wrap_shm_or_inline", lambda tensor, *_, **__: tensor)

    for name in _RECEIVERS:
        patches.when_imported(name, receiver)
    if transport.native:
        for name in _ENCODERS:
            patches.when_imported(name, encoder)
        patches.when_imported("sglang.srt.managers.mm_utils", features)


def _methods(module: ModuleType) -> Iterator[Any]:
    for cls in list(vars(module).values()):
        if isinstance(cls, type) and cls.__module__ == module.__name__:
            yield from (inspect.unwrap(m) for m in vars(cls).values() if inspect.isfunction(m))
