"""The CPU that a streamed chat costs besides its steady tokens, and that of a whole chat.

The servers are those of the section `streams`. A burst of requests comes on new connections, each
gets its answer, and the connections close. Every token but an answer's first and last is steady.
Their cost is measured in the middle of the answers, and taken off the whole.
"""

import collections
import contextlib
import functools
import time
from typing import NamedTuple

from bench.harness import RELEASE, print_table, ratios, summary
from bench.streamed import FIRST_STEPS, RUST, Answers, Case, cpu_seconds, start_server
from dev.http_parsers import choose_parser
from tokenwire.sglang._attach._scenarios._front_end import FrontEnd
from tokenwire.sglang._attach._scenarios._http_client import CHAT

_ROUNDS = 5
_WHOLE_CHAT = 400  # tokens
_SHORT_CHAT = 16
_AFTERMATH_S = 2.1  # SGLang keeps a task for each streamed request, for 2 s after its end
_SERVERS = ("pickle", "Rust front end", "tokenwire", "tokenwire, zttp")


class _Cost(NamedTuple):
    """In µs, for one chat."""

    request: float
    whole: float


def _burst(fronts: dict[str, FrontEnd], clients: int, tokens: int) -> dict[str, _Cost]:
    middle = tokens - FIRST_STEPS - 1
    before, steady = {}, {}
    for name, front in fronts.items():
        before[name] = cpu_seconds(front)
        with contextlib.closing(Answers(front, Case("chat", CHAT, clients))) as answers:
            for _ in range(FIRST_STEPS):
                answers.step()
            steady[name] = answers.microseconds_a_token(middle)
    time.sleep(_AFTERMATH_S)
    wholes = {name: 1e6 * (cpu_seconds(fronts[name]) - before[name]) / clients for name in fronts}
    return {n: _Cost(whole - (tokens - 2) * steady[n], whole) for n, whole in wholes.items()}


def _measure(fronts: dict[str, FrontEnd], clients: int, tokens: int) -> dict[str, list[_Cost]]:
    samples = collections.defaultdict(list)
    for _ in range(_ROUNDS):
        for name, cost in _burst(fronts, clients, tokens).items():
            samples[name].append(cost)
    return samples


def _row(title: str, costs: dict[str, list[_Cost]], field: str) -> list[str]:
    pickle, rust, ours, zttp = ([getattr(cost, field) for cost in costs[n]] for n in _SERVERS)
    pairs = (pickle, ours), (pickle, zttp), (rust, ours)
    gains = (summary(ratios(*pair), "x") for pair in pairs)
    return [title, *map(summary, (pickle, rust, ours, zttp)), *gains]


def main() -> None:
    if RELEASE.startswith("0."):
        print("\nAdmission is measured only from SGLang 1.0.1 on.")
        return
    with contextlib.ExitStack() as stack:
        start = functools.partial(start_server, stack)
        h11, zttp = (functools.partial(choose_parser, parser) for parser in ("h11", "zttp"))
        servers = (
            start("pickle", prepare=h11),
            start("pickle", **RUST),
            start("native", prepare=h11),
            start("native", prepare=zttp),
        )
        fronts = dict(zip(_SERVERS, servers, strict=True))
        _burst(fronts, 256, _SHORT_CHAT)  # a server's first requests also pay for its imports
        rows = [
            _row(
                f"a request, {clients:,} at once", _measure(fronts, clients, _SHORT_CHAT), "request"
            )
            for clients in (32, 256, 1024)
        ]
        whole = _measure(fronts, 256, _WHOLE_CHAT)
        rows.append(_row(f"{_WHOLE_CHAT} tokens and their request, 256 at once", whole, "whole"))
    header = ("Chat", *_SERVERS, "vs pickle", "with zttp", "vs Rust")
    print_table("CPU µs for a request apart from its steady tokens, and a whole chat", header, rows)
