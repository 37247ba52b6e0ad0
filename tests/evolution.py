"""Two versions of a service's classes, generated, and the values of one as the other means them.

A version is plain data: `{name: spec}`. A value is too, by names alone, so `build` gives what it
means in either version, and nothing here asks the codec.
"""

import collections
import copy
import dataclasses
import enum
import functools
import operator
import sys
import types
from typing import Any, Literal

import msgspec
import numpy as np

import tokenwire

MODULE = "generated_service"
REQUIRED = object()
KINDS = ("struct", "map", "tagged", "dataclass", "slots", "tuple", "enum", "text enum", "flag")
ENUMS = ("enum", "text enum", "flag")
SCALARS = {
    "int": [0, 1, 2, 3, -7, 70_000, 2**70],
    "float": [0.5, 2.0],
    "str": ["", "a", "m1", "long " * 80],
    "bool": [True, False],
    "none": [None],
}


class UnreadableError(Exception):
    """The version has no such value."""


# Classes


def some_type(random, named, depth=0):
    choice = random.choice(
        ["leaf"] * 3 + ["named"] * 4 * bool(named) + ["holder"] * 3 * (depth < 2)
    )
    if choice == "leaf":
        return (random.choice(["int", "float", "str", "bool", "any", "ndarray", "literal"]),)
    if choice == "named":
        return ("named", random.choice(named))
    holder = random.choice(["list", "dict", "optional", "pair", "union", "tuple", "deque"])
    count = 2 if holder in ("pair", "union") else 1
    return (holder, *(some_type(random, named, depth + 1) for _ in range(count)))


def some_field(random, named):
    kind = some_type(random, named)
    return (("optional", kind), None) if random.random() < 0.5 else (kind, REQUIRED)


def some_version(random):
    version = {}
    for name in [f"C{i}" for i in range(random.randint(2, 5))] + ["Root"]:
        kind = random.choice(["tagged", "dataclass"] if name == "Root" else KINDS)
        members = [f"m{i}" for i in range(random.randint(2, 5))]
        fields = {m: None if kind in ENUMS else some_field(random, list(version)) for m in members}
        version[name] = {"kind": kind, "fields": fields, "forbids": random.random() < 0.1}
    return version


def edited(random, version):
    version = {name: spec | {"fields": dict(spec["fields"])} for name, spec in version.items()}
    for n in range(random.randint(1, 3)):
        name = random.choice(list(version))
        spec, earlier = version[name], list(version)[: list(version).index(name)]
        fields, is_enum = list(spec["fields"].items()), spec["kind"] in ENUMS
        at = random.randrange(len(fields))
        edit = random.choice(["shuffle", "add", "add", "remove", "widen", "retype", "reshape"])
        if edit == "add":
            fields.insert(at, (f"new{n}", None if is_enum else some_field(random, earlier)))
        elif edit == "remove" and len(fields) > 1:
            del fields[at]
        elif edit == "reshape" and spec["kind"] != "flag" and name != "Root":
            family = ENUMS[:2] if is_enum else ("tuple",) if spec["kind"] == "tuple" else KINDS[:5]
            spec["kind"] = random.choice(family)
        elif edit in ("widen", "retype") and not is_enum:
            field, (kind, _) = fields[at]
            other = some_type(random, earlier)
            fields[at] = field, (("union", kind, other) if edit == "widen" else other, REQUIRED)
        else:
            random.shuffle(fields)
        spec["fields"] = dict(fields)
    return version


def _annotation(kind, classes):
    head, *args = kind
    if head == "named":
        return classes[args[0]]
    args = [_annotation(arg, classes) for arg in args]
    leaves = {"any": Any, "ndarray": np.ndarray, "literal": Literal["a", 1]}
    holders = {
        "list": lambda item: list[item],
        "dict": lambda item: dict[str, item],
        "tuple": lambda item: tuple[item, ...],
        "deque": lambda item: collections.deque[item],
        "pair": lambda first, second: tuple[first, second],
        "optional": lambda item: item | None,
        "union": operator.or_,
    }
    scalars = {"int": int, "float": float, "str": str, "bool": bool}
    return holders[head](*args) if args else (leaves | scalars)[head]


def _defaults(spec):
    """A named tuple can have defaults only at its end."""
    defaults = [name for name, (_, default) in spec["fields"].items() if default is None]
    if spec["kind"] != "tuple":
        return defaults
    names = list(spec["fields"])
    return [name for name in defaults if set(names[names.index(name) :]) <= set(defaults)]


def _class(name, spec, classes):
    kind, fields = spec["kind"], spec["fields"]
    if kind in ENUMS:
        members = [(m, f"m{i}") for i, m in enumerate(fields)] if kind == "text enum" else [*fields]
        return (enum.Flag if kind == "flag" else enum.Enum)(name, members)
    hints = {field: _annotation(declared, classes) for field, (declared, _) in fields.items()}
    defaults = _defaults(spec)
    if kind == "tuple":
        cls = collections.namedtuple(name, fields, defaults=[None] * len(defaults))
        cls.__annotations__ = hints
        return cls
    declared = [(field, hints[field], *[None] * (field in defaults)) for field in fields]
    if kind in ("dataclass", "slots"):
        return dataclasses.make_dataclass(name, declared, kw_only=True, slots=kind == "slots")
    bases = (tokenwire.Message,) if name == "Root" else (msgspec.Struct,)
    options = {"array_like": kind != "map", "tag": kind == "tagged", "kw_only": True}
    return msgspec.defstruct(
        name, declared, bases=bases, forbid_unknown_fields=spec["forbids"], **options
    )


def define(version):
    """The version's classes, which become those of `MODULE`."""
    classes = {}
    for name, spec in version.items():
        classes[name] = _class(name, spec, classes)
        classes[name].__module__ = MODULE
    sys.modules[MODULE] = types.ModuleType(MODULE)
    vars(sys.modules[MODULE]).update(classes)
    return classes


def codec_of(classes):
    """It declares every class, since any of them may stand in an `Any`."""
    return tokenwire.Codec([classes["Root"], *(list[cls] for cls in classes.values())])


# Values


def some_value(random, version, kind=("named", "Root"), outer="Root"):
    """`outer` is the class that holds it, which only those before it can be inside."""
    head, *args = kind

    def inner(kind):
        return some_value(random, version, kind, outer)

    if head == "any":
        earlier = list(version)[: list(version).index(outer)]
        return inner(some_type(random, earlier, 1))
    if head in ("union", "optional"):
        return inner(random.choice(args + [("none",)] * (head == "optional")))
    if head == "pair":
        return ("tuple", [inner(arg) for arg in args])
    if head in ("list", "tuple", "dict", "deque"):
        return (head, [inner(args[0]) for _ in range(random.randint(0, 3))])
    if head != "named":
        values = {"literal": ["a", 1], "ndarray": [SHARED_ARRAY], **SCALARS}[head]
        return ("plain", random.choice(values))
    spec = version[args[0]]
    if spec["kind"] in ENUMS:
        count = random.randint(0, len(spec["fields"])) if spec["kind"] == "flag" else 1
        return ("members", args[0], random.sample(list(spec["fields"]), count))
    fields = {n: some_value(random, version, k, args[0]) for n, (k, _) in spec["fields"].items()}
    return ("record", args[0], fields)


SHARED_ARRAY = np.arange(3)


def build(value, version, classes):
    head, *args = value
    if head == "plain":
        return args[0]
    if head not in ("members", "record"):
        items = [build(item, version, classes) for item in args[0]]
        holders = {"list": list, "tuple": tuple, "deque": collections.deque}
        return (
            holders[head](items) if head in holders else {f"k{i}": v for i, v in enumerate(items)}
        )
    name, given = args
    spec, cls = version[name], classes[name]
    unknown = set(given) - set(spec["fields"])
    if unknown and (head == "members" or (spec["forbids"] and spec["kind"] in KINDS[:3])):
        raise UnreadableError
    if head == "members":
        members = [cls[member] for member in given]
        return (
            functools.reduce(operator.or_, members, cls(0))
            if spec["kind"] == "flag"
            else members[0]
        )
    fields = {field: given.get(field, ("plain", None)) for field in spec["fields"]}
    if not set(fields) <= {*given, *_defaults(spec)}:
        raise UnreadableError
    if not all(_fits(fields[field], kind) for field, (kind, _) in spec["fields"].items()):
        raise UnreadableError
    return cls(**{field: build(item, version, classes) for field, item in fields.items()})


def _fits(value, kind):
    (head, *args), content = kind, value[1]
    if head in ("any", "union", "optional"):
        choices = args + [("none",)] * (head == "optional")
        return head == "any" or any(_fits(value, choice) for choice in choices)
    if head == "named":
        return value[0] in ("members", "record") and content == args[0]
    if args:
        items = args if head == "pair" else args * len(content) if value[0] == head else []
        return (
            value[0] == ("tuple" if head == "pair" else head)
            and len(items) == len(content)
            and all(map(_fits, content, items))
        )
    if value[0] != "plain":
        return False
    if head == "literal":
        return type(content) in (str, int) and content in ("a", 1)
    name = {"NoneType": "none"}.get(type(content).__name__, type(content).__name__)
    return name == head or (name, head) == ("int", "float")


def shown(value):
    """Plain data that is equal for two values if they have the same classes and contents."""
    if isinstance(value, np.ndarray):
        return value.tolist(), value.dtype
    if dataclasses.is_dataclass(value):
        value, cls = [getattr(value, f.name) for f in dataclasses.fields(value)], type(value)
    elif isinstance(value, msgspec.Struct):
        value, cls = msgspec.structs.astuple(value), type(value)
    elif isinstance(value, dict):
        value, cls = [*value.items()], dict
    else:
        cls = type(value)
    is_holder = isinstance(value, list | tuple | collections.deque)
    return cls, [*map(shown, value)] if is_holder else copy.copy(value)
