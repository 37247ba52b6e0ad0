"""What the names and calls in a pickle come to, once C has read it as data.

No function that a pickle names is ever called. Those that CPython, msgspec, numpy and PyTorch use
to rebuild their values have stand-ins here, and allowed classes are rebuilt as from a frame.
"""

import array
import enum
import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from tokenwire._adapters import _objects, _standard
from tokenwire._adapters._checks import only
from tokenwire._codec._registry import BUILTIN_TYPES, Registry, how_to_allow, only_its_objects
from tokenwire._core import CodecCore
from tokenwire._errors import DecodeError
from tokenwire._names import join_name, printable, qualified_name

StandIn = Callable[[tuple[Any, ...], Any], object]  # takes the arguments and the state


class _Callee:
    """What a name comes to if a pickle may call it, but not deliver it: a class, or a stand-in."""

    __slots__ = ("__weakref__", "cls", "name")

    def __init__(self, name: str, cls: type | None) -> None:
        self.name, self.cls = name, cls


def _array(args: tuple[Any, ...], _: Any) -> object:
    return array.array(args[0], *(only(items, list, str) for items in args[1:]))


def _array_from_bytes(args: tuple[Any, ...], _: Any) -> object:
    return array._array_reconstructor(array.array, *args[1:])  # type: ignore[attr-defined]


def _enum_member(args: tuple[Any, ...], _: Any) -> object:
    """Some releases of Python pickle a member as getattr(cls, name)."""
    cls = args[0].cls if type(args[0]) is _Callee else args[0]
    if not isinstance(cls, enum.EnumMeta):
        raise DecodeError("refused a pickle that calls builtins.getattr")
    return cls.__members__[args[1]]


def _struct(args: tuple[Any, ...], _: Any) -> object:
    cls, fields = _class_of(args[0]), only(args[1], dict)
    if not issubclass(cls, msgspec.Struct):
        raise DecodeError(f"a pickle rebuilds {qualified_name(cls)} as a Struct")
    return cls(**fields)


def _from_list(cls: type) -> StandIn:
    return lambda args, _: cls(*(only(items, list) for items in args))


def _from_bytes(cls: type) -> StandIn:
    return lambda args, _: cls(*(only(data, bytes) for data in args[:1]))


_STAND_INS: dict[str, StandIn] = {
    "_codecs.encode": lambda args, _: only(args[0], str).encode("latin-1"),
    "array.array": _array,
    "array._array_reconstructor": _array_from_bytes,
    "builtins.bytearray": _from_bytes(bytearray),
    "builtins.bytes": _from_bytes(bytes),
    "builtins.complex": lambda args, _: complex(*(only(part, float) for part in args)),
    "builtins.frozenset": _from_list(frozenset),
    "builtins.getattr": _enum_member,
    "builtins.set": _from_list(set),
    "msgspec._utils.rebuild": _struct,
}

# Protocol 2 uses Python 2's names.
_OLD_NAMES = {
    "builtins.xrange": "builtins.range",
    "builtins.long": "builtins.int",
    "builtins.unicode": "builtins.str",
}


class PickleReader:
    def __init__(self, core: CodecCore, registry: Registry) -> None:
        self._core = core
        self._registry = registry
        self._stand_ins = dict(_STAND_INS)
        self._libraries = {"numpy", "torch"}  # whose stand-ins have not been added

    def load(self, data: bytes, count: int) -> list[Any]:
        rules = _Rules(self._registry, self._stand_in)
        values: list[Any] = self._core.unpickle(data, rules, count)[0]
        for reference in rules.callees:
            if callee := reference():  # so it is among the values
                raise DecodeError(only_its_objects(callee.name))
        return values

    def _stand_in(self, name: str) -> StandIn | None:
        library = name.partition(".")[0]
        if library in self._libraries:
            if library == "numpy":
                module = importlib.import_module("tokenwire._adapters._numpy")
                self._stand_ins |= module.pickle_calls(self._registry.limits)
            else:
                module = importlib.import_module("tokenwire._adapters._torch_pickle")
                self._stand_ins |= module.pickle_calls(self._core, self._registry.limits)
            self._libraries.discard(library)
        return self._stand_ins.get(name)


class _Rules:
    """Answers the codec core during one load."""

    def __init__(self, registry: Registry, stand_in: Callable[[str], StandIn | None]) -> None:
        self.callees: list[weakref.ref[_Callee]] = []
        self._registry = registry
        self._stand_in = stand_in

    def find(self, module: str, name: str) -> object:
        full_name = join_name(module, name)
        full_name = _OLD_NAMES.get(full_name, full_name)
        cls = BUILTIN_TYPES.get(full_name) or self._registry.find_class(full_name)
        if cls is not None and self._registry.can_be_a_value(cls):
            return cls
        if cls is not None or self._stand_in(full_name):
            callee = _Callee(full_name, cls)
            self.callees.append(weakref.ref(callee))
            return callee
        if module == "torch" and (
            dtype := sys.modules["tokenwire._adapters._torch"].find_dtype(name)
        ):
            return dtype
        raise DecodeError(
            f"refused a pickle that needs {printable(full_name)}: a function is never called, "
            f"and if it is a class, {how_to_allow(printable(full_name))}"
        )

    def persistent(self, identifier: Any) -> NoReturn:
        raise DecodeError("refused a pickle with a persistent id")

    def call(self, callee: Any, *parts: Any) -> object:
        args, kwargs, state, *_ = parts
        name = callee.name if type(callee) is _Callee else qualified_name(_class_of(callee))
        if stand_in := self._stand_in(name):
            return stand_in(args, state)
        cls = _rebuildable(callee, args, kwargs)
        if issubclass(cls, enum.Enum):
            return self._registry.rebuild(cls, args[0])
        if issubclass(cls, msgspec.Struct):
            return cls(*args)
        return _objects.call(cls, *parts)

    def new(self, callee: Any, *parts: Any) -> object:
        args, kwargs, state, *_ = parts
        cls = _rebuildable(callee, args, kwargs)
        # The state would change a member for the whole process, or skip a Struct's checks.
        if issubclass(cls, enum.Enum | msgspec.Struct):
            raise DecodeError(f"refused a pickle that sets the state of a {qualified_name(cls)}")
        if _objects.is_plain(cls):  # by the class's own adapter, which may check the state
            return self._registry.rebuild(cls, state)
        return _objects.new(cls, *parts)


def _class_of(callee: Any) -> type:
    cls = callee.cls if type(callee) is _Callee else callee
    if not isinstance(cls, type):
        raise DecodeError(f"a pickle has a {type(cls).__name__} in place of a class")
    return cls


def _rebuildable(callee: Any, args: Any, kwargs: Any) -> type:
    """Some classes may be named, but their constructors allocate whatever they are told to."""
    cls = _class_of(callee)
    name = qualified_name(cls)
    special = name in BUILTIN_TYPES or any(
        base.__module__.partition(".")[0] in ("numpy", "torch") for base in cls.__mro__
    )
    if (special and not issubclass(cls, enum.Enum)) or not _standard.is_rebuilt_by_own_methods(cls):
        raise DecodeError(f"refused a pickle that calls {name}")
    _standard.check_arguments(cls, args, kwargs)
    return cls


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


def describe(core: CodecCore, data: bytes) -> str:
    """The class of a pickle's value, for the audit log. Nothing is built."""

    def class_of(value: object) -> str:
        return value if isinstance(value, _Name) else type(value).__name__

    try:
        (value,), _ = core.unpickle(data, _DescribingRules(), 1)
    except DecodeError:
        return "unreadable"
    text = f"list of {class_of(value[0])}" if isinstance(value, list) and value else class_of(value)
    return printable(text)
