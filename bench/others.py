"""Every other message class of the release, filled from its annotations as the tests fill it."""

import copy
import importlib
import pickle
import statistics
from typing import Any

import hypothesis
from sglang.srt.managers import io_struct

from bench import peers, race
from bench.harness import figure, print_table

EXAMPLES = 4
COPIES = 4  # so that a pass takes much longer than reading the clock
MOST_NAMES = 15

_MEASURED_ELSEWHERE = (
    io_struct.TokenizedGenerateReqInput,
    io_struct.BatchTokenIDOutput,
    io_struct.BatchStrOutput,
    io_struct.BatchEmbeddingOutput,
)


def _opened(wrapper: Any) -> list[Any] | None:
    """In a list, since None cannot be wrapped again."""
    return None if wrapper is None else [pickle.loads(wrapper.data)]


def _examples(strategy: Any) -> list[Any]:
    examples = []

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(message: Any) -> None:
        examples.append(peers.map_opaque(_opened, message))

    collect()
    return [copy.copy(message) for message in examples * COPIES]


def _streams() -> dict[str, list[Any]]:
    tests = importlib.import_module("tests.sglang.messages")  # untyped, so hidden from mypy
    return {
        cls.__name__: _examples(tests.strategy(cls, for_stock=True))
        for cls in tests.MESSAGE_CLASSES
        if cls not in _MEASURED_ELSEWHERE
    }


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(names[:MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def main() -> None:
    results = race.run(_streams(), rounds=21, seconds=0.001, with_floors=False)
    present, absent = peers.load()
    rows, notes = [], []
    for peer in (peer.name for peer in present[1:]):
        carried = {name: result for name, result in results.items() if peer in result.times}
        speedups = sorted((statistics.median(r.speedups(peer)), n) for n, r in carried.items())
        labelled = [f"{name} ({figure(speedup)}x)" for speedup, name in speedups]
        slower = labelled[: sum(speedup < 1 for speedup, _ in speedups)]
        median = statistics.median(speedup for speedup, _ in speedups)
        extra, largest = max((r.sizes[peers.OURS] - r.sizes[peer], n) for n, r in carried.items())
        counts = str(len(carried)), str(len(slower))
        rows.append([peer, *counts, f"{figure(median)}x", labelled[0], f"{largest} ({extra:+.0f})"])
        if slower:
            notes.append(f"tokenwire is slower than {peer} on {_listed(slower)}.")
        failed = [f"{n} (`{r.failures[peer]}`)" for n, r in results.items() if n not in carried]
        if failed:
            notes.append(f"{peer} cannot carry {_listed(failed)}.")

    title = f"The other {len(results)} message classes: time as a multiple of tokenwire's"
    header = ["peer", "carries", "is faster on", "median", "worst", "tokenwire's most extra bytes"]
    print_table(title, header, rows)
    for note in (*notes, *absent):
        print(f"\n{note}")
