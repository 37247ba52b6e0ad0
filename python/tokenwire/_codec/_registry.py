"""The allow list: which classes a codec will send and rebuild, and the binding of each."""

import contextlib
import enum
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import msgspec

from tokenwire import _adapters, _settings
from tokenwire._adapters import _exceptions, _models, _objects, _standard
from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._objects import Adapter, existing_member
from tokenwire._codec import _records
from tokenwire._codec._compile import Compiler
from tokenwire._core import Binding, CodecCore
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._names import import_class, imported_class, printable, qualified_name

# As values, which a defaultdict's factory is.
BUILTIN_TYPES = {
    qualified_name(cls): cls for cls in (bool, int, float, str, bytes, list, tuple, set, dict)
}
_NAMELESS = {"numpy.dtype", "datetime.tzinfo"}

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()  # those of the registries
_forking = threading.local()


def _before_fork() -> None:
    """Wait for other threads' look-ups, which in the child would never end."""
    _forking.held = contextlib.ExitStack()
    for lock in list(_locks):
        _forking.held.enter_context(lock)


def _after_fork() -> None:
    _forking.held.close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _find_usual(name: str) -> type | None:
    """A class that every codec allows."""
    library = _adapters.library(name)
    return _standard.find_class(name) or (library and library.find_class(name))


def _find_unlisted(name: str) -> type | None:
    """A class that needs no listing, since no constructor of its own rebuilds its objects."""
    array_class: type | None = (
        _adapters.array_subclasses().find_class(name) if name.startswith("numpy.") else None
    )
    if array_class is not None:
        return array_class
    cls = imported_class(name)
    if cls is None:
        return None
    is_inert = issubclass(cls, enum.Enum) or _exceptions.is_usual(cls) or _adapters.library_of(cls)
    return cls if is_inert else None


def _claim_name(classes: dict[str, type], cls: type) -> bool:
    """Of two classes with one name, the one in its module has it. True if the other lost it."""
    name = qualified_name(cls)
    displaces = classes.setdefault(name, cls) is not cls and imported_class(name) is cls
    if displaces:
        classes[name] = cls
    return displaces


def subclasses_of(base: type[object]) -> Iterator[type]:
    for cls in base.__subclasses__():
        yield cls
        yield from subclasses_of(cls)


def how_to_allow(name: str) -> str:
    return f"set TOKENWIRE_ALLOW={name} on both sides to allow it"


def only_its_objects(name: str) -> str:
    return f"{name} cannot travel as a value; only what it makes can"


class Catalog:
    """Where a codec finds its messages, and any classes that it allows beyond the usual."""

    other_remedy = ", or give it to Codec(allow=...)"

    def __init__(self, messages: Iterable[type] = ()) -> None:
        self._messages: dict[str, type] = {}
        for cls in messages:
            name = _records.tag_of(cls) or cls.__name__
            if self._messages.setdefault(name, cls) is not cls:
                raise TypeError(
                    f"{qualified_name(cls)} and {qualified_name(self._messages[name])} would both "
                    f"travel as {name!r}; rename one, or give it another tag"
                )

    def messages(self) -> list[type]:
        return [*self._messages.values(), *self.undeclared()]

    def is_message(self, cls: type) -> bool:
        return self._messages.get(_records.tag_of(cls) or cls.__name__) is cls

    def find_messages(self, name: str) -> list[type]:
        """The messages that travel as `name`, the likeliest first."""
        return [self._messages[name]] if name in self._messages else []

    def find_class(self, name: str) -> type | None:
        return None

    def undeclared(self) -> list[type]:
        """The messages that are compiled only when they are first needed."""
        return []

    def adapter_for(self, cls: type) -> Adapter:
        return _models.adapter_for(cls)

    def not_allowed(self, name: str) -> str:
        return f"{name} is not an allowed class; {how_to_allow(name)}{self.other_remedy}"


class Registry:
    def __init__(
        self, core: CodecCore, catalog: Catalog, wrapper_class: type, limits: Limits
    ) -> None:
        self.compiler = Compiler(core, wrapper_class, self._bind_declared, catalog.is_message)
        self._core = core
        self.catalog = catalog
        self.limits = limits
        self._lock = threading.RLock()
        self._allowed: dict[str, type] = {}
        self._to_import = _settings.allowed_classes()
        self._has_declared_all = False
        self._records: dict[str, type] = {}  # those among the compiler's first `_nodes_seen`
        self._nodes_seen = 0
        self._with_functions: set[type] = set()
        self._objects: dict[type, Binding] = {}
        self._rebuilders: dict[type, Callable[[Any], object]] = {}
        _locks.add(self._lock)

    def allow(self, cls: type, adapter: Adapter | None = None) -> None:
        with self._lock:
            self._allowed[qualified_name(cls)] = cls
            self._has_declared_all = False
            if adapter is not None:
                self._with_functions.add(cls)
                self._objects[cls] = self._object_binding(cls, adapter)
            self._core.forget()

    def compile(self, annotation: Any) -> int:
        with self._lock:
            return self.compiler.compile(annotation)

    def members_of(self, binding: Binding) -> int | None:
        with self._lock:
            has_own_state = binding.cls in self._with_functions
            return None if has_own_state else self.compiler.compile_members(binding)

    def find_class(self, name: str) -> type | None:
        """The allowed class with this qualified name. Nothing else is ever imported."""
        with self._lock:
            return self._find_listed(name) or self._find_declared(name) or _find_unlisted(name)

    def bind_class(self, cls: type) -> Binding:
        with self._lock:
            if cls in self._objects:
                return self._objects[cls]
            name = qualified_name(cls)
            if issubclass(cls, type):
                return self._bind_object(type)
            if self.catalog.is_message(cls):
                return self._bind_record(cls)
            if self._find_listed(name) is cls:
                is_struct = issubclass(cls, msgspec.Struct)
                return self._bind_record(cls) if is_struct else self._bind_object(cls)
            if record := self.compiler.record(cls):
                return record
            # The classes of some dtypes and time zones are found under no name.
            is_nameless = not _NAMELESS.isdisjoint(map(qualified_name, cls.__mro__))
            if _find_unlisted(name) is cls or (is_nameless and _adapters.library_of(cls)):
                return self._bind_object(cls)
            if cls.__module__ == "builtins":
                raise EncodeError(f"a {cls.__name__} object cannot be sent as data")
            raise EncodeError(self.catalog.not_allowed(name))

    def bind_name(self, name: str, fingerprint: int) -> Binding:
        with self._lock:
            if name == "builtins.type":
                return self._bind_object(type)
            if messages := self.catalog.find_messages(name):
                fitting = (c for c in messages if self._bind_record(c).fingerprint == fingerprint)
                return self._bind_record(next(fitting, messages[0]))
            cls = self.find_class(name)
            if cls is None and "." not in name:
                raise DecodeError(f"{name!r:.200} is not a known message type")
            if cls is None:
                raise DecodeError(self.catalog.not_allowed(printable(name)))
            # Compiling a record allows the classes in its annotations, so a frame's word is too
            # little for one that is merely on a list.
            if fingerprint and _records.is_record(cls) and self.is_chosen(cls):
                return self._bind_record(cls)
            return self.bind_class(cls)

    def can_be_a_value(self, cls: type) -> bool:
        """Whether an allowed class may itself travel, and not only its objects.

        Whatever receives it may call it, as a defaultdict does its factory. The constructor of an
        image, say, opens files.
        """
        name = qualified_name(cls)
        if name in BUILTIN_TYPES or self.is_chosen(cls):
            return True
        if issubclass(cls, enum.Enum | msgspec.Struct):
            return bool(self._find_listed(name))
        if issubclass(cls, BaseException):
            return cls.__module__ == "builtins"
        return bool(_find_usual(name)) and not name.startswith(("PIL.", "dateutil."))

    def is_chosen(self, cls: type) -> bool:
        """Whether the program has allowed or declared `cls`."""
        name = qualified_name(cls)
        return name in self._allowed or name in self._to_import or bool(self.compiler.record(cls))

    def rebuild(self, cls: type, state: object) -> object:
        """An object of an allowed class, from the state that pickle takes."""
        if cls not in self._rebuilders:
            is_library = _adapters.library_of(cls)
            adapter = self._bind_object(cls) if is_library else self._adapter_for(cls)
            self._rebuilders[cls] = adapter.from_state
        return self._rebuilders[cls](state)

    def _find_listed(self, name: str) -> type | None:
        found: type | None = (
            self._allowed.get(name) or self.catalog.find_class(name) or _find_usual(name)
        )
        if found is None and not self._has_declared_all:
            self._import_allowed()
            self._declare_all()
            return self._allowed.get(name)
        return found

    def _declare_all(self) -> None:
        """An annotation allows a class whether or not its record has been sent or received yet."""
        self._has_declared_all = True
        listed = [cls for cls in self._allowed.values() if cls not in self._with_functions]
        annotated = [c for c in listed if issubclass(c, msgspec.Struct) or _models.is_model(c)]
        for cls in self.catalog.undeclared() + annotated:
            with contextlib.suppress(TypeError):  # whoever sends that class is told
                self.compiler.compile(cls)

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
        for node in self.compiler.nodes[self._nodes_seen :]:
            if node.kind == "record":
                _claim_name(self._records, node.user.cls)
        self._nodes_seen = len(self.compiler.nodes)
        return self._records.get(name)

    def _bind_declared(self, cls: type) -> Binding:
        """For a class that an annotation names, which allows it."""
        if _claim_name(self._allowed, cls):
            self._core.forget()
        return self._bind_object(cls)

    def _bind_record(self, cls: type) -> Binding:
        index = self.compiler.compile(cls)
        binding: Binding = self.compiler.nodes[index].user
        return binding

    def _bind_object(self, cls: type) -> Binding:
        if cls not in self._objects:
            if library := _adapters.library_of(cls):
                self._objects[cls] = library.bind(cls, self.limits)
            else:
                self._objects[cls] = self._object_binding(cls, self._adapter_for(cls))
        return self._objects[cls]

    def _adapter_for(self, cls: type) -> Adapter:
        if cls is type:
            return Adapter(self._name_of_class, self._class_of_name)
        name = qualified_name(cls)
        if issubclass(cls, enum.Enum):
            is_trusted = self._find_listed(name) is cls  # with its _missing_
            return _objects.enum_adapter(cls, cls if is_trusted else partial(existing_member, cls))
        if issubclass(cls, BaseException):
            return _exceptions.adapter_for(cls, self.is_chosen(cls), self.limits)
        if _adapters.is_array_subclass(cls):
            adapter: Adapter = _adapters.array_subclasses().adapter_for(cls, self.limits)
            return adapter
        if _standard.find_class(name) is cls:
            return _standard.adapter_for(cls)
        return self.catalog.adapter_for(cls)

    def _object_binding(self, cls: type, adapter: Adapter) -> Binding:
        to_state, from_state = adapter
        return Binding(cls, qualified_name(cls), to_state=to_state, from_state=from_state)

    def _name_of_class(self, cls: type) -> str:
        name = qualified_name(cls)
        if (BUILTIN_TYPES.get(name) or self.find_class(name)) is not cls:
            raise EncodeError(self.catalog.not_allowed(name))
        if not self.can_be_a_value(cls):
            raise EncodeError(only_its_objects(name))
        return name

    def _class_of_name(self, name: str) -> type:
        cls = BUILTIN_TYPES.get(only(name, str)) or self.find_class(name)
        if cls is None:
            raise DecodeError(self.catalog.not_allowed(printable(name)))
        if not self.can_be_a_value(cls):
            raise DecodeError(only_its_objects(name))
        return cls
