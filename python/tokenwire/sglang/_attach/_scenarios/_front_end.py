"""SGLang's real front end on loopback, with a stand-in for the scheduler that the caller drives.

The front end is the HTTP server, its tokenizer manager and the detokenizer. SGLang merges the steps
that arrive together into one event, so the bytes of a stream usually depend on timing. Here they do
not: `FrontEnd.send` returns only when the server has done all that there is to do.

A server is forked from this process, which has SGLang imported already. It inherits every open
socket, so start all servers before connecting to any.
"""

import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import zmq
from sglang.srt.entrypoints import http_server
from sglang.srt.managers import io_struct
from sglang.srt.server_args import prepare_server_args
from sglang.srt.utils.network import get_zmq_socket

from tokenwire import _stats
from tokenwire.sglang._attach._scenarios import _tiny_model
from tokenwire.sglang._attach._scenarios._http_client import API_KEY, HOST, MODEL_NAME
from tokenwire.sglang._attach._scenarios._wiring import in_mode

PATIENCE_S = 120

_POLL_S = 0.001
_ARGUMENTS = (
    f"--host={HOST}",
    f"--served-model-name={MODEL_NAME}",
    f"--admin-api-key={API_KEY}",
    "--device=cpu",
    "--attention-backend=torch_native",
    "--grammar-backend=none",
    "--skip-server-warmup",
    "--log-level=warning",
)
_SETTINGS = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": HOST,
    "SGLANG_TIMEOUT_KEEP_ALIVE": str(PATIENCE_S),
    "TOKENIZERS_PARALLELISM": "false",
}


class Scheduler:
    """The sockets of the scheduler. It is made and used in the stand-in's process."""

    def __init__(self, server_args: Any, port_args: Any) -> None:
        context = zmq.Context()
        self._inputs = get_zmq_socket(context, zmq.PULL, port_args.scheduler_input_ipc_name, False)
        self._tokens = get_zmq_socket(context, zmq.PUSH, port_args.detokenizer_ipc_name, False)
        self._others = get_zmq_socket(context, zmq.PUSH, port_args.tokenizer_ipc_name, False)

    def receive(self) -> list[Any]:
        """The messages that have arrived."""
        messages = []
        with contextlib.suppress(zmq.Again):
            while True:
                messages.append(io_struct.sock_recv(self._inputs, zmq.NOBLOCK))
        return messages

    def send(self, messages: Sequence[Any]) -> int:
        """Returns how many messages the tokenizer manager will get."""
        for message in messages:
            is_tokens = isinstance(message, io_struct.BatchTokenIDOutput)
            io_struct.sock_send(self._tokens if is_tokens else self._others, message)
        return len(messages)


class FrontEnd:
    """A running server, as `serve` gives it."""

    def __init__(
        self, mode: str, pid: int, port: int, folder: Path, control: Connection, handled: Any
    ) -> None:
        self.mode, self.port, self._folder = mode, port, folder
        self._control, self._handled, self._sent = control, handled, 0
        self._answer()
        children = {child.cmdline()[0].strip(): child for child in psutil.Process(pid).children()}
        self.pids = {"http": pid} | {
            title.removeprefix("sglang::"): child.pid
            for title, child in children.items()
            if title.startswith("sglang::")
        }
        """Of the processes "http", "detokenizer" and "scheduler"."""
        self.wait_until(self._listens, "the server to listen")  # SGLang says "ready" just before

    def receive(self, count: int = 0) -> list[Any]:
        """What the scheduler has been sent since the last call, once that is `count` or more."""
        messages: list[Any] = []

        def has_enough() -> bool:
            self.settle()
            messages.extend(self._ask("receive"))
            return len(messages) >= count

        self.wait_until(has_enough, f"{count} messages for the scheduler")
        return messages

    def send(self, *messages: Any) -> None:
        """Send as the scheduler, and wait until the server has written all that follows from it.

        A batch of tokens goes to the detokenizer, and anything else to the tokenizer manager.
        """
        if messages:
            self.post(*messages)
        self.wait_until(lambda: self._handled.value >= self._sent, "the tokenizer manager")
        self.settle()

    def post(self, *messages: Any) -> None:
        """Send without waiting. The next `send` waits for these too, even if it has none itself."""
        self._sent += self._ask("send", messages)

    def settle(self) -> None:
        """Wait for a moment at which no thread of the server has anything to do."""

        def is_idle() -> bool:
            # Threads are looked at one by one. The clocks show that none ran in the meantime.
            before = self.cpu_seconds()
            return all(map(_sleeps, self.pids.values())) and self.cpu_seconds() == before

        self.wait_until(is_idle, "the server to be idle")

    def cpu_seconds(self) -> dict[str, float]:
        """The processor time that each process has used, with all its threads."""
        # The clock's id is made as clock_getcpuclockid makes it, which Python does not offer.
        return {name: time.clock_gettime(~pid << 3 | 2) for name, pid in self.pids.items()}

    def counters(self) -> _stats.ProcessStats | None:
        """Those of the HTTP process. It has none in pickle mode, or before its first message."""
        return _stats.of_process(self.pids["http"])

    def log(self) -> str:
        return (self._folder / "log").read_text(errors="replace")

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        start = time.monotonic()
        while not condition():
            waited = time.monotonic() - start
            if waited > PATIENCE_S or self._control.poll():  # which means that it has gone
                raise self._failure(f"waited in vain for {what}")
            time.sleep(min(_POLL_S + waited / 10, 20 * _POLL_S))

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._control.send((method, arguments))
        return self._answer()

    def _answer(self) -> Any:
        with contextlib.suppress(EOFError, ConnectionError):
            if self._control.poll(PATIENCE_S):
                return self._control.recv()
        raise self._failure("the server does not answer")

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{what}; its log ends:\n{self.log()[-4000:]}")


def _sleeps(pid: int) -> bool:
    try:
        threads = [path.read_bytes() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
    except OSError:  # a thread has just ended
        return False
    return all(stat.rpartition(b") ")[2].startswith(b"S") for stat in threads)


@contextlib.contextmanager
def serve(
    mode: str,
    arguments: Sequence[str] = (),
    *,
    settings: Mapping[str, str] | None = None,
    model: Path | str | None = None,
    prepare: Callable[[], object] = lambda: None,
    scheduler: Callable[[Any, Any], Scheduler] = Scheduler,
) -> Iterator[FrontEnd]:
    """Run a server in "pickle" mode or one of TOKENWIRE's, with these arguments of SGLang's.

    `settings` are environment variables. `model` is a folder with a configuration and a tokenizer;
    the default is that of `_tiny_model`. The server's process calls `prepare` before it starts.
    """
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe()
    handled = fork.RawValue("Q")
    with tempfile.TemporaryDirectory(prefix="tokenwire-") as name, ours:
        folder = Path(name)
        model = model or _tiny_model.save(folder / "model")

        def run() -> None:
            ours.close()
            _leave_caller(folder)
            os.environ.update(_SETTINGS, **settings or {})
            with in_mode(mode):
                io_struct._USE_PICKLE_IPC = mode == "pickle"  # SGLang reads it only on import
                prepare()
                options = [*_ARGUMENTS, f"--port={port}", f"--model-path={model}", *arguments]
                _launch(prepare_server_args(options), scheduler, theirs, handled)

        (folder / "log").touch()
        process = fork.Process(target=run)
        process.start()
        theirs.close()
        assert process.pid
        try:
            yield FrontEnd(mode, process.pid, port, folder, ours, handled)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()


# The server's side


def _leave_caller(folder: Path) -> None:
    """Give a forked process a group, a log and a temporary folder of its own."""
    os.setsid()
    gc.freeze()  # or a collection would copy every page that is shared with the caller
    log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout = sys.stderr = os.fdopen(log, "w", buffering=1, errors="backslashreplace")
    logging.disable(logging.NOTSET)
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)


def _launch(server_args: Any, scheduler: Any, control: Connection, handled: Any) -> None:
    def run_scheduler(server_args: Any, port_args: Any, *others: Any, **_: Any) -> None:
        launcher = next(other for other in others if isinstance(other, Connection))
        _stand_in(scheduler(server_args, port_args), launcher, control)

    def make_manager(*args: Any) -> Any:
        manager, templates = http_server.init_tokenizer_manager(*args)
        manager.soft_watchdog.feed = count_message  # its loop calls this after each message
        return manager, templates

    def count_message() -> None:
        handled.value += 1

    def announce() -> None:
        gc.freeze()  # as SGLang does at this point, by a request to itself
        control.send("ready")
        control.close()

    if server_args.enable_metrics and (values := sys.modules.get("prometheus_client.values")):
        # On import it chose between counters in memory and in files, and SGLang reads the files.
        vars(values)["ValueClass"] = values.MultiProcessValue()
    multiprocessing.set_start_method("fork", force=True)
    with (
        mock.patch.object(multiprocessing, "set_start_method"),
        mock.patch.object(http_server, "_freeze_gc_after_server_warmup"),
    ):
        http_server.launch_server(
            server_args,
            init_tokenizer_manager_func=make_manager,
            run_scheduler_process_func=run_scheduler,
            launch_callback=announce,
        )


def _stand_in(scheduler: Scheduler, launcher: Connection, control: Connection) -> None:
    """Calls the methods of `scheduler` that the caller asks for, and ends the server with it."""
    from setproctitle import setproctitle

    setproctitle("sglang::scheduler")
    limits = ("max_total_num_tokens", "max_req_len", "max_req_input_len")
    launcher.send(
        {"status": "ready", "startup_time": None} | dict.fromkeys(limits, _tiny_model.CONTEXT)
    )
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = control.recv()
            control.send(getattr(scheduler, method)(*arguments))
    os.killpg(0, signal.SIGKILL)
