"""The line in a server's log that says which parts are native, and why any other is not.

The manifest's checks and the settings rule some parts out beforehand. The rest is decided by the
server's processes as they start, and each writes its decision in its counters' record. The process
that launches them reads those records, and logs the line.
"""

import importlib
import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any, cast

from tokenwire import __version__, _settings, _stats
from tokenwire._stats import NATIVE, NOT_NEEDED, ProcessStats
from tokenwire.sglang._attach import _parts, _releases
from tokenwire.sglang._attach._entries import Forecast, Part

logger = logging.getLogger("tokenwire")

States = dict[Part, str]
"""NATIVE, NOT_NEEDED, _UNDECIDED or the reason, for each part."""

_PATIENCE_S = 60  # for the processes that are still starting when the schedulers are ready
_POLL_S = 0.2
_UNDECIDED = "still starting"
# The processes that decide on a part. A server that has none of them has no use for the part.
_DECIDED_BY = {
    "data_parallel_controller": _parts.ROUTERS,
    "detokenizer_router": _parts.ROUTERS,
    "detokenizer": _parts.DETOKENIZER,
}
_OTHER_MODES = {
    "compat": "only the codec is native; the other parts need TOKENWIRE=native",
    "off": "nothing is native, since TOKENWIRE is off",
    "pickle": "nothing is native without SGLANG_USE_PICKLE_IPC=0",
}


def launch_subprocesses(
    forecast: Forecast, stock: Any, cls: type, server_args: Any, *args: Any, **kwargs: Any
) -> Any:
    """Stands in for the method of `Engine` that starts a server's processes."""
    outcome: Future[Sequence[Any]] = Future()
    threading.Thread(target=_announce, args=(forecast, outcome, server_args), daemon=True).start()
    try:
        outcome.set_result(stock(cls, server_args, *args, **kwargs))
    except BaseException as error:
        outcome.set_exception(error)
        raise
    return outcome.result()


def forecast_line(forecast: Forecast) -> str:
    """The line as far as it can be told before any process has decided."""
    return _line({part: forecast(part) or "native if needed" for part in _parts_of_mode()})


def _announce(forecast: Forecast, launch: "Future[Sequence[Any]]", server_args: Any) -> None:
    is_first_node = not getattr(server_args, "node_rank", 0)
    # The launch of any other node lasts as long as the server.
    while not wait([launch], None if is_first_node else 1).done:
        if any(record and record.name.startswith("scheduler") for record in _records().values()):
            break
    if launch.done() and launch.exception():
        return
    launched = launch.result() if launch.done() and is_first_node else ()
    deadline = time.monotonic() + _PATIENCE_S
    while _UNDECIDED in (states := _states(forecast, launched, server_args)).values():
        if time.monotonic() >= deadline:
            break
        time.sleep(_POLL_S)

    logger.info("%s", _line(states))
    for part, state in states.items():
        is_news = part in _parts.MAIN or state not in (NATIVE, NOT_NEEDED)
        # No alert should fire for a part that this release of SGLang cannot have.
        if state != _UNDECIDED and is_news and _releases.parse(part.since) <= _releases.installed():
            _stats.report(cast(_stats.Part, part.name), None if state == NATIVE else state)
    _stats.publish()


def _records() -> dict[int, ProcessStats | None]:
    """The records of this process and its descendants. A process that has just begun has none."""
    psutil = importlib.import_module("psutil")  # which SGLang depends on
    pids = [child.pid for child in psutil.Process().children(recursive=True)]
    return {os.getpid(): _stats.own()} | {pid: _stats.of_process(pid) for pid in pids}


def _parts_of_mode() -> list[Part]:
    return [part for part in (*_parts.MAIN, *_parts.MINOR) if _settings.mode() in part.modes]


def _has_rust_front_end() -> bool:
    setting = getattr(
        importlib.import_module("sglang.srt.environ").envs, "SGLANG_RUST_SERVER", None
    )
    return setting is not None and bool(setting.get())


def _unneeded(server_args: Any) -> set[Part]:
    """The parts that the server's options leave with nothing to do."""
    parts = set()
    if getattr(server_args, "tp_size", 1) * getattr(server_args, "pp_size", 1) == 1:
        parts.add(_parts.RANKS)
    if getattr(server_args, "skip_tokenizer_init", False):
        parts.add(_parts.DETOKENIZER)
    if not any(getattr(server_args, o, None) for o in ("reasoning_parser", "tool_call_parser")):
        parts.add(_parts.PARSERS)
    if "sglang.srt.entrypoints.http_server" not in sys.modules or _parts.DETOKENIZER in parts:
        parts |= {_parts.STREAMS, _parts.PARSERS}  # no text is streamed over HTTP
    if _has_rust_front_end():  # it runs inside a scheduler, which leaves us the ranks and the rows
        parts |= {_parts.LINK, _parts.POOL, _parts.ROUTERS, _parts.DETOKENIZER}
        parts |= {_parts.STREAMS, _parts.PARSERS}
    return parts


def _states(forecast: Forecast, launched: Sequence[Any], server_args: Any) -> States:
    """`launched` is what SGLang's launch has returned, if it has."""
    by_pid = _records()
    records = list(filter(None, by_pid.values()))
    deciders = [(_DECIDED_BY[r.name], r) for r in records if r.name in _DECIDED_BY and launched]
    if any(type(item).__name__ == "MultiTokenizerRouter" for item in launched):
        deciders.append((_parts.ROUTERS, records[0]))
    children = [pid for item in launched for pid in getattr(item, "all_child_pids", ())]
    if _settings.mode() == "native" and any(by_pid.get(pid, True) is None for pid in children):
        return dict.fromkeys(_parts_of_mode(), _UNDECIDED)

    def state_of(part: Part) -> str:
        name = cast(_stats.Part, part.name)
        said = [state for record in records if (state := record.parts.get(name))]
        said += [record.parts.get(name, _UNDECIDED) for its, record in deciders if its is part]
        is_idle = set(said) == {NOT_NEEDED} or (part in _DECIDED_BY.values() and not said)
        if is_idle or part in _unneeded(server_args):
            return NOT_NEEDED
        if part is _parts.STREAMS and getattr(server_args, "enable_http2", False):
            return "--enable-http2 is on"
        return forecast(part) or next((s for s in said if s not in (NATIVE, NOT_NEEDED)), NATIVE)

    return {part: state_of(part) for part in _parts_of_mode()}


def _line(states: States) -> str:
    mode = _settings.mode()
    phrases = [] if mode == "native" else [_OTHER_MODES[mode]]
    for part, state in states.items():
        if not state.startswith((NATIVE, NOT_NEEDED, _UNDECIDED)):
            phrases.append(f"{part.name} not native ({state})")
        elif part in _parts.MAIN:
            phrases.append(f"{part.name} {state}")
    if mode == "native" and _has_rust_front_end():
        phrases.append("SGLang's Rust front end carries the requests and their answers")
    if folder := _settings.record_folder():
        phrases.append(f"recording to {folder}")
    return f"tokenwire {__version__}, mode {mode}: {'; '.join(phrases)}"
