"""The names that classes go by on the wire."""

import pkgutil

# Where a class lives differs between a parent and the children that it spawns, and between
# versions of Python.
_SAME_MODULE = {"__mp_main__": "__main__", "pathlib._local": "pathlib", "__builtin__": "builtins"}


def join_name(module: str, name: str) -> str:
    return f"{_SAME_MODULE.get(module, module)}.{name}"


def qualified_name(cls: type) -> str:
    return join_name(cls.__module__, cls.__qualname__)


def printable(name: str) -> str:
    """A name from a frame, as it may go in a log."""
    return f"{name!a:.200}".strip("'")


def import_class(name: str) -> type:
    """Import a class whose name comes from an allow list, never from a frame alone."""
    found = pkgutil.resolve_name(name)
    if not isinstance(found, type):
        raise TypeError(f"{name} is not a class")
    return found
