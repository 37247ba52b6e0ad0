"""What the names and calls in a pickle come to, once C has read it as data.

No function that a pickle names is ever called. Those that CPython, msgspec, numpy and PyTorch use
to rebuild their values have stand-ins here, and allowed classes are rebuilt as from a frame.
"""

import array
import enum
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import msgspec

from tokenwire import _objects, _standard
from tokenwire._core import Engine
from tokenwire._errors import DecodeError
from tokenwire._names import join_name, qualified_name
from tokenwire._registry import BUILTIN_TYPES, Registry, how_to_allow

StandIn = Callable[[tuple[Any, ...], Any], object]  # takes the arguments and the state


class _Function(NamedTuple):
    """A name that has a stand-in."""

    name: str


def _of_kind(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise DecodeError(f"a pickle has a {type(value).__name__} where none belongs")
    return value


def _array(args: tuple[Any, ...], _: Any) -> object:
    return array.array(args[0], *(_of_kind(list | str, items) for items in args[1:]))


def _array_from_bytes(args: tuple[Any, ...], _: Any) -> object:
    return array._array_reconstructor(array.array, *args[1:])  # type: ignore[attr-defined]


def _enum_member(args: tuple[Any, ...], _: Any) -> object:
    """Some releases of Python pickle a member as getattr(cls, name)."""
    if not isinstance(args[0], enum.EnumMeta):
        raise DecodeError("refused a pickle that calls builtins.getattr")
    return args[0][args[1]]


def _struct(args: tuple[Any, ...], _: Any) -> object:
    cls, fields = args
    if not issubclass(cls, msgspec.Struct):
        raise DecodeError(f"a pickle rebuilds {qualified_name(cls)} as a Struct")
    return cls(**fields)


def _from_list(cls: type) -> StandIn:
    return lambda args, _: cls(*(_of_kind(list, items) for items in args))


def _from_bytes(cls: type) -> StandIn:
    return lambda args, _: cls(*(_of_kind(bytes, data) for data in args[:1]))


_STAND_INS: dict[str, StandIn] = {
    "_codecs.encode": lambda args, _: _of_kind(str, args[0]).encode("latin-1"),
    "array.array": _array,
    "array._array_reconstructor": _array_from_bytes,
    "builtins.bytearray": _from_bytes(bytearray),
    "builtins.bytes": _from_bytes(bytes),
    "builtins.complex": lambda args, _: complex(*args),
    "builtins.frozenset": _from_list(frozenset),
    "builtins.getattr": _enum_member,
    "builtins.set": _from_list(set),
    "msgspec._utils.rebuild": _struct,
}

# Protocol 2 uses Python 2's names.
_OLD_NAMES = {"builtins.xrange": "builtins.range", "builtins.long": "builtins.int"}


class PickleRules:
    def __init__(self, engine: Engine, registry: Registry) -> None:
        self._engine = engine
        self._registry = registry
        self._stand_ins = dict(_STAND_INS)
        self._libraries = {"numpy", "torch"}  # whose stand-ins have not been added

    def find(self, module: str, name: str) -> object:
        full_name = join_name(module, name)
        full_name = _OLD_NAMES.get(full_name, full_name)
        self._add_library(module.partition(".")[0])
        found = BUILTIN_TYPES.get(full_name) or self._registry.find_class(full_name)
        if found is None and module == "torch":
            found = sys.modules["tokenwire._torch"].find_dtype(name)
        if found is not None:
            return found
        if full_name in self._stand_ins:
            return _Function(full_name)
        full_name = f"{full_name!a:.200}".strip("'")
        raise DecodeError(
            f"refused a pickle that needs {full_name}: a function is never called, "
            f"and if it is a class, {how_to_allow(full_name)}"
        )

    def persistent(self, identifier: Any) -> NoReturn:
        raise DecodeError("refused a pickle with a persistent id")

    def call(self, callee: Any, *parts: Any) -> object:
        args, _, state, *_ = parts
        name = (
            callee.name if isinstance(callee, _Function) else qualified_name(_of_kind(type, callee))
        )
        if name in self._stand_ins:
            return self._stand_ins[name](args, state)
        self._check_rebuildable(callee)
        if issubclass(callee, enum.Enum):
            return callee(args[0])
        if issubclass(callee, msgspec.Struct):
            return callee(*args)
        return _objects.call(callee, *parts)

    def new(self, callee: Any, *parts: Any) -> object:
        self._check_rebuildable(_of_kind(type, callee))
        if not _objects.is_plain(callee):
            return _objects.new(callee, *parts)
        # By the class's own adapter, which may check the state.
        _, _, state, *_ = parts
        return self._registry.rebuild(callee, state)

    def _check_rebuildable(self, cls: type) -> None:
        """Some classes may be named, but their constructors allocate whatever they are told to."""
        name = qualified_name(cls)
        special = name in BUILTIN_TYPES or name.startswith(("numpy.", "torch."))
        if special or not _standard.is_rebuilt_by_own_methods(cls):
            raise DecodeError(f"refused a pickle that calls {name}")

    def _add_library(self, library: str) -> None:
        if library not in self._libraries:
            return
        if library == "numpy":
            self._stand_ins |= importlib.import_module("tokenwire._numpy").PICKLE_CALLS
        else:
            module = importlib.import_module("tokenwire._torch_pickle")
            self._stand_ins |= module.pickle_calls(self._engine)
        self._libraries.discard(library)


class _Name(str):
    """What a name, or an object made by it, comes to when a pickle is only being described."""

    __slots__ = ()


class _DescribingRules:
    def find(self, module: str, name: str) -> _Name:
        return _Name(join_name(module, name))

    def persistent(self, identifier: Any) -> _Name:
        return _Name("a persistent id")

    def call(self, callee: Any, *parts: Any) -> _Name:
        is_struct = callee == "msgspec._utils.rebuild" and parts[0]
        maker = parts[0][0] if is_struct else callee
        return maker if isinstance(maker, _Name) else _Name("an object")

    new = call


def describe(engine: Engine, data: bytes) -> str:
    """The class of a pickle's value, for the audit log. Nothing is built."""

    def class_of(value: object) -> str:
        return value if isinstance(value, _Name) else type(value).__name__

    try:
        (value,), _ = engine.unpickle(data, _DescribingRules(), 1)
    except DecodeError:
        return "unreadable"
    text = f"list of {class_of(value[0])}" if isinstance(value, list) and value else class_of(value)
    return f"{text!a:.200}".strip("'")
