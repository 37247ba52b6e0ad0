"""The code of SGLang's that tokenwire stands in for, and the digest by which it is known.

A `Unit` names where some behaviour starts. Its code is everything that can be reached from there:
the functions, classes and constants of the same module, and the methods that any of them name.
"""

import ast
import copy
import dataclasses
import hashlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tokenwire.sglang._attach._meaning import meaning_of
from tokenwire.sglang._attach._source import FUNCTIONS, Definition, Source

_DIGITS = 16
_OUR_FOLDER = Path(__file__).parents[1]
# Messages are no part of a unit: the codec and the native loops read their fields off the classes.
_MESSAGE_BASES = ("BaseReq", "BaseBatchReq")


@dataclasses.dataclass(frozen=True)
class Unit:
    name: str
    """Its key in releases.json."""
    modules: tuple[str, ...]
    """Where it is, in one release or another, under `sglang.srt`."""
    scenarios: str
    """The module of `_scenarios` that has a function of the unit's name."""
    roots: tuple[str, ...]
    """Where it starts: functions, classes, or methods as `Class.method`. Each may be absent."""
    imported: tuple[str, ...] = ()
    """The names from other modules that are a part of it. Other imports are not followed."""
    closed: tuple[str, ...] = ()
    """Classes of which only the methods in `roots` are a part of it."""
    without: tuple[str, ...] = ()
    """What it reaches, but tokenwire does not stand in for."""


class Function(NamedTuple):
    """One function of a unit, and where a process that runs it would look it up."""

    module: str
    name: str
    path: Path
    lines: range


class Code(NamedTuple):
    digest: str
    functions: tuple[Function, ...]


def code_of(unit: Unit, source: Source) -> Code:
    pieces = _Reach(unit, source).pieces
    nodes = [node for piece in pieces.values() for s in piece.statements for node in ast.walk(s)]
    keywords = {node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg}
    texts = {f"{p.name}:{meaning_of(p.statements, keywords).text}" for p in pieces.values()}
    digest = hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()[:_DIGITS]

    functions = []
    for (module, name), piece in pieces.items():
        if isinstance(node := piece.node, FUNCTIONS) and (path := source.path(piece.module)):
            first = min(n.lineno for n in (node, *node.decorator_list))
            functions.append(Function(module, name, path, range(first, (node.end_lineno or 0) + 1)))
    return Code(digest, tuple(functions))


class _Reach:
    """Finds the definitions of a unit, by the module and the name under which each is used."""

    def __init__(self, unit: Unit, source: Source) -> None:
        self._unit, self._source = unit, source
        self.pieces: dict[tuple[str, str], Definition] = {}
        self._members: dict[tuple[str, str], Definition] = {}  # of the classes that are reached
        self._attributes = {root.rpartition(".")[2] for root in unit.roots}
        for module in unit.modules:
            for root in unit.roots:
                self._add_global(f"sglang.srt.{module}", root.partition(".")[0])
        while named := [
            key for key in self._members.keys() - self.pieces if self._is_named(key[1])
        ]:
            for key in named:
                self._add(key, self._members[key])

    def _is_named(self, name: str) -> bool:
        """Python itself calls the members that have two underscores."""
        cls, _, member = name.partition(".")
        if cls in self._unit.closed:
            return name in self._unit.roots
        is_used = member in self._attributes or member.startswith("__")
        return is_used and name not in self._unit.without

    def _add_global(self, module: str, name: str) -> None:
        if (module, name) in self.pieces or name in self._unit.without:
            return
        find = self._source.find if name in self._unit.imported else self._source.own
        if (found := find(module, name)) is None:
            return
        if any(cls.name in _MESSAGE_BASES for cls, _ in self._source.lineage(found)):
            return
        if isinstance(found.node, ast.ClassDef):
            for member, definition in self._source.members(found).items():
                if isinstance(definition.node, FUNCTIONS):
                    self._members[module, f"{name}.{member}"] = definition
            found = found._replace(statements=tuple(map(_without_methods, found.statements)))
        self._add((module, name), found)

    def _add(self, key: tuple[str, str], definition: Definition) -> None:
        self.pieces[key] = definition
        meaning = meaning_of(definition.statements)
        self._attributes |= meaning.attributes
        for name in meaning.globals:
            self._add_global(definition.module, name)


def _without_methods(statement: ast.stmt) -> ast.stmt:
    if isinstance(statement, ast.ClassDef):
        statement = copy.copy(statement)
        statement.body = [node for node in statement.body if not isinstance(node, FUNCTIONS)]
    return statement


def replaced(code: Code, *classes: type) -> Iterator[str]:
    """The functions that this process does not run as the files have them.

    A plugin's hook or a subclass does that. `classes` are those of the running objects.
    """
    for function in code.functions:
        owner, _, name = function.name.rpartition(".")
        holder: object = sys.modules.get(function.module)
        if holder is None:
            continue
        if owner:
            base = getattr(holder, owner, None)
            holder = next((cls for cls in classes if base in cls.__mro__), base)
        running = getattr(_as_written(inspect.getattr_static(holder, name, None)), "__code__", None)
        place = running and (Path(running.co_filename), running.co_firstlineno)
        is_ours = place and _OUR_FOLDER in place[0].parents
        if not is_ours and place != (function.path, function.lines.start):
            yield function.name


def _as_written(value: Any) -> Any:
    """The function inside our own wrappers, and those of the standard library's decorators."""
    value = value.fget if isinstance(value, property) else value
    while hasattr(value, "__wrapped__"):
        package = getattr(value, "__globals__", {}).get("__name__", "functools").partition(".")[0]
        if package not in ("tokenwire", "contextlib", "functools"):
            break
        value = value.__wrapped__
    return value
