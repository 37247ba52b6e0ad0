"""Writes down what a piece of Python means, and leaves out how it is spelled.

Comments, layout, docstrings, annotations, the names of locals and the constant text of log calls
are left out. Everything else stays, including each expression in a log call's arguments, since
it is evaluated and may have effects. The result is the same on every version of Python.
"""

import ast
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence

from tokenwire.sglang._attach._source import FUNCTIONS

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Scope = dict[str, int | None]
"""A number for each local, given when it first comes up, or None for one whose name counts."""

_UNNUMBERED = -1
_SPELLING = frozenset(("annotation", "returns", "type_comment", "type_params", "kind", "ctx"))
_NAMES_A_LOCAL = {
    ast.Name: "id",
    ast.arg: "arg",
    ast.ExceptHandler: "name",
    ast.MatchAs: "name",
    ast.MatchStar: "name",
    ast.MatchMapping: "rest",
    ast.FunctionDef: "name",
    ast.AsyncFunctionDef: "name",
}
_SEES_LOCALS = frozenset(("locals", "vars", "eval", "exec", "dir"))
_LOG_METHODS = ("debug", "info", "warning", "error", "exception", "critical", "log")


@dataclasses.dataclass
class Meaning:
    text: str = ""
    globals: set[str] = dataclasses.field(default_factory=set)
    """The names that the code takes from its module."""
    attributes: set[str] = dataclasses.field(default_factory=set)
    """The names that it looks up on any object."""


def meaning_of(statements: Iterable[ast.stmt], keywords: Collection[str] = ()) -> Meaning:
    """`keywords` are names by which callers pass arguments, so parameters with them keep them."""
    writer = _Writer(keywords)
    writer.meaning.text = writer.write(list(statements))
    return writer.meaning


class _Writer:
    def __init__(self, keywords: Collection[str]) -> None:
        self.meaning = Meaning()
        self._keywords = keywords
        self._scopes: list[_Scope] = []
        self._count = 0

    def write(self, node: object) -> str:
        match node:
            case list():
                return f"[{','.join(filter(None, map(self.write, node)))}]"
            case ast.Expr(value=ast.Constant()) | ast.Pass():  # a docstring is such an expression
                return ""
            case ast.Constant(value=value):
                return ascii(value)
            case ast.JoinedStr(values=values):  # versions of Python differ in the empty pieces
                return "f" + self.write([v for v in values if getattr(v, "value", None) != ""])
            case ast.AnnAssign(target=target, value=value):
                if value is None:  # in a class it may declare a field
                    return "" if self._scopes else self.write(target)
                return self.write(ast.Assign([target], value))
            case ast.Nonlocal(names=names):
                return f"Nonlocal{sorted(map(self._name, names))}"
            case ast.Call(func=func, args=args, keywords=keywords) if self._is_log_method(func):
                values = [value for arg in args for value in _without_text(arg)]
                return f"Log{self.write([func, values, keywords])}"
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                return self._function(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Attribute(attr=name):
                self.meaning.attributes.add(name)
        return self._fields(node) if isinstance(node, ast.AST) else ascii(node)

    def _fields(self, node: ast.AST, **written: str) -> str:
        """`written` has the text of any field that the caller has dealt with."""
        texts = []
        for field, value in ast.iter_fields(node):
            if field in written:
                texts.append(f"{field}={written[field]}")
            elif value is not None and _NAMES_A_LOCAL.get(type(node)) == field:
                texts.append(self._name(value))
            elif field not in _SPELLING and value is not None:
                text = self.write(value)
                texts += [f"{field}={text}"] if text != "[]" else []
        return f"{type(node).__name__}({','.join(texts)})"

    def _scope_of(self, name: str) -> _Scope | None:
        return next((scope for scope in reversed(self._scopes) if name in scope), None)

    def _name(self, name: str) -> str:
        scope = self._scope_of(name)
        if scope is None or scope[name] is None:
            self.meaning.globals.add(name)
            return name
        if scope[name] == _UNNUMBERED:
            scope[name] = self._count = self._count + 1
        return f"${scope[name]}"

    def _is_log_method(self, func: ast.expr) -> bool:
        match func:
            case ast.Attribute(value=ast.Name(id="logger" | "logging" as name), attr=method):
                return method.removesuffix("_once") in _LOG_METHODS and not self._scope_of(name)
        return False

    def _function(self, node: _Function) -> str:
        # These are evaluated where the function is defined.
        outside = {"decorator_list": self.write(getattr(node, "decorator_list", []))}
        if not isinstance(node, ast.Lambda):
            outside["name"] = self._name(node.name) if self._scopes else node.name
        defaults = {f: self.write(getattr(node.args, f)) for f in ("defaults", "kw_defaults")}

        self._scopes.append(self._locals_of(node))
        text = self._fields(node, args=self._fields(node.args, **defaults), **outside)
        self._scopes.pop()
        return text

    def _locals_of(self, function: _Function) -> _Scope:
        body: Sequence[ast.AST] = (
            function.body if isinstance(function.body, list) else [function.body]
        )
        nodes = list(_in_scope(body))
        parameters = [n.arg for n in ast.iter_child_nodes(function.args) if isinstance(n, ast.arg)]
        scope: _Scope = dict.fromkeys([*parameters, *_bound(nodes)], _UNNUMBERED)

        kept = [name for name in parameters if name in self._keywords]
        kept += [parameter.arg for parameter in function.args.kwonlyargs]
        for node in nodes:
            match node:
                case ast.Global(names=names):
                    kept += names
                case ast.Nonlocal(names=names):
                    scope = {name: number for name, number in scope.items() if name not in names}
                case ast.alias(name=name, asname=alias):
                    kept.append(alias or name.partition(".")[0])
                case ast.ClassDef(name=name):
                    kept.append(name)
        if any(map(_shows_names, ast.walk(function))):
            kept += scope
        return scope | dict.fromkeys(kept)

    def _comprehension(self, node: _Comprehension) -> str:
        first, *others = node.generators
        outside = self.write(first.iter)
        targets = (n for generator in node.generators for n in ast.walk(generator.target))
        self._scopes.append(dict.fromkeys(_bound(targets), _UNNUMBERED))
        text = self._fields(node, generators=self._fields(first, iter=outside) + self.write(others))
        self._scopes.pop()
        return text


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and those under them, as far as they can bind a name in the same scope."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _in_scope([node.iter, *node.ifs])
        elif not isinstance(node, (*FUNCTIONS, ast.Lambda, ast.ClassDef)):
            yield from _in_scope(ast.iter_child_nodes(node))


def _bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        field = _NAMES_A_LOCAL.get(type(node))
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        if field and not is_read and (name := getattr(node, field)):
            yield name


def _shows_names(node: ast.AST) -> bool:
    """Whether this lets the names of locals be seen, by `locals()` or as a class's attributes."""
    match node:
        case ast.Call(func=ast.Name(id=name), args=args) if name in _SEES_LOCALS:
            return name in ("eval", "exec") or not args
    return isinstance(node, ast.ClassDef)


def _without_text(argument: ast.expr) -> Iterator[ast.expr]:
    """The parts of a log call's argument that are not constant text."""
    match argument:
        case ast.Constant(value=str()):
            pass
        case ast.JoinedStr(values=pieces):
            yield from (value for piece in pieces for value in _without_text(piece))
        case ast.FormattedValue(value=value, format_spec=None):
            yield value
        case ast.BinOp(left=left, right=right) if _is_text(argument):
            yield from (*_without_text(left), *_without_text(right))
        case _:
            yield argument


def _is_text(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _is_text(left) and _is_text(right)
        case ast.Constant(value=str()) | ast.JoinedStr():
            return True
    return False
