"""SGLang's messages, and the other classes of its own that it puts in them."""

import dataclasses
import functools
import inspect
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tokenwire._adapters import _objects
from tokenwire._adapters._objects import Adapter
from tokenwire._codec import _records
from tokenwire._codec._registry import Catalog, subclasses_of
from tokenwire._names import import_class, imported_class
from tokenwire.sglang._messages import _states, _time_stats

# The classes that cannot be derived, by the modules that have held them: they run code as they are
# rebuilt, or lie outside _MULTIMODAL and no annotation of a message names them.
_CLASSES = {
    "srt.observability.req_time_stats": (
        "APIServerReqTimeStats",
        "DPControllerReqTimeStats",
        "SchedulerReqTimeStats",
        "EncoderReqTimeStats",
    ),
    "srt.managers.schedule_batch": (
        "MultimodalProcessorOutput",
        "MultimodalDataItem",
        "MultimodalInputs",
        "MultimodalInputFormat",
        "Modality",
    ),
    "srt.managers.req_types": ("MultimodalInputs",),
    "srt.multimodal.processors.unlimited_ocr_v2": ("UnlimitedOCRV2ProcessorOutput",),
    "srt.multimodal.modality": ("MultimodalInputFormat", "Modality"),
    "srt.utils.common": ("ImageData", "VideoData"),
    "srt.managers.mm_utils": ("ShmPointerMMData",),
    "srt.multimodal.transport.cuda_ipc": ("CudaIpcTensorTransportProxy",),
    **dict.fromkeys(
        ("srt.multimodal.transport.cuda_vmm", "srt.utils.cuda_vmm_transport_utils"),
        (
            "CudaVmmTensorTransportProxy",
            "CudaVmmPackedTensorTransportProxy",
            "_CudaVmmPackedTransportOwner",
        ),
    ),
    **dict.fromkeys(
        ("srt.disaggregation.encoder.receiver", "srt.disaggregation.encode_receiver"),
        ("EmbeddingData", "MultiModalEmbeddingData"),
    ),
    "srt.disaggregation.utils": ("DisaggregationMode",),
    "srt.managers.data_parallel_controller": ("WorkerPortHandshake",),
    "test.scripted_runtime.io_struct": (
        "RunScript",
        "Shutdown",
        "HookReady",
        "ScriptSucceeded",
        "ScriptFailed",
        "OutOfBandError",
    ),
}
NAMES = frozenset(name for names in _CLASSES.values() for name in names)

# Other libraries' classes in requests. A scheduler may not have imported them.
FOREIGN = {  # and how each is pickled
    "transformers.video_utils:VideoMetadata": "state",
    "peft.utils.peft_types:PeftType": "value",
    "peft.utils.peft_types:TaskType": "value",
}
SHM_HANDLE = "sglang.srt.managers.mm_utils.ShmPointerMMData"

# Each release adds models, whose processors put dataclasses of their own in a request.
_MULTIMODAL = re.compile(r"sglang\.(srt\.multimodal(?:\.\w+)+)\.(\w+)", re.ASCII)
RUN_BY_A_FRAME = ("__new__", "__setstate__", "__del__", "__hash__", "__eq__", "__getattr__")


def _is_inert(cls: type) -> bool:
    """Whether `cls` is a dataclass whose objects come and go without any code of its own."""
    methods = filter(inspect.isfunction, (getattr(cls, name, None) for name in RUN_BY_A_FRAME))
    # Those that a model's own kind of item inherits are a listed class's.
    own = [
        method for method in methods if not method.__qualname__.startswith("MultimodalDataItem.")
    ]
    generated = ("<string>", dataclasses.__file__)
    return (
        dataclasses.is_dataclass(cls)
        and _objects.is_plain(cls)
        and all(method.__code__.co_filename in generated for method in own)
    )


@functools.lru_cache
def _find_multimodal(name: str) -> type | None:
    """A module is imported only if its source declares a dataclass of this name."""
    if not (match := _MULTIMODAL.fullmatch(name)):
        return None
    package = Path(sys.modules["sglang"].__path__[0])
    source = package.joinpath(*match[1].split(".")).with_suffix(".py")
    declaration = rf"^@(dataclasses\.)?dataclass.*\nclass {match[2]}\b"
    if not os.path.isfile(source) or not re.search(declaration, source.read_text("utf-8"), re.M):
        return None
    cls = import_class(name)
    return cls if _is_inert(cls) else None


class SGLangCatalog(Catalog):
    other_remedy = ""

    def __init__(self, io_struct: ModuleType) -> None:
        self._io_struct: Any = io_struct
        self._bases = (io_struct.BaseReq, io_struct.BaseBatchReq)

    def messages(self) -> list[type]:
        """Found anew each time, since `hook_custom_types` and plugins add to them."""
        classes = [*self._io_struct._all_types]
        classes += [cls for base in self._bases for cls in subclasses_of(base)]
        return [cls for cls in dict.fromkeys(classes) if self.is_message(cls)]

    def is_message(self, cls: type) -> bool:
        listed = issubclass(cls, self._bases) or cls in self._io_struct._all_types
        return listed and _records.is_record(cls) and cls is not self._io_struct.PickleWrapper

    def find_messages(self, name: str) -> list[type]:
        return [cls for cls in self.messages() if _records.tag_of(cls) == name]

    def find_class(self, name: str) -> type | None:
        module, _, short = name.rpartition(".")
        is_sglangs = module.startswith("sglang.")
        listed = _CLASSES.get(module.removeprefix("sglang."), ()) if is_sglangs else ()
        if short in listed or f"{module}:{short}" in FOREIGN:
            return import_class(name)
        # A later release may have moved it. Its new module is not imported on a frame's word.
        if module == self._io_struct.__name__ or (is_sglangs and short in NAMES):
            return imported_class(name) or _find_multimodal(name)
        return _find_multimodal(name)

    def adapter_for(self, cls: type) -> Adapter:
        adapter = _objects.adapter_for(cls)
        if cls.__name__.endswith("ReqTimeStats"):
            adapter = adapter.checked(_states.check_time_stats)
            return _time_stats.fast_adapter(cls, adapter) or adapter
        if cls.__name__ == "ShmPointerMMData":
            return adapter.checked(_states.check_segment)
        if cls.__name__.lstrip("_").startswith("Cuda"):
            return adapter.checked(_states.check_cuda_handle)
        return adapter
