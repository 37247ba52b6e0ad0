"""The CPU that a streamed token costs, in SGLang's HTTP process and its detokenizer together.

The servers are SGLang's own, with SmolLM2's tokenizer. A stand-in for the scheduler sends prose.
All servers stream the same answers, and take turns for a few steps at a time. A step goes only when
the server is idle, so every token is an event of its own, and the clients read between steps.

The floor is a bare `send` of one of those events, to as many clients.
"""

import collections
import contextlib
import itertools
import pydoc_data.topics
import resource
import socket
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import huggingface_hub
import tokenizers

from bench import rust_front_end
from bench.harness import RELEASE, figure, print_table, ratios, summary
from dev.demo import DEFAULT_MODEL
from tokenwire.sglang._attach._scenarios import _steps
from tokenwire.sglang._attach._scenarios._front_end import FrontEnd, serve
from tokenwire.sglang._attach._scenarios._http_client import (
    CHAT,
    COMPLETIONS,
    GENERATE,
    HOST,
    MESSAGES,
    Client,
    streamed,
)

_ROUNDS = 7
_FIRST_STEPS = 8  # which Python writes, or which open the model's reasoning
_PARSERS = ("--reasoning-parser=qwen3", "--tool-call-parser=qwen")
_STREAMS_OFF = {"TOKENWIRE_STREAMS": "0"}
_TOOL = {"name": "look_up", "parameters": {"type": "object", "properties": {}}}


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


_PLAIN = (
    Case("chat", CHAT),
    Case("completions", COMPLETIONS),
    Case("messages", MESSAGES, has_rust=False),
    Case("/generate", GENERATE),
    Case("chat, 1 stream", CHAT, 1),
    Case("chat, 16 streams", CHAT, 16),
    Case("chat, 2,560 streams", CHAT, 2560),
    Case("chat, 16 streams, at 16,000 tokens", CHAT, 16, length=16_000),
    Case("/generate, 16 streams, at 16,000 tokens", GENERATE, 16, length=16_000),
)
_PARSED = (
    Case("chat, reasoning", CHAT, opening="<think>"),
    Case("chat, tools declared", CHAT, fields={"tools": [{"type": "function", "function": _TOOL}]}),
)


class _Answers:
    """The same answers, streamed by one server."""

    def __init__(self, front: FrontEnd, case: Case, tokens: Sequence[Iterator[int]]) -> None:
        self._front, self._tokens = front, tokens
        self.clients = [Client(front.port, version=case.http_version) for _ in tokens]
        for client in self.clients:
            client.request(case.route, streamed(case.route, "Go on.", 100, **case.fields))
        admitted: list[Any] = []
        while len(admitted) < len(tokens):  # the Rust front end also sends control messages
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
        before, written = self._cpu_seconds(), 0
        for _ in range(steps):
            self.step()
            written += sum(bool(client.received) for client in self.clients)
        if written < 0.9 * steps * len(self.clients):  # a token may end inside a character
            raise RuntimeError(f"only {written} events arrived: {self._front.log()[-2000:]}")
        return 1e6 * (self._cpu_seconds() - before) / steps / len(self.clients)

    def close(self) -> None:
        self.step(finish={"type": "length", "length": 1})
        for client in self.clients:
            client.close()

    def _cpu_seconds(self) -> float:
        if "detokenizer" not in self._front.pids:
            return rust_front_end.cpu_seconds(self._front)
        seconds = self._front.cpu_seconds()
        return seconds["http"] + seconds["detokenizer"]


@contextlib.contextmanager
def _bare_sockets(count: int) -> Iterator[tuple[list[socket.socket], list[Client]]]:
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((HOST, 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # as uvloop's have it
        senders, clients = [], []
        for _ in range(count):
            clients.append(Client(listener.getsockname()[1]))
            stack.callback(clients[-1].close)
            senders.append(stack.enter_context(listener.accept()[0]))
        yield senders, clients


def _bare_send(
    senders: list[socket.socket], clients: list[Client], event: bytes, steps: int
) -> float:
    seconds = 0.0
    for _ in range(steps):
        time.sleep(0.001)  # a server also comes to each step from a sleep
        start = time.thread_time()
        collections.deque(map(socket.socket.sendall, senders, itertools.repeat(event)), 0)
        seconds += time.thread_time() - start
        for client in clients:
            client.received.clear()
            client.read()
    return 1e6 * seconds / steps / len(senders)


def _measure(case: Case, fronts: dict[str, FrontEnd], tokenizer: Any) -> dict[str, list[float]]:
    """For each server, and for a bare send of the last one's event, a sample from each round."""
    prose, opening = (
        tokenizer.encode(text, add_special_tokens=False).ids
        for text in (" ".join(pydoc_data.topics.topics.values()), case.opening)
    )

    def answers() -> list[Iterator[int]]:
        starts = (
            331 * number % (len(prose) - case.length - 1000) for number in range(case.streams)
        )
        return [
            itertools.chain(opening, prose[start : start + case.length + 1000]) for start in starts
        ]

    steps = max(3, min(48, 4096 // case.streams))
    with contextlib.ExitStack() as stack:
        streams = {
            name: stack.enter_context(contextlib.closing(_Answers(front, case, answers())))
            for name, front in fronts.items()
        }
        bare = stack.enter_context(_bare_sockets(case.streams))
        for each in streams.values():
            for tokens in [1] * _FIRST_STEPS + [500] * (case.length // 500):
                each.step(tokens)
        samples = collections.defaultdict(list)
        for _ in range(_ROUNDS):
            for name, each in streams.items():
                samples[name].append(each.microseconds_a_token(steps))
            event = next(bytes(client.received) for client in each.clients if client.received)
            samples["bare"].append(_bare_send(*bare, event, steps))
    return samples


def _row(case: Case, samples: dict[str, list[float]]) -> list[str]:
    def cell(name: str) -> str:
        return summary(samples[name]) if name in samples else ""

    def ratio(above: str, below: str) -> str:
        return summary(ratios(samples[above], samples[below]), "x") if above in samples else ""

    times = map(cell, ("pickle", "Rust", "tokenwire", "bare"))
    against = ratio("pickle", "tokenwire"), ratio("Rust", "tokenwire"), ratio("tokenwire", "bare")
    return [case.title, *times, *against]


def main() -> None:
    if RELEASE.startswith("0."):
        print("\nStreams are written in C only from SGLang 1.0.1 on.")
        return
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    model = huggingface_hub.snapshot_download(DEFAULT_MODEL, allow_patterns=["*.json", "*.txt"])
    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    rust = {"settings": rust_front_end.SETTINGS, "scheduler": rust_front_end.RustScheduler}

    with contextlib.ExitStack() as stack:

        def start(mode: str, *arguments: str, **options: Any) -> FrontEnd:
            return stack.enter_context(serve(mode, arguments, model=model, **options))

        plain = {"pickle": start("pickle"), "Rust": start("pickle", **rust)}
        plain["tokenwire"] = start("native")
        parsed = {"pickle": start("pickle", *_PARSERS), "tokenwire": start("native", *_PARSERS)}
        metrics = {"with": start("native", "--enable-metrics"), "without": plain["tokenwire"]}

        switch = {"on": plain["tokenwire"], "off": start("native", settings=_STREAMS_OFF)}

        rows = []
        for case in (*_PLAIN, *_PARSED):
            fronts = parsed if case in _PARSED else plain
            fronts = {n: front for n, front in fronts.items() if case.has_rust or n != "Rust"}
            rows.append(_row(case, _measure(case, fronts, tokenizer)))
        cost = _measure(_PLAIN[0], metrics, tokenizer)
        left = _measure(Case("left to Python", CHAT, http_version="1.0"), switch, tokenizer)

    times = ("pickle", "Rust front end", "tokenwire", "bare send")
    header = ("256 streams, unless stated", *times, "vs pickle", "vs Rust", "over bare send")
    print_table("CPU µs for each streamed token", header, rows)
    more = sorted(a - b for a, b in zip(cost["with"], cost["without"], strict=True))
    print(f"\nWith --enable-metrics, a chat token takes {figure(more[_ROUNDS // 2])} µs more.")
    share = summary(ratios(left["on"], left["off"]), "x")
    print(f"A chat that stays in Python takes {share} its time under TOKENWIRE_STREAMS=0.")
