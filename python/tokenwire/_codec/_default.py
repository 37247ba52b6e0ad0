"""The codec that the socket helpers use when they are given none: it knows every `Message`."""

import functools
from typing import Any

from tokenwire._codec import _records
from tokenwire._codec._callbacks import Callbacks
from tokenwire._codec._codec import Codec
from tokenwire._codec._registry import Catalog, subclasses_of
from tokenwire._message import Message, on_new_message
from tokenwire._mooncake import MooncakeMMUrlItem


class _EveryMessage(Catalog):
    def is_message(self, cls: type) -> bool:
        return issubclass(cls, Message)

    def find_messages(self, name: str) -> list[type]:
        # The newest first, since a class may have been defined again, as in a notebook.
        return [cls for cls in subclasses_of(Message) if _records.tag_of(cls) == name][::-1]


@functools.cache
def _default_callbacks() -> Callbacks:
    callbacks = Callbacks(_EveryMessage(), strict=True)
    callbacks.set_roots([Any], [])
    callbacks.registry.compiler.compile(MooncakeMMUrlItem)
    on_new_message.append(callbacks.core.forget)
    return callbacks


def callbacks_of(codec: Codec | None) -> Callbacks:
    return _default_callbacks() if codec is None else codec._callbacks
