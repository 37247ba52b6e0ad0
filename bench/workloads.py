"""Work other than streamed text: rollouts with logprobs, embeddings, long prompts and images.

Each goes through SGLang's HTTP server and through `sglang.Engine`, in pickle mode and in native
mode. A stand-in for the scheduler answers at once. The two modes take turns, one call at a time is
under way, and in every round they must give the same answer.

The CPU time is that of the main process and the detokenizer. The latency includes the stand-in.
"Experts" are the choices of a mixture-of-experts model for each token, which RL trainers ask for
with `return_routed_experts`.
"""

import base64
import contextlib
import io
import os
import random
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image

from bench import answers
from bench.harness import RELEASE, print_table, ratios, summary
from bench.workload_scheduler import CONTEXT, EMBEDDING_WIDTH, request_ids
from bench.workload_servers import WAYS, Call, Sample, Server, serve
from dev import models

_TRANSPORTS = ("pickle", "tokenwire")
_ROUNDS = 7
_TURN_S = 0.05  # which a server's turn should last at least
_WARM_UP = 8  # calls, by when a socket has its link, and the heap and the pool their pages
_SETTINGS = {
    "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": "1",  # GPT-2's is 1,024
    "SGLANG_USE_CPU_ENGINE": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


class Model(NamedTuple):
    arguments: list[str]
    calls: dict[str, Call]


def _prompts(count: int, length: int) -> list[list[int]]:
    rng = random.Random(0)
    return [[*islice(answers.tokens(rng), length)] for _ in range(count)]


def _generate(prompts: list[list[int]], length: int, **fields: Any) -> Call:
    ids = request_ids(len(prompts))
    fields |= {"input_ids": prompts, "rid": ids}
    if len(prompts) == 1:
        fields |= {"input_ids": prompts[0], "rid": ids[0]}
    fields |= {"sampling_params": {"max_new_tokens": length}}
    return Call("/generate", fields, "generate", fields)


def _rollouts(count: int, length: int, **fields: Any) -> Call:
    return _generate(_prompts(count, 200), length, return_logprob=True, **fields)


def _embeddings(count: int) -> Call:
    texts = [f"passage: {text}" for text in answers.tokenizer().decode_batch(_prompts(count, 32))]
    ids = request_ids(count)
    body = {"model": "model", "input": texts, "rid": ids}
    return Call("/v1/embeddings", body, "encode", {"prompt": texts, "rid": ids})


def _image(width: int, height: int) -> Call:
    coarse = (width // 8, height // 8)  # which makes the file about as large as a photograph's
    pixels = random.Random(0).randbytes(3 * coarse[0] * coarse[1])
    file = io.BytesIO()
    Image.frombytes("RGB", coarse, pixels).resize((width, height)).save(file, "JPEG")
    fields = {
        "image_data": "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode(),
        "rid": request_ids(1)[0],
        "sampling_params": {"max_new_tokens": 50},
    }
    prompt = f"{models.IMAGE_MARK}Describe this image."
    return Call("/generate", fields | {"text": prompt}, "generate", fields | {"prompt": prompt})


def _models(folder: Path) -> Iterator[Model]:
    gpt2 = [f"--model-path={answers.model_folder()}", f"--context-length={CONTEXT}"]
    experts = {"return_routed_experts": True}
    yield Model(
        gpt2,
        {
            "logprobs, 1 answer of 200 tokens": _rollouts(1, 200),
            "logprobs, 32 answers of 2,000": _rollouts(32, 2000),
            "logprobs and experts, 1 answer of 200": _rollouts(1, 200, **experts),
            "logprobs and experts, 8 answers of 2,000": _rollouts(8, 2000, **experts),
            "a prompt of 1,000 ids": _generate(_prompts(1, 1000), 50),
            "a prompt of 100,000 ids": _generate(_prompts(1, 100_000), 50),
        },
    )
    yield Model(
        [*gpt2, "--is-embedding"],
        {f"{count} embeddings of {EMBEDDING_WIDTH:,}": _embeddings(count) for count in (4, 128)},
    )
    yield Model(
        [f"--model-path={models.build_qwen2_vl(folder)}"],
        {f"an image of {w} by {h}": _image(w, h) for w, h in ((224, 224), (1120, 840))},
    )


def _measure(title: str, call: Call, servers: list[Server]) -> list[list[Sample]]:
    """For each server, a sample from each round."""
    for server in servers:
        server.time(call, _WARM_UP)
    count = 1 + int(_TURN_S / servers[0].time(call, 1)[0].seconds)
    rounds = []
    for _ in range(_ROUNDS):
        samples, digests = zip(*(server.time(call, count) for server in servers), strict=True)
        if len(set(digests)) > 1:
            raise SystemExit(f"the modes give different answers to {title}")
        rounds.append(samples)
    return [list(samples) for samples in zip(*rounds, strict=True)]


def _cells(theirs: list[Sample], ours: list[Sample]) -> Iterator[str]:
    for figure in ("cpu_seconds", "seconds"):
        times = [[1e3 * getattr(sample, figure) for sample in each] for each in (theirs, ours)]
        yield from (*map(summary, times), summary(ratios(*times), "x"))


def _rows(way: str, model: Model) -> Iterator[list[str]]:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serve(way, each, model.arguments)) for each in _TRANSPORTS]
        for title, call in model.calls.items():
            yield [title, *_cells(*_measure(title, call, servers))]


def main() -> None:
    if RELEASE.startswith("0."):
        print("\nThe stand-in of the section workloads sends the messages of SGLang 1.0.1.")
        return
    os.environ.update(_SETTINGS)
    torch.set_num_threads(1)
    header = ("CPU: pickle", "tokenwire", "vs pickle", "latency: pickle", "tokenwire", "vs pickle")
    with tempfile.TemporaryDirectory() as folder:
        served = list(_models(Path(folder)))
        for way in WAYS:
            rows = [row for model in served for row in _rows(way, model)]
            print_table(f"One call through {way}, ms", ("work", *header), rows)
