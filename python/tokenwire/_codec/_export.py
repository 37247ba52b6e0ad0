"""Schema files, as docs/schemas.md specifies them, from the tables that the codec compiles."""

import array
import base64
import enum
import importlib
import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from tokenwire import _settings
from tokenwire._adapters import _objects, _standard
from tokenwire._codec import _records
from tokenwire._codec._callbacks import Callbacks
from tokenwire._codec._compile import Compiler, Node
from tokenwire._codec._registry import Catalog
from tokenwire._message import Message, PickleWrapper
from tokenwire._names import import_class, qualified_name

FORMAT_VERSION = 1

Json = dict[str, Any]


def of_classes(name: str, classes: list[type]) -> Json:
    """The schema of a program's own messages."""
    types, declared = named_types(Catalog(classes), PickleWrapper, classes)
    allowed = _classes(map(import_class, _settings.allowed_classes()))
    head = {"format": FORMAT_VERSION, "name": name, "buffers": "ext"}
    return head | {"classes": declared | allowed, "types": types}


def find_messages(target: str) -> list[type]:
    """The class that `module:Class` names, or every `Message` that `module` holds."""
    module_name, _, class_name = target.partition(":")
    if class_name:
        cls = import_class(target)
        if not _records.is_record(cls):
            raise TypeError(f"{target} is neither a Struct nor a dataclass")
        return [cls]
    found: list[type] = [
        cls
        for cls in vars(importlib.import_module(module_name)).values()
        if isinstance(cls, type) and issubclass(cls, Message) and cls is not Message
    ]
    if not found:
        raise ValueError(f"{module_name} has no subclass of tokenwire.Message")
    return found


def dumps(schema: Json) -> str:
    """JSON with a line for each field, so that two releases compare well as text."""

    def entry(name: str, definition: Json) -> str:
        head = {key: value for key, value in definition.items() if key != "fields"}
        text = f"  {json.dumps(name)}: {json.dumps(head)}"
        if "fields" not in definition:
            return text
        fields = ",".join(f"\n    {json.dumps(field)}" for field in definition["fields"])
        return f'{text[:-1]}, "fields": [{fields}]}}'

    head = json.dumps({k: v for k, v in schema.items() if k not in ("classes", "types")})
    classes = json.dumps(schema["classes"], indent=2)
    entries = ",\n".join(entry(*item) for item in schema["types"].items())
    return f'{head[:-1]}, "classes": {classes}, "types": {{\n{entries}\n}}}}\n'


def named_types(
    catalog: Catalog,
    wrapper_class: type,
    classes: list[type],
    more_of: Callable[[type], Json] = lambda _: {},
) -> tuple[Json, Json]:
    """The records and enums that `classes` reach, and the other classes that they declare.

    `more_of` gives further optional keys of a record.
    """
    describes = wrapper_class is PickleWrapper
    callbacks = Callbacks(catalog, strict=True, wrapper_class=wrapper_class, describes=describes)
    compiler = callbacks.registry.compiler
    compiler.known |= {cls.__name__: cls for cls in classes}
    for cls in classes:
        compiler.compile(cls)

    types = {}
    for node in compiler.nodes:
        if node.kind == "record":
            more = more_of(node.user.cls)
            types[qualified_name(node.user.cls)] = _record(compiler, node, catalog, more)
        elif node.kind == "enum":
            members = {member.name: _value(member.value) for member in node.user.cls}
            types[qualified_name(node.user.cls)] = _head(node) | {"members": members}
    declared = _classes(node.user for node in compiler.nodes if node.kind == "class")
    return dict(sorted(types.items())), declared


def _classes(classes: Iterable[type]) -> Json:
    """How each is pickled, but for those that the C library knows by itself."""
    found = {}
    for cls in classes:
        name = qualified_name(cls)
        if not (name.startswith(("builtins.", "numpy.", "torch.")) or _standard.find_class(name)):
            how = "state" if _objects.is_plain(cls) else "parts"
            module = name.removesuffix(f".{cls.__qualname__}")
            found[f"{module}:{cls.__qualname__}"] = "value" if issubclass(cls, enum.Enum) else how
    return dict(sorted(found.items()))


def _head(node: Node) -> Json:
    cls = node.user.cls
    return {"kind": node.kind, "module": qualified_name(cls).removesuffix(f".{cls.__qualname__}")}


def _record(compiler: Compiler, node: Node, catalog: Catalog, more: Json) -> Json:
    cls = node.user.cls
    optional = {
        "message": catalog.is_message(cls),
        "tag": node.tag,
        "as_map": node.as_map,
        "tag_field": node.tag_field,
        "pickled_by_state": not issubclass(cls, msgspec.Struct) and "__slots__" not in vars(cls),
        **more,
    }
    fields = zip(_records.layout_of(cls, compiler.known).fields, node.members, strict=True)
    return {
        **_head(node),
        **{key: value for key, value in optional.items() if value},
        "fingerprint": f"{node.user.fingerprint:012x}",
        "fields": [_field(field, _type(compiler.nodes, index)) for field, index in fields],
    }


def _field(field: _records.Field, declared: object) -> Json:
    entry = {"name": field.wire_name, "type": declared}
    if field.attribute != field.wire_name:
        entry["attribute"] = field.attribute
    if field.default is None:
        return entry
    try:
        first, second = _value(field.default()), _value(field.default())
    except TypeError:
        return entry | {"computed": True}
    return entry | ({"default": first} if first == second else {"computed": True})


def _type(nodes: list[Node], index: int) -> object:
    node = nodes[index]
    if node.kind == "checked":
        return _type(nodes, node.members[0])
    if node.kind in ("record", "enum"):
        return {"ref": qualified_name(node.user.cls)}
    if node.kind == "literal":
        return {"literal": sorted(map(_value, node.user), key=repr), "name": node.name}
    if node.kind == "class":
        return {"class": node.name}
    members = [_type(nodes, member) for member in node.members]
    if node.kind == "union":  # Python's order depends on which equal union was made first
        return {"union": sorted(members, key=lambda member: (member == "nil", json.dumps(member)))}
    if node.kind in ("dict", "fixed_tuple"):
        return {node.kind: members}
    return {node.kind: members[0]} if members else node.kind


def _value(value: Any) -> object:
    """`value` as the JSON of an undeclared value."""
    cls = type(value)
    if isinstance(value, enum.Enum):
        return {"$class": qualified_name(cls), "$state": _value(value.value)}
    if _records.is_record(cls):
        fields = _records.layout_of(cls, {}).fields
        state = {field.wire_name: _value(getattr(value, field.attribute)) for field in fields}
        return {"$class": qualified_name(cls), "$state": state}
    if cls is int and not -(2**63) <= value < 2**63:
        return {"$int": hex(value)}
    if cls is float and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or cls in (bool, int, float, str):
        return value
    if cls is bytes:
        return {"$bytes": base64.b64encode(value).decode()}
    if cls is array.array:
        return {"$array": value.typecode, "data": base64.b64encode(value).decode()}
    if cls is list:
        return [_value(item) for item in value]
    if cls is tuple:
        return {"$tuple": [_value(item) for item in value]}
    if cls in (set, frozenset):
        return {f"${cls.__name__}": sorted(map(_value, value), key=repr)}
    if cls is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: _value(item) for key, item in value.items()}
    if cls is dict:
        return {"$dict": [[_value(key), _value(item)] for key, item in value.items()]}
    raise TypeError(f"a schema cannot hold a {cls.__name__}")
