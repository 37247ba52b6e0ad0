"""The schema file of the installed SGLang."""

import contextlib
import importlib
import importlib.metadata
from pathlib import Path

import _tokenwire_hook
from tokenwire._codec import _export
from tokenwire._mooncake import MooncakeMMUrlItem
from tokenwire._names import import_class, qualified_name
from tokenwire.sglang._messages._catalog import SHM_HANDLE, SGLangCatalog
from tokenwire.sglang._messages._class_list import listed_classes

# The structs and enums that SGLang sends where no annotation names them.
_UNDECLARED = (
    "sglang.srt.managers.io_struct.MMInputsProcessError",
    "sglang.srt.managers.schedule_batch.Modality",
    "sglang.srt.managers.schedule_batch.MultimodalInputFormat",
    "sglang.srt.disaggregation.utils.DisaggregationMode",
)

# A struct of ndarrays that SGLang pickles as a call of a function with the bytes of each. Only that
# function's code has their dtypes.
_PICKLED_BY = {
    "sglang.srt.sampling.sampling_mask.SamplingMaskChunk": {
        "function": "sglang.srt.sampling.sampling_mask._chunk_from_buffers",
        "dtypes": ["<i4", "<i4", "<f4"],
    }
}


def of_sglang() -> _export.Json:
    io_struct = importlib.import_module(_tokenwire_hook.IO_STRUCT)
    catalog = SGLangCatalog(io_struct)
    classes = [*catalog.messages(), MooncakeMMUrlItem]
    for name in _UNDECLARED:
        with contextlib.suppress(ImportError, AttributeError):  # this release keeps it elsewhere
            classes.append(import_class(name))
    types, declared = _export.named_types(catalog, io_struct.PickleWrapper, classes, _how_pickled)
    listed = listed_classes(Path(importlib.import_module("sglang").__path__[0]))
    return {
        "format": _export.FORMAT_VERSION,
        "name": importlib.metadata.version("sglang"),
        "buffers": "ext" if io_struct._msgpack_decoder.ext_hook else "tuple",
        "handle_class": SHM_HANDLE,
        "classes": listed | declared,
        "types": types,
    }


def _how_pickled(cls: type) -> _export.Json:
    return {
        "pickled_by": _PICKLED_BY.get(qualified_name(cls)),
        "pickles_objects": hasattr(cls, "map_object_fields"),
    }
