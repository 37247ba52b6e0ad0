"""Streams of SGLang's own messages, filled as its tokenizer and scheduler fill them.

A stream changes as a server's traffic does: every request has a new id, and at each step of a
batch one request in 32 makes way for another.
"""

import array
import functools
import random
from collections.abc import Iterator
from typing import Any

import msgspec
from sglang.srt.managers import io_struct
from sglang.srt.observability import req_time_stats
from sglang.srt.sampling.sampling_params import SamplingParams

VOCABULARY = 128_000


def build(cls: Any, **values: Any) -> Any:
    """Those of `values` that this release's class has, and None for its other required fields."""
    fields = msgspec.structs.fields(cls)
    return cls(**{f.name: values.get(f.name) for f in fields if f.required or f.name in values})


def _tokens(rng: random.Random, count: int) -> "array.array[int]":
    return array.array("q", rng.choices(range(VOCABULARY), k=count))


def _rid(rng: random.Random) -> str:
    return rng.randbytes(16).hex()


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


def _steps(rng: random.Random, rows: int, count: int) -> Iterator[list[str]]:
    rids = [_rid(rng) for _ in range(rows)]
    for _ in range(count):
        rids = [_rid(rng) if rng.randrange(32) == 0 else rid for rid in rids]
        yield rids


@functools.cache
def _scheduler_stats(rid: str, metrics: bool) -> Any:
    """A request keeps one such object for all of its steps."""
    stats = req_time_stats.SchedulerReqTimeStats()
    if metrics:
        stats.enable_metrics = True
        stats.wait_queue_entry_time = 1000 + random.Random(rid).random()
        stats.forward_entry_time = stats.wait_queue_entry_time + 0.01
        stats.prefill_finished_time = stats.forward_entry_time + 0.05
    return stats


def _time_stats(rng: random.Random, rids: list[str], metrics: bool) -> dict[str, Any]:
    """Each row's statistics, in the form that this release sends them in."""
    if not hasattr(io_struct, "RequestOutputStats"):
        stats = [_scheduler_stats(rid, metrics) for rid in rids]
        return {"time_stats": stats, "retraction_counts": [0] * len(rids)}

    def row_stats() -> Any:
        now = 1.8e9 + rng.random()
        times = {"forward_entry_time": now, "prefill_finished_time": now + 0.05, "queue_time": 0.01}
        return io_struct.RequestOutputStats(
            prompt_tokens=rng.randrange(2000),
            cached_tokens=0,
            cached_tokens_details=None,
            retraction_count=0,
            image_tokens=0,
            audio_tokens=0,
            video_tokens=0,
            time_stats=req_time_stats.SchedulerOutputTimeStats(**times) if metrics else None,
        )

    return {"request_stats": [row_stats() for _ in rids]}


def _logprobs(rng: random.Random, rows: int) -> dict[str, Any]:
    def column(width: int, floats: bool) -> list[Any]:
        pick = (lambda: -rng.random()) if floats else (lambda: rng.randrange(VOCABULARY))
        return [[[pick() for _ in range(width)] if width else pick()] for _ in range(rows)]

    return {
        "output_token_logprobs_val": column(0, True),
        "output_token_logprobs_idx": column(0, False),
        "output_top_logprobs_val": column(5, True),
        "output_top_logprobs_idx": column(5, False),
    }


def _step(rng: random.Random, rids: list[str]) -> dict[str, Any]:
    """One token for each request."""
    rows = len(rids)
    values: dict[str, Any] = {
        "rids": rids,
        "http_worker_ipcs": [None] * rows,
        "finished_reasons": [None] * rows,
        "dp_ranks": [None] * rows,
        "output_strs": [rng.choice((" the", " of", "ing", ",", " naïve")) for _ in rids],
        "reasoning_tokens": [0] * rows,
        "completion_tokens": [rng.randrange(500) for _ in rids],
        "output_ids_flat": _tokens(rng, rows),
        "output_ids_offsets": list(range(rows + 1)),
    }
    if "output_ids_flat" in io_struct.BatchTokenIDOutput.__struct_fields__:
        return values
    counts = ("cached_tokens", "image_tokens", "audio_tokens", "video_tokens")
    return values | {name: [0] * rows for name in counts} | {
        "decoded_texts": [""] * rows,
        "decode_ids": [_tokens(rng, 1) for _ in rids],
        "output_ids": [_tokens(rng, 1) for _ in rids],
        "read_offsets": [5] * rows,
        "skip_special_tokens": [True] * rows,
        "spaces_between_special_tokens": [True] * rows,
        "no_stop_trim": [False] * rows,
        "prompt_tokens": [rng.randrange(2000) for _ in rids],
        "cached_tokens_details": [None] * rows,
    }  # fmt: skip


def batches(
    rows: int,
    count: int,
    *,
    text: bool = False,
    metrics: bool = False,
    logprobs: bool = False,
    stats: bool = True,
) -> list[Any]:
    rng = random.Random(0)
    cls = io_struct.BatchStrOutput if text else io_struct.BatchTokenIDOutput
    return [
        build(
            cls,
            **_step(rng, rids),
            **(_time_stats(rng, rids, metrics) if stats else {}),
            **(_logprobs(rng, rows) if logprobs else {}),
        )
        for rids in _steps(rng, rows, count)
    ]


def embeddings(rows: int, width: int, count: int) -> list[Any]:
    rng = random.Random(0)
    return [
        build(
            io_struct.BatchEmbeddingOutput,
            rids=rids,
            finished_reasons=[{"type": "length", "length": 0} for _ in rids],
            embeddings=[[rng.random() for _ in range(width)] for _ in rids],
            prompt_tokens=[rng.randrange(2000) for _ in rids],
            cached_tokens=[0] * rows,
            **_time_stats(rng, rids, False),
        )
        for rids in ([_rid(rng) for _ in range(rows)] for _ in range(count))
    ]
