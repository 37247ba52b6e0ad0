"""Answers for a detokenizer: real text in GPT-2's tokens, with a server's arguments for it."""

import functools
import itertools
import random
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars
from sglang.srt.server_args import prepare_server_args
from tokenizers import Tokenizer

from dev.server import CPU_ARGS
from tokenwire.sglang._attach._scenarios import _steps as steps

MODEL = "openai-community/gpt2"
_PROMPT_TOKENS = 32
_LONGEST = 1000  # tokens after which an answer repeats itself
# GPT-2 cuts most of these characters into two or three tokens.
_CHINESE = "调度器把请求合成一批。模型每一步给出一个词元。解码器再把词元变成文字 🙂\n"


@functools.cache
def model_folder() -> str:
    """Without its weights."""
    disable_progress_bars()
    return str(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt"], ignore_patterns="*/*"))


def server_args(*args: str) -> Any:
    return prepare_server_args(
        [f"--model-path={model_folder()}", *CPU_ARGS, "--log-level=error", *args]
    )


@functools.cache
def tokenizer() -> Any:
    return Tokenizer.from_file(f"{model_folder()}/tokenizer.json")


@functools.cache
def _texts() -> tuple[list[int], list[int]]:
    """The Python language reference, which has prose and code, and some Chinese."""
    return tokenizer().encode(" ".join(topics.values())).ids, tokenizer().encode(_CHINESE).ids


def tokens(rng: random.Random) -> Iterator[int]:
    """An endless answer. One in 16 is Chinese."""
    english, chinese = _texts()
    if rng.randrange(16) == 0:
        return itertools.cycle(chinese)
    start = rng.randrange(len(english))
    return itertools.cycle(english[start : start + _LONGEST])


def batches(rows: int, count: int) -> list[Any]:
    """`count` steps of one token for each of `rows` requests.

    An answer has 32 to 480 tokens, and then the token that stops it. The rows after it then move
    up, and a new request joins at the end, as in SGLang's running batch.
    """
    rng = random.Random(0)
    stop = {"type": "stop", "matched": tokenizer().token_to_id("<|endoftext|>")}

    def answer() -> Iterator[steps.Row]:
        prompt = [*itertools.islice(tokens(rng), _PROMPT_TOKENS)]
        request = steps.Request(rng.randbytes(16).hex(), prompt)
        for token in itertools.islice(tokens(rng), rng.randrange(32, 480)):
            yield steps.Row(request, [token])
        yield steps.Row(request, [stop["matched"]], stop)

    running: list[Iterator[steps.Row]] = []
    made = []
    for _ in range(count):
        running += (answer() for _ in range(rows - len(running)))
        step = [*map(next, running)]
        running = [each for each, row in zip(running, step, strict=True) if not row.finish]
        made.append(steps.batch(step))
    return made


def long_answer(count: int, width: int) -> list[Any]:
    """`count` steps of one request, with `width` tokens in each."""
    request, ids = steps.Request("long"), itertools.cycle(_texts()[0][:_LONGEST])
    return [
        steps.batch([steps.Row(request, [*itertools.islice(ids, width)])]) for _ in range(count)
    ]
