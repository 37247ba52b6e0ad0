"""The fast path for time statistics: see python/ext/state_recipe.c.

The C code repeats SGLang's logic, which may change. So a recipe is read off the live class, and is
used only if it agrees with the class's own methods on objects that differ in each field.
"""

import copy
import dataclasses
import enum
import logging
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenwire._core import StateRecipe
from tokenwire._objects import Adapter

logger = logging.getLogger("tokenwire")

_CLOCK_KEY = "diff_realtime_monotonic"
_CLOCK_NAME = "global_diff_realtime_monotonic"
_GATES = ("enable_metrics", "has_timing_data")


class Recipe(NamedTuple):
    """In the order of the parts in state_recipe.c. A key is None if the state lacks it."""

    cls: type
    gates: tuple[str, ...]  # if there are any, the state is empty unless one is true
    template: dict[str, Any]  # a full state, whose other values never vary
    copied: tuple[str, ...]  # times that are attributes
    mode_key: str | None
    modes: dict[str, enum.Enum]
    trace_key: str | None
    null_trace_class: type
    null_trace_state: dict[str, Any]
    clock_key: str | None
    clock_globals: dict[str, Any]
    clock_name: str
    slow_to_state: Any
    slow_from_state: Any


def _read_recipe(cls: type, slow: Adapter) -> Recipe:
    probe = cls()
    gates = () if slow.to_state(probe) else tuple(g for g in _GATES if hasattr(probe, g))
    for gate in gates:
        setattr(probe, gate, True)
    state = slow.to_state(probe)
    mode_key, trace_key, clock_key = (
        key if key in state else None for key in ("disagg_mode", "trace_ctx", _CLOCK_KEY)
    )
    return Recipe(
        cls,
        gates,
        state,
        tuple(key for key in state if key.endswith("time")),
        mode_key,
        {mode.value: mode for mode in type(probe.disagg_mode)},
        trace_key,
        type(probe.trace_ctx),
        state.get("trace_ctx", {}),
        clock_key,
        vars(sys.modules[cls.__mro__[-2].__module__]),
        _CLOCK_NAME,
        *slow,
    )


def _probes(recipe: Recipe) -> Iterator[Any]:
    """Objects with each field changed in turn, with every gate shut and with each one open."""
    changes: list[dict[str, Any]] = [{"disagg_mode": mode} for mode in recipe.modes.values()]
    blank = recipe.cls()
    for number, field in enumerate(dataclasses.fields(blank)):
        value = getattr(blank, field.name)
        if isinstance(value, bool):
            changes.append({field.name: not value})
        elif isinstance(value, int | float | None):
            changes.append({field.name: 1000.25 + number})
    for gate in ({}, *({gate: True} for gate in recipe.gates)):
        for change in changes:
            probe = recipe.cls()
            vars(probe).update(gate | change)
            yield probe


def _attributes(obj: Any) -> object:
    """Comparable, although a trace context is not."""
    return type(obj), {
        name: (type(value), vars(value)) if name == "trace_ctx" else value
        for name, value in vars(obj).items()
    }


def _agrees(fast: Adapter, slow: Adapter, probe: Any) -> bool:
    state = slow.to_state(probe)
    if list(fast.to_state(probe).items()) != list(state.items()):
        return False
    if _CLOCK_KEY in state:
        state[_CLOCK_KEY] += 7.5  # as from another host
    rebuilt = [adapter.from_state(copy.deepcopy(state)) for adapter in (fast, slow)]
    return _attributes(rebuilt[0]) == _attributes(rebuilt[1])


def fast_adapter(cls: type, slow: Adapter) -> Adapter | None:
    """An adapter in C that does what `slow` does, or None if this release's class is different."""
    try:
        recipe = _read_recipe(cls, slow)
        compiled = StateRecipe(*recipe)
        fast = Adapter(compiled.to_state, compiled.from_state)
        if all(_agrees(fast, slow, probe) for probe in _probes(recipe)):
            return fast
        reason = "its state is not what tokenwire knows"
    except Exception as error:  # a class that we have never seen can fail in any way
        reason = repr(error)
    logger.info("%s travels by its own methods, which is slower: %s", cls.__name__, reason)
    return None
