"""The codec that the socket helpers use when they are given none: it knows every `Message`.

What it makes of a frame depends on which classes exist, and never on the frames that came before.
So it starts afresh when a class is defined, which may take an older one's name or complete an
annotation.
"""

import collections
import functools
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from tokenwire._codec import _records
from tokenwire._codec._callbacks import Callbacks
from tokenwire._codec._codec import Codec
from tokenwire._codec._registry import Catalog
from tokenwire._message import Message, on_new_message
from tokenwire._mooncake import MooncakeMMUrlItem
from tokenwire._names import qualified_name

# A class does not have its tag yet when it tells us of itself.
_unsorted: collections.deque["weakref.ref[type]"] = collections.deque()
_sorting = threading.RLock()  # taken only under a registry's lock, for which a fork waits


class _Index(Mapping[str, type]):
    """The newest message under each of one kind of name. It keeps no class alive."""

    def __init__(self) -> None:
        self._classes: dict[str, list[weakref.ref[type]]] = {}

    def add(self, name: str, cls: type) -> None:
        older = [ref for ref in self._classes.get(name, ()) if ref()]
        self._classes[name] = [weakref.ref(cls), *older]

    def all(self, name: str) -> list[type]:
        """The newest first, since a class may have been defined again, as in a notebook."""
        _sort_new_messages()
        return [cls for ref in self._classes.get(name, ()) if (cls := ref())]

    def __getitem__(self, name: str) -> type:
        for cls in self.all(name):
            return cls
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        _sort_new_messages()
        return filter(self.all, [*self._classes])

    def __len__(self) -> int:
        return sum(1 for _ in self)


_by_tag, _by_qualified_name, _by_local_name = _Index(), _Index(), _Index()


def _sort_new_messages() -> None:
    with _sorting:
        while _unsorted:
            if cls := _unsorted.popleft()():
                _by_tag.add(_records.tag_of(cls) or cls.__name__, cls)
                _by_qualified_name.add(qualified_name(cls), cls)
                if "<locals>" in cls.__qualname__:  # which a forward reference cannot find
                    _by_local_name.add(cls.__name__, cls)


class _EveryMessage(Catalog):
    def is_message(self, cls: type) -> bool:
        return issubclass(cls, Message)

    def find_messages(self, name: str) -> list[type]:
        return _by_tag.all(name)

    def find_class(self, name: str) -> type | None:
        """A pickle names a message as it does any class."""
        return _by_qualified_name.get(name)

    def undeclared(self) -> list[type]:
        return [cls for name in _by_tag for cls in _by_tag.all(name)]


@functools.cache
def _default_callbacks() -> Callbacks:
    callbacks = Callbacks(_EveryMessage(), strict=True)
    callbacks.registry.compiler.known = _by_local_name
    callbacks.set_roots([Any], [])
    callbacks.registry.compiler.compile(MooncakeMMUrlItem)
    return callbacks


def _note(cls: type) -> None:
    _unsorted.append(weakref.ref(cls))
    _default_callbacks.cache_clear()


on_new_message.append(_note)


def callbacks_of(codec: Codec | None) -> Callbacks:
    return _default_callbacks() if codec is None else codec._callbacks
