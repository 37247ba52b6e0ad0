"""Streams: each chunk that a client gets, and what SGLang logs and counts, against pickle mode."""

import contextlib
import itertools
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tokenwire.sglang._attach._scenarios import _answers, _playback
from tokenwire.sglang._attach._scenarios._compare import DifferenceError
from tokenwire.sglang._attach._scenarios._front_end import FrontEnd, serve
from tokenwire.sglang._attach._scenarios._http_client import ROUTES, Client, without_clocks
from tokenwire.sglang._attach._scenarios._playback import Connect

PARSERS = ("--reasoning-parser=qwen3", "--tool-call-parser=qwen")
INCREMENTAL = "--incremental-streaming-output"
METRICS = "--enable-metrics"
_LOGS = ("--log-requests", "--log-requests-level=3", "--log-requests-format=json")

# Counters, and the number of values in each histogram.
_SERIES = re.compile(rb"^sglang:\w+_(?:total|count)\b.*", re.MULTILINE)
_SERIES_OF_THE_CLOCK = (
    b"sglang:process_cpu_seconds_total",
    b"sglang:http_responses_total",  # which counts a stream two seconds after its end
)


def streams(seed: int) -> None:
    """Odd seeds have incremental output. Every other pair of seeds has no parsers or metrics."""
    arguments = [*(() if seed & 2 else (*PARSERS, METRICS)), *[INCREMENTAL] * (seed & 1)]
    expect_native(compare(seed, arguments))


def expect_native(shares: dict[str, float]) -> None:
    """Equal bytes show nothing about C if Python wrote them."""
    for route, share in shares.items():
        if share <= 0.5:
            raise DifferenceError(f"C wrote only {share:.0%} of the steady events of {route}")


def compare(
    seed: int,
    arguments: Sequence[str] = (),
    *,
    routes: Sequence[str] = ROUTES,
    connect: Connect = Client,
    interval: int = 1,
    **options: Any,
) -> dict[str, float]:
    """Plays a script for each route in both modes, on servers with these `options` of `serve`.

    Returns, for each route, the events that C wrote as a share of the steady steps. It can be
    above 1, since C also writes parts of the answers that have no steps that count as steady.
    """
    rng, shares = random.Random(seed), {}
    arguments = [*arguments, *_LOGS]
    with (
        serve("native", arguments, **options) as ours,
        serve("pickle", arguments, **options) as theirs,
    ):
        for number, route in enumerate(routes):
            script = _answers.script(rng, route, interval=interval)
            before = _native_events(ours)
            played = [_playback.play(s, script, str(number), connect) for s in (ours, theirs)]
            for answer, *clients in zip(script.answers, *played, strict=True):
                what = f"an answer on {answer.route} with {answer.fields}"
                _expect_same(*map(_parts, clients), what=what)
            steady = sum(answer.steady_steps for answer in script.answers)
            shares[route] = (_native_events(ours) - before) / steady

        _expect_same(_finished_requests(ours), _finished_requests(theirs), what="the request log")
        if METRICS in arguments:
            _expect_same(_counts(ours, connect), _counts(theirs, connect), what="the metrics")
    return shares


def metrics_page(front: FrontEnd, connect: Connect = Client) -> bytes:
    with contextlib.closing(connect(front.port)) as client:
        client.request("/metrics")
        front.wait_until(client.has_answers, "the metrics")
    return b"".join(client.responses()[0].chunks)


def _native_events(front: FrontEnd) -> int:
    counters = front.counters()
    return counters.native_events if counters else 0


def _parts(client: Client) -> Iterator[bytes]:
    for response in client.responses():
        # The length of a whole answer depends on the digits of its clock readings.
        yield re.sub(rb"(?<=content-length: )\d+", b"_", without_clocks(response.head))
        yield from map(without_clocks, response.chunks)
        yield b"(complete)" if response.is_complete else b"(cut off)"


def _finished_requests(front: FrontEnd) -> Iterator[bytes]:
    """Sorted, since requests that end in one step are logged in no fixed order."""
    entries = re.findall(r'"event": "request\.finished".*', front.log())
    if not entries:
        raise DifferenceError("SGLang logged no finished request")
    return iter(sorted(without_clocks(entry.encode()) for entry in entries))


def _counts(front: FrontEnd, connect: Connect) -> Iterator[bytes]:
    series = _SERIES.findall(metrics_page(front, connect))
    if not any(b"inter_token_latency" in line for line in series):
        raise DifferenceError("the metrics do not have the time between tokens")
    return iter(sorted(line for line in series if not line.startswith(_SERIES_OF_THE_CLOCK)))


def _expect_same(ours: Iterator[bytes], theirs: Iterator[bytes], *, what: str) -> None:
    """The error quotes both sides around the first byte that differs."""
    for own, other in itertools.zip_longest(ours, theirs, fillvalue=b"(nothing more)"):
        if own != other:
            at = next(i for i in itertools.count() if own[i : i + 1] != other[i : i + 1])
            near = slice(max(at - 200, 0), at + 200)
            raise DifferenceError(
                f"for {what}, SGLang gives {other[near]!r} and tokenwire {own[near]!r}"
            )
