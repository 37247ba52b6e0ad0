"""Runs an unedited SGLang server on loopback, for the length of a `with` block.

`launch` starts one as an operator would. `serve` adds what a server needs to run on the CPU.
"""

import argparse
import contextlib
import importlib.metadata
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil
import requests

Transport = Literal["pickle", "native", "compat", "off"]

LAUNCH = (sys.executable, "-m", "sglang.launch_server")

HOST = "127.0.0.1"
_ENV = {
    "PYTHONUNBUFFERED": "1",
    # On busy cores, a web worker's imports outlast uvicorn's health check.
    "SGLANG_UVICORN_WORKER_HEALTHCHECK_TIMEOUT": "300",
}
CPU_ENV = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    # A CUDA build of PyTorch brings NCCL, which SGLang would use between CPU ranks if it loaded.
    "SGLANG_NCCL_SO_PATH": os.devnull,
    # Each start would compile C++ for a few small functions, which takes longer than it saves.
    "TORCH_COMPILE_DISABLE": "1",
}
CPU_ARGS = (
    "--device=cpu",
    "--attention-backend=torch_native",
    "--grammar-backend=none",
    "--max-total-tokens=32768",
    "--sleep-on-idle",
)
_READY_LINE = "The server is fired up and ready to roll"
_START_TIMEOUT_S = 600
_REQUEST_TIMEOUT_S = 120


class ServerError(RuntimeError):
    """The server did not start, or refused a request."""


@dataclass(frozen=True)
class Server:
    """A running server. Made by `launch` or `serve`."""

    port: int
    process: subprocess.Popen[bytes]
    http: requests.Session
    log_path: Path
    temp_dir: Path
    """The server's own TMPDIR, which holds its ipc sockets."""

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def stats_dir(self) -> Path:
        """Where `serve` has each process keep its tokenwire counters."""
        return self.log_path.with_name("stats")

    def request(
        self, method: str, path: str, body: object = None, *, stream: bool = False
    ) -> requests.Response:
        return self.http.request(
            method, self.url + path, json=body, stream=stream, timeout=_REQUEST_TIMEOUT_S
        )

    def post(self, path: str, body: object) -> Any:
        """Return the JSON answer to a request that must succeed."""
        response = self.request("POST", path, body)
        if not response.ok:
            raise ServerError(f"{path} answered {response.status_code}: {response.text}")
        return response.json()

    def processes(self) -> list[psutil.Process]:
        """The launched process and its descendants, orphans included."""
        members = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                ours = os.getsid(process.pid) == self.process.pid
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    members.append(process)
        return members

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def log_tail(self, lines: int = 40) -> str:
        return "\n".join(line[:300] for line in self.log().splitlines()[-lines:])

    def wait_for(
        self,
        text: str = _READY_LINE,
        timeout_s: float = _START_TIMEOUT_S,
        on_wait: Callable[["Server"], None] = lambda server: None,
        times: int = 1,
    ) -> None:
        """Return once the log has `text` so many times. Until then `on_wait` is called often."""
        deadline = time.monotonic() + timeout_s
        while self.log().count(text) < times:
            if (status := self.process.poll()) is not None:
                raise self._start_error(f"exited with status {status} during start-up")
            if time.monotonic() > deadline:
                raise self._start_error(f"was not ready after {timeout_s:.0f} s")
            on_wait(self)
            time.sleep(0.5)

    def _start_error(self, what: str) -> ServerError:
        return ServerError(f"SGLang {what}. The end of {self.log_path}:\n{self.log_tail()}")


@contextlib.contextmanager
def launch(
    model: str | Path,
    folder: Path,
    args: Sequence[str],
    env: Mapping[str, str | None],
    port: int = 0,
    program: Sequence[str] = LAUNCH,
) -> Iterator[Server]:
    """Start SGLang without waiting for it, and stop all of its processes afterwards.

    The log stays in `folder`. `program` is given SGLang's arguments.
    `env` adds environment variables, and takes away those for which it has None.
    """
    folder.mkdir(parents=True, exist_ok=True)
    log_path = folder / "server.log"
    port = port or free_port()

    # Not under `folder`: the path of an ipc socket is limited to about 100 bytes.
    with (
        tempfile.TemporaryDirectory(prefix="sglang-") as temp_dir,
        log_path.open("wb") as log,
        requests.Session() as http,
        contextlib.ExitStack() as stack,
    ):
        http.trust_env = False  # loopback must not go through a proxy
        settings = {**os.environ, **_ENV, "TMPDIR": temp_dir, **env}
        with _interrupts_deferred():  # or one could come after the start, and before the callback
            process = subprocess.Popen(
                [*program, f"--model-path={model}", f"--host={HOST}", f"--port={port}", *args],
                env={name: value for name, value in settings.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            server = Server(port, process, http, log_path, Path(temp_dir))
            stack.callback(_stop, server)
        yield server


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Puts off the signals that raise KeyboardInterrupt. A child would inherit a mask of them."""
    stops = [s for s in signal.Signals if signal.getsignal(s) is signal.default_int_handler]
    caught = []
    for stop in stops:
        signal.signal(stop, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.default_int_handler)
    if caught:
        raise KeyboardInterrupt


@contextlib.contextmanager
def serve(
    model: str | Path,
    folder: Path,
    *,
    transport: Transport = "native",
    args: Sequence[str] = (),
    env: Mapping[str, str | None] | None = None,
    port: int = 0,
    program: Sequence[str] = LAUNCH,
    wait: bool = True,
    timeout_s: float = _START_TIMEOUT_S,
    on_wait: Callable[[Server], None] = lambda server: None,
) -> Iterator[Server]:
    """Launch SGLang on the CPU, and wait until it answers. Its counters stay in `folder`.

    Servers that start together do not `wait`, and are then given to `Server.wait_for`.
    """
    stats_dir = folder / "stats"
    stats_dir.mkdir(parents=True)
    settings = {
        **CPU_ENV,
        **_transport_env(transport),
        **_rank_env(args, folder),
        "TOKENWIRE_STATS": str(stats_dir),
        **(env or {}),
    }
    with launch(model, folder, [*CPU_ARGS, *args], settings, port, program) as server:
        if wait:
            server.wait_for(_READY_LINE, timeout_s, on_wait)
        yield server


def _transport_env(transport: Transport) -> dict[str, str]:
    if transport == "pickle":
        return {"SGLANG_USE_PICKLE_IPC": "1"}
    return {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": transport}


def _rank_env(args: Sequence[str], folder: Path) -> dict[str, str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for size in ("--tp-size", "--pp-size", "--dp-size", "--nnodes"):
        parser.add_argument(size, type=int, default=1)
    sizes, _ = parser.parse_known_args(args)

    # An entry for each rank, or SGLang wants a NUMA node for each. Only its kernels bind by it.
    ranks = sizes.tp_size
    if importlib.metadata.version("sglang") != "0.5.18":
        ranks *= sizes.pp_size * sizes.dp_size
    env = {"SGLANG_CPU_OMP_THREADS_BIND": "|".join(["0"] * ranks)}

    # PyTorch's TCP rendezvous listens on every address. Replicas would each need their own file.
    if sizes.dp_size == sizes.nnodes == 1:
        env["SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"] = f"file://{folder.resolve()}/rendezvous"
    return env


def free_port() -> int:
    """One that no other connection is given while a server takes its time to start: it lies below
    the range from which Linux picks. Tests may seed `random`, so that is not what draws it."""
    first_picked = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in random.SystemRandom().sample(range(first_picked // 2, first_picked), 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise ServerError(f"there is no free port below {first_picked}")


def _stop(server: Server) -> None:
    """Kill the server outright: SGLang's graceful exit takes seconds and saves nothing."""
    in_use = set()
    while processes := server.processes():
        for process in processes:
            with contextlib.suppress(psutil.Error):
                in_use |= {Path(mapped.path) for mapped in process.memory_maps()}
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        time.sleep(0.05)
    server.process.wait()
    shm = Path("/dev/shm")
    workers_arguments = shm / f"multi_tokenizer_args_{server.process.pid}"
    for segment in (*in_use.intersection(shm.glob("sgl*")), workers_arguments):
        segment.unlink(missing_ok=True)
