"""Exceptions: their class, arguments, attributes and cause, with the traceback as a note.

No constructor runs. Pickle calls it with `args`, which fails or garbles the message for any class
that passes its base something other than what it was given.
"""

import inspect
import sys
import traceback
import types
from functools import partial
from typing import Any

from tokenwire._adapters import _objects, _remote_errors
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._objects import PICKLING, REDUCING, Adapter, overrides
from tokenwire._errors import DecodeError, RemoteError
from tokenwire._names import qualified_name

_USUAL_PACKAGES = sys.stdlib_module_names | {"tokenwire", "torch", "numpy", "zmq", "msgspec"}
# The object that lacked an attribute may be anything, and a group's are its constructor's.
_LEFT_OUT = ("AttributeError.obj", "BaseExceptionGroup.")
_HEADING = "Traceback at the sender (most recent call last):\n"


def is_usual(cls: type) -> bool:
    """Whether `cls` is an exception that needs no listing."""
    is_known = cls.__module__.partition(".")[0] in _USUAL_PACKAGES
    return issubclass(cls, BaseException) and is_known and not hasattr(cls, "__del__")


def adapter_for(cls: type, is_trusted: bool, limits: Limits) -> Adapter:
    """The methods with which a class pickles itself run only if it `is_trusted`."""
    by_own_methods = _objects.adapter_for(cls)
    has_own = is_trusted and not is_usual(cls) and overrides(cls, PICKLING)
    contents = by_own_methods.to_state if has_own else partial(_contents, _members(cls))
    is_group = _is_group(cls)

    def to_state(error: BaseException) -> dict[str, Any]:
        return {
            **_remote_errors.summary(limits, error, is_group),
            **contents(error),
            **_history(error),
        }

    def from_state(state: Any) -> BaseException:
        if "args" in only(state, dict):
            error = _build(cls, state)
        elif is_trusted:
            error = by_own_methods.from_state(state)
            _check_unicode_error(error)
        elif "call" in state:  # as the C library writes down a pickle
            error = from_pickle(cls, tuple(only(state["call"], list, tuple)), state.get("state"))
        else:
            raise DecodeError(f"refused to call {qualified_name(cls)}, which is not listed")
        if "cause" in state:
            error.__cause__ = state["cause"]
        if "traceback" in state:
            notes = only(vars(error).get("__notes__", []), list)
            vars(error)["__notes__"] = [*notes, only(state["traceback"], str)]
        return error

    return Adapter(to_state, from_state)


def _history(error: BaseException) -> dict[str, Any]:
    history: dict[str, Any] = {}
    if error.__cause__ is not None and error.__cause__ is not error:
        history["cause"] = error.__cause__
    if error.__traceback__ is not None:
        lines = [_HEADING, *traceback.format_tb(error.__traceback__)]
        if error.__context__ is not None and not error.__suppress_context__:
            lines += ["It was raised while handling:\n"]
            lines += traceback.format_exception(error.__context__)
        history["traceback"] = "".join(lines).rstrip()
    return history


def _members(cls: type) -> dict[str, Any]:
    """What its objects hold outside their `__dict__`, such as an OSError's `filename`."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
        and base is not BaseException
        and not member.__qualname__.startswith(_LEFT_OUT)
    }


def _is_group(cls: type) -> bool:
    return "builtins.BaseExceptionGroup" in map(qualified_name, cls.__mro__)


def _contents(members: dict[str, Any], error: Any) -> dict[str, Any]:
    held = {name: getattr(error, name) for name in members if hasattr(error, name)}
    # An unset member of a built-in class reads as None, but does not print as None would.
    for name, member in members.items():
        if member.__objclass__.__module__ == "builtins" and held.get(name) is None:
            held.pop(name, None)
    _check_unicode_error(error)
    state = {"args": list(error.args), "attributes": vars(error), "members": held}
    if _is_group(type(error)):
        state["group"] = [error.message, error.exceptions]
    return state


def _build(cls: Any, state: dict[str, Any]) -> BaseException:
    base = cls
    while inspect.isfunction(base.__new__):
        base = base.__base__
    message, errors = only(state["group"], list) if _is_group(cls) else ("", ())
    error: BaseException = base.__new__(cls, *((message, only(errors, tuple)) if errors else ()))
    BaseException.args.__set__(error, only(state["args"], list))  # type: ignore[attr-defined]
    vars(error).update(only(state["attributes"], dict))
    if held := only(state["members"], dict):
        members = _members(cls)
        for name, value in held.items():
            members[name].__set__(error, value)
    _check_unicode_error(error)
    return error


def _check_unicode_error(error: Any) -> None:
    """Before 3.13, printing one reads `object[start]` with no check."""
    if isinstance(error, UnicodeDecodeError | UnicodeEncodeError | UnicodeTranslateError):
        only(error.object, bytes if isinstance(error, UnicodeDecodeError) else str)
        if error.start < 0:
            raise DecodeError("a Unicode error cannot start before its text")


def from_pickle(cls: type, args: Any, attributes: Any) -> BaseException:
    """For a class that is not listed, and so may run no constructor but ours or a built-in one."""
    has_own = cls is not RemoteError and overrides(cls, ("__init__", *REDUCING))
    if has_own or _is_group(cls):
        raise DecodeError(f"refused a pickle that calls {qualified_name(cls)}, which is not listed")
    error: BaseException = cls(*only(args, tuple))
    members = _members(cls)
    for name, value in only(attributes or {}, dict).items():
        if name in members:
            members[name].__set__(error, value)
        else:
            vars(error)[name] = value
    _check_unicode_error(error)
    return error
