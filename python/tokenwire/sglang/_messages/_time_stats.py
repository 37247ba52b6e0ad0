"""The fast path for time statistics: see python/ext/sglang/time_stats.c.

The C code repeats SGLang's logic, which may change. So a layout is read off the live class, and is
used only if it agrees with the class's own methods on objects that differ in each field.
"""

import dataclasses
import enum
import logging
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from tokenwire._adapters._objects import Adapter
from tokenwire._core import TimeStatsCodec

logger = logging.getLogger("tokenwire")

_CLOCK_KEY = "diff_realtime_monotonic"
_CLOCK_NAME = "global_diff_realtime_monotonic"
_GATES = ("enable_metrics", "has_timing_data")


class Role(enum.IntEnum):
    CONSTANT, MODE, TRACE, DURATION, TIME, CLOCK = range(6)


class Cell(NamedTuple):
    """A key of the state, and what it can hold besides a float."""

    role: Role
    key: str
    wire_key: bytes
    values: tuple[Any, ...]  # as attributes; a trace context is given as its own attributes
    wire: tuple[bytes, ...]  # the same in the state, as msgpack


class Layout(NamedTuple):
    """In the order in which time_stats.c reads it."""

    cls: type
    gates: tuple[str, ...]  # if there are any, the state is empty unless one is true
    timers: tuple[str, ...]  # the state depends on these, unless they are None
    keys: tuple[str, ...]
    cells: tuple[Cell, ...]
    attributes: dict[str, Any]  # with the first of each cell's values
    values: int  # the keys and values of a full state, at any level
    height: int  # and its levels
    trace_class: type
    clock_globals: dict[str, Any]
    clock_name: str
    slow_to_state: Any


def _read_cell(probe: Any, key: str, value: Any) -> Cell:
    choices: list[tuple[Any, Any]] = []
    if key == _CLOCK_KEY or key.endswith("time"):
        role = Role.CLOCK if key == _CLOCK_KEY else Role.TIME
    elif key.endswith("_s"):
        role, choices = Role.DURATION, [(None, None)]
    elif key == "disagg_mode":
        role, choices = Role.MODE, [(mode, mode.value) for mode in type(probe.disagg_mode)]
    else:
        role, choices = Role.TRACE if key == "trace_ctx" else Role.CONSTANT, [(value, value)]
        plain = value.values() if role is Role.TRACE else [value]
        if not all(isinstance(item, bool | None) for item in plain):
            raise TypeError(f"{key} is not known to be a constant")
    wire = tuple(msgspec.msgpack.encode(sent) for _, sent in choices)
    return Cell(role, key, msgspec.msgpack.encode(key), tuple(v for v, _ in choices), wire)


def _read_layout(cls: type, slow: Adapter) -> Layout:
    probe = cls()
    gates = () if slow.to_state(probe) else tuple(g for g in _GATES if hasattr(probe, g))
    for gate in gates:
        setattr(probe, gate, True)
    state = slow.to_state(probe)
    cells = tuple(_read_cell(probe, key, value) for key, value in state.items())
    return Layout(
        cls,
        gates,
        tuple(name for name, value in vars(probe).items() if name[0] == "_" and value is None),
        tuple(state),
        cells,
        {cell.key: cell.values[0] if cell.role <= Role.MODE else None for cell in cells},
        2 * (len(state) + len(state.get("trace_ctx", ()))),
        1 + ("trace_ctx" in state),
        type(probe.trace_ctx),
        vars(sys.modules[cls.__mro__[-2].__module__]),
        _CLOCK_NAME,
        slow.to_state,
    )


def _probes(layout: Layout) -> Iterator[Any]:
    """Objects with each field changed in turn, with every gate shut and with each one open."""
    blank = layout.cls()
    changes: list[dict[str, Any]] = [{"disagg_mode": mode} for mode in type(blank.disagg_mode)]
    for number, field in enumerate(dataclasses.fields(blank)):
        value = getattr(blank, field.name)
        if isinstance(value, bool):
            changes.append({field.name: not value})
        elif isinstance(value, int | float | None) and field.name not in layout.timers:
            changes.append({field.name: 1000.25 + number})
    for gate in ({}, *({gate: True} for gate in layout.gates)):
        for change in changes:
            probe = layout.cls()
            vars(probe).update(gate | change)
            yield probe


def _attributes(obj: Any) -> object:
    """Comparable, although a trace context is not."""
    return type(obj), {
        name: (type(value), vars(value)) if name == "trace_ctx" else value
        for name, value in vars(obj).items()
    }


def _agrees(fast: TimeStatsCodec, slow: Adapter, probe: Any) -> bool:
    state = slow.to_state(probe)
    if fast.dumps(probe) != msgspec.msgpack.encode(state):
        return False
    if _CLOCK_KEY in state:
        state[_CLOCK_KEY] += 7.5  # as from another host
    rebuilt = fast.loads(msgspec.msgpack.encode(state))
    return rebuilt is not None and _attributes(rebuilt) == _attributes(slow.from_state(state))


def fast_adapter(cls: type, slow: Adapter) -> Adapter | None:
    """`slow` with the time-stats codec, or None if this release's class is different."""
    try:
        layout = _read_layout(cls, slow)
        fast = TimeStatsCodec(*layout)
        if all(_agrees(fast, slow, probe) for probe in _probes(layout)):
            return Adapter(fast, slow.from_state)
        reason = "its state is not what tokenwire knows"
    except Exception as error:  # a class that we have never seen can fail in any way
        reason = repr(error)
    logger.info("%s travels by its own methods, which is slower: %s", cls.__name__, reason)
    return None
