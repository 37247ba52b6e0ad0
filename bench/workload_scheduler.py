"""A scheduler with no model, which answers whole calls for the section `workloads`.

A *call* is one HTTP request or one call of `sglang.Engine`, and holds one or more requests. The
stand-in waits for all of them, so that every server sends the same batches. Each answer depends on
all of its request's token ids and pixels, so a request that arrives changed gets another answer.
"""

import functools
import gc
import random
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

import torch
import zmq
from setproctitle import setproctitle
from sglang.srt.managers import io_struct, mm_utils
from sglang.srt.utils.network import get_zmq_socket

from bench import answers
from tokenwire.sglang._attach._scenarios import _steps as steps

CONTEXT = 131_072
EMBEDDING_WIDTH = 1024
_ROW_TOKENS = 50  # in a row of a request that does not stream, as in SGLang
_EXPERT_LAYERS, _EXPERTS_CHOSEN, _EXPERTS = 48, 8, 128  # as in Qwen3-30B-A3B
_UNASKED_LOGPROBS = [
    f"{name}_logprobs_{part}"
    for name in ("input_token", "input_top", "input_token_ids", "output_top", "output_token_ids")
    for part in ("val", "idx")
]


def request_ids(count: int) -> list[str]:
    """Those of a call's requests. They tell the stand-in how many to wait for."""
    return [f"{count}-{number:028}" for number in range(count)]


def _checksum(request: Any) -> int:
    checksum = zlib.crc32(request.input_ids)
    for item in request.mm_inputs.mm_items if request.mm_inputs else ():
        checksum += int(item.feature.view(torch.int64).sum())
    return checksum


@functools.cache
def _noise(kind: torch.dtype) -> torch.Tensor:
    """Numbers to cut answers from, since making them anew would take longer than sending them."""
    generator = torch.Generator().manual_seed(0)
    return (_EXPERTS * torch.rand(1 << 22, generator=generator)).to(kind)


def _numbers(kind: torch.dtype, checksum: int, count: int) -> torch.Tensor:
    start = checksum % (len(_noise(kind)) - count)
    return _noise(kind)[start : start + count].clone()


def _experts(request: Any, checksum: int) -> torch.Tensor:
    """For each token but the last, the experts that each layer chose."""
    tokens = len(request.input_ids) + request.sampling_params.max_new_tokens - 1
    numbers = _numbers(torch.int32, checksum, tokens * _EXPERT_LAYERS * _EXPERTS_CHOSEN)
    return numbers.view(tokens, _EXPERT_LAYERS, _EXPERTS_CHOSEN)


def _generate(requests: Sequence[Any]) -> Iterator[Any]:
    first, checksums = requests[0], [*map(_checksum, requests)]
    length = first.sampling_params.max_new_tokens
    running = [steps.Request(request.rid, request.input_ids) for request in requests]
    tokens = [[*islice(answers.tokens(random.Random(each)), length)] for each in checksums]
    logprobs = [(_numbers(torch.float32, each, length) / -16).tolist() for each in checksums]

    for start in range(0, length, _ROW_TOKENS):
        cut, is_last = slice(start, start + _ROW_TOKENS), start + _ROW_TOKENS >= length
        ids = [each[cut] for each in tokens]
        fields: dict[str, Any] = {}
        if first.return_logprob:
            fields |= {name: [[] for _ in requests] for name in _UNASKED_LOGPROBS}
            fields["output_token_logprobs_val"] = [each[cut] for each in logprobs]
            fields["output_token_logprobs_idx"] = ids
        if first.return_routed_experts and is_last:
            fields["routed_experts"] = [*map(_experts, requests, checksums)]
        finish = {"type": "length", "length": length} if is_last else None
        rows = [steps.Row(*row, finish) for row in zip(running, ids, strict=True)]
        yield steps.batch(rows, **fields)


def _embed(requests: Sequence[Any]) -> Iterator[Any]:
    vectors = (_numbers(torch.float32, _checksum(each), EMBEDDING_WIDTH) for each in requests)
    yield io_struct.BatchEmbeddingOutput(
        rids=[request.rid for request in requests],
        http_worker_ipcs=[None] * len(requests),
        finished_reasons=[{"type": "length", "length": 0} for _ in requests],
        embeddings=[(vector / _EXPERTS - 0.5).tolist() for vector in vectors],
        request_stats=[steps.stats(steps.Request(each.rid, each.input_ids)) for each in requests],
        placeholder_tokens_idx=None,
        placeholder_tokens_val=None,
    )


def _next_call(inputs: Any, outputs: Any) -> list[Any]:
    requests: list[Any] = []
    while not requests or len(requests) < int(requests[0].rid.partition("-")[0]):
        message = io_struct.sock_recv(inputs)
        if isinstance(message, io_struct.FreezeGCReq):
            gc.freeze()
            io_struct.sock_send(outputs, message)
        else:
            mm_utils.unwrap_shm_features(message)
            requests += getattr(message, "batch", [message])
    return sorted(requests, key=lambda request: request.rid)


def run(server_args: Any, port_args: Any, *others: Any, **_: Any) -> None:
    """In place of `run_scheduler_process`."""
    setproctitle("sglang::scheduler")
    context = zmq.Context(2)
    inputs = get_zmq_socket(context, zmq.PULL, port_args.scheduler_input_ipc_name, False)
    outputs = get_zmq_socket(context, zmq.PUSH, port_args.detokenizer_ipc_name, False)
    limits = dict.fromkeys(("max_total_num_tokens", "max_req_len", "max_req_input_len"), CONTEXT)
    launcher = next(other for other in others if isinstance(other, Connection))
    launcher.send({"status": "ready", "startup_time": None, **limits})

    while True:
        requests = _next_call(inputs, outputs)
        embeds = isinstance(requests[0], io_struct.TokenizedEmbeddingReqInput)
        for batch in (_embed if embeds else _generate)(requests):
            io_struct.sock_send(outputs, batch)
        del requests, batch  # which gives their images back to the pool
