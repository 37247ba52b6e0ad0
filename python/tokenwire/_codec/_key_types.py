"""The types of the keys that msgspec's decoder stores, as msgspec itself reads an annotation."""

import datetime
import decimal
import types
import typing
import uuid
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

_PLAIN: dict[type, Any] = {
    inspect.NoneType: None,
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.StrType: str,
    inspect.BytesType: bytes,
    inspect.ByteArrayType: bytearray,
    inspect.MemoryViewType: memoryview,
    inspect.DateTimeType: datetime.datetime,
    inspect.DateType: datetime.date,
    inspect.TimeType: datetime.time,
    inspect.TimeDeltaType: datetime.timedelta,
    inspect.UUIDType: uuid.UUID,
    inspect.DecimalType: decimal.Decimal,
    inspect.ExtType: msgspec.msgpack.Ext,
    inspect.RawType: msgspec.Raw,
    inspect.ListType: list,
    inspect.SetType: set,
    inspect.DictType: dict,
}


def within(annotations: list[Any]) -> tuple[list[Any], list[Any]]:
    """The annotations of the items of every set that these reach, and of the keys of every dict.

    Text and bytes are left out, since a sender cannot foresee their hashes.
    """
    of_sets, of_dicts = [], []
    for part in _parts(inspect.multi_type_info(annotations), set()):
        if isinstance(part, inspect.SetType | inspect.FrozenSetType):
            of_sets.append(_annotation(part.item_type))
        elif isinstance(part, inspect.AnyType | inspect.CustomType):
            of_dicts.append(Any)
        elif hasattr(part, "key_type"):
            of_dicts.append(_annotation(part.key_type))
    return _foreseeable(of_sets), _foreseeable(of_dicts)


def _foreseeable(annotations: list[Any]) -> list[Any]:
    return [each for each in dict.fromkeys(annotations) if each not in (str, bytes)]


def _parts(node: object, seen: set[int]) -> Iterator[inspect.Type]:
    """Every type in a type, a field or a tuple of those. A class may contain itself."""
    if isinstance(node, tuple):
        for each in node:
            yield from _parts(each, seen)
    elif isinstance(node, inspect.Field):
        yield from _parts(node.type, seen)
    elif isinstance(node, inspect.Type) and id(node) not in seen:
        seen.add(id(node))
        yield node
        yield from _parts(msgspec.structs.astuple(node), seen)


def _annotation(node: inspect.Type) -> Any:
    """One by which msgspec makes the same keys. It has no constraints, so it may make more."""
    if isinstance(node, inspect.Metadata):
        return _annotation(node.type)
    if isinstance(node, inspect.UnionType):
        return typing.Union[tuple(map(_annotation, node.types))]  # noqa: UP007
    if isinstance(node, inspect.LiteralType):
        return typing.Literal[node.values]
    if isinstance(node, inspect.TupleType):
        return types.GenericAlias(tuple, tuple(map(_annotation, node.item_types)))
    if isinstance(node, inspect.VarTupleType):
        return types.GenericAlias(tuple, (_annotation(node.item_type), ...))
    if isinstance(node, inspect.FrozenSetType):
        return types.GenericAlias(frozenset, _annotation(node.item_type))
    return _PLAIN.get(type(node), getattr(node, "cls", Any))
