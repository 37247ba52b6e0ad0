"""Checks on the states that SGLang's classes act on, as they are rebuilt or later."""

import re
from types import NoneType
from typing import Any

from tokenwire._adapters._checks import only
from tokenwire._errors import DecodeError

# SGLang's Python and its Rust front end each have their own names for a feature's segment, and
# change them between releases. What matters is that the name is in SGLang's space and is no path.
# Its files that last, such as the load snapshots, have a suffix.
_SEGMENT = re.compile(r"sgl[\w-]+", re.ASCII)
_BROKER = re.compile(r"\0sgl_mm_vmm_[0-9a-f]{32}")  # the socket of _PosixFdBroker
_COUNTER = re.compile(rb"/torch_[0-9_]+")  # where PyTorch counts the users of CUDA memory
_COUNTER_INDEX = 4  # in what UntypedStorage._share_cuda_ returns


def check_segment(state: Any) -> None:
    """The handle maps its segment as it is rebuilt, and unlinks it later."""
    if not _SEGMENT.fullmatch(only(state, dict)["shm_name"]):
        raise DecodeError("refused a shared-memory handle whose segment is not one of SGLang's")


def check_cuda_handle(state: Any) -> None:
    """To fetch the tensor, SGLang connects to the socket, or PyTorch writes in the segment."""
    socket = only(state, dict).get("posix_socket_path")
    if socket is not None and not _BROKER.fullmatch(socket):
        raise DecodeError("refused a CUDA handle whose socket is not one of SGLang's")
    if "proxy_state" in state:
        extra = only(only(state["proxy_state"], dict)["ipc_extra"], dict)
        counter = only(extra["pool_handle"], tuple, list)[_COUNTER_INDEX]
        if counter is not None and not _COUNTER.fullmatch(only(counter, bytes)):
            raise DecodeError("refused a CUDA handle whose segment is not one of PyTorch's")


def check_time_stats(state: Any) -> None:
    """Its `__setstate__` calls methods of the state and of its keys."""
    for key in only(state, dict, NoneType) or ():
        only(key, str)
