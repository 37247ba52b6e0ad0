"""SGLang's servers with SmolLM2's tokenizer, and the prose that a stand-in scheduler streams."""

import contextlib
import functools
import itertools
import pydoc_data.topics
import resource
from collections.abc import Iterator
from typing import Any, NamedTuple

import huggingface_hub
import tokenizers

from bench import rust_front_end
from dev.demo import DEFAULT_MODEL
from tokenwire.sglang._attach._scenarios import _steps
from tokenwire.sglang._attach._scenarios._front_end import FrontEnd, serve
from tokenwire.sglang._attach._scenarios._http_client import Client, streamed

FIRST_STEPS = 8  # which Python writes, or which open the model's reasoning
RUST: dict[str, Any] = {
    "settings": rust_front_end.SETTINGS,
    "scheduler": rust_front_end.RustScheduler,
}
"""The options of `start_server` for the Rust front end."""


class Case(NamedTuple):
    title: str
    route: str
    streams: int = 256
    fields: dict[str, Any] = {}  # noqa: RUF012 (it is never changed)
    opening: str = ""
    """What each answer starts with."""
    length: int = 0
    """The tokens that each answer has before the measured ones."""
    has_rust: bool = True
    http_version: str = "1.1"


@functools.cache
def _model() -> str:
    return huggingface_hub.snapshot_download(DEFAULT_MODEL, allow_patterns=["*.json", "*.txt"])


def start_server(
    stack: contextlib.ExitStack, mode: str, *arguments: str, **options: Any
) -> FrontEnd:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return stack.enter_context(serve(mode, arguments, model=_model(), **options))


def cpu_seconds(front: FrontEnd) -> float:
    """Of the HTTP process and the detokenizer, or of the Rust threads that stand in for both."""
    if "detokenizer" not in front.pids:
        return rust_front_end.cpu_seconds(front)
    seconds = front.cpu_seconds()
    return seconds["http"] + seconds["detokenizer"]


@functools.cache
def _encode(text: str) -> list[int]:
    tokenizer = tokenizers.Tokenizer.from_file(f"{_model()}/tokenizer.json")
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def _tokens(case: Case) -> list[Iterator[int]]:
    """For each stream, another part of the Python language reference."""
    prose, length = _encode(" ".join(pydoc_data.topics.topics.values())), case.length + 1000
    starts = (331 * number % (len(prose) - length) for number in range(case.streams))
    return [itertools.chain(_encode(case.opening), prose[at : at + length]) for at in starts]


class Answers:
    """The same answers, streamed by one server."""

    def __init__(self, front: FrontEnd, case: Case) -> None:
        self._front, self._tokens = front, _tokens(case)
        self.clients = [Client(front.port, version=case.http_version) for _ in self._tokens]
        for client in self.clients:
            client.request(case.route, streamed(case.route, "Go on.", 100, **case.fields))
        admitted: list[Any] = []
        while len(admitted) < case.streams:  # the Rust front end also sends control messages
            admitted += [each for each in front.receive(1) if hasattr(each, "input_ids")]
        self._requests = [_steps.Request(each.rid, list(each.input_ids)) for each in admitted]

    def step(self, tokens: int = 1, finish: dict[str, Any] | None = None) -> None:
        rows = [
            _steps.Row(request, list(itertools.islice(answer, tokens)), finish)
            for request, answer in zip(self._requests, self._tokens, strict=True)
        ]
        self._front.send(_steps.batch(rows))
        for client in self.clients:
            client.received.clear()
            client.read()

    def microseconds_a_token(self, steps: int) -> float:
        before, written = cpu_seconds(self._front), 0
        for _ in range(steps):
            self.step()
            written += sum(bool(client.received) for client in self.clients)
        if written < 0.9 * steps * len(self.clients):  # a token may end inside a character
            raise RuntimeError(f"only {written} events arrived: {self._front.log()[-2000:]}")
        return 1e6 * (cpu_seconds(self._front) - before) / steps / len(self.clients)

    def close(self) -> None:
        self.step(finish={"type": "length", "length": 1})
        for client in self.clients:
            client.close()
