"""SGLang's own output streamer and requests, without a scheduler or a model."""

import array
import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from sglang.srt import runtime_context
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components.output_streamer import SchedulerOutputStreamer
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

RECEIVERS = ("DETOKENIZER", "TOKENIZER", "RUST")


@contextlib.contextmanager
def scheduler_options(**server_args: Any) -> Iterator[None]:
    """The options of the only scheduler of a server, for the length of the block."""
    options = runtime_context.get_context().override_server_args(
        speculative_num_draft_tokens=4, **server_args
    )
    with options, runtime_context.get_parallel().override(dp_rank=None, attn_tp_rank=0):
        yield


def streamer(
    send: Callable[..., object],
    receiver: str = "DETOKENIZER",
    *,
    is_speculative: bool = False,
    cls: Any = SchedulerOutputStreamer,
    **fields: Any,
) -> Any:
    """`send` gets each batch, and for the Rust front end also what goes with it."""
    usual = {
        "send_to_detokenizer": SimpleNamespace(send_output=send),
        "rust_server": SimpleNamespace(push_generation=send) if receiver == "RUST" else None,
        "skip_tokenizer_init": receiver == "TOKENIZER",
        "spec_algorithm": SpeculativeAlgorithm["EAGLE" if is_speculative else "NONE"],
        "server_args": runtime_context.get_server_args(),
        "tree_cache": None,
        "is_generation": True,
        "enable_hicache_storage": lambda: False,
    }
    return cls(**usual | fields)


def request(
    rid: str,
    *,
    prompt_tokens: int = 3,
    tokenizer: Any = None,
    params: dict[str, Any] | None = None,
    cls: Any = Req,
    **options: Any,
) -> Any:
    """`params` are its sampling parameters, and `options` are further arguments of `Req`."""
    sampling_params = SamplingParams(**params or {})
    sampling_params.normalize(tokenizer)
    req = cls(rid, "", array.array("q", range(prompt_tokens)), sampling_params, **options)
    req.tokenizer = tokenizer
    return req


def generate(req: Any, token: int) -> None:
    """Give a request its next token, and the token's logprob if the request asks for that."""
    req.output_ids.append(token)
    if req.return_logprob:
        req.logprob.output_token_logprobs_val.append(-token / 8)
        req.logprob.output_token_logprobs_idx.append(token)
