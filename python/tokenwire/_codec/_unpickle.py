"""The objects of a pickle that src/pickle/interpreter.h has read as data.

No function that a pickle names is ever called. Allowed classes are rebuilt as from a frame, and the
few calls of numpy's and PyTorch's that C does not know have stand-ins in the adapters.
"""

import array
import enum
import weakref
from typing import Any

import msgspec

from tokenwire import _adapters
from tokenwire._adapters import _exceptions, _objects, _standard
from tokenwire._adapters._checks import Limits, only
from tokenwire._codec._records import has_own_state
from tokenwire._codec._registry import BUILTIN_TYPES, Registry, how_to_allow, only_its_objects
from tokenwire._core import CodecCore
from tokenwire._errors import DecodeError
from tokenwire._names import printable, qualified_name

_ARRAY, _TENSOR, _NDARRAY = "array.array", "torch.Tensor", "numpy.ndarray"
_BUFFERS = {1: _ARRAY, 2: _TENSOR, 3: _NDARRAY}  # by tw_buffer_kind


def load(core: CodecCore, registry: Registry, data: bytes, count: int) -> list[Any]:
    builder = _Builder(registry)
    values = core.unpickle(data, builder, count)
    for reference in builder.callees:
        if callee := reference():  # so it is among the values
            raise DecodeError(only_its_objects(callee.name))
    return values


class _Callee:
    """What a name comes to if a pickle may call it, but not deliver it: a class, or a stand-in."""

    __slots__ = ("__weakref__", "name", "target")

    def __init__(self, name: str, target: Any) -> None:
        self.name, self.target = name, target


def _target(value: Any) -> Any:
    return value.target if type(value) is _Callee else value


def _stand_in(name: str) -> Any:
    if name == _ARRAY:  # protocol 2 has no other way
        return lambda _, args, __: array.array(args[0], *(only(a, list, str) for a in args[1:]))
    library = _adapters.library(name, for_pickles=True)
    return library and library.CALLS.get(name)


class _Builder:
    """Answers the codec core during one load, with a method for each kind of node."""

    def __init__(self, registry: Registry) -> None:
        self.callees: list[weakref.ref[_Callee]] = []
        self._registry = registry

    def name(self, name: str) -> object:
        cls = BUILTIN_TYPES.get(name) or self._registry.find_class(name)
        if cls is not None and self._registry.can_be_a_value(cls):
            return cls
        if target := cls or _stand_in(name):
            callee = _Callee(name, target)
            self.callees.append(weakref.ref(callee))
            return callee
        raise DecodeError(
            f"refused a pickle that needs {printable(name)}: a function is never called, "
            f"and if it is a class, {how_to_allow(printable(name))}"
        )

    def buffer(self, kind: int, dtype: str, data: Any, *layout: Any) -> object:
        if _BUFFERS[kind] == _ARRAY:
            return array.array(dtype, data)
        library = _adapters.library(_BUFFERS[kind], for_pickles=True)
        return library.from_storage(self._registry.limits, dtype, data, *layout)

    def instance(self, cls: Any, state: object) -> object:
        return self._registry.rebuild(_class_of(cls), state)

    def struct(self, callee: Any, fields: dict[str, Any]) -> object:
        if not issubclass(cls := _class_of(callee), msgspec.Struct):
            raise DecodeError(f"a pickle rebuilds {qualified_name(cls)} as a Struct")
        return cls(**fields)

    def member(self, callee: Any, name: str) -> object:
        if not issubclass(cls := _class_of(callee), enum.Enum):
            raise DecodeError("refused a pickle that calls builtins.getattr")
        return cls.__members__[name]

    def call(self, callee: Any, *parts: Any) -> object:
        args, kwargs, state, *_ = parts
        name = callee.name if type(callee) is _Callee else qualified_name(_class_of(callee))
        if stand_in := _stand_in(name):
            return stand_in(self._registry.limits, tuple(map(_target, args)), state)
        cls = _rebuildable(self._registry.limits, callee, args, kwargs, state)
        if issubclass(cls, BaseException) and not self._registry.is_chosen(cls):
            return _exceptions.from_pickle(cls, args, state)
        if issubclass(cls, enum.Enum):
            return self._registry.rebuild(cls, args[0])
        is_just_fields = issubclass(cls, msgspec.Struct) and not has_own_state(cls)
        return cls(*args) if is_just_fields else _objects.call(cls, *parts)

    def new(self, callee: Any, *parts: Any) -> object:
        args, kwargs, state, *_ = parts
        cls = _rebuildable(self._registry.limits, callee, args, kwargs, state)
        # The state would change a member for the whole process, or skip a Struct's checks.
        if issubclass(cls, enum.Enum | msgspec.Struct) or _exceptions.is_usual(cls):
            raise DecodeError(f"refused a pickle that sets the state of a {qualified_name(cls)}")
        if _objects.is_plain(cls):  # by the class's own adapter, which may check the state
            if args or kwargs or any(parts[3:]):
                raise DecodeError(f"a {qualified_name(cls)} is made of its state alone")
            return self._registry.rebuild(cls, state)
        return _objects.new(cls, *parts)


def _class_of(callee: Any) -> type:
    if not isinstance(cls := _target(callee), type):
        raise DecodeError(f"a pickle has a {type(cls).__name__} in place of a class")
    return cls


def _rebuildable(limits: Limits, callee: Any, args: Any, kwargs: Any, state: Any) -> type:
    """Some classes may be named, but their constructors allocate whatever they are told to."""
    cls = _class_of(callee)
    name = qualified_name(cls)
    if name in BUILTIN_TYPES or _adapters.library_of(cls) or _standard.has_own_adapter(cls):
        raise DecodeError(f"refused a pickle that calls {name}")
    if _adapters.is_array_subclass(cls):
        _adapters.array_subclasses().check_call(limits, cls, state)
    _standard.check_arguments(cls, args, kwargs)
    return cls


class _Name(str):
    """What a name, or an object made by it, comes to when a pickle is only being described."""


class _Describer:
    name = _Name

    def buffer(self, kind: int, *_: Any) -> _Name:
        return _Name(_BUFFERS[kind])

    def call(self, callee: Any, *_: Any) -> _Name:
        return callee if isinstance(callee, _Name) else _Name("an object")

    new = instance = struct = member = call


def describe(core: CodecCore, data: bytes) -> str:
    """The class of a pickle's value, for the audit log. Nothing is built."""

    def class_of(value: object) -> str:
        return value if isinstance(value, _Name) else type(value).__name__

    try:
        (value,) = core.unpickle(data, _Describer(), 1)
    except DecodeError:
        return "unreadable"
    text = f"list of {class_of(value[0])}" if isinstance(value, list) and value else class_of(value)
    return printable(text)
