"""What the fields of pydantic's models and attrs' classes hold, as annotations to check."""

import datetime
import enum
import types
import typing
from typing import Annotated, Any, Literal

import msgspec

from tokenwire._codec import _constraints
from tokenwire._errors import EncodeError

# pydantic's classes that are only annotations, with the class and the constraints of their values.
STANDS_FOR: dict[str, tuple[Any, ...]] = {
    "pydantic.networks.EmailStr": (str,),
    "pydantic.networks.IPvAnyAddress": (object,),
    "pydantic.networks.IPvAnyInterface": (object,),
    "pydantic.networks.IPvAnyNetwork": (object,),
    "pydantic.types.AwareDatetime": (datetime.datetime, msgspec.Meta(tz=True)),
    "pydantic.types.NaiveDatetime": (datetime.datetime, msgspec.Meta(tz=False)),
    "pydantic.types.PastDatetime": (datetime.datetime,),
    "pydantic.types.FutureDatetime": (datetime.datetime,),
    "pydantic.types.PastDate": (datetime.date,),
    "pydantic.types.FutureDate": (datetime.date,),
}
_SCALARS = (types.NoneType, bool, int, float, str, bytes)


def of_attrs(cls: Any, annotations: dict[str, Any]) -> dict[str, Any]:
    return {a.name: annotations.get(a.name, a.type or Any) for a in cls.__attrs_attrs__}


def of_pydantic(cls: Any) -> dict[str, Any]:
    """Whatever pydantic would leave in a field fits its hint."""
    if not cls.__pydantic_complete__:
        cls.model_rebuild(raise_errors=False)
    hints = {}
    for name, field in cls.model_fields.items():
        choices = [field.rebuild_annotation()]
        default = field.default  # which pydantic does not validate
        if not (field.is_required() or field.default_factory or _surely_fits(default, choices[0])):
            choices.append(Literal[default] if type(default) in _SCALARS else type(default))
        if cls.model_config.get("use_enum_values") and _names_an_enum(field.annotation):
            choices.append(Any)
        hints[name] = typing.Union[tuple(choices)]  # noqa: UP007
    return hints


def _surely_fits(value: object, hint: Any) -> bool:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_surely_fits(value, choice) for choice in args)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in args)
    if origin is not Annotated:
        return type(value) is (origin or hint) or (type(value), hint) == (int, float)
    check = _constraints.check_for(args[1:])
    try:
        return _surely_fits(value, args[0]) and (not check or check(value) is value)
    except EncodeError:
        return False


def _names_an_enum(hint: Any) -> bool:
    is_one = isinstance(hint, enum.EnumMeta | enum.Enum)
    return is_one or any(map(_names_an_enum, typing.get_args(hint)))
