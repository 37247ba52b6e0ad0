"""Changes to SGLang's modules that can be undone.

SGLang's modules import each other's functions by name, so rebinding a name would miss them.
A function is changed by replacing its code, which every reference to it then runs.
"""

import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import _tokenwire_hook

_ABSENT = object()


def clone(function: Any) -> FunctionType:
    """A function that goes on doing what `function` does now, however that is patched."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def set(self, owner: object, name: str, value: object) -> None:
        old = getattr(owner, name, _ABSENT)
        setattr(owner, name, value)
        self._undo.append(
            lambda: delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
        )

    def replace_body(self, function: Any, model: Any) -> None:
        """Make `function` run the code of `model`, but with its own globals and defaults."""
        self.set(function, "__code__", model.__code__)

    def redirect(self, module: ModuleType, function: Any, name: str, value: object) -> None:
        """Make the global `name` mean `value` in `function`, and nowhere else in its module."""
        alias = f"_tokenwire_{name}"

        def rename(code: CodeType) -> CodeType:
            return code.replace(
                co_names=tuple(alias if used == name else used for used in code.co_names),
                co_consts=tuple(
                    rename(c) if isinstance(c, CodeType) else c for c in code.co_consts
                ),
            )

        self.set(module, alias, value)
        self.set(function, "__code__", rename(function.__code__))

    def when_imported(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Call `patch` on the module `name`, now or as soon as it is imported."""
        _tokenwire_hook.after_import(name, patch)
        self._undo.append(lambda: _tokenwire_hook.after_import(name, lambda _: None))
        module = sys.modules.get(name)
        if module is not None and not getattr(module.__spec__, "_initializing", False):
            patch(module)
