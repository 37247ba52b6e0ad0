"""Random messages of the installed release, made from its annotations."""

import array
import random
import types
import typing
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from sglang.srt.observability import req_time_stats

from tokenwire.sglang._attach._scenarios._compare import plain


def value_of(annotation: Any, rng: random.Random) -> Any:
    """None stands in for a value of a class that this does not know."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return value_of(rng.choice(args), rng)
    if origin is typing.Literal:
        return rng.choice(args)
    if origin is list:
        return [value_of(args[0] if args else int, rng) for _ in range(rng.randrange(3))]
    if origin is tuple:
        return tuple(value_of(arg, rng) for arg in args if arg is not ...)
    if origin is dict and args:
        return {value_of(args[0], rng): value_of(args[1], rng) for _ in range(rng.randrange(3))}
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        hints = typing.get_type_hints(annotation)
        return annotation(**{n: value_of(hints[n], rng) for n in annotation.__struct_fields__})
    numbers = [rng.randrange(10 ** rng.randrange(1, 7)) for _ in range(rng.randrange(1, 4))]
    return {
        bool: numbers[0] % 2 == 0,
        int: numbers[0],
        float: numbers[0] / 8,
        str: f"é{numbers[0]}",
        bytes: bytes(len(numbers)),
        array.array: array.array("q", numbers),
        np.ndarray: np.array(numbers),
        torch.Tensor: torch.tensor(numbers),
    }.get(annotation)


def _column(annotation: Any, rows: int, rng: random.Random) -> list[Any] | None:
    choices = typing.get_args(annotation) if typing.get_origin(annotation) is not list else ()
    if type(None) in choices and rng.random() < 0.3:
        return None
    item = typing.get_args(choices[0] if choices else annotation)[0]
    return [value_of(item, rng) for _ in range(rows)]


def _time_stats(rows: int, rng: random.Random) -> list[Any]:
    column = [
        req_time_stats.SchedulerReqTimeStats(
            enable_metrics=rng.random() < 0.7, forward_entry_time=float(rng.randrange(1, 10**6))
        )
        for _ in range(rows)
    ]
    return [rng.choice(column) for _ in column] if rng.random() < 0.3 else column


def _customized_info(rows: int, rng: random.Random) -> dict[str, Any]:
    common = [{"layer": (1, 2)}, torch.arange(3)]
    column = [[rng.choice([*common, rng.random()])] for _ in range(rows)]
    return {"own": column, "same": column, "short": column[: rng.randrange(rows + 1)]}


def batch(cls: Any, routes: Sequence[str | None], rng: random.Random) -> Any:
    """A batch of outputs with a row for each of `routes`, which name tokenizer workers."""
    rows = len(routes)
    outputs = [[rng.randrange(10**5) for _ in range(rng.randrange(4))] for _ in routes]
    hidden = torch.arange(rows * 2.0).reshape(rows, 2)
    special = {
        "rids": [f"request-{rng.getrandbits(rng.choice([8, 128])):x}" for _ in routes],
        "http_worker_ipcs": list(routes),
        "output_ids_flat": array.array("q", [token for ids in outputs for token in ids]),
        "output_ids_offsets": [sum(map(len, outputs[:end])) for end in range(rows + 1)],
        "time_stats": _time_stats(rows, rng),
        "customized_info": rng.choice([None, {}, _customized_info(rows, rng)]),
        "pooled_hidden_states": rng.choice([None, list(hidden), [hidden] if rows > 1 else None]),
        "spec_verify_ct": list(range(rng.choice([0, 0, rows, rows // 2]))),
        "placeholder_tokens_idx": None,
        "placeholder_tokens_val": None,
    }
    hints = typing.get_type_hints(cls)
    return cls(
        **{
            name: special[name] if name in special else _column(hints[name], rows, rng)
            for name in cls.__struct_fields__
        }
    )


def rows_of(message: Any) -> list[Any]:
    """What a receiver finds for each request of a message."""
    if not hasattr(message, "rids"):
        return [plain(message)]
    return [plain(_row(message, i)) for i in range(len(message.rids))]


def _row(message: Any, i: int) -> dict[str, Any]:
    row: dict[str, Any] = {"type": type(message).__name__}
    for name in message.__struct_fields__:
        column = getattr(message, name)
        if name == "output_ids_flat":
            row[name] = column[message.output_ids_offsets[i] : message.output_ids_offsets[i + 1]]
        elif name == "pooled_hidden_states" and column and len(column) < len(message.rids):
            row[name] = column[0][i]
        elif isinstance(column, dict) and column:
            row[name] = {k: v[i] if i < len(v) else None for k, v in column.items()}
        elif name != "output_ids_offsets":
            row[name] = column[i] if column and i < len(column) else None
    return row


def request(cls: Any, rid: str, tokens: int = 3, **fields: Any) -> Any:
    required = {field.name: None for field in msgspec.structs.fields(cls) if field.required}
    return cls(**required | {"rid": rid, "input_ids": array.array("q", range(tokens))} | fields)
