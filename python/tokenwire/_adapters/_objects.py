"""Objects as data: the state that pickle would take of one, and the object again from that.

Only the class's own methods run. No function is ever named by a state.
"""

import copy
import copyreg
import enum
import operator
from collections import deque
from collections.abc import Callable
from types import NoneType
from typing import Any, NamedTuple

import msgspec

from tokenwire import _core
from tokenwire._adapters._checks import only, small
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import qualified_name

REDUCING = ("__reduce_ex__", "__reduce__")
PICKLING = (*REDUCING, "__getstate__", "__setstate__")
# What a Struct's inherited __reduce__ names, if its fields are keyword-only.
_CALL_BY_KEYWORDS = msgspec.defstruct("Sample", ["a"], kw_only=True)(a=0).__reduce__()[0]
_CONTAINERS = (list, tuple, deque, set, frozenset, dict)


class Adapter(NamedTuple):
    to_state: Callable[[Any], Any]
    from_state: Callable[[Any], Any]

    def checked(self, check: Callable[[Any], object]) -> "Adapter":
        """The same, except that `check` sees each state on both sides, and may raise."""

        def to_state(obj: Any) -> Any:
            state = self.to_state(obj)
            check(state)
            return state

        def from_state(state: Any) -> Any:
            check(state)
            return self.from_state(state)

        return Adapter(to_state, from_state)


def adapter_for(cls: type) -> Adapter:
    if is_plain(cls):
        return Adapter(_plain_state, lambda state: new(cls, (), None, state))
    return Adapter(_reduced_state, lambda state: _from_reduced(cls, state))


def enum_adapter(cls: type[enum.Enum], find: Callable[[Any], Any]) -> Adapter:
    """Where it can, this spares `find` and its frames, which cost more than a short message."""

    class Members(dict[Any, Any]):
        def __missing__(self, value: object) -> object:
            return find(value)

    if not all(type(member._value_) in (int, str) for member in cls):
        return Adapter(_comparable_value, find)
    members = Members({member._value_: member for member in cls})
    return Adapter(operator.attrgetter("_value_"), members.__getitem__)


def _comparable_value(member: enum.Enum) -> object:
    if copy.deepcopy(member._value_) != member._value_:
        raise EncodeError(f"{member!r} cannot be found by its value, which equals no copy")
    return member._value_


def existing_member(cls: Any, value: object) -> object:
    """What calling the enum `cls` gives, without running any method of its own."""
    for member in cls.__members__.values():
        if type(member._value_) is type(value) and member._value_ == value:
            return member
    if issubclass(cls, enum.Flag) and cls._missing_.__module__ == "enum":
        return cls._missing_(small(value))
    raise DecodeError(f"{qualified_name(cls)} has no such member")


def _has_own_reduce(cls: Any) -> bool:
    return cls.__reduce_ex__ is not object.__reduce_ex__ or cls.__reduce__ is not object.__reduce__


def is_plain(cls: type) -> bool:
    """Whether an instance is all in its state, with nothing to pass to a constructor."""
    takes_arguments = hasattr(cls, "__getnewargs__") or hasattr(cls, "__getnewargs_ex__")
    return not (_has_own_reduce(cls) or takes_arguments or issubclass(cls, list | dict))


def overrides(cls: type, methods: tuple[str, ...], *packages: str) -> bool:
    """Whether one of `methods` comes from a base that is neither built in nor of `packages`."""
    owners = (base for base in cls.__mro__ if not vars(base).keys().isdisjoint(methods))
    return any(base.__module__.partition(".")[0] not in ("builtins", *packages) for base in owners)


def _plain_state(obj: object) -> object:
    return _settable(type(obj), obj.__reduce_ex__(2)[2])


def _settable(cls: type, state: Any) -> Any:
    if type(state) is not dict and not hasattr(cls, "__setstate__"):
        _attributes_and_slots(state)
    return state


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
    elif callee is _CALL_BY_KEYWORDS and args[0] is cls:
        how, args, kwargs = "call", [], args[1]
    else:
        raise EncodeError(
            f"{qualified_name(cls)} is pickled by way of {getattr(callee, '__name__', callee)}, "
            "which a receiver will not call; give it a __getstate__, or use Codec.register"
        )
    _check_arguments(cls, args, kwargs)
    parts = {
        "kwargs": kwargs,
        "state": _settable(cls, state),
        "appended": appended and list(appended),
        "assigned": assigned and dict(assigned),
    }
    return {how: list(args)} | {key: part for key, part in parts.items() if part is not None}


def _from_reduced(cls: type, parts: dict[str, Any]) -> object:
    build, how = (call, "call") if "call" in only(parts, dict) else (new, "new")
    rest = map(parts.get, ("kwargs", "state", "appended", "assigned"))
    return build(cls, parts[how], *rest)


def new(cls: Any, args: Any, kwargs: Any, *contents: Any) -> object:
    _check_arguments(cls, args, kwargs)
    return _fill(cls.__new__(cls, *args, **(kwargs or {})), *contents)


def call(cls: type, args: Any, kwargs: Any, *contents: Any) -> object:
    if not _has_own_reduce(cls):
        raise DecodeError(f"refused to call {qualified_name(cls)}: it is never rebuilt that way")
    _check_arguments(cls, args, kwargs)
    keywords = kwargs if kwargs and issubclass(cls, msgspec.Struct) else {}
    return _fill(cls(*args, **keywords), *contents)


def _check_arguments(cls: type, args: Any, kwargs: Any) -> None:
    # A few bytes of range would have a container's constructor fill all memory.
    for arg in (*only(args, list, tuple), *(only(kwargs, dict, NoneType) or {}).values()):
        if type(arg) is range:
            raise DecodeError("a constructor cannot be given a range")
        if isinstance(arg, _CONTAINERS) and issubclass(cls, set | frozenset | dict):
            _check_keys(arg, issubclass(cls, dict))


def _check_keys(arg: Any, of_dict: bool) -> None:
    """The constructor of a set's subclass stores these items, and that of a dict's these pairs."""
    _core.check_keys(tuple(arg), of_dict)
    if of_dict and not isinstance(arg, dict):
        pairs = (pair for pair in arg if isinstance(pair, _CONTAINERS))
        _core.check_keys(tuple(next(iter(pair), None) for pair in pairs), of_dict)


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

    attributes, slots = _attributes_and_slots(state)
    for name, value in attributes.items():
        obj.__dict__[name] = value
    for name, value in slots.items():
        object.__setattr__(obj, name, value)
    return obj


def _attributes_and_slots(state: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    attributes, slots = state if type(state) is tuple else (state, None)
    for values in (attributes, slots):
        if not isinstance(values, dict | None):
            raise DecodeError(f"an object's attributes cannot be a {type(values).__name__}")
    for name in ("__class__", "__dict__") if slots else ():
        if name in slots:
            raise DecodeError(f"refused to set an object's {name}")
    return attributes or {}, slots or {}
