"""Streams of SGLang's own messages, filled as its tokenizer and scheduler fill them.

A stream changes as a server's traffic does. Every request has a new id. At each step of a batch
one request in 32 finishes, the rows after it move up, and a new request joins at the end. Batches
are decode steps: a request's first token comes in a batch of its own, which recordings have.
"""

import array
import dataclasses
import random
from collections.abc import Iterator
from typing import Any

import msgspec
from sglang.srt.managers import io_struct
from sglang.srt.observability import req_time_stats
from sglang.srt.sampling.sampling_params import SamplingParams

VOCABULARY = 128_000

# From 1.0 on, a batch has one array of ids, and statistics only on a request's first and last rows.
_IS_COMPACT = hasattr(io_struct, "RequestOutputStats")
_SPECULATION_FIELDS = [
    name for name in io_struct.BatchTokenIDOutput.__struct_fields__ if name.startswith("spec_")
]
_MEDIA_FIELDS = ("image_tokens", "audio_tokens", "video_tokens")


def build(cls: Any, **values: Any) -> Any:
    """Those of `values` that this release's class has, and None for its other required fields."""
    fields = msgspec.structs.fields(cls)
    return cls(**{f.name: values.get(f.name) for f in fields if f.required or f.name in values})


def _tokens(rng: random.Random, count: int) -> "array.array[int]":
    return array.array("q", rng.choices(range(VOCABULARY), k=count))


def _rid(rng: random.Random) -> str:
    return rng.randbytes(16).hex()


def _float32s(rng: random.Random, count: int, low: float, high: float) -> list[float]:
    """As a tensor's `tolist` gives them."""
    return array.array("f", (rng.uniform(low, high) for _ in range(count))).tolist()


def requests(tokens: int, count: int) -> list[Any]:
    rng = random.Random(0)

    def request() -> Any:
        params = SamplingParams(max_new_tokens=256, temperature=0.7, top_p=0.9)
        params.normalize(None)
        return build(
            io_struct.TokenizedGenerateReqInput,
            rid=_rid(rng),
            input_text=rng.randbytes(2 * tokens).hex(),
            input_ids=_tokens(rng, tokens),
            sampling_params=params,
            return_logprob=False,
            logprob_start_len=-1,
            top_logprobs_num=0,
            stream=True,
            time_stats=req_time_stats.APIServerReqTimeStats(),
        )

    return [request() for _ in range(count)]


@dataclasses.dataclass
class _Row:
    """A running request. It keeps one id and one `time_stats` object for all of its steps."""

    rid: str
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    time_stats: Any
    finished: bool = False

    def cache_details(self) -> dict[str, int] | None:
        return {"device": self.cached_tokens, "host": 0} if self.cached_tokens else None


def _new_row(rng: random.Random, metrics: bool) -> _Row:
    stats = req_time_stats.SchedulerReqTimeStats()
    if metrics:
        stats.enable_metrics = True
        stats.wait_queue_entry_time = 1000 + rng.random()
        stats.forward_entry_time = stats.wait_queue_entry_time + 0.01
        stats.prefill_finished_time = stats.forward_entry_time + 0.05
    prompt = rng.randrange(2, 2000)
    cached = rng.choice((0, prompt // 2))  # half of the prompts hit the prefix cache
    return _Row(_rid(rng), prompt, rng.randrange(500), cached, stats)


def _steps(rng: random.Random, size: int, count: int, metrics: bool) -> Iterator[list[_Row]]:
    rows: list[_Row] = []
    for _ in range(count):
        rows = [row for row in rows if not row.finished]
        rows += [_new_row(rng, metrics) for _ in range(size - len(rows))]
        for row in rows:
            row.completion_tokens += 1
            row.finished = rng.randrange(32) == 0
        yield rows


def _finish(length: int) -> dict[str, Any]:
    return {"type": "length", "length": length, **({"ignored_stop": None} if _IS_COMPACT else {})}


def _request_stats(row: _Row) -> Any:
    return io_struct.RequestOutputStats(
        prompt_tokens=row.prompt_tokens,
        cached_tokens=row.cached_tokens,
        cached_tokens_details=row.cache_details(),
        retraction_count=0,
        time_stats=row.time_stats.to_output_time_stats(),
        **dict.fromkeys(_MEDIA_FIELDS, 0),
    )


def _stats_of_every_row(rows: list[_Row]) -> dict[str, Any]:
    if _IS_COMPACT:
        return {"request_stats": [_request_stats(row) for row in rows]}
    return {name: [0] * len(rows) for name in (*_MEDIA_FIELDS, "retraction_counts")} | {
        "prompt_tokens": [row.prompt_tokens for row in rows],
        "cached_tokens": [row.cached_tokens for row in rows],
        "cached_tokens_details": [row.cache_details() for row in rows],
        "time_stats": [row.time_stats for row in rows],
    }


def _compact_columns(rng: random.Random, rows: list[_Row], text: bool) -> dict[str, Any]:
    from sglang.srt.utils.weight_versions import WeightVersionSpan

    columns: dict[str, Any] = {
        "output_ids_flat": _tokens(rng, len(rows)),
        "output_ids_offsets": list(range(len(rows) + 1)),
        "http_worker_ipcs": [None] * len(rows) if text else None,
    }
    if any(row.finished for row in rows):
        columns["request_stats"] = [_request_stats(row) if row.finished else None for row in rows]
        columns["weight_versions"] = [
            [WeightVersionSpan(version="default", start=0, end=row.completion_tokens)]
            if row.finished
            else None
            for row in rows
        ]
    return columns


def _full_columns(rng: random.Random, rows: list[_Row]) -> dict[str, Any]:
    ids = [_tokens(rng, 1) for _ in rows]
    return _stats_of_every_row(rows) | {
        "http_worker_ipcs": [None] * len(rows),
        "decoded_texts": [""] * len(rows),
        "decode_ids": ids,
        "output_ids": [row_ids[:] for row_ids in ids],
        "read_offsets": [5] * len(rows),
        "skip_special_tokens": [True] * len(rows),
        "spaces_between_special_tokens": [True] * len(rows),
        "no_stop_trim": [False] * len(rows),
    }


def _logprobs(rng: random.Random, rows: list[_Row]) -> dict[str, Any]:
    """Once any row wants them, every row has a list in each of these columns."""
    unused = ("input_token", "input_top", "input_token_ids", "output_token_ids")
    columns: dict[str, Any] = {
        f"{name}_logprobs_{part}": [[] for _ in rows] for name in unused for part in ("val", "idx")
    }
    return columns | {
        "output_token_logprobs_val": [_float32s(rng, 1, -12, 0) for _ in rows],
        "output_token_logprobs_idx": [_tokens(rng, 1).tolist() for _ in rows],
        "output_top_logprobs_val": [[_float32s(rng, 5, -12, 0)] for _ in rows],
        "output_top_logprobs_idx": [[_tokens(rng, 5).tolist()] for _ in rows],
    }


def _piece(rng: random.Random) -> str:
    """A new object each time, as from the detokenizer: pickle writes a shared one only once."""
    return rng.choice((" the", " of", "ing", ",", " naïve")).encode().decode()


def batches(
    rows: int,
    count: int,
    *,
    text: bool = False,
    metrics: bool = False,
    logprobs: bool = False,
    all_stats: bool = False,
) -> list[Any]:
    """`count` steps, each with one token for each of `rows` requests.

    With `all_stats` every row has its statistics, as in a batch of first tokens.
    """
    rng = random.Random(0)
    return [
        build(
            io_struct.BatchStrOutput if text else io_struct.BatchTokenIDOutput,
            rids=[row.rid for row in step],
            finished_reasons=[
                _finish(row.completion_tokens) if row.finished else None for row in step
            ],
            output_strs=[_piece(rng) for _ in step],
            reasoning_tokens=[0] * rows,
            completion_tokens=[row.completion_tokens for row in step],
            dp_ranks=[None] * rows,
            **{name: [] for name in _SPECULATION_FIELDS},
            **(_compact_columns(rng, step, text) if _IS_COMPACT else _full_columns(rng, step))
            | (_stats_of_every_row(step) if all_stats else {}),
            **(_logprobs(rng, step) if logprobs else {}),
        )
        for step in _steps(rng, rows, count, metrics)
    ]


def embeddings(rows: int, width: int, count: int) -> list[Any]:
    rng = random.Random(0)
    return [
        build(
            io_struct.BatchEmbeddingOutput,
            rids=[row.rid for row in step],
            http_worker_ipcs=[None] * rows,
            finished_reasons=[_finish(0) for _ in step],
            embeddings=[_float32s(rng, width, -0.1, 0.1) for _ in step],
            **_stats_of_every_row(step),
        )
        for step in ([_new_row(rng, False) for _ in range(rows)] for _ in range(count))
    ]
