"""Turning the plugin on and off: makes the changes of each part that passes its checks."""

import contextlib
import functools
import gc
import importlib
import logging
import operator
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType

import _tokenwire_hook
from tokenwire import _settings, _stats
from tokenwire.sglang._attach import _launch, _parts, _survey
from tokenwire.sglang._attach._changes import AttachError
from tokenwire.sglang._attach._entries import ON, Attachment, Entry, Part, Site
from tokenwire.sglang._attach._manifest import MANIFEST, PARTS
from tokenwire.sglang._known_code import UnknownCodeError
from tokenwire.sglang._monitoring import _metrics

logger = logging.getLogger("tokenwire")

_REMEDIES = {
    _parts.KEYS: "Its TCP sockets would not be protected by TOKENWIRE_CURVE.",
    _parts.RECORDING: "Unset TOKENWIRE_RECORD.",
    _parts.MODE: "Unset SGLANG_USE_PICKLE_IPC.",
}
_USUAL_REMEDY = "Set TOKENWIRE=off to use SGLang's own msgpack transport."

_lock = threading.RLock()
_attachment: Attachment | None = None
_installed_for: dict[str, str] | None = None  # the settings that the changes were made under


def _current_settings() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("TOKENWIRE") or name == "SGLANG_USE_PICKLE_IPC"
    }


def install() -> str:
    """Put SGLang on the transport that the environment now selects, and return the mode's name.

    The start-up hook calls this in every process. By hand it is safe to repeat, and to call before
    or after SGLang is imported. It raises ValueError if a setting is invalid, and RuntimeError if
    this release of SGLang fails a check of a part that nothing else can do.
    """
    global _installed_for
    mode = _settings.mode()
    is_active = bool(mode in ON or _settings.record_folder() or _settings.key_folder())
    if not is_active and _tokenwire_hook.IO_STRUCT not in sys.modules:
        return mode
    io_struct = importlib.import_module(_tokenwire_hook.IO_STRUCT)  # which may call this again

    with _lock:
        if _installed_for != _current_settings():
            _detach()
            if mode == "pickle":  # SGLang read the variable once, when it was imported
                vars(io_struct)["_USE_PICKLE_IPC"] = True
            try:
                if is_active or mode == "off":
                    _attach(io_struct, mode)
            except BaseException:
                _detach()
                raise
            _installed_for = _current_settings()
    return mode


def _detach() -> None:
    global _attachment, _installed_for
    if _attachment:
        _attachment.patches.undo()
    _stats.stop()
    _attachment = _installed_for = None


def _attach(io_struct: ModuleType, mode: _settings.Mode) -> None:
    global _attachment
    _check_hook(mode)
    survey = _survey.installed()
    with _collector_paused():
        parts = [part for part in PARTS if _passes(survey, part)]
    if mode in ON:
        _stats.start(mode, _settings.stats_folder())
        _stats.observe(_metrics.export)

    _attachment = Attachment(io_struct, survey.check_code, survey.why_not)
    entries = {entry for part in parts for entry in survey.entries(part) if entry.change}
    for entry in filter(entries.__contains__, MANIFEST):
        change = functools.partial(_change, _attachment, entry)
        _attachment.patches.when_imported(survey.module_of(entry), change)
    if _parts.LOG_LINE not in parts:
        logger.warning("%s", _launch.forecast_line(survey.why_not))
    survey.source.forget()


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Syntax trees have no cycles, and collecting as they grow would take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_hook(mode: _settings.Mode) -> None:
    remedy = "install the package into the environment's site-packages"
    if _tokenwire_hook.started:
        return
    if _settings.key_folder():
        raise AttachError(
            "TOKENWIRE_CURVE: tokenwire.pth did not run, so processes that SGLang starts would not "
            f"be protected; {remedy}"
        )
    if mode in ON:
        text = "tokenwire.pth did not run, so processes that SGLang starts will not use tokenwire"
        logger.warning("%s; %s", text, remedy)


def _passes(survey: _survey.Survey, part: Part) -> bool:
    """Raises for a part that is wanted and fails a check, if nothing else can do its job."""
    if part.otherwise:
        return any(entry.change for entry in survey.entries(part)) and not survey.why_not(part)
    if _settings.mode() not in part.modes or part.ruled_out():
        return False
    problem = next(survey.problems(part), None)
    try:
        for unit in {entry.unit for entry in survey.entries(part) if entry.unit and not problem}:
            survey.check_code(unit.name)
    except UnknownCodeError as error:
        problem = str(error)
    if problem:
        raise _refusal(part, problem)
    return True


def _refusal(part: Part, problem: str) -> AttachError:
    remedy = _REMEDIES.get(part, _USUAL_REMEDY)
    return AttachError(f"tokenwire cannot run this release of SGLang: {problem}. {remedy}")


def _change(attachment: Attachment, entry: Entry, module: ModuleType) -> None:
    """The checks have seen the target in its file. It can still be something else at run time."""
    assert entry.change
    cls, _, name = entry.name.rpartition(".")
    try:
        entry.change(Site(operator.attrgetter(cls)(module) if cls else module, name, attachment))
    except (AttributeError, LookupError, TypeError) as error:
        problem = f"{entry.name} is not what its source says ({type(error).__name__}: {error})"
        raise _refusal(entry.part, problem) from None
