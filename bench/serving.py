"""What an operator gets once the model is no limit: tokens a second, and CPU for each token.

The HTTP server, tokenizer manager and detokenizer are SGLang's own, with GPT-2's tokenizer. A
stand-in for the scheduler emits steps of 256 rows. A server for each transport stays up, and they
answer the same 256 requests by turns.

For whole answers, a row has 50 tokens, as SGLang's scheduler sends them. For streams it has one,
and a step goes as soon as the last has begun to reach the clients, so every token is an event of
its own. One client reads as the tokens come; the others read at the end, and take no CPU meanwhile.

The profile samples the innermost Python frame of the native server's main process on a CPU timer,
in a round of its own. Time in C counts for the Python that called it, or that it calls next.
"""

import collections
import contextlib
import functools
import gc
import http.client
import json
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import psutil
from sglang.srt.entrypoints.http_server import launch_server

from bench import answers, stand_in
from bench.harness import (
    COMPARED,
    TRANSPORTS,
    compare,
    cpu_seconds,
    forked,
    print_table,
    ratios,
    select,
    summary,
)
from dev.server import HOST, free_port


class Load(NamedTuple):
    route: str
    streams: bool
    tokens: int  # in an answer

    def __str__(self) -> str:
        return f"{self.route}, {'streamed' if self.streams else 'whole'}"


LOADS = (
    Load("/generate", False, 950),
    Load("/generate", True, 48),
    Load("/v1/completions", True, 48),
)
PROCESSES = ("HTTP server and tokenizer manager", "detokenizer", "stand-in scheduler")
ROUNDS = 3
_PATIENCE_S = 120
_PROMPT = "Explain how a scheduler batches requests, and how its tokens become text. " * 2
_SAMPLE_S = 0.002

# By the start of a module's name. The first that fits counts.
_PARTS = {
    "tokenwire and the sockets": ("tokenwire", "zmq", "sglang.srt.managers.io_struct"),
    "SGLang's tokenizer manager": ("sglang.srt.managers", "sglang.srt.observability"),
    "SGLang's routes, with their JSON": ("sglang", "pydantic", "msgspec", "json"),
    "uvicorn and Starlette, with the socket writes": ("uvicorn", "h11", "starlette", "fastapi"),
    "tokenizing the prompts": ("transformers", "tokenizers"),
    "asyncio": ("asyncio", "anyio", "uvloop"),
    "others": ("",),
}


def _profile_on_signal(pipe: Connection) -> None:
    """SIGRTMIN starts the sampling, and then ends it and sends the counts."""
    samples = collections.Counter[str]()

    def sample(_: int, frame: FrameType | None) -> None:
        module = frame.f_globals.get("__name__", "") if frame else ""
        samples[next(part for part, starts in _PARTS.items() if module.startswith(starts))] += 1

    def switch(*_: object) -> None:
        interval = 0 if signal.getitimer(signal.ITIMER_PROF)[1] else _SAMPLE_S
        signal.setitimer(signal.ITIMER_PROF, interval, interval)
        pipe.send(samples)
        samples.clear()

    signal.signal(signal.SIGPROF, sample)
    signal.signal(signal.SIGRTMIN, switch)


def _serve(transport: str, port: int, pace: int, pipe: Connection) -> None:
    select(transport)
    _profile_on_signal(pipe)
    # Forks, since each spawned process would import SGLang again.
    multiprocessing.set_start_method("fork", force=True)
    with mock.patch.object(multiprocessing, "set_start_method"):
        launch_server(
            answers.server_args(f"--host={HOST}", f"--port={port}", "--skip-server-warmup"),
            run_scheduler_process_func=functools.partial(stand_in.run, pace),
            launch_callback=lambda: pipe.send(None),
        )


class Server:
    def __init__(self, pid: int, port: int, pace: int, pipe: Connection) -> None:
        self._pid, self._port, self._pace, self._pipe = pid, port, pace, pipe
        self._pids: list[int] = []

    def _receive(self) -> Any:
        if not self._pipe.poll(_PATIENCE_S):
            raise SystemExit("the server does not answer")
        return self._pipe.recv()

    def wait(self) -> None:
        self._receive()
        titled = {p.cmdline()[0].strip(): p.pid for p in psutil.Process(self._pid).children()}
        self._pids = [self._pid, titled["sglang::detokenizer"], titled["sglang::scheduler"]]

    def _ask(self, load: Load, **fields: Any) -> http.client.HTTPConnection:
        if load.route == "/generate":
            fields |= {"text": _PROMPT, "sampling_params": {"max_new_tokens": load.tokens}}
        else:
            fields |= {
                "model": answers.model_folder(),
                "prompt": _PROMPT,
                "max_tokens": load.tokens,
            }
        connection = http.client.HTTPConnection(HOST, self._port, timeout=_PATIENCE_S)
        body = json.dumps(fields | {"stream": load.streams})
        connection.request("POST", load.route, body, {"Content-Type": "application/json"})
        return connection

    def _pace_by(self, pacer: http.client.HTTPConnection) -> None:
        seen = 0
        with contextlib.closing(pacer):
            for line in pacer.getresponse():
                if line.startswith(b"data: {"):
                    count = json.loads(line.removeprefix(b"data: "))["meta_info"][
                        "completion_tokens"
                    ]
                    os.write(self._pace, bytes(count - seen))
                    seen = count

    def play(self, load: Load) -> list[float]:
        """Tokens a second, and then the CPU µs for each token of each of PROCESSES."""
        cpu, start = [*map(cpu_seconds, self._pids)], time.perf_counter()
        clients = [self._ask(load) for _ in range(stand_in.ROWS - load.streams)]
        if load.streams:
            rid = f"{stand_in.PACER}-{start}"
            self._pace_by(self._ask(load._replace(route="/generate"), rid=rid))
        for connection in clients:
            with contextlib.closing(connection):
                end = connection.getresponse().read()[-2000:]
            if b'"length"' not in end:
                raise SystemExit(f"the server cut an answer short: {end!r}")
        seconds, tokens = time.perf_counter() - start, stand_in.ROWS * load.tokens
        used = (cpu_seconds(pid) - before for pid, before in zip(self._pids, cpu, strict=True))
        return [tokens / seconds, *(1e6 * each / tokens for each in used)]

    def profile(self, load: Load) -> collections.Counter[str]:
        os.kill(self._pid, signal.SIGRTMIN)
        self._receive()
        self.play(load)
        os.kill(self._pid, signal.SIGRTMIN)
        return collections.Counter(self._receive())


@contextlib.contextmanager
def _server(transport: str) -> Iterator[Server]:
    port, (reader, writer), (ours, theirs) = free_port(), os.pipe(), multiprocessing.Pipe()
    with forked(_serve, transport, port, reader, theirs) as pid:
        yield Server(pid, port, writer, ours)


def _print_figures(load: Load, rounds: list[list[list[float]]]) -> None:
    """A round has the figures of each transport."""
    by_transport = list(zip(*rounds, strict=True))
    rates, *cpu = (
        [[played[figure] for played in each] for each in by_transport]
        for figure in range(1 + len(PROCESSES))
    )
    cpu.append([[sum(played[1:]) for played in each] for each in by_transport])
    gains = (summary(ratios(rates[-1], other), "x") for other in rates[:-1])
    rows = [["tokens a second", *map(summary, rates), *gains]]
    names = (*PROCESSES, "all three")
    rows += [
        [f"CPU µs for each: {name}", *compare(used)] for name, used in zip(names, cpu, strict=True)
    ]
    print_table(f"{stand_in.ROWS} answers of {load.tokens} tokens: {load}", ["", *COMPARED], rows)


def main() -> None:
    answers.batches(1, 1)  # so that the forks share the texts
    gc.freeze()
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(_server(transport)) for transport in TRANSPORTS]
        for server in servers:
            server.wait()
        profiles = []
        for load in LOADS:
            _, *rounds = ([server.play(load) for server in servers] for _ in range(1 + ROUNDS))
            _print_figures(load, rounds)
            profiles.append(servers[-1].profile(load))

    shares = [[part, *(f"{p[part] / p.total():.0%}" for p in profiles)] for part in _PARTS]
    print_table(
        "What is left: the main process's CPU, with tokenwire", ["part", *map(str, LOADS)], shares
    )
