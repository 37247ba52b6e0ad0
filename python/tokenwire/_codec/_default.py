"""The codec that the socket helpers use when they are given none: it knows every `Message`.

What it makes of a frame depends on which classes exist, and never on the frames that came before.
So it starts afresh when a class is defined, which may take an older one's name or complete an
annotation.
"""

import collections
import functools
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from tokenwire._codec import _records
from tokenwire._codec._callbacks import Callbacks
from tokenwire._codec._codec import Codec
from tokenwire._codec._registry import Catalog
from tokenwire._message import Message, on_new_message
from tokenwire._mooncake import MooncakeMMUrlItem
from tokenwire._names import qualified_name

_Refs = Iterable["weakref.ref[type]"]

_by_tag: dict[str, list["weakref.ref[type]"]] = {}  # the newest last
_by_qualified_name: dict[str, list["weakref.ref[type]"]] = {}
# A class does not have its tag yet when it tells us of itself.
_unsorted: collections.deque["weakref.ref[type]"] = collections.deque()
_sorting = threading.RLock()  # taken only under a registry's lock, for which a fork waits


def _alive(refs: _Refs) -> list[type]:
    return [cls for ref in refs if (cls := ref())]


def _sort_new_messages() -> None:
    with _sorting:
        for cls in _alive(_unsorted.popleft() for _ in range(len(_unsorted))):
            name = _records.tag_of(cls) or cls.__name__
            for index, key in ((_by_tag, name), (_by_qualified_name, qualified_name(cls))):
                index[key] = [*map(weakref.ref, _alive(index.get(key, ()))), weakref.ref(cls)]


class _EveryMessage(Catalog):
    def is_message(self, cls: type) -> bool:
        return issubclass(cls, Message)

    def find_messages(self, name: str) -> list[type]:
        _sort_new_messages()
        return _alive(reversed(_by_tag.get(name, ())))

    def find_class(self, name: str) -> type | None:
        """A pickle names a message as it does any class."""
        _sort_new_messages()
        return next(iter(_alive(reversed(_by_qualified_name.get(name, ())))), None)

    def undeclared(self) -> list[type]:
        _sort_new_messages()
        return [cls for refs in [*_by_tag.values()] for cls in _alive(reversed(refs))]


@functools.cache
def _default_callbacks() -> Callbacks:
    callbacks = Callbacks(_EveryMessage(), strict=True)
    callbacks.set_roots([Any], [])
    callbacks.registry.compiler.compile(MooncakeMMUrlItem)
    return callbacks


def _note(cls: type) -> None:
    _unsorted.append(weakref.ref(cls))
    _default_callbacks.cache_clear()


on_new_message.append(_note)


def callbacks_of(codec: Codec | None) -> Callbacks:
    return _default_callbacks() if codec is None else codec._callbacks
