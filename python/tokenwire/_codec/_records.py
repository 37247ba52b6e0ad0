"""What Structs and dataclasses declare, in one shape."""

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from tokenwire._adapters import _models, _objects
from tokenwire._adapters._checks import only
from tokenwire._codec import _hints
from tokenwire._errors import DecodeError
from tokenwire._names import qualified_name


class Field(NamedTuple):
    attribute: str
    wire_name: str
    annotation: Any
    default: Callable[[], object] | None


class Layout(NamedTuple):
    fields: list[Field]
    as_map: bool
    tag: str
    tag_field: str
    post_init: Callable[[Any], object] | None
    forbids_unknown: bool = False
    has_number_tag: bool = False


def is_record(cls: object) -> bool:
    if not isinstance(cls, type):
        return False
    # A record is made without its __new__, which one built on a dict, say, cannot do without.
    new: object = cls.__new__
    is_simple = new is object.__new__
    return issubclass(cls, msgspec.Struct) or (is_simple and dataclasses.is_dataclass(cls))


def has_own_state(cls: Any) -> bool:
    """Whether the methods of a record's or a model's class say what pickle takes of an object."""
    if issubclass(cls, msgspec.Struct):  # whose __reduce__ never asks for __getstate__
        usual = msgspec.Struct.__reduce__, object.__reduce_ex__
        return (cls.__reduce__, cls.__reduce_ex__) != usual
    return _models.has_own_pickling(cls)


def tag_of(cls: type) -> str:
    tag = cls.__struct_config__.tag if issubclass(cls, msgspec.Struct) else None
    return tag if isinstance(tag, str) else ""


def layout_of(cls: Any, known: Mapping[str, type]) -> Layout:
    """`known` resolves forward references to classes that were defined inside a function."""
    hints = _hints.resolve(cls, known)
    post_init = getattr(cls, "__post_init__", None)
    if issubclass(cls, msgspec.Struct):
        config, tag = cls.__struct_config__, tag_of(cls)
        as_map = not config.array_like
        tag_field = config.tag_field if as_map and tag else None
        fields = _struct_fields(cls, hints)
        strictness = config.forbid_unknown_fields, isinstance(config.tag, int)
        return Layout(fields, as_map, tag, tag_field or "", post_init, *strictness)

    declared = cls.__dataclass_fields__.values()
    if any(field._field_type.name == "_FIELD_INITVAR" for field in declared):
        post_init = None  # it takes arguments that the instance did not keep
    fields = [_dataclass_field(field, hints[field.name]) for field in dataclasses.fields(cls)]
    return Layout(fields, True, "", "", post_init)


@dataclasses.dataclass(frozen=True)
class Constant:
    """A default that needs no factory."""

    value: object

    def __call__(self) -> object:
        return self.value


def _struct_fields(cls: type[msgspec.Struct], hints: dict[str, Any]) -> list[Field]:
    # msgspec.structs.fields would evaluate the annotations again, without `known`.
    names = cls.__struct_fields__
    defaults = (msgspec.NODEFAULT,) * len(names) + cls.__struct_defaults__
    wire_names = cls.__struct_encode_fields__
    return [
        Field(name, wire_name, hints[name], _struct_default(default))
        for name, wire_name, default in zip(
            names, wire_names, defaults[len(defaults) - len(names) :], strict=True
        )
    ]


def _struct_default(default: Any) -> Callable[[], object] | None:
    if default is msgspec.NODEFAULT:
        return None
    is_factory = (type(default).__module__, type(default).__name__) == ("msgspec._core", "Factory")
    return default.factory if is_factory else Constant(default)


def _dataclass_field(field: dataclasses.Field[Any], hint: Any) -> Field:
    info: Any = field.default
    if qualified_name(type(info)) != "pydantic.fields.FieldInfo":
        return Field(field.name, field.name, hint, _dataclass_default(field))
    default = None if info.is_required() else lambda: info.get_default(call_default_factory=True)
    return Field(field.name, field.name, Annotated[hint, info], default)


def _dataclass_default(field: dataclasses.Field[Any]) -> Callable[[], object] | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else Constant(field.default)


def whole_object(cls: Any, own_state: bool) -> dict[str, Any]:
    """What a binding needs for the objects of a record that do not travel as its fields.

    With `own_state` that is all of them. Otherwise it is those of a dataclass that hold more, or
    less, than its fields, and they travel as their attributes by name.
    """
    if issubclass(cls, msgspec.Struct):
        return _objects.adapter_for(cls)._asdict() if own_state else {}
    slots = {
        name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }

    def to_state(obj: object) -> object:
        state = dict(getattr(obj, "__dict__", ()))
        state.pop("__orig_class__", None)  # which a call of Box[int] leaves for type checkers
        for name in slots:
            if hasattr(obj, name):
                state[name] = getattr(obj, name)
        return state

    def from_state(state: Any) -> object:
        obj: object = object.__new__(cls)
        for name in only(state, dict):
            if name in slots:
                object.__setattr__(obj, name, state[name])
            elif cls.__dictoffset__:
                vars(obj)[name] = state[name]
            else:
                raise DecodeError(f"our {cls.__name__} has no slot for the attribute {name!r:.60}")
        return obj

    adapter = _objects.adapter_for(cls) if own_state else _objects.Adapter(to_state, from_state)
    others = slots - {field.name for field in dataclasses.fields(cls)}
    return {"other_slots": tuple(others), **adapter._asdict()}
