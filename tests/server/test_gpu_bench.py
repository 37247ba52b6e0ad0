"""`python -m bench gpu`, run as an operator runs it, but on the CPU and with a tiny model."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dev.server import CPU_ARGS, CPU_ENV

from .client import wait_until

COMMAND = [sys.executable, "-m", "bench", "gpu"]
ROOT = Path(__file__).parents[2]
SMALL = ["--clients", "1", "6", "--prompt-words=4", "--output-tokens=24", "--rounds=2"]


@pytest.fixture
def start(llama, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*servers, **env):
            options = [f"--model={llama}", f"--logs={tmp_path}", *SMALL, "--servers", *servers]
            bench = psutil.Popen(
                [*COMMAND, *options, "--", *CPU_ARGS],
                cwd=ROOT,
                env=os.environ | CPU_ENV | {"SGLANG_CPU_OMP_THREADS_BIND": "0"} | env,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(bench)
            stack.callback(lambda: bench.poll() is None and bench.terminate())
            return bench

        yield start


def finish(bench, seen=()):
    """Returns what it has printed, once it has ended and left no process behind."""
    seen = set(seen)
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            seen.update(bench.children(recursive=True))
        with contextlib.suppress(subprocess.TimeoutExpired):
            output = bench.communicate(timeout=1)
            break
    assert seen
    for process in seen:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return output


def tables(markdown):
    """Each table's leading figures, by the row's title and the column's."""
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.M):
        header, _, *rows = (re.split(r" *\| *", line)[1:-1] for line in table.splitlines())
        yield {
            title: {
                column: float(re.match(r"[\d,.]+", cell)[0].replace(",", ""))
                for column, cell in zip(header[1:], cells, strict=True)
                if cell
            }
            for title, *cells in rows
        }


@pytest.mark.slow
def test_every_kind_of_server_takes_its_turns(start):
    servers = ["pickle", "rust", "native", "native:2"]
    bench = start(*servers)
    out, errors = finish(bench)
    assert bench.returncode == 0, errors

    gains = [f"{ours} vs {theirs}" for ours in servers[2:] for theirs in servers[:2]]
    one, several = tables(out)
    for table in (one, several):
        for row in ("tokens a second", "ms to the first token, median", "CPU µs for each token"):
            assert [*table[row]] == servers + gains
            assert all(table[row].values())
        assert all(table["ms between tokens, median"].values())
        assert len({*table["tokens in a prompt"].values()}) == 1
        assert all(table["% of a core: busiest scheduler"].values())
        assert all(table["% of a core: busiest load process"].values())
        detokenizers = table["% of a core: busiest detokenizer"]
        assert [name for name in servers if not detokenizers[name]] == ["rust"]


@pytest.mark.slow
def test_a_server_that_is_not_all_native_gives_no_figures(start):
    bench = start("native", TOKENWIRE_STREAMS="0")
    out, errors = finish(bench)
    assert bench.returncode == 1
    assert "its part streams is not native (TOKENWIRE_STREAMS is 0)" in errors
    assert not [*tables(out)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_every_server(start, tmp_path, number):
    bench = start("pickle", "native")
    wait_until(lambda: (tmp_path / "native/server.log").exists() and len(bench.children()) == 2)
    started = bench.children()
    assert len(started) == 2
    bench.send_signal(number)
    finish(bench, started)
    assert bench.returncode == 128 + number


@pytest.mark.parametrize("option", ["--servers=rust:2", "--servers=native:0", "--rounds=1"])
def test_a_bad_option_is_named(option):
    done = subprocess.run([*COMMAND, option], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert f"argument {option.partition('=')[0]}: expected" in done.stderr
