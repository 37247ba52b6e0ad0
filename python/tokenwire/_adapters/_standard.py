"""The classes of the standard library and of a few others that every codec allows."""

import datetime
import decimal
import fractions
import re
import zoneinfo
from functools import partial
from types import NoneType
from typing import Any

import msgspec

from tokenwire._adapters import _objects
from tokenwire._adapters._checks import only, small
from tokenwire._adapters._objects import Adapter
from tokenwire._errors import DecodeError
from tokenwire._names import import_class, qualified_name

# These are rebuilt as pickle would rebuild them, from arguments of the kinds that it writes.
_BY_OWN_METHODS: dict[str, tuple[type, ...]] = {
    "builtins.complex": (float,),
    "builtins.range": (int,),
    "builtins.slice": (object,),
    "collections.Counter": (dict,),
    "collections.OrderedDict": (),
    "collections.defaultdict": (type, NoneType),
    "collections.deque": (tuple, int),
    "datetime.date": (bytes,),
    "datetime.datetime": (bytes, datetime.tzinfo),
    "datetime.time": (bytes, datetime.tzinfo),
    "datetime.timedelta": (int,),
    "datetime.timezone": (datetime.timedelta, str),
    "decimal.Decimal": (str, tuple),
    "http.HTTPStatus": (int,),
    "pathlib.PosixPath": (str,),
    "pathlib.PurePosixPath": (str,),
    "types.SimpleNamespace": (),
    "uuid.UUID": (),
    "PIL.PngImagePlugin.iTXt": (str,),
    "PIL.TiffImagePlugin.IFDRational": (),
    "dateutil.tz.tz.tzlocal": (),
    "dateutil.tz.tz.tzoffset": (str, NoneType, datetime.timedelta),
    "dateutil.tz.tz.tzutc": (),
    "pydantic.types.ByteSize": (int,),
    "pydantic.types.SecretBytes": (),
    "pydantic.types.SecretStr": (),
    "pydantic_core._pydantic_core.MultiHostUrl": (str,),
    "pydantic_core._pydantic_core.TzInfo": (int, float),
    "pydantic_core._pydantic_core.Url": (str,),
    "tokenizers.Encoding": (),
    "transformers.feature_extraction_utils.BatchFeature": (),
    "transformers.image_processing_base.BatchFeature": (),
    "transformers.tokenization_utils_base.BatchEncoding": (),
}
_LONGEST_PARSED = 4096  # a frame can refer to one string many times, and each is parsed anew
_IMAGE = re.compile(r"PIL\.(Image\.Image|\w+ImagePlugin\.\w+ImageFile)")
_URL = re.compile(r"pydantic\.networks\.(?!MultiHost)[A-Z]\w*(Url|Dsn)")

_ADAPTERS: dict[type, Adapter] = {
    fractions.Fraction: Adapter(
        lambda value: [small(part) for part in value.as_integer_ratio()],
        lambda state: fractions.Fraction(*map(small, only(state, list))),
    ),
    zoneinfo.ZoneInfo: Adapter(  # __reduce__ refuses a zone that was read from a file
        lambda zone: zone.__reduce__()[1][0], lambda key: zoneinfo.ZoneInfo(only(key, str))
    ),
    msgspec.UnsetType: Adapter(lambda _: None, lambda _: msgspec.UNSET),
    msgspec.msgpack.Ext: Adapter(
        lambda ext: [ext.code, bytes(ext.data)],
        lambda state: msgspec.msgpack.Ext(*only(state, list)),
    ),
}
_ADAPTED = {qualified_name(cls): cls for cls in _ADAPTERS}


def find_class(name: str) -> type | None:
    """The class called `name`, if it is one that `adapter_for` knows."""
    if name in _BY_OWN_METHODS or _IMAGE.fullmatch(name) or _URL.fullmatch(name):
        return import_class(name)
    return _ADAPTED.get(name)


def has_own_adapter(cls: type) -> bool:
    return cls in _ADAPTERS


def adapter_for(cls: type) -> Adapter:
    if cls in _ADAPTERS:
        return _ADAPTERS[cls]
    adapter = _objects.adapter_for(cls)
    if _IMAGE.fullmatch(qualified_name(cls)):
        return adapter.checked(_check_image)
    if cls.__module__.startswith("transformers."):
        return adapter.checked(lambda state: only(only(state, dict)["data"], dict))
    if cls is decimal.Decimal:
        adapter = adapter._replace(to_state=_decimal_state)
    return adapter if _objects.is_plain(cls) else adapter.checked(partial(_check_parts, cls))


def _decimal_state(number: decimal.Decimal) -> dict[str, Any]:
    """Digits, unlike a text, count towards the limit on shared values."""
    text = str(number)
    return {"call": [text if len(text) <= _LONGEST_PARSED else tuple(number.as_tuple())]}


def check_arguments(cls: type, args: Any, kwargs: Any) -> None:
    """If `cls` is one of these, refuse what would have its constructor iterate or calculate."""
    kinds = _BY_OWN_METHODS.get(qualified_name(cls))
    if kinds is None or kinds == (object,):
        return
    if kwargs is not None:
        raise DecodeError(f"a {cls.__name__} is not made with keyword arguments")
    for arg in only(args, list, tuple):
        if not isinstance(arg, kinds):
            raise DecodeError(f"a {cls.__name__} cannot be made of a {type(arg).__name__}")
        if type(arg) is int:
            small(arg)


def _check_parts(cls: type, parts: Any) -> None:
    for how in ("call", "new"):
        args = only(parts, dict).get(how, ())
        check_arguments(cls, args, parts.get("kwargs"))
        longest = max((len(arg) for arg in args if type(arg) is str), default=0)
        if longest > _LONGEST_PARSED and not issubclass(cls, str | slice):
            raise DecodeError(f"a {cls.__name__}'s text is limited to {_LONGEST_PARSED} characters")


def _check_image(state: Any) -> None:
    """Pillow allocates by the declared size before it looks at the pixels."""
    _, mode, size, palette, pixels = only(state, list)[:5]
    width, height = map(small, only(size, tuple, list))
    only(mode, str)
    only(palette, list, NoneType)
    if max(width, 1) * height > 8 * len(only(pixels, bytes)) + 1024:
        raise DecodeError(f"{len(pixels)} bytes are too few for an image of {width} by {height}")
