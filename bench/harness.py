"""What the benchmarks share: choosing a transport, a second process, and printing results."""

import contextlib
import importlib.metadata
import itertools
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
import zmq

import tokenwire.sglang

RELEASE = importlib.metadata.version("sglang")
ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build/bench"
PEERS_FOLDER = OUTPUT / "peers"  # `make bench` installs dev/requirements/bench.txt there

TRANSPORTS = {
    "pickle": {"SGLANG_USE_PICKLE_IPC": "1"},
    "stock msgpack": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "off"},
    "tokenwire": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "native"},
}
COMPARED = (*TRANSPORTS, "vs pickle", "vs stock")


def select(transport: str) -> None:
    """Switch SGLang's own functions, in this process, to one of TRANSPORTS."""
    os.environ.update(TRANSPORTS[transport])
    tokenwire.sglang.install()


@contextlib.contextmanager
def forked(run: Callable[..., object], *args: Any) -> Iterator[int]:
    """Call `run` in a fork, whose pid this yields. Afterwards it is killed, with its children."""
    process = multiprocessing.get_context("fork").Process(target=run, args=args)
    process.start()
    assert process.pid is not None
    try:
        yield process.pid
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            for child in children:
                child.kill()
        process.join()


@contextlib.contextmanager
def peer(serve: Callable[[str, str], None]) -> Iterator[tuple[str, str]]:
    """Run `serve` in a fork, with the endpoints that lead to it and back from it."""
    with tempfile.TemporaryDirectory() as folder:
        endpoints = f"ipc://{folder}/there", f"ipc://{folder}/back"
        with forked(serve, *endpoints):
            yield endpoints


def open_sockets(context: Any, push_to: str, pull_from: str) -> tuple[Any, Any]:
    """As SGLang opens them, with the selected transport."""
    from sglang.srt.utils.network import get_zmq_socket

    context.linger = 0
    push = get_zmq_socket(context, zmq.PUSH, push_to, False)
    return push, get_zmq_socket(context, zmq.PULL, pull_from, True)


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(pid) makes it


def ratios(theirs: Sequence[float], ours: Sequence[float]) -> list[float]:
    """Round by round, since the machine's speed drifts from one round to the next."""
    return [their / our for their, our in zip(theirs, ours, strict=True)]


def spread(samples: Sequence[float]) -> str:
    """Half the range between the quartiles, as a share of the median."""
    low, median, high = statistics.quantiles(samples, n=4)
    return f"±{50 * (high - low) / median:.0f}%"


def figure(value: float) -> str:
    """Three digits, or all that come before the point."""
    return f"{value:,.{(value < 10) + (value < 100)}f}"


def summary(samples: Sequence[float], unit: str = "") -> str:
    return f"{figure(statistics.median(samples))}{unit} {spread(samples)}"


def compare(samples: Sequence[Sequence[float]]) -> list[str]:
    """The cells under COMPARED, from the samples of each of TRANSPORTS."""
    *others, ours = samples
    return [*map(summary, samples), *(summary(ratios(other, ours), "x") for other in others)]


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"\n**{title}** (SGLang {RELEASE})\n")
    widths = [max(len(row[i]) for row in (header, *rows)) for i in range(len(header))]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    for row in (header, rule, *rows):
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        print("| " + " | ".join(cells) + " |", flush=True)


def processor() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}"


def describe_machine() -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    versions = [
        f"{name} {found.version}"
        for name in ("tokenwire", "sglang", "msgspec", "pyzmq", "torch", "pyfory", "vllm")
        for found in itertools.islice(
            importlib.metadata.distributions(name=name, path=[*sys.path, str(PEERS_FOLDER)]), 1
        )
    ]
    return (
        f"{processor()}, {memory:.0f} GB, load {os.getloadavg()[0]:.1f} at the start.\n"
        f"Linux {platform.release()}, {compiler}, Python {platform.python_version()}, "
        f"ZeroMQ {zmq.zmq_version()}.\n{', '.join(versions)}."
    )
