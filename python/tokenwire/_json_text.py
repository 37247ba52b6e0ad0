"""JSON text for python/ext/command, with the rules that jansson has in the C library."""

import functools
import json
import math
from typing import Any, NoReturn

_LARGEST_INT = 2**63 - 1


def _refuse(what: str) -> NoReturn:
    raise ValueError(what)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members or "\0" in key:
            _refuse(f"{'duplicate object key' if key in members else 'NUL in the key'} {key!a:.60}")
        members[key] = value
    return members


def _integer(text: str) -> int:
    if len(text) > 20 or not ~_LARGEST_INT <= int(text) <= _LARGEST_INT:
        _refuse(f"too big integer {text:.40}")
    return int(text)


def _real(text: str) -> float:
    return (
        value if math.isfinite(value := float(text)) else _refuse(f"no finite number: {text:.40}")
    )


_decoder = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_real, parse_constant=_real
)


def load(data: bytes) -> tuple[Any, str, int, int, int]:
    """The value and no complaint; or None and a complaint, with its line, column and position."""
    try:
        value = _decoder.decode(data.decode())
        if b"\\ud" in data.lower():
            _encoder(0, False).encode(value).encode()
    except json.JSONDecodeError as error:
        return None, error.msg.removesuffix(" at"), error.lineno, error.colno, error.pos
    except UnicodeDecodeError as error:
        before = data[: error.start]
        column = len(before.rpartition(b"\n")[2]) + 1
        return None, "this is not UTF-8", before.count(b"\n") + 1, column, error.start
    except UnicodeEncodeError:
        return None, "a string has half of a surrogate pair", 1, 1, 0
    except RecursionError:
        return None, "maximum parsing depth reached", 1, 1, 0
    except ValueError as error:
        return None, str(error), 1, 1, 0
    return value, "", 0, 0, 0


@functools.cache
def _encoder(indent: int, only_ascii: bool) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=only_ascii,
        check_circular=False,
        indent=indent or None,
        separators=(",", ": " if indent else ":"),
    )


def dump(value: Any, indent: int, only_ascii: bool) -> bytes:
    return _encoder(indent, only_ascii).encode(value).encode()
