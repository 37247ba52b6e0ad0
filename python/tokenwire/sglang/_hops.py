"""The ways by which requests leave a process without `sock_send`. In native mode they need no
pickle and no shared-memory segment of their own either.
"""

import inspect
from collections.abc import Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from tokenwire import _settings
from tokenwire.sglang._patches import Patches, clone
from tokenwire.sglang._transport import Transport

# Functions that call pickle.dumps and pickle.loads, by the modules that have held them.
_BETWEEN_RANKS = {
    "sglang.srt.utils.common": ("broadcast_pyobj", "point_to_point_pyobj"),
    "sglang.srt.utils.process_group": ("broadcast_pyobj", "point_to_point_pyobj"),
    "sglang.srt.managers.scheduler_components.request_receiver": ("_broadcast_via_exchange",),
}
# It broadcasts objects of its own, which are no part of a request, and so keeps its pickles.
_CACHE = "sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller"
# An encoder pickles EmbeddingData in a method, and its receivers call safe_pickle_loads.
_ENCODERS = ("sglang.srt.disaggregation.encode_server", "sglang.srt.disaggregation.encoder.server")
_RECEIVERS = (
    "sglang.srt.disaggregation.encode_receiver",
    "sglang.srt.disaggregation.encoder.receiver",
)


def replace(transport: Transport, patches: Patches) -> None:
    codec = SimpleNamespace(dumps=transport.encode, loads=transport.decode)

    stock: dict[str, FunctionType] = {}

    def between_ranks(module: ModuleType) -> None:
        for name in _BETWEEN_RANKS[module.__name__]:
            function = vars(module).get(name)
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                stock[name] = clone(function)
                patches.redirect(module, function, "pickle", codec)

    def cache(module: ModuleType) -> None:
        if "broadcast_pyobj" in vars(module):
            patches.set(module, "broadcast_pyobj", stock["broadcast_pyobj"])

    def encoder(module: ModuleType) -> None:
        for method in _methods(module):
            if "copy_without_embedding" in method.__code__.co_names:
                patches.redirect(module, method, "pickle", codec)

    def receiver(module: ModuleType) -> None:
        patches.set(module, "safe_pickle_loads", transport.decode)

    def features(module: ModuleType) -> None:
        own_segment: Any = vars(module).get("_wrap_shm_or_inline")

        def choose(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            # A slot has one owner, while SGLang's handle lets every rank map the same pages.
            arguments = module.get_server_args()
            one_rank = arguments.tp_size == arguments.pp_size == 1
            return tensor if one_rank else own_segment(tensor, *args, **kwargs)

        if own_segment is not None and _settings.pool_size():
            patches.set(module, "_wrap_shm_or_inline", choose)

    for names, patch in (
        (_BETWEEN_RANKS, between_ranks),
        (_ENCODERS, encoder),
        (_RECEIVERS, receiver),
    ):
        for name in names:
            patches.when_imported(name, patch)
    patches.when_imported(_CACHE, cache)
    patches.when_imported("sglang.srt.managers.mm_utils", features)


def _methods(module: ModuleType) -> Iterator[Any]:
    for cls in list(vars(module).values()):
        if isinstance(cls, type) and cls.__module__ == module.__name__:
            yield from (inspect.unwrap(m) for m in vars(cls).values() if inspect.isfunction(m))
