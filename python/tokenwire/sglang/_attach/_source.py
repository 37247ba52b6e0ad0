"""Reads the source files of SGLang and of the libraries under it, without importing them.

Each of SGLang's processes imports other modules, at other times. Because the checks read files,
every process reaches the same verdict on a part before it has changed anything.
"""

import ast
import importlib.util
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeGuard

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_Names = dict[str, list[ast.stmt]]


class Definition(NamedTuple):
    """A function, a class or a variable of a module, or a member of one of its classes."""

    module: str
    name: str
    """`function`, `Class` or `Class.member`."""
    statements: tuple[ast.stmt, ...]
    """Every statement that binds the name, in order."""

    @property
    def node(self) -> ast.stmt:
        return self.statements[-1]


class Source:
    """The modules of the installed packages. It keeps what it has parsed until `forget` is called,
    and a syntax tree takes about 30 times the size of its file.

    `folders` gives the folder of any package that is to be read from elsewhere.
    """

    def __init__(self, **folders: Path) -> None:
        self._folders: dict[str, Path | None] = dict(folders)
        self._names: dict[str, _Names] = {}

    def forget(self) -> None:
        self._names.clear()

    def path(self, module: str) -> Path | None:
        package, *names = module.split(".")
        if package not in self._folders:
            spec = importlib.util.find_spec(package)
            folders = spec.submodule_search_locations if spec else None
            self._folders[package] = next(map(Path, folders or ()), None)
        if (folder := self._folders[package]) is None:
            return None
        stem = folder.joinpath(*names)
        return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)

    def find(self, module: str, name: str) -> Definition | None:
        """What `name` is in `module`, even if it is imported or inherited from elsewhere."""
        first, _, member = name.partition(".")
        found = self._find_global(module, first, frozenset())
        if not (found and member):
            return found
        return next((one for own, one in self._members(found) if own == member), None)

    def own(self, module: str, name: str) -> Definition | None:
        """What `module` itself defines under `name`."""
        statements = self._names_of(module).get(name, ())
        if all(isinstance(statement, ast.ImportFrom) for statement in statements):
            return None
        return Definition(module, name, tuple(statements))

    def lineage(self, cls: Definition) -> Iterator[tuple[Definition, ast.ClassDef]]:
        """The class, and then those of its bases that are named directly and written in Python."""
        if isinstance(cls.node, ast.ClassDef):
            yield cls, cls.node
            for base in cls.node.bases:
                found = isinstance(base, ast.Name) and self.find(cls.module, base.id)
                if found and found.node is not cls.node:
                    yield from self.lineage(found)

    def members(self, cls: Definition) -> dict[str, Definition]:
        """The methods and variables of a class, with those that it inherits."""
        members: dict[str, Definition] = {}
        for name, member in self._members(cls):
            members.setdefault(name, member)
        return members

    def _members(self, cls: Definition) -> Iterator[tuple[str, Definition]]:
        """A base's file is read only when the search gets that far."""
        for owner, node in self.lineage(cls):
            for name, statements in _bindings(node.body).items():
                yield name, Definition(owner.module, f"{owner.name}.{name}", tuple(statements))

    def attributes(self, cls: Definition) -> Iterator[str]:
        """The names that the methods of a class and of its bases set on `self`."""
        for _, node in self.lineage(cls):
            yield from _set_on_self(node)

    def names(self, cls: Definition) -> Iterator[str]:
        """The names of a class's members and attributes, and then those of each of its bases."""
        for _, node in self.lineage(cls):
            yield from _bindings(node.body)
            yield from _set_on_self(node)

    def _find_global(self, module: str, name: str, seen: frozenset[str]) -> Definition | None:
        if own := self.own(module, name):
            return own
        names, path = self._names_of(module), self.path(module)
        package = module if path and path.stem == "__init__" else module.rpartition(".")[0]
        for statement in reversed(names.get(name) or names.get("*", [])):
            assert isinstance(statement, ast.ImportFrom)
            origin = "." * statement.level + (statement.module or "")
            origin = importlib.util.resolve_name(origin, package)
            there = next((alias.name for alias in statement.names if alias.asname == name), name)
            if origin not in seen and (found := self._find_global(origin, there, seen | {module})):
                return found
        return None

    def _names_of(self, module: str) -> _Names:
        if module not in self._names:
            path = self.path(module)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the import of the module gives them
                body = ast.parse(path.read_bytes(), path).body if path else []
            self._names[module] = _bindings(body)
        return self._names[module]


def _set_on_self(cls: ast.ClassDef) -> Iterator[str]:
    for node in ast.walk(cls):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def _bindings(body: Iterable[ast.stmt]) -> _Names:
    names: _Names = {}
    for statement in _statements(body):
        for name in _bound_by(statement):
            names.setdefault(name, []).append(statement)
    return names


def _statements(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """The statements of a module or a class, with those under an `if`, a `try` and the like."""
    for node in nodes:
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            yield from _statements(ast.iter_child_nodes(node))


def _bound_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name for alias in aliases]
        case ast.Assign(targets=targets):
            return [n.id for t in targets for n in ast.walk(t) if _is_stored(n)]
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.AugAssign(target=ast.Name(id=name)):
            return [name]
    return []


def _is_stored(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
