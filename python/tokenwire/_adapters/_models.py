"""pydantic's models, attrs' classes, and dataclasses that are listed but not declared.

Each travels as the state that pickle takes, which has its fields by name. A field that the sender
lacks takes its default, and one that we lack is skipped. No validator or converter runs on a value
that was sent, since it has been through them once. Neither library is imported here.
"""

import dataclasses
from functools import partial
from types import NoneType
from typing import Any

from tokenwire._adapters import _objects
from tokenwire._adapters._checks import only
from tokenwire._adapters._objects import Adapter
from tokenwire._errors import DecodeError
from tokenwire._names import qualified_name

_GIVEN, _EXTRA, _PRIVATE = "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
_CACHED_HASH = "_attrs_cached_hash"


def is_pydantic(cls: type) -> bool:
    return "pydantic.main.BaseModel" in map(qualified_name, cls.__mro__)


def is_model(cls: type) -> bool:
    return is_pydantic(cls) or hasattr(cls, "__attrs_attrs__")


def has_own_pickling(cls: type) -> bool:
    """Whether `cls` has methods for pickle, other than those that these libraries generate."""
    methods = [getattr(cls, name, None) for name in ("__getstate__", "__setstate__")]
    packages = {getattr(method, "__module__", "attr").partition(".")[0] for method in methods}
    return not (_objects.is_plain(cls) and packages <= {"attr", "pydantic", "dataclasses"})


def adapter_for(cls: Any) -> Adapter:
    """For any class. One that has its own way to be pickled keeps it."""
    generic = _objects.adapter_for(cls)
    if has_own_pickling(cls):
        return generic
    if is_pydantic(cls):
        return _pydantic_adapter(cls)
    if is_model(cls):
        return Adapter(partial(_attrs_state, generic), partial(_from_attrs, cls, generic))
    if dataclasses.is_dataclass(cls):
        return generic._replace(
            from_state=partial(_from_dataclass, dataclasses.fields(cls), generic)
        )
    return generic


def _missing(cls: type, name: str) -> DecodeError:
    return DecodeError(f"{cls.__name__}.{name} is required, and the sender's object lacks it")


# pydantic


def _pydantic_adapter(cls: Any) -> Adapter:
    names, policy = dict.fromkeys(cls.model_fields).keys(), cls.model_config.get("extra")
    extra_type, has_private = dict if policy == "allow" else NoneType, cls.__private_attributes__
    get_state, set_state = cls.__getstate__, cls.__setstate__

    def to_state(model: Any) -> Any:
        state = get_state(model)
        if (values := state["__dict__"]).keys() != names:  # a cached property, or model_construct
            if lacking := names - values.keys():
                raise _missing(cls, min(lacking))
            state["__dict__"] = {name: values[name] for name in names}
        return state

    def from_state(state: Any) -> Any:
        values = only(only(state, dict)["__dict__"], dict)
        given, extra = only(state[_GIVEN], set), state.get(_EXTRA)
        if values.keys() != names or type(extra) is not extra_type:
            values, extra = _match_fields(cls, values | (only(extra, dict, NoneType) or {}), policy)
            given = given & {*values, *(extra or ())}
        private = None
        if has_private:
            private = only(state.get(_PRIVATE), dict, NoneType) or {}
            private = _private_defaults(cls, private) | private
        model = object.__new__(cls)
        set_state(model, {"__dict__": values, _GIVEN: given, _EXTRA: extra, _PRIVATE: private})
        return model

    return Adapter(to_state, from_state)


def _match_fields(cls: Any, sent: dict[str, Any], policy: Any) -> tuple[dict[str, Any], Any]:
    values: dict[str, Any] = {}
    for name, field in cls.model_fields.items():
        if name in sent:
            values[name] = sent.pop(name)
        elif field.is_required():
            raise _missing(cls, name)
        else:
            values[name] = field.get_default(call_default_factory=True, validated_data=values)
    if sent and policy == "forbid":
        raise DecodeError(f"{cls.__name__} forbids the extra field {next(iter(sent))!r:.60}")
    return values, sent if policy == "allow" else None


def _private_defaults(cls: Any, sent: dict[str, Any]) -> dict[str, Any]:
    missing = {name: a for name, a in cls.__private_attributes__.items() if name not in sent}
    defaults = {
        name: attribute.default_factory() if attribute.default_factory else attribute.get_default()
        for name, attribute in missing.items()
    }
    return {n: v for n, v in defaults.items() if type(v).__name__ != "PydanticUndefinedType"}


# attrs


def _attrs_state(generic: Adapter, obj: object) -> Any:
    state = generic.to_state(obj)
    is_cached = type(state) is dict and _CACHED_HASH in state  # and hashes differ between processes
    return state | {_CACHED_HASH: None} if is_cached else state


def _from_attrs(cls: Any, generic: Adapter, state: Any) -> Any:
    obj = generic.from_state(state)
    sent = state or {}
    for attribute in cls.__attrs_attrs__ if type(sent) is dict else ():
        if attribute.name in sent:
            continue
        if type(default := attribute.default).__name__ != "_Nothing":
            object.__setattr__(obj, attribute.name, _attrs_default(attribute, default, obj))
        elif attribute.init:
            raise _missing(cls, attribute.name)
    return obj


def _attrs_default(attribute: Any, default: Any, obj: object) -> Any:
    if qualified_name(type(default)) == "attr._make.Factory":
        default = default.factory(obj) if default.takes_self else default.factory()
    converter = attribute.converter
    if hasattr(converter, "takes_field"):  # an attrs.Converter
        return converter.__call__(default, obj, attribute)
    return converter(default) if converter else default


# Dataclasses


def _from_dataclass(fields: Any, generic: Adapter, state: Any) -> Any:
    obj = generic.from_state(state)
    for field in (field for field in fields if not hasattr(obj, field.name)):
        if field.default_factory is not dataclasses.MISSING:
            object.__setattr__(obj, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(obj, field.name, field.default)
        elif field.init:
            raise _missing(type(obj), field.name)
    return obj
