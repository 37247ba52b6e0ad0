"""The constraints in an `Annotated`, as a check that both ends of a strict codec run.

They are those of `msgspec.Meta`, of annotated_types and of `pydantic.Field`, which name them alike.
Neither of the last two is imported.
"""

import math
import operator
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from tokenwire._errors import EncodeError
from tokenwire._names import qualified_name

_Test = Callable[[Any], object]

_BOUNDS = {
    "gt": (operator.gt, ">"),
    "ge": (operator.ge, ">="),
    "lt": (operator.lt, "<"),
    "le": (operator.le, "<="),
}
# By the names that pydantic.Field has for them.
SHARED = (*_BOUNDS, "multiple_of", "min_length", "max_length", "pattern")
_HOLDERS = (
    "msgspec.Meta",
    "annotated_types.BaseMetadata",
    "annotated_types.Predicate",
    "pydantic._internal._fields.PydanticMetadata",
)


def check_for(metadata: tuple[object, ...]) -> Callable[[Any], object] | None:
    """A function that raises `EncodeError` for a value that fits its type but not `metadata`."""
    rules = [rule for item in _flatten(metadata) for rule in _rules_of(item)]

    def check(value: Any) -> Any:
        if value is not None and value is not msgspec.UNSET:
            for test, expected in rules:
                if not test(value):
                    raise _mismatch(value, expected)
        return value

    return check if rules else None


def _mismatch(value: Any, expected: str) -> EncodeError:
    if " length " in expected:
        got = f"length {len(value)}"
    elif isinstance(value, int) and value.bit_length() > 128:
        got = f"an int of {value.bit_length()} bits"
    else:
        got = reprlib.repr(value) if isinstance(value, str | bytes) else f"{value!s:.60}"
    return EncodeError(f"expected {type(value).__name__} {expected}, got {got}")


def _flatten(metadata: Iterable[Any]) -> Iterator[Any]:
    for item in metadata:
        bases = set(map(qualified_name, type(item).__mro__))
        if "pydantic.fields.FieldInfo" in bases:
            yield from _flatten(item.metadata)
        elif getattr(type(item), "__is_annotated_types_grouped_metadata__", False):
            yield from _flatten(item)
        elif "typing._UnpackGenericAlias" in bases:
            yield from _flatten(item.__args__)
        elif not bases.isdisjoint(_HOLDERS):
            yield item


def _rules_of(item: Any) -> Iterator[tuple[_Test, str]]:
    for name in SHARED:
        if (limit := getattr(item, name, None)) is not None:
            yield _rule(name, limit, item)
    if getattr(item, "allow_inf_nan", None) is False:
        yield math.isfinite, "that is finite"
    kind = qualified_name(type(item))
    if kind == "annotated_types.Predicate":
        yield item.func, f"that passes {getattr(item.func, '__qualname__', item.func)}"
    elif kind == "annotated_types.Timezone":
        yield _zone_rule(False if item.tz is None else item.tz is ... or item.tz)
    elif kind == "msgspec.Meta" and item.tz is not None:
        yield _zone_rule(item.tz)


def _rule(name: str, limit: Any, item: object) -> tuple[_Test, str]:
    if name in _BOUNDS:
        compare, sign = _BOUNDS[name]
        return lambda value: compare(value, limit), f"{sign} {limit}"
    if name == "min_length":
        return lambda value: len(value) >= limit, f"of length >= {limit}"
    if name == "max_length":
        return lambda value: len(value) <= limit, f"of length <= {limit}"
    if name == "multiple_of":
        return lambda value: _is_multiple(value, limit), f"that is a multiple of {limit}"
    expected = f"that matches {getattr(limit, 'pattern', limit)!r}"
    if isinstance(item, msgspec.Meta):
        return re.compile(limit).search, expected
    import pydantic_core  # whose patterns are not Python's

    schema = pydantic_core.core_schema.str_schema(pattern=limit)
    return pydantic_core.SchemaValidator(schema).isinstance_python, expected


def _is_multiple(value: Any, step: Any) -> bool:
    """As pydantic has it, 0.3 is a multiple of 0.1."""
    if not (isinstance(value, float) or isinstance(step, float)):
        return bool(value % step == 0)
    return math.isfinite(value) and abs(math.remainder(value, step)) <= 1e-9


def _zone_rule(zone: Any) -> tuple[_Test, str]:
    if isinstance(zone, bool):
        expected = "with a time zone" if zone else "with no time zone"
        return lambda value: (value.tzinfo is not None) is zone, expected
    return lambda value: value.tzinfo == zone or str(value.tzinfo) == str(zone), f"in {zone}"
