"""Streamed chats on real servers that share a GPU: in pickle mode, native mode and on SGLang's Rust
front end. It needs only SGLang and tokenwire. docs/gpu.md explains the method and the tables.
"""

import argparse
import contextlib
import itertools
import random
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from bench import gpu_servers, load
from bench.gpu_servers import Kind
from bench.harness import describe_machine, figure, print_table, ratios, summary
from dev.demo import DEFAULT_MODEL
from dev.server import Server, ServerError

Figures = dict[str, float]
"""Those of one turn, by their titles."""

_RATE = "tokens a second"
_FIRST, _FIRST_99 = "ms to the first token, median", "ms to the first token, 99th percentile"
_BETWEEN, _PAUSE_99 = "ms between tokens, median", "ms of a pause, 99th percentile"
_CPU = "CPU µs for each token"
_COMPARED = (_RATE, _FIRST, _FIRST_99, _BETWEEN, _PAUSE_99, _CPU)
_CLIENTS_CPU = "% of a core: busiest load process"
_PROMPT = "tokens in a prompt"

_MODEL_NAME = "model"
_TEMPLATE_TOKENS = 128  # room for what a chat template adds, and for a page of the cache
_BUSY_PERCENT = 80
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"expected {least} or more, got {text}")
        return int(text)

    return number


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench gpu",
        description=__doc__,
        epilog="Arguments after -- are SGLang's, and go to every server.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add, count = parser.add_argument, _at_least(1)
    kinds = [*map(Kind.parse, ("pickle", "rust", "native", "native:3"))]
    add("--model", default=DEFAULT_MODEL, help="with a chat template")
    add("--servers", type=Kind.parse, nargs="+", default=kinds, help="MODE or MODE:WORKERS")
    add("--clients", type=count, nargs="+", default=[1, 64, 256], help="a table for each")
    add("--prompt-words", type=count, default=100, help="each is about a token")
    add("--output-tokens", type=_at_least(8), default=256, help="in each answer")
    add("--requests", type=count, default=2, help="that each client makes in a turn")
    add("--rounds", type=_at_least(2), default=5, help="in each, every server has one turn")
    add("--load-processes", type=count, default=4, help="over which the clients are spread")
    add("--logs", type=Path, help="a folder for the servers' logs, in place of a temporary one")
    end = argv.index("--") if "--" in argv else len(argv)
    return parser.parse_args(argv[:end], argparse.Namespace(server_args=argv[end + 1 :]))


def _server_args(options: argparse.Namespace) -> list[str]:
    """A server would take all of the GPU's memory for its cache, so each gets what it needs."""
    clients = max(options.clients)
    longest = options.prompt_words + _TEMPLATE_TOKENS + options.output_tokens
    return [
        f"--max-total-tokens={clients * longest}",
        f"--max-running-requests={clients}",  # SGLang captures CUDA graphs up to this size
        *options.server_args,
        f"--served-model-name={_MODEL_NAME}",
    ]


def _scripts(options: argparse.Namespace, clients: int, seed: int) -> list[list[load.Request]]:
    rng = random.Random(f"{clients} {seed}")

    def chat() -> load.Request:
        body = {
            "model": _MODEL_NAME,
            "messages": [{"role": "user", "content": load.prompt(rng, options.prompt_words)}],
            "max_tokens": options.output_tokens,
            "ignore_eos": True,
            "temperature": 1.0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        return load.Request("/v1/chat/completions", body, options.output_tokens)

    return [[chat() for _ in range(options.requests)] for _ in range(clients)]


def _turn(server: Server, scripts: Sequence[Sequence[load.Request]], processes: int) -> Figures:
    with load.connected(server.port, scripts, processes) as play:
        before = gpu_servers.cpu_used(server)
        answers, clients_share = play()
        after = gpu_servers.cpu_used(server)
    used = {process: after[process] - before.get(process, 0) for process in after}
    seconds = max(a.read_at[-1] for a in answers) - min(a.asked_at for a in answers)
    tokens = sum(a.tokens for a in answers)
    first_ms = [1e3 * (a.read_at[0] - a.asked_at) for a in answers]
    between_ms = [1e3 * (a.read_at[-1] - a.read_at[0]) / (a.tokens - 1) for a in answers]
    pauses_ms = 1e3 * np.concatenate([np.diff(a.read_at) for a in answers])

    def percent(role: str) -> float:
        return 100 * max((s for (its, _), s in used.items() if its == role), default=0) / seconds

    roles = ("HTTP process", "detokenizer", "scheduler")
    return {
        _RATE: tokens / seconds,
        _FIRST: statistics.median(first_ms),
        _FIRST_99: float(np.percentile(first_ms, 99)),
        _BETWEEN: statistics.median(between_ms),
        _PAUSE_99: float(np.percentile(pauses_ms, 99)) if pauses_ms.size else 0,
        _CPU: 1e6 * sum(used.values()) / tokens,
        **{f"% of a core: busiest {role}": percent(role) for role in roles},
        _CLIENTS_CPU: 100 * clients_share,
        "events in an answer": statistics.mean(a.events for a in answers),
        _PROMPT: statistics.mean(a.prompt_tokens for a in answers),
    }


@contextlib.contextmanager
def _blaming(kind: Kind, server: Server) -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        raise SystemExit(f"{kind}: {error}\nIts log is {server.log_path}") from None


def _require_equal(what: str, values: Mapping[Kind, float]) -> None:
    """To within 2%, since two front ends may differ by a token in how they fill in a template."""
    if max(values.values()) > 1.02 * min(values.values()):
        listed = ", ".join(f"{kind} has {value:,.0f}" for kind, value in values.items())
        raise SystemExit(f"the servers would not do equal work: of {what}, {listed}")


def _rounds(
    options: argparse.Namespace, servers: dict[Kind, Server], clients: int
) -> Iterator[dict[Kind, Figures]]:
    """The first is for warming up. The order flips each round, so that drift favours no server."""
    for number in range(1 + options.rounds):
        scripts, turns = _scripts(options, clients, number), {}
        for kind, server in [*servers.items()][:: -1 if number % 2 else 1]:
            with _blaming(kind, server):
                turns[kind] = _turn(server, scripts, options.load_processes)
                gpu_servers.verify(kind, server)
        _require_equal(_PROMPT, {kind: turn[_PROMPT] for kind, turn in turns.items()})
        rates = ", ".join(f"{kind} {turns[kind][_RATE]:,.0f}" for kind in servers)
        name = f"round {number}" if number else "warm-up"
        print(f"[{clients} clients, {name}: {rates} {_RATE}]", file=sys.stderr)
        yield turns


def _print_figures(
    title: str, kinds: Sequence[Kind], rounds: Sequence[dict[Kind, Figures]]
) -> None:
    pairs = [(a, b) for a, b in itertools.product(kinds, kinds) if a.is_native and not b.is_native]
    rows = []
    for name in rounds[0][kinds[0]]:
        samples = {kind: [turns[kind][name] for turns in rounds] for kind in kinds}
        # A time is 0 if answers come in one read each.
        if name in _COMPARED and all(map(all, samples.values())):
            ordered = pairs if name == _RATE else [(theirs, ours) for ours, theirs in pairs]
            gains = [summary(ratios(samples[a], samples[b]), "x") for a, b in ordered]
            rows.append([name, *map(summary, samples.values()), *gains])
        else:
            medians = map(statistics.median, samples.values())
            rows.append([name, *map(figure, medians), *[""] * len(pairs)])
    print_table(title, ["", *map(str, kinds), *(f"{a} vs {b}" for a, b in pairs)], rows)
    if any(turn[_CLIENTS_CPU] > _BUSY_PERCENT for turns in rounds for turn in turns.values()):
        print("\nThe clients may have been the limit. Run this again with more --load-processes.")


def _compare(options: argparse.Namespace, servers: dict[Kind, Server]) -> None:
    caches = {}
    for kind, server in servers.items():
        with _blaming(kind, server):
            caches[kind] = gpu_servers.wait(kind, server)
    _require_equal("tokens of cache in the GPU's memory", caches)
    print(f"Each server's cache holds {min(caches.values()):,} tokens.", flush=True)

    for clients in options.clients:
        _, *rounds = _rounds(options, servers, clients)
        title = f"Streamed chats of {options.output_tokens} tokens, {clients:,} at a time"
        _print_figures(title, [*servers], rounds)


def _on_signal(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, handler)


def _interrupt(number: int, _: object) -> None:
    _on_signal(signal.SIG_IGN)
    raise SystemExit(128 + number)


@contextlib.contextmanager
def _servers(options: argparse.Namespace, logs: Path) -> Iterator[dict[Kind, Server]]:
    """A signal ends the block, but never cuts short the launching or the stopping of a server.

    Each has a session of its own, so it would run on and keep its share of the GPU.
    """
    held: list[int] = []
    _on_signal(lambda number, _: held.append(number))
    with contextlib.ExitStack() as stack:
        servers = {}
        for kind in dict.fromkeys(options.servers):
            server = gpu_servers.start(kind, options.model, logs / str(kind), _server_args(options))
            servers[kind] = stack.enter_context(server)
        stack.callback(_on_signal, signal.SIG_IGN)
        _on_signal(_interrupt)
        for number in held:
            signal.raise_signal(number)
        yield servers


def main(argv: Sequence[str]) -> None:
    options = _parse(argv)
    logs = options.logs or Path(tempfile.mkdtemp(prefix="tokenwire-bench-"))
    print(describe_machine())
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
        print(subprocess.run(query, capture_output=True, text=True, check=False).stdout, end="")
    print(options.model, *_server_args(options), flush=True)
    print(f"[the servers' logs are in {logs}]", file=sys.stderr)

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with _servers(options, logs) as servers:
        _compare(options, servers)
