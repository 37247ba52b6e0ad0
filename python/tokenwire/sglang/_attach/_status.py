"""Which parts of a server are native: the line in its log at start-up, and the doctor's forecast.

Both start from what the settings and this machine rule out. The rest a server's processes decide
as they start, and say in their counters' records; the doctor makes the same checks of the code.
"""

import functools
import importlib
import inspect
import logging
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from types import ModuleType
from typing import Any, get_args

from tokenwire import __version__, _pool, _settings, _stats
from tokenwire._stats import NATIVE, Part, ProcessStats
from tokenwire._transport._links import why_no_link
from tokenwire.sglang._detokenizer import _loop
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._routers import _router_rules as rules

logger = logging.getLogger("tokenwire")

_PATIENCE_S = 60  # for the processes that are still starting when the schedulers are ready
_POLL_S = 0.2
_UNDECIDED = "still starting"
_DECIDED_BY: dict[str, Part] = {  # by the name of the process
    "data_parallel_controller": "routers",
    "detokenizer_router": "routers",
    "detokenizer": "detokenizer",
}
_OTHER_MODES = {
    "compat": "only the codec is native; link, pool, routers and detokenizer need TOKENWIRE=native",
    "off": "nothing is native, since TOKENWIRE is off",
    "pickle": "nothing is native without SGLANG_USE_PICKLE_IPC=0",
}


def ruled_out() -> dict[Part, str | None]:
    """For each part, why no server here would have it, or None if one may."""
    if _settings.mode() != "native":
        return dict.fromkeys(get_args(Part), "only native mode has it")

    def why_off(is_on: bool, name: str) -> str | None:
        if is_on:
            return None
        return "TOKENWIRE_RECORD is set" if _settings.record_folder() else f"{name} is 0"

    no_link = why_off(_settings.server_uses_link(), "TOKENWIRE_LINK") or why_no_link()
    return {
        "link": no_link,
        "pool": _pool.why_no_pool() or (no_link and "it needs the link"),
        "routers": why_off(_settings.native_routers(), "TOKENWIRE_ROUTERS"),
        "detokenizer": why_off(_settings.native_detokenizer(), "TOKENWIRE_DETOKENIZER"),
    }


def forecast(transport: Transport) -> dict[Part, str | None]:
    """The same, and what this release's code rules out. It imports much of SGLang."""
    reasons = ruled_out()
    reasons["routers"] = reasons["routers"] or _why_unknown_routers(transport)
    reasons["detokenizer"] = reasons["detokenizer"] or _loop.why_unknown(transport)
    return reasons


def _why_unknown_routers(transport: Transport) -> str | None:
    messages = transport.callbacks.catalog.messages()
    for known in (
        rules.DATA_PARALLEL,
        rules.TOKENIZERS,
        rules.DETOKENIZERS,
        rules.DETOKENIZER_SPLIT,
    ):
        cls = getattr(importlib.import_module(known.module), known.cls, None)
        reason = rules.why_unknown(known, cls, messages) if cls else "this release lacks it"
        if reason:
            return f"{known.cls}: {reason}"
    return None


# The line in the log


def _records() -> dict[int, ProcessStats | None]:
    """Of this process and its descendants."""
    psutil = importlib.import_module("psutil")  # which SGLang depends on
    pids = [child.pid for child in psutil.Process().children(recursive=True)]
    return {os.getpid(): _stats.own()} | {pid: _stats.of_process(pid) for pid in pids}


def _states(launched: Sequence[Any]) -> dict[Part, str]:
    """NATIVE, _UNDECIDED or a reason, for each part that the server has a use for.

    `launched` is what SGLang's launch has returned, if it has.
    """
    by_pid = _records()
    records = list(filter(None, by_pid.values()))
    owed = [(_DECIDED_BY[r.name], r) for r in records if r.name in _DECIDED_BY and launched]
    if any(type(item).__name__ == "MultiTokenizerRouter" for item in launched):
        owed.append(("routers", records[0]))
    children = [pid for item in launched for pid in getattr(item, "all_child_pids", ())]
    if _settings.mode() == "native" and any(by_pid.get(pid, True) is None for pid in children):
        return dict.fromkeys(get_args(Part), _UNDECIDED)

    states: dict[Part, str] = {}
    for part, reason in ruled_out().items():
        said = [state for record in records if (state := record.parts.get(part))]
        said += [record.parts.get(part, _UNDECIDED) for its, record in owed if its == part]
        if part not in _DECIDED_BY.values():
            said.append(NATIVE)  # unless a process has fallen back
        if said:
            states[part] = reason or next((state for state in said if state != NATIVE), NATIVE)
    return states


def _line(states: dict[Part, str]) -> str:
    def phrase(part: Part) -> str:
        state = states.get(part, "not needed")
        is_reason = state not in (NATIVE, _UNDECIDED, "not needed")
        return f"{part} not native ({state})" if is_reason else f"{part} {state}"

    mode = _settings.mode()
    phrases = list(map(phrase, ruled_out())) if mode == "native" else [_OTHER_MODES[mode]]
    if folder := _settings.record_folder():
        phrases.append(f"recording to {folder}")
    return f"tokenwire {__version__}, mode {mode}: {'; '.join(phrases)}"


def _announce(launch: "Future[Sequence[Any]]", is_first_node: bool) -> None:
    # The launch of any other node lasts as long as the server.
    while not wait([launch], None if is_first_node else 1).done:
        if any(record and record.name.startswith("scheduler") for record in _records().values()):
            break
    if launch.done() and launch.exception():
        return
    launched = launch.result() if launch.done() and is_first_node else ()
    deadline = time.monotonic() + _PATIENCE_S
    while _UNDECIDED in (states := _states(launched)).values() and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    logger.info("%s", _line(states))
    for part, state in states.items():
        if state != _UNDECIDED:
            _stats.report(part, None if state == NATIVE else state)
    _stats.publish()


def announce_at_launch(patches: Patches) -> None:
    def patch(module: ModuleType) -> None:
        engine = getattr(module, "Engine", None)
        method = inspect.getattr_static(engine, "_launch_subprocesses", None)
        if not isinstance(method, classmethod):
            return
        stock = method.__func__

        @functools.wraps(stock)
        def launch(cls: type, server_args: Any, *args: Any, **kwargs: Any) -> Any:
            outcome: Future[Sequence[Any]] = Future()
            arguments = outcome, not getattr(server_args, "node_rank", 0)
            threading.Thread(target=_announce, args=arguments, daemon=True).start()
            try:
                outcome.set_result(stock(cls, server_args, *args, **kwargs))
            except BaseException as error:
                outcome.set_exception(error)
                raise
            return outcome.result()

        patches.set(engine, "_launch_subprocesses", classmethod(launch))

    patches.when_imported("sglang.srt.entrypoints.engine", patch)
