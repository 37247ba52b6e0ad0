"""The choice between our pool and SGLang's own segments, for the features of a request.

A *feature* is the tensor that stands for an image, a video or a sound. Where a request will stay
on one host, SGLang's tokenizer copies each feature into a *segment*, a new file in /dev/shm, and
sends only the segment's name. Our pool does the same job faster, and cannot leave a file behind.
But a feature that the pool does not carry goes in the frame, which is far slower than a segment.

So the tokenizer keeps a request's features out of segments only if the pool has room for all of
them, its socket has a link, and no scheduler has objected. In every other case SGLang's own code
runs, which also knows when a request leaves the host and can have no segment.

A scheduler objects when it knows or sees that the pool does not reach it. It does so by a file
beside the server's ipc endpoints, whose time of modification is when the objection ends.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.shared_memory import SharedMemory
from typing import Any

from tokenwire import _core, _pool
from tokenwire._transport._linked_sockets import LINKED

FOR_GOOD_S = 10**9
_RETRY_S = 60  # after which the pool is tried again, since a link can come back


@dataclass
class _Process:
    """What this process knows of its place in the server."""

    objection: str = ""  # the path of the file; empty if the server's sockets are TCP
    to_scheduler: Any = None  # a tokenizer's socket
    is_first_stage: bool = True
    segments: dict[str, list[str]] = field(default_factory=dict)  # their names, by request id


_process = _Process()


def join_server(port_args: Any) -> None:
    """Each of SGLang's processes calls this before it builds its main object."""
    global _process
    scheme, _, path = port_args.detokenizer_ipc_name.partition("://")  # all of them have this one
    _process = _Process(objection=f"{path}.no-pool" if scheme == "ipc" else "")


def _items(request: Any) -> list[Any]:
    return getattr(getattr(request, "mm_inputs", None), "mm_items", None) or []


def _values(request: Any) -> Iterator[Any]:
    """The features of a request, and the other values of its items, which may be tensors too."""
    for item in _items(request):
        yield from _features(item)
        yield from _flatten(*(item.model_specific_data or {}).values())


def _features(item: Any) -> Iterator[Any]:
    return _flatten(item.feature, item.precomputed_embeddings)


def _flatten(*values: Any) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, (list, tuple)) else [value]


# In the tokenizer


def send_by(socket: Any) -> None:
    """Name the socket on which this tokenizer sends its requests."""
    _process.to_scheduler = socket


def wrap_shm_features(stock: Callable[..., Any], request: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for SGLang's function, which the tokenizer calls just before it sends a request."""
    if not request.mm_inputs or _reserve_pool(request):
        return request
    request = stock(request, *args, **kwargs)
    if names := [value.shm_name for value in _values(request) if hasattr(value, "shm_name")]:
        _forget_consumed_segments()
        _process.segments[request.rid] = names
    return request


def _reserve_pool(request: Any) -> bool:
    from tokenwire._adapters._numpy import LARGEST_PIECE  # the command must not import numpy

    socket = _process.to_scheduler
    if type(socket) not in LINKED or _objection_ends() > time.time():
        return False
    if getattr(request.mm_inputs, "shm_model_specific_data", False):
        return False  # for such a model, SGLang also leaves out tensors that nothing will read
    sizes = [size for value in _values(request) if type(size := _size_of(value)) is int]
    return max(sizes, default=0) <= LARGEST_PIECE and _pool.reserve(socket.link, sizes)


def _size_of(value: Any) -> object:
    try:
        return value.nbytes
    except (AttributeError, RuntimeError):  # it is no tensor or array, or it is a sparse one
        return None


def _objection_ends() -> float:
    try:
        return os.stat(_process.objection).st_mtime
    except OSError:
        return 0


def _forget_consumed_segments() -> None:
    """A scheduler removes the segments that it reads. Looking at two requests for each one that is
    added keeps the table within twice the number of those that are under way."""
    table = _process.segments
    for _ in range(min(2, len(table))):
        names = table.pop(oldest := next(iter(table)))
        if any(os.path.exists(f"/dev/shm/{name}") for name in names):
            table[oldest] = names


def remove_segments(rid: str) -> None:
    """For a request that has failed in transport, and so may never reach a scheduler."""
    for name in _process.segments.pop(rid, ()):
        with contextlib.suppress(OSError), contextlib.closing(SharedMemory(name)) as segment:
            segment.unlink()


# In a scheduler


def object_to_pool(seconds: float) -> None:
    """Have every tokenizer of the server use SGLang's segments for at least this long."""
    ends = time.time() + seconds
    if _process.objection and _objection_ends() < ends:
        with contextlib.suppress(OSError):  # features still arrive without it
            file = os.open(_process.objection, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            with open(file, "wb"):
                os.utime(file, (ends, ends))


def note_later_stage() -> None:
    """This rank's requests come from an earlier pipeline stage, which no segment would bridge."""
    _process.is_first_stage = False


def has_shm_features(stock: Callable[[Any], bool], requests: Any) -> bool:
    """Stands in for SGLang's function, which each rank calls on the requests that it has received.

    It objects if a feature came in its frame. That happens behind a router whose link to this
    scheduler is down, and when the pool of the first rank is full.
    """
    if _process.is_first_stage and any(map(_has_feature_from_frame, requests)):
        object_to_pool(_RETRY_S)
    return stock(requests)


def _has_feature_from_frame(request: Any) -> bool:
    import torch

    return any(
        type(feature) is torch.Tensor
        and feature.is_cpu
        and feature.layout == torch.strided
        and feature.nbytes >= _core.LARGE_BUFFER
        and not _core.is_in_slot(feature.data_ptr())
        for item in _items(request)
        for feature in _features(item)
    )
