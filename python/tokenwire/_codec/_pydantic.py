"""Structs as pydantic v2 types. Imported only once pydantic asks for one.

The JSON is that of the C library: an object by field name, with bytes as base64 and token arrays as
lists of numbers. What pydantic accepts, a strict codec does: pydantic ignores `msgspec.Meta`, so
every class that may hold one gets its schema here.
"""

import array
import base64
import binascii
import contextvars
import dataclasses
import functools
import operator
import re
import types
import typing
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import msgspec
import pydantic
from pydantic import GetCoreSchemaHandler, GetPydanticSchema, WithJsonSchema
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, core_schema

from tokenwire._codec import _constraints, _hints, _records
from tokenwire._codec._compile import is_named_tuple, is_optional_key, is_typed_dict
from tokenwire._names import qualified_name

# The classes whose schemas are being made, by reference, so that one can refer to itself.
_open: contextvars.ContextVar[Mapping[str, type]] = contextvars.ContextVar("open")


def schema_of(annotation: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    """For a record, a TypedDict or a named tuple, perhaps with type arguments."""
    cls, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    ref = f"{cls.__module__}.{cls.__qualname__}:{id(cls)}"
    if args:
        names = (f"{getattr(arg, '__name__', 'type')}:{abs(hash(repr(arg)))}" for arg in args)
        ref += f"[{','.join(names)}]"
    reference, outer = core_schema.definition_reference_schema(ref), _open.get({})
    if ref in outer:
        return reference

    known = {known.__name__: known for known in outer.values()}
    hints = _hints.specialize(_hints.resolve(cls, known), cls, args)
    token = _open.set({**outer, ref: cls})
    try:
        if is_typed_dict(cls):
            definition = _typed_dict_schema(cls, hints, handler)
        elif is_named_tuple(cls):
            definition = _named_tuple_schema(cls, hints, handler)
        else:
            definition = _record_schema(cls, _records.layout_of(cls, known), hints, handler)
    finally:
        _open.reset(token)
    return core_schema.definitions_schema(reference, [definition | {"ref": ref}])


def _record_schema(
    cls: type, layout: _records.Layout, hints: dict[str, Any], handler: GetCoreSchemaHandler
) -> Any:
    fields = [field._replace(annotation=hints[field.attribute]) for field in layout.fields]
    by_name = core_schema.typed_dict_schema(
        {field.wire_name: _field_schema(field, handler) for field in fields},
        cls_name=cls.__name__,
        extra_behavior="forbid" if layout.forbids_unknown else "ignore",
    )

    def validate(value: Any, validate_fields: Callable[[Any], Mapping[str, Any]]) -> Any:
        if isinstance(value, cls):
            return value
        if isinstance(value, dict) and "$type" in value:  # which picks a member of a union
            if value["$type"] not in (layout.tag or cls.__name__, qualified_name(cls)):
                raise ValueError(f"$type is not {layout.tag or cls.__name__}")
            value = {name: item for name, item in value.items() if name != "$type"}
        given = validate_fields(value)
        return cls(**{field.attribute: given[field.wire_name] for field in fields})

    def serialize(value: Any, serialize_fields: Callable[[Any], Any]) -> Any:
        if isinstance(value, cls):  # otherwise a union is trying its members
            items = ((field.wire_name, getattr(value, field.attribute)) for field in fields)
            value = {name: item for name, item in items if item is not msgspec.UNSET}
        return serialize_fields(value)

    return core_schema.no_info_wrap_validator_function(
        validate,
        by_name,
        serialization=core_schema.wrap_serializer_function_ser_schema(serialize, schema=by_name),
    )


def _typed_dict_schema(cls: type, hints: dict[str, Any], handler: GetCoreSchemaHandler) -> Any:
    fields = {
        name: core_schema.typed_dict_field(
            handler.generate_schema(_for_pydantic(hint)),
            required=not is_optional_key(cls, name, hint),
        )
        for name, hint in hints.items()
    }
    return core_schema.typed_dict_schema(fields, cls_name=cls.__name__)


def _named_tuple_schema(cls: Any, hints: dict[str, Any], handler: GetCoreSchemaHandler) -> Any:
    items = [handler.generate_schema(_for_pydantic(hints.get(name, Any))) for name in cls._fields]
    parameters = [
        core_schema.arguments_parameter(
            name,
            core_schema.with_default_schema(item, default=cls._field_defaults[name])
            if name in cls._field_defaults
            else item,
        )
        for name, item in zip(cls._fields, items, strict=True)
    ]
    as_tuple = core_schema.wrap_serializer_function_ser_schema(
        lambda value, serialize: serialize(value), schema=core_schema.tuple_schema(items)
    )
    arguments = core_schema.arguments_schema(parameters)
    return core_schema.call_schema(arguments, cls, serialization=as_tuple)


def _field_schema(field: _records.Field, handler: GetCoreSchemaHandler) -> Any:
    schema = handler.generate_schema(_for_pydantic(field.annotation))
    if field.default is None:
        return core_schema.typed_dict_field(schema)
    first, second = field.default(), field.default()
    # A constant shows in the JSON Schema. pydantic copies a mutable one for each use.
    is_empty = isinstance(first, list | dict | set) and not first and not second
    if is_empty or (first is second and first is not msgspec.UNSET):
        schema = core_schema.with_default_schema(schema, default=first)
    else:
        schema = core_schema.with_default_schema(schema, default_factory=field.default)
    return core_schema.typed_dict_field(schema, required=False)


def _for_pydantic(annotation: Any) -> Any:
    """The annotation with the types that pydantic lacks, or treats otherwise, marked."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    cls = origin or annotation
    if cls is bytes:
        return _Base64
    if cls is array.array:
        return _Tokens
    if origin is Annotated:
        return Annotated[(_for_pydantic(args[0]), *_translate(args[1:]))]
    if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final"):
        return _for_pydantic(args[0])
    if isinstance(cls, typing.NewType):
        return _for_pydantic(cls.__supertype__)
    if isinstance(cls, type) and _is_ours_to_describe(cls):
        return _stand_in(annotation)
    if origin is typing.Literal or not args:
        return annotation
    members = tuple(_for_pydantic(arg) for arg in args if arg is not msgspec.UnsetType)
    if origin in (abc.Iterable, abc.Collection):  # pydantic would check the items as they are read
        cls = list
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, members)
    return cls[members]


def _translate(metadata: tuple[Any, ...]) -> Iterator[Any]:
    """In pydantic's words, for its errors and its JSON Schema. Our check is for what it lacks."""
    for item in metadata:
        if isinstance(item, msgspec.Meta):
            names = (*_constraints.SHARED, "title", "description", "examples")
            given = {name: value for name in names if (value := getattr(item, name)) is not None}
            if "pattern" in given:  # so that Python's own engine matches it
                given["pattern"] = re.compile(given["pattern"])
            yield pydantic.Field(**given, json_schema_extra=item.extra_json_schema)
        else:
            yield item
    if check := _constraints.check_for(metadata):
        yield pydantic.AfterValidator(check)


def _is_ours_to_describe(cls: type) -> bool:
    """Not a class that is written for pydantic, or that is more than its fields."""
    if issubclass(cls, msgspec.Struct):
        return True
    if any("pydantic" in name for name in dir(cls)):
        return False
    if not dataclasses.is_dataclass(cls):
        return is_typed_dict(cls) or is_named_tuple(cls)
    fields = dataclasses.fields(cls)
    is_plain = all(f.init and not isinstance(f.default, FieldInfo) for f in fields)
    return is_plain and len(fields) == len(_hints.signature(cls).parameters)


def _stand_in(annotation: Any) -> type:
    """A class with the hook that a plain Struct lacks. pydantic keeps the definitions that a
    class's hook returns, and not those of an annotation's."""

    class StandIn:
        @classmethod
        def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
            return schema_of(annotation, handler)

    return StandIn


def _from_base64(value: Any) -> Any:
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else value
    except binascii.Error:
        raise ValueError("expected bytes in base64") from None


def _to_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _bytes_schema(_: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    to_text = core_schema.plain_serializer_function_ser_schema(_to_base64, when_used="json")
    return core_schema.no_info_before_validator_function(
        _from_base64, core_schema.bytes_schema(), serialization=to_text
    )


def _tokens_schema(_: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    def validate(value: Any, validate_ids: Callable[[Any], list[int]]) -> Any:
        return value if isinstance(value, array.array) else array.array("q", validate_ids(value))

    ids = core_schema.list_schema(core_schema.int_schema(ge=-(2**63), lt=2**63))
    to_list = core_schema.plain_serializer_function_ser_schema(array.array.tolist, when_used="json")
    return core_schema.no_info_wrap_validator_function(validate, ids, serialization=to_list)


_Base64 = Annotated[
    bytes,
    GetPydanticSchema(_bytes_schema),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
_Tokens = Annotated[
    Any,
    GetPydanticSchema(_tokens_schema),
    WithJsonSchema({"type": "array", "items": {"type": "integer"}}),
]
