"""The checks that an entry of the manifest can ask for. Each reads SGLang's source files."""

import ast
import dataclasses
from typing import Protocol

from tokenwire.sglang._attach._source import FUNCTIONS, Definition, Source


class Check(Protocol):
    def problem(self, source: Source, target: Definition) -> str | None:
        """What is wrong, as the end of a sentence that starts with the target's name."""

    def describe(self) -> str:
        """What must hold, for the table in the docs."""


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


@dataclasses.dataclass(frozen=True, init=False)
class _OfNames:
    names: tuple[str, ...]

    def __init__(self, *names: str) -> None:
        object.__setattr__(self, "names", names)


class Takes(_OfNames):
    """The target is a function whose first parameters have these names. `_` stands for any."""

    def problem(self, source: Source, target: Definition) -> str | None:
        if not isinstance(target.node, FUNCTIONS):
            return "is not a function"
        found = [p.arg for p in (*target.node.args.posonlyargs, *target.node.args.args)]
        wanted = [
            found[i] if name == "_" and found[i:] else name for i, name in enumerate(self.names)
        ]
        if found[: len(wanted)] != wanted:
            return f"takes ({', '.join(found)}), and not ({', '.join(wanted)})"
        return None

    def describe(self) -> str:
        return "its parameters"


class Uses(_OfNames):
    """The target's code has each of these names, as a variable, a parameter or an attribute."""

    def problem(self, source: Source, target: Definition) -> str | None:
        used = {
            getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None)
            for node in ast.walk(target.node)
        }
        missing = [name for name in self.names if name not in used]
        return f"no longer uses {missing[0]}" if missing else None

    def describe(self) -> str:
        return f"it uses {_listed(self.names)}"


class Has(_OfNames):
    """The target's class has these methods, or sets these attributes on its objects."""

    def problem(self, source: Source, target: Definition) -> str | None:
        cls = source.find(target.module, target.name.partition(".")[0])
        missing = list(self.names)
        for name in source.names(cls) if cls else ():
            if not (missing := [other for other in missing if other != name]):
                break  # a large class takes long to walk, and mostly sets them near its start
        return f"is of a class that no longer has {missing[0]}" if missing else None

    def describe(self) -> str:
        return f"its class has {_listed(self.names)}"


class OnlyWraps:
    """Each statement of the target is `self.field = wrap(self.field)`, for some function that wraps
    or unwraps a pickle. In native mode those return what they are given."""

    def problem(self, source: Source, target: Definition) -> str | None:
        body = target.node.body if isinstance(target.node, FUNCTIONS) else [target.node]
        return None if all(map(_is_idle, body)) else "does more than wrap or unwrap its fields"

    def describe(self) -> str:
        return "it only wraps or unwraps fields"


def _is_idle(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[field], value=ast.Call(func=ast.Name(id=name), args=[value])):
            is_wrapping = name.endswith(("_as_pickle", "_from_pickle"))
            return is_wrapping and ast.unparse(field) == ast.unparse(value)
        case ast.Expr(value=ast.Constant()):  # a docstring
            return True
    return False
