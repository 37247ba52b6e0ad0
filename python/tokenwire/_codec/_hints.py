"""The annotations of a class, with names resolved and type variables filled in."""

import typing
from collections.abc import Mapping
from typing import Any

Arguments = dict[Any, Any]  # by type variable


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
        for name, annotation in vars(base).get("__annotations__", {}).items():
            alone = {"__annotations__": {name: annotation}, "__module__": base.__module__}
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
        except (AttributeError, SyntaxError, TypeError):  # as only a type checker would read it
            return None


def specialize(hints: dict[str, Any], cls: type, args: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The hints of `cls[args]`, in which each base's type variables have that base's arguments."""
    arguments = _arguments_by_base(cls, args)
    owners = {
        name: base
        for base in reversed(cls.__mro__ if any(arguments.values()) else ())
        for name in vars(base).get("__annotations__", ())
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
