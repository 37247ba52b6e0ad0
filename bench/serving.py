"""What an operator gets: each process's CPU time for a generated token, and how much is IPC.

A server for each transport stays up, and they take the same streaming load by turns. The totals
come from rounds with nothing added to the servers. Then probe/sitecustomize.py times their IPC.
"""

import collections
import contextlib
import os
import signal
import statistics
import struct
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench import load
from bench.harness import COMPARED, TRANSPORTS, compare, cpu_seconds, figure, print_table
from dev.models import build_llama
from dev.server import Server, Transport

MODES: dict[str, Transport] = dict(zip(TRANSPORTS, ("pickle", "off", "native"), strict=True))
PROCESSES = ("tokenizer", "scheduler", "detokenizer")
ALL = "all three"
REQUESTS = 64
PLAIN_ROUNDS = 5
PROBED_ROUNDS = 3


class Usage(NamedTuple):
    total: float
    ipc: float


Samples = Mapping[tuple[str, str], list[Usage]]  # by transport and process


def _zmq_seconds(pid: int) -> float:
    return sum(
        int((thread / "schedstat").read_text().split()[0]) / 1e9
        for thread in Path(f"/proc/{pid}/task").iterdir()
        if (thread / "comm").read_text().startswith("ZMQbg/")
    )


class Subject:
    def __init__(self, server: Server) -> None:
        self._server = server
        titled = {process.cmdline()[0].strip(): process.pid for process in server.processes()}
        titled["sglang::tokenizer"] = server.process.pid
        self._pids = {name: titled[f"sglang::{name}"] for name in PROCESSES}
        self._is_probed = False
        self._warm_up()

    def _warm_up(self) -> None:
        load.stream(self._server.url, load.CLIENTS // 2, seed=0)

    def start_probe(self) -> None:
        for pid in self._pids.values():
            os.kill(pid, signal.SIGRTMIN)
        self._warm_up()  # which also ends the receives that began before the signal
        self._is_probed = True

    def _seconds(self, pid: int) -> Usage:
        if not self._is_probed:
            return Usage(cpu_seconds(pid), 0)
        (in_calls,) = struct.unpack("d", (self._server.temp_dir / f"{pid}.ipc").read_bytes())
        if not in_calls:
            raise SystemExit(f"the probe saw no IPC in process {pid}")
        return Usage(cpu_seconds(pid), in_calls + _zmq_seconds(pid))

    def measure(self, seed: int) -> dict[str, Usage]:
        """Microseconds for each generated token."""
        before = {name: self._seconds(pid) for name, pid in self._pids.items()}
        scale = 1e6 / load.stream(self._server.url, REQUESTS, seed=seed)
        usage = {}
        for name, pid in self._pids.items():
            then, now = before[name], self._seconds(pid)
            usage[name] = Usage(scale * (now.total - then.total), scale * (now.ipc - then.ipc))
        return usage | {ALL: Usage(*map(sum, zip(*usage.values(), strict=True)))}


def _rounds(subjects: Mapping[str, Subject], seeds: range) -> Samples:
    samples = collections.defaultdict(list)
    for seed in seeds:
        for transport, subject in subjects.items():
            for process, usage in subject.measure(seed).items():
                samples[transport, process].append(usage)
    return samples


def _measure() -> tuple[Samples, Samples]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = build_llama(folder / "model")
        env = {"PYTHONPATH": str(Path(__file__).with_name("probe"))}

        def start(mode: Transport) -> Server:
            return stack.enter_context(load.server(model, folder / mode, mode, env))

        with ThreadPoolExecutor() as pool:
            servers = list(pool.map(start, MODES.values()))
        subjects = dict(zip(MODES, map(Subject, servers), strict=True))
        plain = _rounds(subjects, range(1, 1 + PLAIN_ROUNDS))
        for subject in subjects.values():
            subject.start_probe()
        return plain, _rounds(subjects, range(100, 100 + PROBED_ROUNDS))


def main() -> None:
    plain, probed = _measure()
    total_rows, ipc_rows = [], []
    for process in (*PROCESSES, ALL):
        totals = [[usage.total for usage in plain[transport, process]] for transport in MODES]
        ipc = [[usage.ipc for usage in probed[transport, process]] for transport in MODES]
        shares = [
            100 * statistics.median(usage.ipc / usage.total for usage in probed[transport, process])
            for transport in MODES
        ]
        total_rows.append([process, *compare(totals)])
        ipc_rows.append([process, *compare(ipc), *(f"{figure(share)}%" for share in shares)])

    header = ["process", *COMPARED]
    title = f"A server with {load.CLIENTS} streaming clients: CPU µs for each generated token"
    print_table(title, header, total_rows)
    header += [f"share, {transport}" for transport in MODES]
    print_table("The µs of that which are IPC, and their share of the process", header, ipc_rows)
