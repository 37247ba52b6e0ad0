"""The time zones of pytz and dateutil, which pickle rebuilds by calling functions.

A zone travels as its key in the time-zone database, and never as a path.
"""

import zoneinfo
from typing import Any

from tokenwire._adapters._checks import Limits, only
from tokenwire._adapters._objects import Adapter
from tokenwire._core import Binding
from tokenwire._names import import_class, qualified_name

_PYTZ, _DATEUTIL = "pytz.tzinfo.BaseTzInfo", "dateutil.tz.tzfile"


def _from_pytz(state: Any) -> Any:
    """Nothing for UTC; minutes; or a key, and which of the zone's offsets a datetime has."""
    import pytz

    if not only(state, list):
        return pytz.UTC
    if type(state[0]) is int:
        return pytz.FixedOffset(*state)
    return pytz._p(only(state[0], str), *(only(part, int, str) for part in state[1:]))


def _key_of(zone: Any) -> str:
    return _checked(zone._filename.rpartition("zoneinfo/")[2])


def _checked(key: Any) -> str:
    return zoneinfo.ZoneInfo(only(key, str)).key


def _from_key(key: Any) -> Any:
    from dateutil import tz

    return tz.gettz(_checked(key))


_ADAPTERS = {
    _PYTZ: Adapter(lambda zone: list(zone.__reduce__()[1]), _from_pytz),
    _DATEUTIL: Adapter(_key_of, _from_key),
}


def _wire_name(cls: type) -> str:
    """pytz makes a class for each zone, and dateutil has moved its own."""
    if cls.__module__.partition(".")[0] == "pytz" and issubclass(cls, import_class(_PYTZ)):
        return _PYTZ
    is_file = cls.__module__.startswith("dateutil.tz.") and cls.__name__ == "tzfile"
    return _DATEUTIL if is_file else qualified_name(cls)


def find_class(name: str) -> type | None:
    return import_class(name) if name in _ADAPTERS else None


def is_data(cls: type) -> bool:
    return _wire_name(cls) in _ADAPTERS


def bind(cls: type, _: Limits) -> Binding:
    name = _wire_name(cls)
    to_state, from_state = _ADAPTERS[name]
    return Binding(cls, name, to_state=to_state, from_state=from_state)
