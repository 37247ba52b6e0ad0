"""The classes of the standard library, msgspec and Pillow that every codec allows."""

import fractions
import re
import zoneinfo
from typing import Any

import msgspec

from tokenwire import _objects
from tokenwire._errors import DecodeError
from tokenwire._names import import_class, qualified_name
from tokenwire._objects import Adapter

# These are rebuilt as pickle would rebuild them.
_BY_OWN_METHODS = frozenset(
    {
        "builtins.complex",
        "builtins.range",
        "builtins.slice",
        "collections.Counter",
        "collections.OrderedDict",
        "collections.defaultdict",
        "collections.deque",
        "datetime.date",
        "datetime.datetime",
        "datetime.time",
        "datetime.timedelta",
        "datetime.timezone",
        "decimal.Decimal",
        "http.HTTPStatus",
        "pathlib.PosixPath",
        "pathlib.PurePosixPath",
        "types.SimpleNamespace",
        "uuid.UUID",
        "PIL.PngImagePlugin.iTXt",
        "PIL.TiffImagePlugin.IFDRational",
    }
)
_IMAGE = re.compile(r"PIL\.(Image\.Image|\w+ImagePlugin\.\w+ImageFile)")

_ADAPTERS: dict[type, Adapter] = {
    fractions.Fraction: Adapter(
        lambda value: [value.numerator, value.denominator],
        lambda state: fractions.Fraction(state[0], state[1]),
    ),
    zoneinfo.ZoneInfo: Adapter(lambda zone: zone.key, zoneinfo.ZoneInfo),
    msgspec.UnsetType: Adapter(lambda _: None, lambda _: msgspec.UNSET),
    msgspec.msgpack.Ext: Adapter(
        lambda ext: [ext.code, bytes(ext.data)],
        lambda state: msgspec.msgpack.Ext(state[0], state[1]),
    ),
}
_ADAPTED = {qualified_name(cls): cls for cls in _ADAPTERS}


def find_class(name: str) -> type | None:
    """The class called `name`, if it is one that `adapter_for` knows."""
    if name in _BY_OWN_METHODS or _IMAGE.fullmatch(name):
        return import_class(name)
    return _ADAPTED.get(name)


def is_rebuilt_by_own_methods(cls: type) -> bool:
    return cls not in _ADAPTERS


def adapter_for(cls: type) -> Adapter:
    adapter = _ADAPTERS.get(cls) or _objects.adapter_for(cls)
    if _IMAGE.fullmatch(qualified_name(cls)):
        return adapter._replace(from_state=lambda state: adapter.from_state(_check_image(state)))
    return adapter


def _check_image(state: Any) -> Any:
    """Pillow allocates by the declared size before it looks at the pixels."""
    _, _, (width, height), _, pixels = state[:5]
    if not (type(width) is type(height) is int and type(pixels) is bytes):
        raise DecodeError("an image's state is malformed")
    if max(width, 1) * height > 8 * len(pixels) + 2**16:
        raise DecodeError(f"{len(pixels)} bytes are too few for an image of {width} by {height}")
    return state
