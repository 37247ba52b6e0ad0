"""`tokenwire doctor`: starts the plugin as a server's process would, and reports."""

import dataclasses
import importlib
import importlib.metadata
import importlib.util
import json
import os

import _tokenwire_hook
from tokenwire import __version__, _settings
from tokenwire._adapters import _objects
from tokenwire.sglang._attach import _status
from tokenwire.sglang._messages._curve import checked_folder

_TIME_STATS = "sglang.srt.observability.req_time_stats"
_EXIT_BROKEN, _EXIT_OFF = 1, 3


@dataclasses.dataclass
class Report:
    """The fields are the JSON, which docs/command.md promises."""

    tokenwire: str = __version__
    sglang: str | None = None
    mode: str | None = None
    on: bool = False
    reason: str | None = None
    """Why it would be off."""
    error: str | None = None
    """Why a server would not start, or would not have tokenwire in every process."""
    recording: str | None = None
    curve: str | None = None
    """The key folder."""
    fast_paths: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """For each, None if it applies, or else why not."""

    def exit_status(self) -> int:
        return _EXIT_BROKEN if self.error else 0 if self.on else _EXIT_OFF

    def as_json(self) -> str:
        paths = {name: {"on": not why, "reason": why} for name, why in self.fast_paths.items()}
        return json.dumps(dataclasses.asdict(self) | {"fast_paths": paths})

    def as_text(self) -> str:
        rows = {
            "tokenwire": self.tokenwire,
            "SGLang": self.sglang or "not installed",
            "mode": self.mode or "unknown",
            "status": f"broken: {self.error}" if self.error else _on_unless(self.reason),
            "recording": self.recording or "off",
            "curve": self.curve or "off",
            **{name: _on_unless(why) for name, why in self.fast_paths.items()},
        }
        width = max(map(len, rows))
        return "\n".join(f"{name:{width}}  {_printable(text)}" for name, text in rows.items())


def _on_unless(reason: str | None) -> str:
    return f"off: {reason}" if reason else "on"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def examine() -> Report:
    report = Report()
    try:
        _examine(report)
    except Exception as error:  # importing SGLang can fail in any way, which is the diagnosis
        report.on, report.error = False, str(error) or repr(error)
    return report


def _examine(report: Report) -> None:
    if importlib.util.find_spec("sglang") is not None:
        report.sglang = importlib.metadata.version("sglang")
    report.mode = _settings.mode()
    report.recording = _settings.record_folder() or None
    if _settings.key_folder():
        report.curve = os.fsdecode(checked_folder())
    if report.sglang is None:
        report.reason = "this Python has no SGLang"
    elif not _tokenwire_hook.started and (report.curve or report.mode in ("native", "compat")):
        report.error = "tokenwire.pth did not run; install the package into site-packages"
    elif report.mode == "pickle":
        report.reason = "SGLang uses pickle; set SGLANG_USE_PICKLE_IPC=0"
    elif report.mode == "off":
        report.reason = "TOKENWIRE is off"
    else:
        io_struct = importlib.import_module(_tokenwire_hook.IO_STRUCT)  # which installs the plugin
        report.on = True
        parts = _status.forecast(io_struct._tokenwire)
        report.fast_paths = {
            "time_stats": _why_slow_time_stats(),
            "link": parts["link"],
            "shared_memory": parts["pool"],
            "routers": parts["routers"],
            "detokenizer": parts["detokenizer"],
        }


def _why_slow_time_stats() -> str | None:
    from tokenwire.sglang._messages._time_stats import fast_adapter

    module = importlib.import_module(_TIME_STATS)
    slow = [
        name
        for name in ("APIServerReqTimeStats", "SchedulerReqTimeStats")
        if (cls := getattr(module, name, None)) is None
        or fast_adapter(cls, _objects.adapter_for(cls)) is None
    ]
    return f"this release has changed {' and '.join(slow)}" if slow else None
