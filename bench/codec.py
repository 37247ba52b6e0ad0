"""Wrap, encode, decode and unwrap built messages, in one process."""

import importlib
from collections.abc import Callable
from typing import Any

from bench import chart, messages, race
from bench.harness import OUTPUT, RELEASE, ROOT, select
from bench.tables import print_results

STREAMS: dict[str, Callable[[], list[Any]]] = {
    "request, 128 tokens": lambda: messages.requests(128, 64),
    "request, 4k tokens": lambda: messages.requests(4096, 16),
    "request, 128k tokens": lambda: messages.requests(131072, 2),
    "token batch, 1 row": lambda: messages.batches(1, 64),
    "token batch, 32 rows": lambda: messages.batches(32, 32),
    "token batch, 256 rows": lambda: messages.batches(256, 16),
    "32 rows, metrics on": lambda: messages.batches(32, 32, metrics=True),
    "256 rows, metrics on": lambda: messages.batches(256, 16, metrics=True),
    "text batch, 256 rows": lambda: messages.batches(256, 16, text=True),
    "64 rows, top-5 logprobs": lambda: messages.batches(64, 16, logprobs=True),
    "16 embeddings of 1,024": lambda: messages.embeddings(16, 1024, 4),
}


def main() -> None:
    # Attaching leaves holes in the heap. In a server, as here, SGLang's further imports fill them.
    select("tokenwire")
    importlib.import_module("sglang.srt.entrypoints.http_server")
    results = race.run({name: make() for name, make in STREAMS.items()}, rounds=11, seconds=0.01)
    print_results("Built messages", results)
    path = OUTPUT / f"codec-{RELEASE}.svg"
    path.write_text(chart.draw(results), encoding="utf-8")
    print(f"\nThe chart is in `{path.relative_to(ROOT)}`.")
