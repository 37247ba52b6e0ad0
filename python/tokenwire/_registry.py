"""The allow list: which classes a codec will send and rebuild, and the binding of each."""

import enum
import importlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from tokenwire import _objects, _records, _settings, _standard
from tokenwire._compile import Compiler
from tokenwire._core import Binding, Engine
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import import_class, qualified_name
from tokenwire._objects import Adapter

# A library's classes are looked up in its module here, which is imported only then.
_LIBRARIES = {"numpy": "tokenwire._numpy", "torch": "tokenwire._torch"}

# As values, which a defaultdict's factory is.
BUILTIN_TYPES = {
    qualified_name(cls): cls for cls in (bool, int, float, str, bytes, list, tuple, set, dict)
}


def _library(name: str) -> Any:
    module = _LIBRARIES.get(name.partition(".")[0])
    return module and importlib.import_module(module)


def subclasses_of(base: type[object]) -> Iterator[type]:
    for cls in base.__subclasses__():
        yield cls
        yield from subclasses_of(cls)


def how_to_allow(name: str) -> str:
    return f"set TOKENWIRE_ALLOW={name} on both sides to allow it"


class Catalog:
    """Where a codec finds its messages, and any classes that it allows beyond the usual."""

    def __init__(self, messages: Iterable[type] = ()) -> None:
        self._messages: dict[str, type] = {}
        for cls in messages:
            name = _records.tag_of(cls) or cls.__name__
            if self._messages.setdefault(name, cls) is not cls:
                raise TypeError(
                    f"{qualified_name(cls)} and {qualified_name(self._messages[name])} would both "
                    f"travel as {name!r}; rename one, or give it another tag"
                )

    def is_message(self, cls: type) -> bool:
        return cls in self._messages.values()

    def find_messages(self, name: str) -> list[type]:
        """The messages that travel as `name`, the likeliest first."""
        return [self._messages[name]] if name in self._messages else []

    def find_class(self, name: str) -> type | None:
        return None

    def adapter_for(self, cls: type) -> Adapter:
        return _objects.adapter_for(cls)


class Registry:
    def __init__(
        self, engine: Engine, catalog: Catalog, wrapper_class: type, max_bytes: int
    ) -> None:
        self.compiler = Compiler(engine, wrapper_class, self._bind_declared, catalog.is_message)
        self._engine = engine
        self._catalog = catalog
        self._max_bytes = max_bytes
        self._lock = threading.RLock()
        self._allowed: dict[str, type] = {}
        self._to_import = _settings.allowed_classes()
        self._objects: dict[type, Binding] = {}
        self._rebuilders: dict[type, Callable[[Any], object]] = {}

    def allow(self, cls: type, adapter: Adapter | None = None) -> None:
        with self._lock:
            self._allowed[qualified_name(cls)] = cls
            if adapter is not None:
                self._objects[cls] = self._object_binding(cls, adapter)
            self._engine.forget()

    def find_class(self, name: str) -> type | None:
        """The allowed class with this qualified name. Nothing else is ever imported."""
        with self._lock:
            return self._find_listed(name) or self._find_declared(name)

    def bind_class(self, cls: type) -> Binding:
        with self._lock:
            if cls in self._objects:
                return self._objects[cls]
            name = qualified_name(cls)
            if issubclass(cls, type):
                return self._bind_object(type)
            if self._catalog.is_message(cls):
                return self._bind_record(cls)
            if self._find_listed(name) is cls:
                is_struct = issubclass(cls, msgspec.Struct)
                return self._bind_record(cls) if is_struct else self._bind_object(cls)
            if record := self.compiler.record(cls):
                return record
            if cls.__module__ == "builtins":
                raise EncodeError(f"a {cls.__name__} object cannot be sent as data")
            raise EncodeError(f"{name} is not an allowed class; {how_to_allow(name)}")

    def bind_name(self, name: str, fingerprint: int) -> Binding:
        with self._lock:
            if name == "builtins.type":
                return self._bind_object(type)
            if messages := self._catalog.find_messages(name):
                fitting = (c for c in messages if self._bind_record(c).fingerprint == fingerprint)
                return self._bind_record(next(fitting, messages[0]))
            cls = self.find_class(name)
            if cls is None and "." not in name:
                raise DecodeError(f"{name!r:.200} is not a known message type")
            if cls is None:
                name = f"{name!a:.200}".strip("'")
                raise DecodeError(f"{name} is not an allowed class; {how_to_allow(name)}")
            if fingerprint and _records.is_record(cls):
                return self._bind_record(cls)
            return self.bind_class(cls)

    def rebuild(self, cls: type, state: object) -> object:
        """An object of an allowed class, from the state that pickle takes."""
        if cls not in self._rebuilders:
            self._rebuilders[cls] = self._adapter_for(cls).from_state
        return self._rebuilders[cls](state)

    def _find_listed(self, name: str) -> type | None:
        library = _library(name)
        found = (
            self._allowed.get(name)
            or self._catalog.find_class(name)
            or (library.find_class(name) if library else _standard.find_class(name))
        )
        if found is None and self._to_import:
            self._import_allowed()
            return self._allowed.get(name)
        return found

    def _import_allowed(self) -> None:
        """Late, since the user's modules may import SGLang, or a `__main__` not yet complete."""
        for name in self._to_import:
            try:
                cls = import_class(name)
            except (ImportError, AttributeError, TypeError, ValueError) as error:
                raise ValueError(f"TOKENWIRE_ALLOW names {name}, but: {error}") from error
            self._allowed.setdefault(qualified_name(cls), cls)
        self._to_import = []

    def _find_declared(self, name: str) -> type | None:
        records = (node.user.cls for node in self.compiler.nodes if node.kind == "record")
        return next((cls for cls in records if qualified_name(cls) == name), None)

    def _bind_declared(self, cls: type) -> Binding:
        """For a class that an annotation names, which allows it."""
        self._allowed.setdefault(qualified_name(cls), cls)
        return self._bind_object(cls)

    def _bind_record(self, cls: type) -> Binding:
        index = self.compiler.compile(cls)
        binding: Binding = self.compiler.nodes[index].user
        return binding

    def _bind_object(self, cls: type) -> Binding:
        if cls not in self._objects:
            name = qualified_name(cls)
            library = _library(name)
            if library and library.find_class(name) is cls:
                self._objects[cls] = library.bind(cls, self._max_bytes)
            else:
                self._objects[cls] = self._object_binding(cls, self._adapter_for(cls))
        return self._objects[cls]

    def _adapter_for(self, cls: type) -> Adapter:
        if cls is type:
            return Adapter(self._name_of_class, self._class_of_name)
        if not issubclass(cls, enum.Enum) and _standard.find_class(qualified_name(cls)) is cls:
            return _standard.adapter_for(cls)
        return self._catalog.adapter_for(cls)

    def _object_binding(self, cls: type, adapter: Adapter) -> Binding:
        to_state, from_state = adapter
        return Binding(cls, qualified_name(cls), to_state=to_state, from_state=from_state)

    def _name_of_class(self, cls: type) -> str:
        name = qualified_name(cls)
        if (BUILTIN_TYPES.get(name) or self.find_class(name)) is not cls:
            raise EncodeError(f"{name} is not an allowed class; {how_to_allow(name)}")
        return name

    def _class_of_name(self, name: str) -> type:
        return BUILTIN_TYPES.get(name) or self.bind_name(name, 0).cls
