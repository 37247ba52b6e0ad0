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

_CACHED_HASH = "_attrs_cached_hash"


def is_pydantic(cls: type) -> bool:
    return "pydantic.main.BaseModel" in map(qualified_name, cls.__mro__)


def is_model(cls: type) -> bool:
    return is_pydantic(cls) or hasattr(cls, "__attrs_attrs__")


def adapter_for(cls: Any) -> Adapter:
    """For any class. One that has its own way to be pickled keeps it."""
    generic = _objects.adapter_for(cls)
    methods = [getattr(cls, name, None) for name in ("__getstate__", "__setstate__")]
    packages = {getattr(method, "__module__", "attr").partition(".")[0] for method in methods}
    if not (_objects.is_plain(cls) and packages <= {"attr", "pydantic", "dataclasses"}):
        return generic
    if is_pydantic(cls):
        return Adapter(partial(_pydantic_state, cls.model_fields), partial(_from_pydantic, cls))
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


def _pydantic_state(fields: dict[str, Any], model: Any) -> Any:
    state = model.__getstate__()
    values = state["__dict__"]
    if values.keys() != fields.keys():  # a cached property, or model_construct
        for name in fields.keys() - values.keys():
            raise _missing(type(model), name)
        state["__dict__"] = {name: values[name] for name in fields}
    return state


def _from_pydantic(cls: Any, state: Any) -> Any:
    values = only(only(state, dict)["__dict__"], dict)
    given = only(state["__pydantic_fields_set__"], set)
    extra = only(state.get("__pydantic_extra__"), dict, NoneType)
    private = only(state.get("__pydantic_private__"), dict, NoneType)
    policy = cls.model_config.get("extra")
    if values.keys() != cls.__pydantic_fields__.keys() or (policy == "allow") != (
        extra is not None
    ):
        values, extra = _match_fields(cls, values | (extra or {}), policy)
        given = given & {*values, *(extra or ())}
    if cls.__private_attributes__:
        private = _private_defaults(cls, private or {}) | (private or {})
    model = cls.__new__(cls)
    parts = {"__pydantic_extra__": extra, "__pydantic_private__": private}
    cls.__setstate__(model, {"__dict__": values, "__pydantic_fields_set__": given, **parts})
    return model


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
