"""Changes to SGLang's modules that can be undone.

SGLang's modules import each other's functions by name, so rebinding a name would miss them.
A function is changed by replacing its code, which every reference to it then runs.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import _tokenwire_hook

_ABSENT = object()
_target = cast(Callable[..., Any], None)  # only for the type checker


def clone(function: Any) -> FunctionType:
    """A function that goes on doing what `function` does now, however that is patched."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _forward(*args: Any, **kwargs: Any) -> Any:
    return _target(*args, **kwargs)


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._by_module: dict[str, list[Callable[[ModuleType], object]]] = {}

    def undo(self) -> None:
        self._by_module.clear()
        while self._undo:
            self._undo.pop()()

    def set(self, owner: object, name: str, value: object) -> None:
        old = getattr(owner, name, _ABSENT)
        if isinstance(owner, type):
            old = vars(owner).get(name, old)  # a class method as it is, and not bound
        setattr(owner, name, value)
        self._undo.append(
            lambda: delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
        )

    def replace_body(self, function: Any, model: Any) -> None:
        """Make `function` run the code of `model`, but with its own globals and defaults."""
        self.set(function, "__code__", model.__code__)

    def set_global(self, function: Any, name: str, value: object) -> None:
        """Set a variable in the module whose globals `function` has."""
        self.set(sys.modules[function.__globals__["__name__"]], name, value)

    def redirect(self, function: Any, name: str, value: object) -> None:
        """Make the global `name` mean `value` in `function`, and nowhere else in its module."""
        alias = f"_tokenwire_{len(self._undo)}_{name}"

        def rename(code: CodeType) -> CodeType:
            return code.replace(
                co_names=tuple(alias if used == name else used for used in code.co_names),
                co_consts=tuple(
                    rename(c) if isinstance(c, CodeType) else c for c in code.co_consts
                ),
            )

        self.set_global(function, alias, value)
        self.set(function, "__code__", rename(function.__code__))

    def wrap_function(self, function: Any, wrapper: Callable[..., Any]) -> FunctionType:
        """Pass the calls of `function` to `wrapper`, after a clone of it, which this returns."""
        stock = clone(function)
        self.replace_body(function, _forward)
        self.redirect(function, "_target", functools.partial(wrapper, stock))
        return stock

    def wrap_method(self, cls: type, name: str, wrapper: Callable[..., Any]) -> None:
        """Pass the calls of a method to `wrapper`, after the method as it is now."""
        found = inspect.getattr_static(cls, name)
        stock = found.__func__ if isinstance(found, classmethod) else found

        @functools.wraps(stock)
        def method(*args: Any, **kwargs: Any) -> Any:
            return wrapper(stock, *args, **kwargs)

        self.set(cls, name, classmethod(method) if isinstance(found, classmethod) else method)

    def when_imported(self, name: str, patch: Callable[[ModuleType], object]) -> None:
        """Call `patch` on the module `name`, now or as soon as it is imported."""
        self._by_module.setdefault(name, []).append(patch)
        module = sys.modules.get(name)
        is_running = getattr(module and module.__spec__, "_initializing", False)
        # The import of io_struct is what installs the plugin, as its last step.
        if module is not None and (not is_running or name == _tokenwire_hook.IO_STRUCT):
            patch(module)
        if name != _tokenwire_hook.IO_STRUCT:
            _tokenwire_hook.after_import(name, self._patch_module)

    def _patch_module(self, module: ModuleType) -> None:
        for patch in self._by_module.get(module.__name__, ()):
            patch(module)
