"""What the benchmarks share: choosing a transport, a second process, and printing a table."""

import contextlib
import importlib.metadata
import multiprocessing
import os
import platform
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import zmq

import tokenwire.sglang

TRANSPORTS = {
    "pickle": {"SGLANG_USE_PICKLE_IPC": "1"},
    "stock msgpack": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "off"},
    "tokenwire": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "native"},
}


def select(transport: str) -> None:
    """Switch SGLang's own functions, in this process, to one of TRANSPORTS."""
    os.environ.update(TRANSPORTS[transport])
    tokenwire.sglang.install()


@contextlib.contextmanager
def peer(serve: Callable[[str, str], None]) -> Iterator[tuple[str, str]]:
    """Run `serve` in a fork, with the endpoints that lead to it and back from it."""
    with tempfile.TemporaryDirectory() as folder:
        endpoints = f"ipc://{folder}/there", f"ipc://{folder}/back"
        process = multiprocessing.get_context("fork").Process(target=serve, args=endpoints)
        process.start()
        try:
            yield endpoints
        finally:
            process.kill()
            process.join()


def open_sockets(context: Any, push_to: str, pull_from: str) -> tuple[Any, Any]:
    context.linger = 0
    push, pull = context.socket(zmq.PUSH), context.socket(zmq.PULL)
    push.connect(push_to)
    pull.bind(pull_from)
    return push, pull


def spread(samples: Sequence[float]) -> str:
    """Half the range between the quartiles, as a share of the median."""
    low, median, high = statistics.quantiles(samples, n=4)
    return f"±{50 * (high - low) / median:.0f}%"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    release = importlib.metadata.version("sglang")
    print(f"\n{title} (SGLang {release}, Python {platform.python_version()})\n")
    widths = [max(len(row[i]) for row in (header, *rows)) for i in range(len(header))]
    for row in (header, ["-" * width for width in widths], *rows):
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        print("| " + " | ".join(cells) + " |", flush=True)
