"""The CPU that a streamed token costs, in SGLang's HTTP process and its detokenizer together.

The servers are SGLang's own, with SmolLM2's tokenizer. A stand-in for the scheduler sends prose.
All servers stream the same answers, and take turns for a few steps at a time. A step goes only when
the server is idle, so every token is an event of its own, and the clients read between steps.

The floor is a bare `send` of one of those events, to as many clients.
"""

import collections
import contextlib
import functools
import itertools
import socket
import time
from collections.abc import Iterator

from bench.harness import RELEASE, figure, print_table, ratios, summary
from bench.streamed import FIRST_STEPS, RUST, Answers, Case, start_server
from tokenwire.sglang._attach._scenarios._front_end import FrontEnd
from tokenwire.sglang._attach._scenarios._http_client import (
    CHAT,
    COMPLETIONS,
    GENERATE,
    HOST,
    MESSAGES,
    Client,
)

_ROUNDS = 7
_PARSERS = ("--reasoning-parser=qwen3", "--tool-call-parser=qwen")
_STREAMS_OFF = {"TOKENWIRE_STREAMS": "0"}
_TOOL = {"name": "look_up", "parameters": {"type": "object", "properties": {}}}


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


def _measure(
    case: Case, fronts: dict[str, FrontEnd], rounds: int = _ROUNDS
) -> dict[str, list[float]]:
    """For each server, and for a bare send of the last one's event, a sample from each round."""
    steps = max(3, min(48, 4096 // case.streams))
    with contextlib.ExitStack() as stack:
        streams = {
            name: stack.enter_context(contextlib.closing(Answers(front, case)))
            for name, front in fronts.items()
        }
        bare = stack.enter_context(_bare_sockets(case.streams))
        for each in streams.values():
            for tokens in [1] * FIRST_STEPS + [500] * (case.length // 500):
                each.step(tokens)
        samples = collections.defaultdict(list)
        for _ in range(rounds):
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
    with contextlib.ExitStack() as stack:
        start = functools.partial(start_server, stack)
        plain = {"pickle": start("pickle"), "Rust": start("pickle", **RUST)}
        plain["tokenwire"] = start("native")
        parsed = {"pickle": start("pickle", *_PARSERS), "tokenwire": start("native", *_PARSERS)}
        metrics = {"with": start("native", "--enable-metrics"), "without": plain["tokenwire"]}
        switch = {"on": start("native"), "off": start("native", settings=_STREAMS_OFF)}

        rows = []
        for case in (*_PLAIN, *_PARSED):
            fronts = parsed if case in _PARSED else plain
            fronts = {n: front for n, front in fronts.items() if case.has_rust or n != "Rust"}
            rows.append(_row(case, _measure(case, fronts)))
        cost = _measure(_PLAIN[0], metrics)
        left = _measure(Case("left to Python", CHAT, http_version="1.0"), switch, 3 * _ROUNDS)

    times = ("pickle", "Rust front end", "tokenwire", "bare send")
    header = ("256 streams, unless stated", *times, "vs pickle", "vs Rust", "over bare send")
    print_table("CPU µs for each streamed token", header, rows)
    more = sorted(a - b for a, b in zip(cost["with"], cost["without"], strict=True))
    print(f"\nWith --enable-metrics, a chat token takes {figure(more[_ROUNDS // 2])} µs more.")
    share = summary(ratios(left["on"], left["off"]), "x")
    print(f"A chat that stays in Python takes {share} its time under TOKENWIRE_STREAMS=0.")
