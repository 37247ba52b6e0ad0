"""The two ways into SGLang, its HTTP server and `sglang.Engine`, over a stand-in scheduler."""

import contextlib
import functools
import gc
import hashlib
import http.client
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import orjson
import psutil
from sglang.srt.entrypoints import engine, http_server
from sglang.srt.server_args import prepare_server_args

from bench import workload_scheduler
from bench.harness import cpu_seconds, forked, select
from dev.server import CPU_ARGS, HOST, free_port

HTTP, ENGINE = WAYS = ("HTTP", "Engine")
_PATIENCE_S = 120
_TIDYING_S = 0.02  # in which a server frees what its last answer held


class Call(NamedTuple):
    """One piece of work, as each way in asks for it."""

    route: str
    body: dict[str, Any]
    method: str
    arguments: dict[str, Any]


class Sample(NamedTuple):
    """The means of some calls."""

    seconds: float
    cpu_seconds: float
    """Of all the server's processes but the scheduler."""


class _Timer:
    """Times calls to the server whose main process is `pid`."""

    def __init__(self, pid: int) -> None:
        children = psutil.Process(pid).children(recursive=True)
        titles = {child.pid: child.cmdline()[0].strip() for child in children}
        self._pids = [pid, *(pid for pid in titles if titles[pid] != "sglang::scheduler")]

    def time(self, call: Callable[[], Any], count: int) -> tuple[Sample, Any]:
        """Also returns the last answer."""
        cpu, start = self._cpu_seconds(), time.perf_counter()
        for _ in range(count):
            answer = call()
        seconds = time.perf_counter() - start
        time.sleep(_TIDYING_S)
        return Sample(seconds / count, (self._cpu_seconds() - cpu) / count), answer

    def _cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self._pids))


def _digest(answer: Any) -> str:
    """Of all that an answer holds but its clock readings."""
    for each in answer if isinstance(answer, list) else [answer]:
        meta_info = each.get("meta_info", {})
        for name in [name for name in meta_info if name.endswith(("_ts", "_latency"))]:
            del meta_info[name]
    return hashlib.sha256(orjson.dumps(answer)).hexdigest()


class Server:
    def __init__(self, way: str, pid: int, port: int, pipe: Connection) -> None:
        self._way, self.pid, self._port, self._pipe = way, pid, port, pipe
        self._receive()

    def time(self, call: Call, count: int) -> tuple[Sample, str]:
        """Makes the call `count` times, one after another. Also returns the answer's digest."""
        if self._way == ENGINE:
            self._pipe.send((call, count))
            sample, digest = self._receive()
            return sample, digest

        body = json.dumps(call.body).encode()
        connection = http.client.HTTPConnection(HOST, self._port, timeout=_PATIENCE_S)

        def post() -> bytes:
            connection.request("POST", call.route, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != http.HTTPStatus.OK:
                raise SystemExit(f"{call.route} answered {response.read()[:2000]!r}")
            return response.read()

        with contextlib.closing(connection):
            sample, answer = _Timer(self.pid).time(post, count)
        return sample, _digest(orjson.loads(answer))

    def _receive(self) -> Any:
        if not self._pipe.poll(_PATIENCE_S):
            raise SystemExit("the server does not answer")
        return self._pipe.recv()


class _Engine(engine.Engine):  # type: ignore[misc]
    run_scheduler_process_func = staticmethod(workload_scheduler.run)


def _run_engine(server_args: Any, pipe: Connection) -> None:
    """Makes the calls that come through the pipe, as a program that has an Engine would."""
    made = _Engine(server_args=server_args)
    pipe.send(None)
    while True:
        call, count = pipe.recv()
        method = functools.partial(getattr(made, call.method), **call.arguments)
        sample, answer = _Timer(os.getpid()).time(method, count)
        pipe.send((sample, _digest(answer)))
        del answer


def _run(way: str, transport: str, arguments: list[str], folder: str, pipe: Connection) -> None:
    tempfile.tempdir = folder
    gc.freeze()  # or a collection would copy every page that is shared with the parent
    select(transport)
    server_args = prepare_server_args(arguments)
    # Forks, since each spawned process would import SGLang again.
    multiprocessing.set_start_method("fork", force=True)
    with mock.patch.object(multiprocessing, "set_start_method"):
        if way == ENGINE:
            _run_engine(server_args, pipe)
        else:
            http_server.launch_server(
                server_args,
                run_scheduler_process_func=workload_scheduler.run,
                launch_callback=lambda: pipe.send(None),
            )


@contextlib.contextmanager
def serve(way: str, transport: str, arguments: Sequence[str]) -> Iterator[Server]:
    port, (ours, theirs) = free_port(), multiprocessing.Pipe()
    options = [f"--host={HOST}", f"--port={port}", "--skip-server-warmup", "--log-level=error"]
    with (
        tempfile.TemporaryDirectory(prefix="tokenwire-") as folder,
        forked(_run, way, transport, [*CPU_ARGS, *options, *arguments], folder, theirs) as pid,
    ):
        theirs.close()
        yield Server(way, pid, port, ours)
