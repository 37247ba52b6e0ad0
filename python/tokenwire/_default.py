"""The codec that the socket helpers use when they are given none: it knows every `Message`."""

import functools
from typing import Any

from tokenwire import _records
from tokenwire._codec import Codec
from tokenwire._errors import Error
from tokenwire._message import Message, on_new_message
from tokenwire._mooncake import MooncakeMMUrlItem
from tokenwire._names import qualified_name
from tokenwire._policy import Policy
from tokenwire._registry import Catalog, subclasses_of


class _EveryMessage(Catalog):
    def is_message(self, cls: type) -> bool:
        return issubclass(cls, Message)

    def find_message(self, name: str) -> type | None:
        # A class that was defined again, as in a notebook, replaces the older one.
        found = {qualified_name(c): c for c in subclasses_of(Message) if _records.tag_of(c) == name}
        if len(found) > 1:
            raise Error(f"{' and '.join(found)} both travel as {name!r}; pass a Codec to choose")
        return next(iter(found.values()), None)


@functools.cache
def _default_policy() -> Policy:
    policy = Policy(_EveryMessage(), strict=True)
    policy.set_roots([Any], [])
    policy.registry.compiler.compile(MooncakeMMUrlItem)
    on_new_message.append(policy.engine.forget)
    return policy


def policy_of(codec: Codec | None) -> Policy:
    return _default_policy() if codec is None else codec._policy
