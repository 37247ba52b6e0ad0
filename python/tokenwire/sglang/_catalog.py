"""SGLang's messages, and the other classes of its own that it puts in them."""

import sys
from types import ModuleType
from typing import Any

from tokenwire._adapters import _objects
from tokenwire._adapters._objects import Adapter
from tokenwire._codec import _records
from tokenwire._codec._registry import Catalog, subclasses_of
from tokenwire._names import import_class
from tokenwire.sglang import _states, _time_stats

# By the modules that have held them. Those of io_struct, and those that a message's
# annotations name, need no entry.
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
    "srt.multimodal.media_io": ("ImageData", "VideoData"),
    "srt.utils.common": ("ImageData", "VideoData"),
    "srt.multimodal.evs.evs_module": ("EVSDataItem", "VideoEVSDataItem"),
    "srt.multimodal.kimi_k3_image_processing": ("KimiK3DeferredPreprocessing",),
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
_NAMES = frozenset(name for names in _CLASSES.values() for name in names)


class SGLangCatalog(Catalog):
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
        is_listed = module.startswith("sglang.") and short in _NAMES
        if not is_listed and module != self._io_struct.__name__:
            return None
        if short in _CLASSES.get(module.removeprefix("sglang."), ()):
            return import_class(name)
        # A later release may have moved it. Its new module is not imported on a frame's word.
        found = vars(sys.modules[module]).get(short) if module in sys.modules else None
        return found if isinstance(found, type) and found.__module__ == module else None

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
