"""The servers that `bench.gpu` compares: how each is started, and the proof of what it is."""

import argparse
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.harness import cpu_seconds
from dev.server import Server, ServerError, launch
from tokenwire import _stats

_SETTINGS = {
    "pickle": {"SGLANG_USE_PICKLE_IPC": "1", "SGLANG_RUST_SERVER": "0"},
    "rust": {"SGLANG_USE_PICKLE_IPC": "1", "SGLANG_RUST_SERVER": "1"},
    "native": {"SGLANG_USE_PICKLE_IPC": "0", "SGLANG_RUST_SERVER": "0", "TOKENWIRE": "native"},
}
_START_TIMEOUT_S = 3600  # a first start downloads the model and compiles kernels


class Kind(NamedTuple):
    mode: str
    workers: int
    """Tokenizer workers, each of which is an HTTP process."""

    @staticmethod
    def parse(name: str) -> "Kind":
        if not (match := re.fullmatch(r"(pickle|native|rust(?!:))(?::([1-9]\d*))?", name)):
            raise argparse.ArgumentTypeError(
                f"expected pickle, native or rust, or a name such as native:3, got {name!r}"
            )
        return Kind(match[1], int(match[2] or 1))

    @property
    def is_native(self) -> bool:
        return self.mode == "native"

    def __str__(self) -> str:
        return self.mode if self.workers == 1 else f"{self.mode}:{self.workers}"


def start(
    kind: Kind, model: str, folder: Path, args: Sequence[str]
) -> contextlib.AbstractContextManager[Server]:
    own = [
        f"--tokenizer-worker-num={kind.workers}",
        "--log-level=info",  # the log says when the server is ready
        "--sleep-on-idle",  # or each scheduler would keep a core busy during the others' turns
    ]
    return launch(model, folder, [*args, *own], _SETTINGS[kind.mode])


def wait(kind: Kind, server: Server) -> int:
    """Once all of a server's workers are ready, return how many tokens its cache holds."""
    server.wait_for(timeout_s=_START_TIMEOUT_S, times=kind.workers)
    response = server.request("GET", "/server_info")
    if not response.ok:
        raise ServerError(f"/server_info answered {response.status_code}: {response.text}")
    info = response.json()
    if kind.mode == "rust" and any((info.get(n) or 1) > 1 for n in ("dp_size", "attn_dp_size")):
        raise ServerError("each data-parallel rank has a port of its own, and the load needs one")
    return int(info["max_total_num_tokens"])


def _role(server: Server, process: psutil.Process) -> str:
    title = re.match(r"sglang::(scheduler|detokenizer|tokenizer_worker)", process.cmdline()[0])
    if process.pid == server.process.pid or (title and title[1] == "tokenizer_worker"):
        return "HTTP process"
    return title[1] if title else "other"


def cpu_used(server: Server) -> dict[tuple[str, int], float]:
    """The seconds of CPU that each process has used so far, by its role and its pid."""
    used = {}
    for process in server.processes():
        with contextlib.suppress(psutil.Error, OSError, IndexError):  # it has just ended
            used[_role(server, process), process.pid] = cpu_seconds(process.pid)
    return used


def _flaws(kind: Kind, server: Server) -> Iterator[str]:
    has_detokenizer = any(role == "detokenizer" for role, _ in cpu_used(server))
    if kind.mode == "rust" and has_detokenizer:
        yield "it runs SGLang's Python front end"

    records = [record for each in server.processes() if (record := _stats.of_process(each.pid))]
    if not kind.is_native:
        yield from (f"tokenwire runs in its process {record.name}" for record in records)
        return
    parts = {(part, state) for record in records for part, state in record.parts.items()}
    if not parts:
        yield "tokenwire does not run in it"
    for part, state in sorted(parts):
        if state not in (_stats.NATIVE, _stats.NOT_NEEDED):
            yield f"its part {part} is not native ({state})"
    in_c = sum(record.native_events for record in records)
    if ("streams", _stats.NATIVE) in parts and not in_c:
        yield "all of its streams stayed in Python"


def verify(kind: Kind, server: Server) -> None:
    """Raise ServerError unless a server, which has streamed some answers, is of that kind."""
    if flaws := "; ".join(_flaws(kind, server)):
        raise ServerError(f"this is no {kind.mode} server: {flaws}")
