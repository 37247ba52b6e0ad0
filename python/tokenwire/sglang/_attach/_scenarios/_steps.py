"""Steps with no model behind them, as the installed release's scheduler sends them."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sglang.srt.managers import detokenizer_manager, io_struct

HAS_HEADERS = hasattr(detokenizer_manager, "DetokenizeHeader")
PROMPT_TAIL = 5


@dataclass
class Request:
    rid: str
    prompt: Sequence[int] = ()
    route: str | None = None
    skip_special_tokens: Any = True
    spaces_between_special_tokens: Any = True
    no_stop_trim: Any = False
    sent: int | None = field(default=None, init=False)
    """How many tokens its rows have had, once it has had a row."""


@dataclass
class Row:
    request: Request
    ids: Sequence[int]
    finish: dict[str, Any] | None = None


def stats(request: Request) -> Any:
    return io_struct.RequestOutputStats(
        prompt_tokens=len(request.prompt),
        cached_tokens_details=None,
        time_stats=None,
        **dict.fromkeys(("cached_tokens", "retraction_count"), 0),
        **dict.fromkeys(("image_tokens", "audio_tokens", "video_tokens"), 0),
    )


def _tail(request: Request) -> "array[int]":
    return array("q", request.prompt[-PROMPT_TAIL:])


def _header(request: Request) -> Any:
    return detokenizer_manager.DetokenizeHeader(
        prompt_tail_ids=_tail(request),
        skip_special_tokens=request.skip_special_tokens,
        spaces_between_special_tokens=request.spaces_between_special_tokens,
        no_stop_trim=request.no_stop_trim,
        http_worker_ipc=request.route,
    )


def _if_any(column: list[Any]) -> list[Any] | None:
    return column if column.count(None) < len(column) else None


def _columns(rows: Sequence[Row]) -> dict[str, Any]:
    flat, offsets = array("q"), [0]
    for row in rows:
        flat.extend(row.ids)
        offsets.append(len(flat))
    headers = [_header(row.request) if row.request.sent is None else None for row in rows]
    return {
        "output_ids_flat": flat,
        "output_ids_offsets": offsets,
        "detokenize_headers": _if_any(headers),
        "http_worker_ipcs": _if_any([row.request.route if row.finish else None for row in rows]),
        "request_stats": _if_any(
            [stats(row.request) if row.finish or row.request.sent is None else None for row in rows]
        ),
    }


def _older_columns(rows: Sequence[Row]) -> dict[str, Any]:
    requests = [row.request for row in rows]
    options = ("skip_special_tokens", "spaces_between_special_tokens", "no_stop_trim")
    counts = ("cached_tokens", "retraction_counts", "image_tokens", "audio_tokens", "video_tokens")
    return {
        "http_worker_ipcs": [request.route for request in requests],
        "decoded_texts": [""] * len(rows),
        "decode_ids": [
            array("q", [*(_tail(row.request) if row.request.sent is None else ()), *row.ids])
            for row in rows
        ],
        "output_ids": [array("q", row.ids) for row in rows],
        "read_offsets": [len(_tail(request)) for request in requests],
        "prompt_tokens": [len(request.prompt) for request in requests],
        **{name: [getattr(request, name) for request in requests] for name in options},
        **{name: [0] * len(rows) for name in counts},
    }


_FIELDS = msgspec.structs.fields(io_struct.BatchTokenIDOutput)


def batch(rows: Sequence[Row], **more: Any) -> Any:
    """The next step of these requests. `more` sets other fields."""
    values = (_columns if HAS_HEADERS else _older_columns)(rows)
    for row in rows:
        row.request.sent = (row.request.sent or 0) + len(row.ids)
    values |= {f.name: [] for f in _FIELDS if f.name.startswith("spec_")}
    values |= {
        name: [None] * len(rows)
        for name in ("dp_ranks", "weight_versions", "prefill_weight_versions")
    }
    values |= {
        "rids": [row.request.rid for row in rows],
        "finished_reasons": [row.finish for row in rows],
        "reasoning_tokens": [0] * len(rows),
        "completion_tokens": [row.request.sent for row in rows],
    }
    known = {f.name: values.get(f.name) for f in _FIELDS if f.required or f.name in values}
    return io_struct.BatchTokenIDOutput(**known | more)


def new_tokens(step: Any) -> Sequence[int]:
    """Those of all rows."""
    return step.output_ids_flat if HAS_HEADERS else [t for ids in step.output_ids for t in ids]


def with_texts(step: Any, texts: Sequence[str]) -> Any:
    """The batch that a detokenizer makes of `step`, if its rows decode to these texts."""
    names = io_struct.BatchStrOutput.__struct_fields__
    values = {name: getattr(step, name, None) for name in names}
    return io_struct.BatchStrOutput(**values | {"output_strs": list(texts)})
