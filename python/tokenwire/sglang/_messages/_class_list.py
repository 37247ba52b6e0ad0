"""The classes that a schema lists for SGLang, so that the C library may pickle their objects.

They are read off the source: to import every model's processor would need all its dependencies.
"""

import ast
import re
from pathlib import Path

from tokenwire.sglang._messages._catalog import FOREIGN, NAMES, RUN_BY_A_FRAME

_METHODS_WITH_ARGUMENTS = {"__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__"}


def listed_classes(package: Path) -> dict[str, str]:
    """How each is pickled, by "module:Class". `package` is SGLang's folder."""
    found: dict[str, ast.ClassDef] = {}
    for path in package.rglob("*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        source = path.read_text("utf-8")
        is_multimodal = module.startswith("sglang.srt.multimodal.") and "dataclass" in source
        is_io_struct = module == "sglang.srt.managers.io_struct"
        is_runtime = module.startswith(("sglang.srt.", "sglang.test.scripted_runtime."))
        listed = NAMES & {*re.findall(r"^class (\w+)", source, re.M)} if is_runtime else set()
        for node in ast.parse(source).body if is_multimodal or is_io_struct or listed else ():
            if not isinstance(node, ast.ClassDef):
                continue
            if node.name in listed or ((is_multimodal or is_io_struct) and _is_inert(node)):
                found[f"{module}:{node.name}"] = node
    by_name = {node.name: node for node in found.values()}
    ways = {name: _pickled_by(node, by_name) for name, node in found.items()}
    return dict(sorted((ways | FOREIGN).items()))


def _methods(node: ast.ClassDef) -> set[str]:
    return {item.name for item in node.body if isinstance(item, ast.FunctionDef)}


def _is_inert(node: ast.ClassDef) -> bool:
    """Whether it is a dataclass that no code of its own rebuilds."""
    is_dataclass = any("dataclass" in ast.unparse(d) for d in node.decorator_list)
    own = _methods(node) & {*RUN_BY_A_FRAME, *_METHODS_WITH_ARGUMENTS}
    return is_dataclass and not own


def _pickled_by(node: ast.ClassDef, by_name: dict[str, ast.ClassDef]) -> str:
    bases = tuple(ast.unparse(base) for base in node.bases)
    if any(base.endswith("Enum") for base in bases):
        return "value"
    parents = (by_name[base] for base in bases if base in by_name and base != node.name)
    has_arguments = any(base.endswith(("NamedTuple", "Struct")) for base in bases) or any(
        _pickled_by(parent, by_name) == "parts" for parent in parents
    )
    return "parts" if has_arguments or _methods(node) & _METHODS_WITH_ARGUMENTS else "state"
