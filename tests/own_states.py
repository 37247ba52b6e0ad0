"""Every kind of class that can be declared, with every way to choose the state that pickle takes.

Each class has the fields `name`, `items` and `secret`, and the last has a default.
tests/fixtures/0.2.0/own_states.frames names this module and its classes.
"""

import collections
import copyreg
import dataclasses
from typing import Annotated, Any

import attrs
import msgspec

import tokenwire

FIELDS = {"name": str, "items": list[int], "secret": str}


def values_of(obj):
    return {name: getattr(obj, name) for name in FIELDS if hasattr(obj, name)}


def assign(obj, **values):
    for name, value in values.items():
        if isinstance(obj, msgspec.Struct):
            msgspec.structs.force_setattr(obj, name, value)
        else:
            object.__setattr__(obj, name, value)


def _without_secret(obj):
    state = {"name": obj.name, "items": obj.items}
    return state if type(obj).__dictoffset__ else (None, state)


def _unpack(obj, state):
    assign(obj, items=state[0][::-1], name=state[1], secret="restored")


def _restore(obj, state):
    values = state[1] if type(state) is tuple else state
    assign(obj, **values | {"name": values["name"] + "!"})


def _mark(obj, state):
    assign(obj, secret=state)


WAYS = {
    "leaves_out": {"__getstate__": _without_secret},
    "blanks": {
        "__getstate__": lambda self: values_of(self) | {"secret": None},
        "__setstate__": lambda self, state: assign(self, **state),
    },
    "packs": {"__getstate__": lambda self: (self.items[::-1], self.name), "__setstate__": _unpack},
    "restores": {"__getstate__": _without_secret, "__setstate__": _restore},
    "only_restores": {"__setstate__": _restore},
    "calls": {"__reduce__": lambda self: (type(self), (self.name.upper(), self.items))},
    "calls_ex": {"__reduce_ex__": lambda self, _: (type(self), (self.name, self.items[:1]))},
    "calls_and_sets": {
        "__reduce__": lambda self: (type(self), (self.name, self.items), "marked"),
        "__setstate__": _mark,
    },
    "makes": {
        "__reduce__": lambda self: (copyreg.__newobj__, (type(self),), (self.items, self.name)),
        "__setstate__": _unpack,
    },
    "takes_arguments": {"__getnewargs__": lambda self: (self.name, self.items)},
    "takes_keywords": {"__getnewargs_ex__": lambda self: ((), {"items": [], "name": self.name})},
}


def _typed_tuple():
    base = collections.namedtuple("Base", FIELDS, defaults=["unset"])
    base.__annotations__ = FIELDS
    return base


def _same(cls):
    return cls


# The bases of each kind, and its decorator.
KINDS = {
    "dataclass": ((), dataclasses.dataclass),
    "frozen": ((), dataclasses.dataclass(frozen=True)),
    "slots": ((), dataclasses.dataclass(slots=True)),
    "frozen_slots": ((), dataclasses.dataclass(frozen=True, slots=True)),
    "attrs": ((), attrs.define(slots=False)),
    "attrs_slots": ((), attrs.define(getstate_setstate=False)),
    "struct": ((msgspec.Struct,), _same),
    "message": ((tokenwire.Message,), _same),
    "tuple": ((_typed_tuple(),), _same),
}


def define(name, kind, methods, *, inherits=False):
    bases, decorate = KINDS[kind]
    body = {"__module__": __name__, "__qualname__": name}
    if kind == "tuple":
        body["__slots__"] = ()
    else:
        body |= {"__annotations__": dict(FIELDS), "secret": "unset"}
    meta = type(bases[0]) if bases else type
    if inherits:
        mixin = meta("Mixin", bases, methods | ({} if meta is not type else {"__slots__": ()}))
        bases, methods = (mixin,), {}
    globals()[name] = cls = decorate(meta(name, bases, body))
    for key, method in methods.items():  # now, since Python 3.10's decorator would replace some
        setattr(cls, key, method)
    return cls


def _suits(kind, way):
    """Whether pickle can carry such a class."""
    methods = WAYS[way].keys()
    if kind == "tuple":  # it cannot be changed once it is made
        return not methods & {"__getstate__", "__setstate__"}
    if kind == "frozen_slots":  # the generated method for a state reads only the other's
        return way not in ("leaves_out", "only_restores")
    return way != "makes" or kind not in ("struct", "message")  # which have no __new__


CLASSES = [
    define(f"{kind}_{way}{'_inherited' * inherits}", kind, WAYS[way], inherits=inherits)
    for kind in KINDS
    for way in WAYS
    for inherits in (False, True)
    if _suits(kind, way) and not (inherits and kind == "frozen_slots")
]

# The places in which a class can be declared: the annotation, and the value for an object.
PLACES = {
    "field": (_same, _same),
    "optional": (lambda cls: cls | None, _same),
    "annotated": (lambda cls: Annotated[cls, "note"], _same),
    "list": (lambda cls: list[cls], lambda obj: [obj, obj]),
    "dict": (lambda cls: dict[str, cls], lambda obj: {"k": obj}),
    "union": (lambda cls: cls | Other, _same),
    "any": (lambda cls: Any, _same),
}


class Other(tokenwire.Message):
    pass


def holder_of(annotation):
    return msgspec.defstruct(
        "Holder", [("value", annotation)], bases=(tokenwire.Message,), module=__name__
    )


def contents(value):
    """Plain data that is equal for two values if the objects in them have the same attributes."""
    if type(value) is list:
        return [*map(contents, value)]
    if type(value) is dict:
        return {key: contents(item) for key, item in value.items()}
    return type(value), values_of(value), getattr(value, "__dict__", None)


# The classes in the stored frames, in their order.
STORED = [
    "dataclass_leaves_out",
    "dataclass_restores_inherited",
    "frozen_packs",
    "slots_calls",
    "frozen_slots_makes",
    "attrs_packs",
    "struct_calls_ex",
    "message_calls_and_sets",
    "tuple_calls",
]


def stored_values(cls):
    """A codec, and the values for which it wrote the frames of one class.

    The object stands alone, in a field, and in an `Any`. One that has a `__dict__` then stands in a
    field again, with an attribute that is no field.
    """
    holder = msgspec.defstruct("Holder", [("value", cls), ("extra", Any)], module=__name__)
    objects = [cls("a", [1, 2], "secret") for _ in range(4)]
    values = [objects[0], holder(objects[1], objects[2])]
    if cls.__dictoffset__:
        vars(objects[3])["note"] = 1
        values.append(holder(objects[3], None))
    return tokenwire.Codec([cls, holder]), values
