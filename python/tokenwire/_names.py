"""The names that classes go by on the wire."""

import inspect
import pkgutil
import sys
from typing import cast

# Where a class lives differs between a parent and the children that it spawns, and between
# versions of Python.
_SAME_MODULE = {"__mp_main__": "__main__", "pathlib._local": "pathlib"}
_MOST_PARTS = 16


def qualified_name(cls: type) -> str:
    return f"{_SAME_MODULE.get(cls.__module__, cls.__module__)}.{cls.__qualname__}"


def printable(name: str) -> str:
    """A name from a frame, as it may go in a log."""
    return f"{name!a:.200}".strip("'")


def import_class(name: str) -> type:
    """Import a class whose name comes from an allow list, never from a frame alone."""
    found = pkgutil.resolve_name(name)
    if not isinstance(found, type):
        raise TypeError(f"{name} is not a class")
    return found


def imported_class(name: str) -> type | None:
    """The class called `name` in a module that is imported. No code of that module runs."""
    parts = name.split(".", _MOST_PARTS)
    for cut in range(len(parts) - 1, 0, -1):
        found = sys.modules.get(".".join(parts[:cut]))
        for part in parts[cut:]:
            found = inspect.getattr_static(found, part, None)
        if issubclass(type(found), type) and qualified_name(cast(type, found)) == name:
            return cast(type, found)
    return None
