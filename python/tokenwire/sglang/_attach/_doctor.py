"""`tokenwire doctor`: attaches to SGLang as a server's processes would, and reports."""

import dataclasses
import importlib
import importlib.metadata
import importlib.util
import json
import os

import _tokenwire_hook
from tokenwire import __version__, _settings
from tokenwire.sglang._attach import _parts, _rehearsal, _survey, _verify
from tokenwire.sglang._attach._entries import Part
from tokenwire.sglang._attach._install import install
from tokenwire.sglang._known_code import UnknownCodeError
from tokenwire.sglang._messages._curve import checked_folder

_EXIT_BROKEN, _EXIT_OFF = 1, 3
_WHY_OFF = {"pickle": "SGLang uses pickle; set SGLANG_USE_PICKLE_IPC=0", "off": "TOKENWIRE is off"}
NAMES = {_parts.POOL: "shared_memory", _parts.TIME_STATS: "time_stats"}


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
    """For each part, None if it would be native, or else why not."""
    not_tried: list[str] = dataclasses.field(default_factory=list)
    """What a server would do that cannot be tried on this machine."""

    def exit_status(self, *, strict: bool = False) -> int:
        if strict:
            return 0 if self.on and not any(self.fast_paths.values()) else _EXIT_OFF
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
        lines = (*rows.items(), *(("not tried", text) for text in self.not_tried))
        return "\n".join(f"{name:{width}}  {_printable(text)}" for name, text in lines)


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
    elif report.mode in _WHY_OFF:
        report.reason = _WHY_OFF[report.mode]
        install()  # keys and recording apply in these modes too
    else:
        install()
        survey = _survey.installed()
        report.not_tried = list(_rehearsal.rehearse(survey))
        report.on = True
        for part in filter(survey.has, (*_parts.MAIN, *_parts.MINOR)):
            report.fast_paths[NAMES.get(part, part.name)] = _why_not(survey, part)


def _why_not(survey: _survey.Survey, part: Part) -> str | None:
    """With SGLang's modules imported, this also sees a function that has been replaced in them."""
    if reason := survey.why_not(part):
        return reason
    try:
        for entry in survey.entries(part):
            if entry.unit:
                survey.check_code(entry.unit.name)
    except UnknownCodeError as error:
        return str(error)
    return None


def run(*, as_json: bool, strict: bool, verify: bool) -> tuple[str, int]:
    """The command's output, and its exit status."""
    if not verify:
        report = examine()
        return report.as_json() if as_json else report.as_text(), report.exit_status(strict=strict)
    try:
        verdicts = _verify.verify()
    except Exception as error:  # as in `examine`
        report = Report(error=str(error) or repr(error))
        return report.as_json() if as_json else f"broken: {report.error}", _EXIT_BROKEN
    is_off = any(part.refusal or (strict and part.unknown) for part in verdicts.parts)
    text = verdicts.as_json() if as_json else "\n".join(map(_printable, verdicts.lines()))
    return text, _EXIT_OFF if is_off else 0
