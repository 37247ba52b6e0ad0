"""The rows of a scheduler's batch of tokens. docs/rows.md describes this part.

At each step SGLang's streamer loops over the requests, and an accumulator's `accept` adds the row
of each to the batch. We give that loop a shorter list, in which one `_Run` stands for each stretch
of ordinary requests. When the run reaches `accept`, C writes its rows.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from tokenwire import _stats
from tokenwire._core import RowFiller
from tokenwire.sglang._known_code import CheckCode, UnknownCodeError

Method = Callable[..., Any]

# These tables name columns of the accumulator. One that a batch lacks is None, and is passed over.
# A steady row has an attribute of its request in these: for each receiver of the batches,
_COPIED = {
    "DETOKENIZER": {"rids": "rid"},
    "TOKENIZER": {"rids": "rid", "http_worker_ipcs": "http_worker_ipc"},
    "RUST": {
        "rids": "rid",
        "cached_tokens": "cached_tokens",
        "image_tokens": "mm_image_tokens",
        "audio_tokens": "mm_audio_tokens",
        "video_tokens": "mm_video_tokens",
    },
}
# and with speculative decoding.
_SPECULATIVE = (
    "spec_verify_ct",
    "spec_num_correct_drafts",
    "spec_num_block_accept_tokens",
    "spec_num_cap_tokens",
    "spec_correct_drafts_histogram",
    "spec_cap_lens_histogram",
)
# It has None in these.
_NONE = (
    "finished_reasons",
    "beam_search_output",
    "weight_versions",
    "prefill_weight_versions",
    "input_top_logprobs_val_flat",
    "input_top_logprobs_idx_flat",
    "input_top_logprobs_flat_null_prefix",
    "input_top_logprobs_weights",
    "output_token_sampling_mask",
    "output_hidden_states",
    "routed_experts",
    "indexer_topk",
)
_NONE_FOR_RECEIVER = {
    "DETOKENIZER": ("detokenize_headers", "http_worker_ipcs", "request_stats"),
    "TOKENIZER": ("request_stats",),
    "RUST": (),
}
# It has an empty list in these.
_EMPTY = (
    "input_token_logprobs_val",
    "input_token_logprobs_idx",
    "input_top_logprobs_val",
    "input_top_logprobs_idx",
    "input_token_ids_logprobs_val",
    "input_token_ids_logprobs_idx",
    "output_token_logprobs_val",
    "output_token_logprobs_idx",
    "output_top_logprobs_val",
    "output_top_logprobs_idx",
    "output_token_ids_logprobs_val",
    "output_token_ids_logprobs_idx",
)


class _Run(list[Any]):
    """Consecutive requests. SGLang's loop takes them for one, which is unfinished and asks for no
    further column."""

    __slots__ = ("filler",)
    return_hidden_states = return_routed_experts = False
    return_indexer_topk = return_sampling_mask = False

    def __init__(self, filler: RowFiller) -> None:
        self.filler = filler

    def finished(self) -> bool:
        return False


class Rows:
    """The streamers of this process. Each method makes the one that stands in for SGLang's."""

    def __init__(self, check_code: CheckCode) -> None:
        self._check_code = check_code
        # A streamer can hold no attribute of ours, and no weak reference can name it. So it is
        # found by its id, which every new streamer enters here or removes.
        self._fillers: dict[int, RowFiller] = {}

    def post_init(self, stock: Method) -> Method:
        @functools.wraps(stock)
        def post_init(streamer: Any, *args: Any, **kwargs: Any) -> None:
            stock(streamer, *args, **kwargs)
            self._fillers.pop(id(streamer), None)
            _stats.report("rows", self._attach(streamer))

        return post_init

    def stream_output_generation(self, stock: Method) -> Method:
        fillers = self._fillers

        @functools.wraps(stock)
        def stream_output_generation(
            streamer: Any,
            reqs: list[Any],
            return_logprob: bool,
            skip_req: Any = None,
            is_idle_batch: bool = False,
        ) -> Any:
            if filler := fillers.get(id(streamer)):
                reqs = filler.group(reqs, skip_req)
            return stock(streamer, reqs, return_logprob, skip_req, is_idle_batch)

        return stream_output_generation

    def accept(self, stock: Method) -> Method:
        @functools.wraps(stock)
        def accept(accumulator: Any, *, req: Any) -> None:
            if type(req) is _Run:
                req.filler.fill(accumulator, req, stock)
            else:
                stock(accumulator, req=req)

        return accept

    def _attach(self, streamer: Any) -> str | None:
        """Returns the reason if the streamer's rows stay in Python."""
        if not streamer.is_generation:
            return _stats.NOT_NEEDED
        if streamer.uocr_runtime is not None:
            return "Unlimited-OCR counts the tokens of each row"
        receiver = streamer.output_sink.name
        if receiver not in _COPIED:
            return f"the batches go to {receiver}"
        copied = dict(_COPIED[receiver])
        if not streamer.spec_algorithm.is_none():
            copied.update(zip(_SPECULATIVE, _SPECULATIVE, strict=True))
        req_class = importlib.import_module("sglang.srt.managers.req").Req
        nones = _NONE + _NONE_FOR_RECEIVER[receiver]
        try:
            self._check_code("rows", type(streamer))
            filler = RowFiller(req_class, _Run, receiver, copied, nones, _EMPTY)
        except (UnknownCodeError, TypeError) as error:
            return str(error)
        self._fillers[id(streamer)] = filler
        return None
