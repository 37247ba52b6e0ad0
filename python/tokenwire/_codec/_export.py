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
from tokenwire._codec._compile import Compiler, Node, is_matched_by_name
from tokenwire._codec._registry import Catalog
from tokenwire._errors import EncodeError
from tokenwire._message import Message, PickleWrapper
from tokenwire._names import import_class, qualified_name

FORMAT_VERSION = 1

Json = dict[str, Any]


def of_classes(name: str, classes: list[type], *, also: Iterable[type] = ()) -> Json:
    """The schema of a program's own messages, and `also` of classes that are no messages."""
    compiler = _compiled(Catalog(classes), PickleWrapper, [*classes, *also], describes=True)
    types, declared = _named_types(compiler, _how_it_changes)
    allowed = _classes(map(import_class, _settings.allowed_classes()))
    head = {"format": FORMAT_VERSION, "name": name, "buffers": "ext", "layouts": True}
    return head | {"classes": declared | allowed, "tuples": _tuples(compiler), "types": types}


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
    catalog: Catalog, wrapper_class: type, classes: list[type], more_of: Callable[[type], Json]
) -> tuple[Json, Json]:
    """The records and enums that `classes` reach, and the other classes that they declare.

    `more_of` gives further optional keys of a record.
    """
    compiler = _compiled(catalog, wrapper_class, classes, describes=False)
    return _named_types(
        compiler, lambda node: more_of(node.user.cls) if node.kind == "record" else {}
    )


def _compiled(catalog: Catalog, wrapper: type, classes: list[type], *, describes: bool) -> Compiler:
    callbacks = Callbacks(catalog, strict=True, wrapper_class=wrapper, describes=describes)
    compiler = callbacks.registry.compiler
    compiler.known |= {cls.__name__: cls for cls in classes}
    for cls in classes:
        compiler.compile(cls)
    return compiler


def _named_types(compiler: Compiler, more_of: Callable[[Node], Json]) -> tuple[Json, Json]:
    types = {}
    for node in compiler.nodes:
        if node.kind == "record":
            types[qualified_name(node.user.cls)] = _record(compiler, node, more_of(node))
        elif node.kind == "enum":
            members = {member.name: _value(member.value) for member in node.user.cls}
            more = {key: value for key, value in more_of(node).items() if value}
            types[qualified_name(node.user.cls)] = _head(node) | {"members": members} | more
    classes = [node.user for node in compiler.nodes if node.kind == "class"]
    classes += [n.user.cls for n in compiler.nodes if n.kind == "record" and n.has_own_state]
    return dict(sorted(types.items())), _classes(classes)


def _how_it_changes(node: Node) -> Json:
    """What a reader needs to match a record or an enum with another version of it."""
    cls = node.user.cls
    if node.kind == "record":
        number_tag = _records.layout_of(cls, {}).has_number_tag
        return {"forbids_unknown": node.forbids_unknown, "number_tag": number_tag}
    return {
        "members": {name: _value(member.value) for name, member in cls.__members__.items()},
        "flag": node.is_flag,
        "spellings": {name: key.decode() for name, key, _ in node.choices if type(key) is bytes},
    }


def _tuples(compiler: Compiler) -> Json:
    found = {}
    for cls in (node.user for node in compiler.nodes if node.kind == "class"):
        if is_matched_by_name(cls):
            defaults = {name: _records.Constant(v) for name, v in cls._field_defaults.items()}
            fields = (_records.Field(name, name, Any, defaults.get(name)) for name in cls._fields)
            entry = {"module": _module_of(cls), "fields": [_field(f, "any") for f in fields]}
            found[qualified_name(cls)] = entry
    return dict(sorted(found.items()))


def _classes(classes: Iterable[type]) -> Json:
    """How each is pickled, but for those that the C library knows by itself."""
    found = {}
    for cls in classes:
        name = qualified_name(cls)
        if not (name.startswith(("builtins.", "numpy.", "torch.")) or _standard.find_class(name)):
            how = "state" if _objects.is_plain(cls) else "parts"
            how = "value" if issubclass(cls, enum.Enum) else how
            found[f"{_module_of(cls)}:{cls.__qualname__}"] = how
    return dict(sorted(found.items()))


def _module_of(cls: type) -> str:
    return qualified_name(cls).removesuffix(f".{cls.__qualname__}")


def _head(node: Node) -> Json:
    return {"kind": node.kind, "module": _module_of(node.user.cls)}


def _record(compiler: Compiler, node: Node, more: Json) -> Json:
    cls = node.user.cls
    optional = {
        "message": compiler.is_message(cls),
        "tag": node.tag,
        "as_map": node.as_map,
        "tag_field": node.tag_field,
        "pickled_by_state": not issubclass(cls, msgspec.Struct) and "__slots__" not in vars(cls),
        "own_state": node.has_own_state,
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
    except (TypeError, EncodeError):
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
    if _records.is_record(cls) and _records.has_own_state(cls):
        own_state = _objects.adapter_for(cls).to_state(value)
        return {"$class": qualified_name(cls), "$state": _value(own_state)}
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
