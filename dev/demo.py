"""Serve a small model with real SGLang on tokenwire, ask it a few things and report the traffic."""

import argparse
import contextlib
import importlib.metadata
import json
import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import huggingface_hub
import requests
from huggingface_hub.errors import HFValidationError

from dev.server import Server, ServerError, serve
from dev.traffic import traffic_table
from tokenwire import _stats

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_PROMPTS = (
    "What is the capital of France?",
    "Write one sentence about the sea.",
    "What does a message queue do? Answer briefly.",
)
_MAX_TOKENS = 48
_MODEL_FILES = ["*.json", "*.jinja", "*.model", "*.safetensors", "*.txt"]
_HUB_TIMEOUT_S = 10
_PROGRESS_INTERVAL_S = 10


class DemoError(Exception):
    """A failure whose message is all that the user needs."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m dev.demo", description=__doc__)
    parser.add_argument(
        "--model",
        help=f"a model's name on Hugging Face, or a folder (default: {DEFAULT_MODEL}, "
        "or a tiny random model if that cannot be fetched)",
    )
    model = parser.parse_args().model

    # The server has its own session, so no signal reaches it: unwind, which stops it.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="tokenwire-model-") as spare:
            _say(f"[1/3] Fetching {model or DEFAULT_MODEL}")
            _run(_fetch(model) if model else _default_or_tiny(Path(spare)))
    except (DemoError, ServerError, requests.RequestException) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. No server is left running.", file=sys.stderr)
        return 130
    return 0


def _run(model_dir: Path) -> None:
    release = importlib.metadata.version("sglang")
    folder = Path(tempfile.mkdtemp(prefix="tokenwire-demo-"))
    _say(f"[2/3] Starting SGLang {release} on the CPU with SGLANG_USE_PICKLE_IPC=0")
    _say(f"      This takes about a minute. Log: {folder / 'server.log'}")
    with serve(model_dir, folder, on_wait=_progress()) as server:
        _say(f"[3/3] Streaming the answers to {len(_PROMPTS)} prompts from {server.url}")
        has_chat_template = _has_chat_template(model_dir)
        for prompt in _PROMPTS:
            _say(f"\n> {prompt}")
            _show(_answer(server, prompt, chat=has_chat_template))

    table = traffic_table(server.stats_dir)
    if table is None:
        raise DemoError(f"SGLang answered, but no process used tokenwire. See {server.log_path}")
    _say(f"\nMessages between SGLang's processes, as tokenwire counted them:\n\n{table}")
    _say(f"\n{_who_wrote(server.stats_dir)}")
    shutil.rmtree(folder)


def _default_or_tiny(spare: Path) -> Path:
    try:
        return _fetch(DEFAULT_MODEL)
    except DemoError as error:
        _say(f"      {error}. Going on with a tiny untrained model: its words are random.")
    from dev.models import build_llama  # imports torch, which takes seconds

    return build_llama(spare)


def _fetch(model: str) -> Path:
    local = os.path.expanduser(model)
    folder = Path(local) if os.path.isdir(local) else _download(model)
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise DemoError(f"{model!r} is not a model with config.json and safetensors weights")
    return folder


def _download(model: str) -> Path:
    def snapshot(*, cached: bool) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                model, allow_patterns=_MODEL_FILES, local_files_only=cached
            )
        )

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it logs every retry
    try:
        # A download would wait for ever on a hub that does not answer.
        huggingface_hub.model_info(model, timeout=_HUB_TIMEOUT_S)
        return snapshot(cached=False)
    except HFValidationError as error:
        raise DemoError(f"{model!r} is not a folder or the name of a model") from error
    except Exception as error:  # the errors of the hub and of its HTTP client have no other base
        with contextlib.suppress(OSError):
            return snapshot(cached=True)
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise DemoError(
            f"{model!r} is not a folder, and Hugging Face did not provide it ({reason})"
        ) from error


def _progress() -> Callable[[Server], None]:
    start = time.monotonic()
    reports = 0

    def report(server: Server) -> None:
        nonlocal reports
        elapsed = time.monotonic() - start
        if elapsed // _PROGRESS_INTERVAL_S > reports:
            reports += 1
            _say(f"      {elapsed:3.0f} s, processes started: {len(server.processes())}")

    return report


def _has_chat_template(model_dir: Path) -> bool:
    config = model_dir / "tokenizer_config.json"
    in_config = config.is_file() and b'"chat_template"' in config.read_bytes()
    return in_config or any(model_dir.glob("chat_template.*"))


def _answer(server: Server, prompt: str, *, chat: bool) -> Iterator[str]:
    """The pieces of a streamed answer, as they come."""
    body = {"model": "default", "temperature": 0, "max_tokens": _MAX_TOKENS, "stream": True}
    body |= {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
    path = "/v1/chat/completions" if chat else "/v1/completions"
    with server.request("POST", path, body, stream=True) as response:
        if not response.ok:
            raise ServerError(f"{path} answered {response.status_code}: {response.text}")
        for line in response.iter_lines(chunk_size=None):
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise ServerError(f"{path} failed: {event['error']}")
                for choice in event["choices"]:
                    yield (choice["delta"].get("content") if chat else choice["text"]) or ""


def _show(pieces: Iterable[str]) -> None:
    """A model can write control characters, which a terminal would obey."""
    for piece in pieces:
        print("".join(c if c.isprintable() else " " for c in piece), end="", flush=True)
    print()


def _who_wrote(stats_dir: Path) -> str:
    records = _stats.read_stats(stats_dir)
    in_c, in_python = sum(r.native_events for r in records), sum(r.python_events for r in records)
    if not in_c:
        return "SGLang's Python wrote every event of these streams."
    return (
        f"tokenwire wrote {in_c} of the {in_c + in_python} streamed steps from C, straight to the "
        "socket. Python writes the first and last of each answer."
    )


def _say(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    sys.exit(main())
