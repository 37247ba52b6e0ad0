"""Objects as data: the state that pickle would take of one, and the object again from that.

Only the class's own methods run. No function is ever named by a state.
"""

import copyreg
import enum
import operator
from collections.abc import Callable
from types import NoneType
from typing import Any, NamedTuple

from tokenwire._adapters._checks import only
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import qualified_name


class Adapter(NamedTuple):
    to_state: Callable[[Any], Any]
    from_state: Callable[[Any], Any]

    def checked(self, check: Callable[[Any], object]) -> "Adapter":
        """The same, except that `check` first sees each state, and may raise."""

        def from_state(state: Any) -> Any:
            check(state)
            return self.from_state(state)

        return Adapter(self.to_state, from_state)


def adapter_for(cls: type) -> Adapter:
    if issubclass(cls, enum.Enum):
        return Adapter(operator.attrgetter("_value_"), _member_finder(cls))
    if is_plain(cls):
        return Adapter(_plain_state, lambda state: new(cls, (), None, state))
    return Adapter(_reduced_state, lambda state: _from_reduced(cls, state))


def _member_finder(cls: type[enum.Enum]) -> Callable[[Any], Any]:
    """What calling `cls` does, without its two frames, which cost more than a short message."""

    class Members(dict[Any, Any]):
        def __missing__(self, value: object) -> object:
            return cls(value)

    if not all(type(member._value_) in (int, str) for member in cls):
        return cls
    return Members({member._value_: member for member in cls}).__getitem__


def _has_own_reduce(cls: Any) -> bool:
    return cls.__reduce_ex__ is not object.__reduce_ex__ or cls.__reduce__ is not object.__reduce__


def is_plain(cls: type) -> bool:
    """Whether an instance is all in its state, with nothing to pass to a constructor."""
    takes_arguments = hasattr(cls, "__getnewargs__") or hasattr(cls, "__getnewargs_ex__")
    return not (_has_own_reduce(cls) or takes_arguments or issubclass(cls, list | dict))


def _plain_state(obj: object) -> object:
    return obj.__reduce_ex__(2)[2]


def _reduced_state(obj: object) -> dict[str, Any]:
    cls, reduced = type(obj), obj.__reduce_ex__(4)
    if isinstance(reduced, str):
        reduced = (reduced, ())
    callee, args, state, appended, assigned, setter = reduced + (None,) * (6 - len(reduced))
    kwargs = None
    if callee is copyreg.__newobj__ and args[0] is cls:  # type: ignore[attr-defined]
        how, args = "new", args[1:]
    elif callee is copyreg.__newobj_ex__ and args[0] is cls:  # type: ignore[attr-defined]
        how, args, kwargs = "new", args[1], args[2]
    elif callee is cls and setter is None:
        how = "call"
    else:
        raise EncodeError(
            f"{qualified_name(cls)} is pickled by way of {getattr(callee, '__name__', callee)}, "
            "which a receiver will not call; give it a __getstate__, or use Codec.register"
        )
    parts = {
        "kwargs": kwargs,
        "state": state,
        "appended": appended and list(appended),
        "assigned": assigned and dict(assigned),
    }
    return {how: list(args)} | {key: part for key, part in parts.items() if part is not None}


def _from_reduced(cls: type, parts: dict[str, Any]) -> object:
    build, how = (call, "call") if "call" in only(parts, dict) else (new, "new")
    rest = map(parts.get, ("kwargs", "state", "appended", "assigned"))
    return build(cls, parts[how], *rest)


def new(cls: Any, args: Any, kwargs: Any, *contents: Any) -> object:
    _check_arguments(args, kwargs)
    return _fill(cls.__new__(cls, *args, **(kwargs or {})), *contents)


def call(cls: type, args: Any, kwargs: Any, *contents: Any) -> object:
    if not _has_own_reduce(cls):
        raise DecodeError(f"refused to call {qualified_name(cls)}: it is never rebuilt that way")
    _check_arguments(args, kwargs)
    return _fill(cls(*args), *contents)


def _check_arguments(args: Any, kwargs: Any) -> None:
    # A few bytes of range would have a container's constructor fill all memory.
    for arg in (*only(args, list, tuple), *(only(kwargs, dict, NoneType) or {}).values()):
        if type(arg) is range:
            raise DecodeError("a constructor cannot be given a range")


def _fill(obj: Any, state: Any = None, appended: Any = None, assigned: Any = None) -> object:
    cls = type(obj)  # whose methods, unlike the object's, no attribute from the sender can hide
    for item in only(appended, list, NoneType) or ():
        cls.append(obj, item)
    for key, value in (only(assigned, dict, NoneType) or {}).items():
        obj[key] = value
    if state is None:
        return obj
    if hasattr(cls, "__setstate__"):
        cls.__setstate__(obj, state)
        return obj

    attributes, slots = state if type(state) is tuple else (state, None)
    for name, value in _named(attributes).items():
        obj.__dict__[name] = value
    for name, value in _named(slots).items():
        if name in ("__class__", "__dict__"):
            raise DecodeError(f"refused to set an object's {name}")
        object.__setattr__(obj, name, value)
    return obj


def _named(values: Any) -> dict[str, Any]:
    if not isinstance(values, dict | None):
        raise DecodeError(f"an object's attributes cannot be a {type(values).__name__}")
    return values or {}
