"""Runs an unedited SGLang server on the CPU, on loopback, for the length of a `with` block."""

import argparse
import contextlib
import importlib.metadata
import os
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
_CPU_ENV = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    # On a few cores, a web worker's imports outlast uvicorn's health check.
    "SGLANG_UVICORN_WORKER_HEALTHCHECK_TIMEOUT": "300",
    # A CUDA build of PyTorch brings NCCL, which SGLang would use between CPU ranks if it loaded.
    "SGLANG_NCCL_SO_PATH": os.devnull,
    # Each start would compile C++ for a few small functions, which takes longer than it saves.
    "TORCH_COMPILE_DISABLE": "1",
    "PYTHONUNBUFFERED": "1",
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
    """A running server. Made by `serve`."""

    url: str
    process: subprocess.Popen[bytes]
    http: requests.Session
    log_path: Path
    stats_dir: Path
    """Where each process keeps its tokenwire counters."""
    temp_dir: Path
    """The server's own TMPDIR, which holds its ipc sockets."""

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
    ) -> None:
        """Return once the log has `text`. Until then `on_wait` is called twice a second."""
        deadline = time.monotonic() + timeout_s
        while text not in self.log():
            if (status := self.process.poll()) is not None:
                raise self._start_error(f"exited with status {status} during start-up")
            if time.monotonic() > deadline:
                raise self._start_error(f"was not ready after {timeout_s:.0f} s")
            on_wait(self)
            time.sleep(0.5)

    def _start_error(self, what: str) -> ServerError:
        return ServerError(f"SGLang {what}. The end of {self.log_path}:\n{self.log_tail()}")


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
    """Start SGLang, wait until it answers, and stop all of its processes afterwards.

    The log and the counters stay in `folder`. `program` is given SGLang's arguments.
    `env` adds environment variables, and takes away those for which it has None.
    Servers that start together do not `wait`, and are then given to `Server.wait_for`.
    """
    stats_dir = folder / "stats"
    stats_dir.mkdir(parents=True)
    log_path = folder / "server.log"
    port = port or free_port()
    command = [*program, f"--model-path={model}"]
    command += [f"--host={HOST}", f"--port={port}", *CPU_ARGS, *args]

    # Not under `folder`: the path of an ipc socket is limited to about 100 bytes.
    with (
        tempfile.TemporaryDirectory(prefix="sglang-") as temp_dir,
        log_path.open("wb") as log,
        requests.Session() as http,
    ):
        http.trust_env = False  # loopback must not go through a proxy
        settings: dict[str, str | None] = {
            **os.environ,
            **_CPU_ENV,
            **_transport_env(transport),
            **_rank_env(args, temp_dir),
            "TOKENWIRE_STATS": str(stats_dir),
            "TMPDIR": temp_dir,
            **(env or {}),
        }
        process = subprocess.Popen(
            command,
            env={name: value for name, value in settings.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        url = f"http://{HOST}:{port}"
        server = Server(url, process, http, log_path, stats_dir, Path(temp_dir))
        try:
            if wait:
                server.wait_for(_READY_LINE, timeout_s, on_wait)
            yield server
        finally:
            _stop(server)


def _transport_env(transport: Transport) -> dict[str, str]:
    if transport == "pickle":
        return {"SGLANG_USE_PICKLE_IPC": "1"}
    return {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": transport}


def _rank_env(args: Sequence[str], temp_dir: str) -> dict[str, str]:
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
        env["SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"] = f"file://{temp_dir}/rendezvous"
    return env


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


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
    for segment in in_use.intersection(Path("/dev/shm").glob("sgl*")):
        segment.unlink(missing_ok=True)
