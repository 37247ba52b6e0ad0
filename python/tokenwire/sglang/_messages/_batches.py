"""Cutting a batch that cannot be encoded whole, to send it in parts or to find its bad rows.

The rules are those of src/split/split.h, which cuts frames. A value that cannot be encoded is in
no frame, so this cuts the objects.
"""

import copy
import pickle
from typing import Any

from tokenwire.sglang._messages._failures import LostRequest


def size_of(message: Any) -> int:
    """The number of requests or rows in a batch; 0 for any other message."""
    return len(getattr(message, "batch", None) or getattr(message, "rids", None) or ())


def has_rows(message: Any) -> bool:
    return not hasattr(message, "batch") and size_of(message) > 0


def request_of_row(row: Any) -> LostRequest:
    """`row` is a batch of one. A request's first row may have its route in its header alone."""
    (route,) = row.http_worker_ipcs or [None]
    (header,) = getattr(row, "detokenize_headers", None) or [None]
    return row.rids[0], route or getattr(header, "http_worker_ipc", None)


def halves(batch: Any, wrapper_class: Any) -> tuple[Any, Any]:
    size = size_of(batch)
    first, second = slice(0, size // 2), slice(size // 2, size)
    return _part(batch, first, wrapper_class), _part(batch, second, wrapper_class)


def _part(batch: Any, rows: slice, wrapper_class: Any) -> Any:
    def cut(column: Any) -> Any:
        if type(column) is wrapper_class:  # of this process's making: the decoder opens the others
            return wrapper_class(pickle.dumps(cut(pickle.loads(column.data))))
        if isinstance(column, dict):
            return {key: cut(values) for key, values in column.items()}
        is_column = isinstance(column, list | tuple) or getattr(column, "ndim", 0) > 0
        return column[rows] if is_column else column

    part = copy.copy(batch)
    for name in batch.__struct_fields__:
        setattr(part, name, cut(getattr(batch, name)))

    if offsets := getattr(batch, "output_ids_offsets", None):
        offsets = offsets[rows.start : rows.stop + 1]
        part.output_ids_flat = batch.output_ids_flat[offsets[0] : offsets[-1]]
        part.output_ids_offsets = [offset - offsets[0] for offset in offsets]
    states = getattr(batch, "pooled_hidden_states", None)
    if states is not None and len(states) == 1:  # one tensor, stacked for all the rows
        part.pooled_hidden_states = list(states[0][rows])
    return part
