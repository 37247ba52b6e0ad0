"""Structs as pydantic v2 types. Imported only once pydantic asks for one.

The JSON is that of the C library: an object by field name, with bytes as base64 and token arrays as
lists of numbers.
"""

import array
import base64
import binascii
import contextvars
import functools
import operator
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from pydantic import GetCoreSchemaHandler, GetPydanticSchema, WithJsonSchema
from pydantic_core import CoreSchema, core_schema

from tokenwire._codec import _records

# The classes whose schemas are being made, so that a recursive one can refer to itself.
_open: contextvars.ContextVar[tuple[type, ...]] = contextvars.ContextVar("open", default=())


def struct_schema(cls: type, handler: GetCoreSchemaHandler) -> CoreSchema:
    ref = f"{cls.__module__}.{cls.__qualname__}:{id(cls)}"
    outer = _open.get()
    if cls in outer:
        return core_schema.definition_reference_schema(ref)

    layout = _records.layout_of(cls, {known.__name__: known for known in outer})
    token = _open.set((*outer, cls))
    try:
        fields = {field.wire_name: _field_schema(field, handler) for field in layout.fields}
    finally:
        _open.reset(token)
    by_name = core_schema.typed_dict_schema(fields, cls_name=cls.__name__)

    def validate(value: Any, validate_fields: Callable[[Any], Mapping[str, Any]]) -> Any:
        if isinstance(value, cls):
            return value
        given = validate_fields(value)
        return cls(**{field.attribute: given[field.wire_name] for field in layout.fields})

    def serialize(value: Any, serialize_fields: Callable[[Any], Any]) -> Any:
        if isinstance(value, cls):  # otherwise a union is trying its members
            value = {field.wire_name: getattr(value, field.attribute) for field in layout.fields}
        return serialize_fields(value)

    definition = core_schema.no_info_wrap_validator_function(
        validate,
        by_name,
        ref=ref,
        serialization=core_schema.wrap_serializer_function_ser_schema(serialize, schema=by_name),
    )
    return core_schema.definitions_schema(
        core_schema.definition_reference_schema(ref), [definition]
    )


def _field_schema(field: _records.Field, handler: GetCoreSchemaHandler) -> Any:
    schema = handler.generate_schema(_for_pydantic(field.annotation))
    if field.default is None:
        return core_schema.typed_dict_field(schema)
    first, second = field.default(), field.default()
    # A constant shows in the JSON Schema. pydantic copies a mutable one for each use.
    if first is second or (isinstance(first, list | dict | set) and not first and not second):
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
    if origin is None and isinstance(cls, type) and issubclass(cls, msgspec.Struct):
        return _stand_in(cls)
    if origin is typing.Literal or not args:
        return annotation
    members = tuple(map(_for_pydantic, args))
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, members)
    return cls[members]


def _stand_in(struct: type) -> type:
    """A class with the hook that a plain Struct lacks. pydantic keeps the definitions that a
    class's hook returns, and not those of an annotation's."""

    class StandIn:
        @classmethod
        def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
            return struct_schema(struct, handler)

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
