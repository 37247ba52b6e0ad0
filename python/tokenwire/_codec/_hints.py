"""The annotations of a class, with names resolved and type variables filled in."""

import inspect
import sys
import typing
from collections.abc import Mapping
from typing import Any

Arguments = dict[Any, Any]  # by type variable

# What evaluating an annotation raises if only a type checker can read it.
_UNREADABLE = (NameError, AttributeError, SyntaxError, TypeError)

# From Python 3.14 on, an annotation is evaluated when it is first asked for, and a class does not
# hold its annotations in its __dict__. FORWARDREF leaves those that fail as forward references.
if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def _own_annotations(cls: type) -> dict[str, Any]:
        return get_annotations(cls, format=Format.FORWARDREF)

    def signature(cls: type) -> inspect.Signature:
        return inspect.signature(cls, annotation_format=Format.FORWARDREF)

else:
    signature = inspect.signature

    def _own_annotations(cls: type) -> dict[str, Any]:
        return dict(vars(cls).get("__annotations__", {}))


def resolve(cls: type, known: Mapping[str, type]) -> dict[str, Any]:
    """`known` has classes that were defined inside a function.

    An annotation that cannot be evaluated, as when it is imported under `TYPE_CHECKING`, is `Any`.
    """
    local = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
    local[cls.__name__] = cls
    hints = _evaluate(cls, local, known)
    if hints is not None:
        return hints
    hints = {}
    for base in reversed(cls.__mro__):
        for name, annotation in _own_annotations(base).items():
            alone = {
                "__annotations__": {name: annotation},
                "__module__": base.__module__,
                "__type_params__": getattr(base, "__type_params__", ()),
            }
            hints |= _evaluate(type(base.__name__, (), alone), local, known) or {name: Any}
    return hints


def _evaluate(cls: type, local: dict[str, Any], known: Mapping[str, type]) -> dict[str, Any] | None:
    local = {p.__name__: p for p in getattr(cls, "__type_params__", ())} | local
    while True:
        try:
            return typing.get_type_hints(cls, localns=local, include_extras=True)
        except NameError as error:
            name = error.name or ""
            if name not in known or name in local:
                return None
            local[name] = known[name]
        except _UNREADABLE:
            return None


def value_of(alias: Any) -> Any:
    """What a `type` statement stands for, or `Any` if that cannot be evaluated."""
    try:
        return alias.__value__
    except _UNREADABLE:
        return Any


def bounds_of(variable: Any) -> tuple[Any, ...]:
    """The types that a type variable is limited to, or none if they cannot be evaluated."""
    try:
        return (variable.__bound__,) if variable.__bound__ else tuple(variable.__constraints__)
    except _UNREADABLE:
        return ()


def specialize(hints: dict[str, Any], cls: type, args: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The hints of `cls[args]`, in which each base's type variables have that base's arguments."""
    arguments = _arguments_by_base(cls, args)
    owners = {
        name: base
        for base in reversed(cls.__mro__ if any(arguments.values()) else ())
        for name in _own_annotations(base)
    }
    return {
        name: substitute(hint, arguments.get(owners.get(name, cls), {}))
        for name, hint in hints.items()
    }


def _arguments_by_base(cls: type, args: tuple[Any, ...]) -> dict[type, Arguments]:
    own = arguments_of(cls, args)
    found = {cls: own}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = typing.get_origin(base) or base
        if isinstance(origin, type):
            base_args = tuple(substitute(arg, own) for arg in typing.get_args(base))
            found = _arguments_by_base(origin, base_args) | found
    return found


def arguments_of(generic: Any, args: tuple[Any, ...]) -> Arguments:
    variables = getattr(generic, "__parameters__", ())
    is_simple = type(variables) is tuple and all(type(v) is typing.TypeVar for v in variables)
    return dict(zip(variables, args, strict=False)) if is_simple else {}


def substitute(hint: Any, arguments: Arguments) -> Any:
    if isinstance(hint, typing.TypeVar):
        return arguments.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
    if not any(variable in arguments for variable in variables):
        return hint
    return hint[tuple(arguments.get(variable, variable) for variable in variables)]
