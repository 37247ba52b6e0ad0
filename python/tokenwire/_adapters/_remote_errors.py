"""The `RemoteError` that takes the place of an exception which cannot travel whole.

Either side may find that it cannot. A sender still has the exception, and describes it. A receiver
has only a name and a state, so each state opens with the exception's text.

The sender's part runs inside a program's error handler, where it must not fail.
"""

import contextlib
import sys
import traceback
from typing import Any

from tokenwire._adapters._checks import Limits, only
from tokenwire._errors import RemoteError
from tokenwire._names import qualified_name

_TEXT = "str()"  # as in python/ext/codec/decode_exception.c
_LONGEST_TEXT = 32 * 1024
_LONGEST_REASON = 1024


def summary(limits: Limits, error: BaseException, is_group: bool) -> dict[str, str]:
    """The first items of a state. A group's own text and traceback say nothing of its members."""
    return {_TEXT: _text(limits, error)} | ({"report": _report(limits, error)} if is_group else {})


def for_exception(limits: Limits, error: BaseException, reason: BaseException) -> RemoteError:
    """At the sender. It holds only text, so the causes of `error` are in its traceback."""
    if type(error) is RemoteError:
        name, text = _shortened(f"{error.class_name}", _room(limits)), f"{error.text}"
    else:
        name, text = qualified_name(type(error)), _text(limits, error)
    remote = RemoteError(name, _shortened(text, _room(limits)), _report(limits, error))
    return _with_notes(remote, [], "The sender could not send it whole", reason)


def from_state(name: str, state: dict[str, Any], reason: BaseException) -> RemoteError:
    """At the receiver. `state` lacks the parts that could not be read."""
    report = only(state.get("report", state.get("traceback", "")), str)
    remote = RemoteError(name, only(state.get(_TEXT), str), report)
    notes = only(state.get("attributes", {}), dict).get("__notes__")
    if "cause" in state:
        remote.__cause__ = state["cause"]
    earlier = notes if type(notes) is list else []
    return _with_notes(remote, earlier, "The receiver could not rebuild it", reason)


def _with_notes(
    remote: RemoteError, earlier: list[Any], verdict: str, reason: BaseException
) -> RemoteError:
    why = f"{verdict}: {_shortened(str(reason), _LONGEST_REASON)}"
    vars(remote)["__notes__"] = [*earlier, *([remote.traceback] if remote.traceback else []), why]
    return remote


def _text(limits: Limits, error: BaseException) -> str:
    try:
        text = str.__str__(str(error))  # __str__ may return an object of a subclass
    except Exception:
        return "<exception str() failed>"
    return _shortened(text, _room(limits))


def _report(limits: Limits, error: BaseException) -> str:
    """What Python prints for it, or as much of that as a broken class permits."""
    lines = []
    try:
        lines = traceback.format_exception(error)
        if sys.version_info < (3, 11):  # which prints no notes
            lines += [f"{note}\n" for note in vars(error).get("__notes__", ())]
    except Exception:
        with contextlib.suppress(Exception):
            lines = traceback.format_tb(error.__traceback__)
    return _shortened("".join(["At the sender:\n", *lines]).rstrip(), _room(limits))


def _room(limits: Limits) -> int:
    """In characters, of up to 4 bytes. A few such texts must leave most of a frame free."""
    return min(_LONGEST_TEXT, limits.buffer // 32)


def _shortened(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    kept = max(room - len(" ... "), 0) // 2
    return f"{text[:kept]} ... {text[len(text) - kept :]}"
