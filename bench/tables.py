"""The results of a race as tables: times, ratios and sizes."""

from collections.abc import Callable, Mapping, Sequence

from bench import peers
from bench.harness import print_table, summary
from bench.race import MEMCPY, OBJECTS, Result


def print_results(title: str, results: Mapping[str, Result]) -> None:
    present, absent = peers.load()
    names = [peer.name for peer in present]

    def table(what: str, columns: Sequence[str], cell: Callable[[Result, str], str]) -> None:
        rows = [
            [name, *("cannot" if c in result.failures else cell(result, c) for c in columns)]
            for name, result in results.items()
        ]
        print_table(f"{title}: {what}", ["message", *columns], rows)

    table("µs for each", [*names, OBJECTS, MEMCPY], lambda r, c: summary(r.times[c]))
    table(
        "time as a multiple of tokenwire's",
        [*names[1:], OBJECTS],
        lambda r, c: summary(r.speedups(c), "x"),
    )
    table("bytes in a frame", names, lambda r, c: f"{r.sizes[c]:,.0f}")

    failures = [
        f'{peer} cannot carry "{name}": `{reason}`'
        for name, result in results.items()
        for peer, reason in result.failures.items()
    ]
    for note in (*failures, *absent):
        print(f"\n{note}")
