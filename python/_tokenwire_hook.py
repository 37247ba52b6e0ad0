"""Turns tokenwire on in every process that imports SGLang's messages.

tokenwire.pth runs this when Python starts. SGLang's own plugin entry point would not do: it
misses detokenizers, routers and web workers, and it swallows errors.

Every program in the environment pays for this file, so it imports nothing, and adds two
string comparisons to each import.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

IO_STRUCT = "sglang.srt.managers.io_struct"

started = False
_callbacks: "dict[str, Callable[[ModuleType], None]]" = {}


def _has_setting() -> bool:
    import os

    names = ("SGLANG_USE_PICKLE_IPC", "TOKENWIRE_RECORD", "TOKENWIRE_CURVE")
    return any(name in os.environ for name in names)


class _Loader:
    """Runs a callback as the last step of an import, so that its errors are the import's."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if module.__name__ in _callbacks:
            _callbacks[module.__name__](module)


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # A module of SGLang's can get its callback while it is being imported, if it is the first
        # to import io_struct.
        if name != IO_STRUCT and not (name.startswith("sglang.srt.") and _has_setting()):
            return None
        for finder in sys.meta_path:
            can_find = finder is not self and hasattr(finder, "find_spec")
            spec = finder.find_spec(name, path, target) if can_find else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


_finder = _Finder()


def after_import(name: str, callback: "Callable[[ModuleType], None]") -> None:
    """Call `callback` with SGLang's module `name` whenever an import of it ends."""
    _callbacks[name] = callback
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def start(plugin: str) -> None:
    """Wait for SGLang, and then call `install` of the module `plugin` if a setting asks for it.

    The environment is read only then, since a script may yet set it.
    """
    global started
    started = True

    def install(_: "ModuleType") -> None:
        if _has_setting():
            __import__(plugin, fromlist=["install"]).install()

    after_import(IO_STRUCT, install)
