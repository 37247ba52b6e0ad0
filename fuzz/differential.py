"""C and Python accept the same frames, and read the same values in them.

What C has read is the native frame that it writes of its input, which Python then decodes too.
The two may differ only where a Python class must judge a value, since C has no classes. Each
function under "What only a class can judge" names one such case.
"""

import gc
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import msgspec

import tokenwire
from dev.oracle import describe
from fuzz import messages
from tokenwire import _adapters, _core
from tokenwire._adapters import _objects
from tokenwire._codec import _registry, _unpickle

_PICKLE = 0  # as a tw_format


def _raise_reason(_name: str, _state: object, reason: BaseException) -> NoReturn:
    raise reason


def _codec_like_c(*, strict: bool) -> tokenwire.Codec:
    """A codec that opens wrapped pickles, as C does, and does not leave that to the program.

    Its refusal of an exception is raised, and so compared, where a program gets a RemoteError.
    """
    codec = messages.make_codec(strict=strict)
    callbacks = codec._callbacks
    vars(callbacks)["open_pickle"] = lambda data, path: callbacks.load_pickles([data], path)[0]
    vars(callbacks)["remote_error_from"] = _raise_reason
    return codec


# C has no setting for strictness. It is strict about a value that the sender's layout declares as
# another type, and lets any other value in a native frame break its annotation.
LENIENT, STRICT = _codec_like_c(strict=False), _codec_like_c(strict=True)
_CHANGED_TYPE = "; the sender declares "


def _read(frame: bytes, codec: tokenwire.Codec = LENIENT) -> object:
    """The value, or the error."""
    try:
        if _core.format_of(frame) == _PICKLE:
            return tokenwire.unwrap_from_pickle(tokenwire.PickleWrapper(frame), codec=codec)
        return codec.decode(frame)
    except tokenwire.DecodeError as error:
        return error


def _shown(value: object) -> str:
    try:
        return re.sub(r" at 0x\w+", "", repr(describe(value)))
    except (AttributeError, TypeError, ValueError):  # it holds an object with an unusable state
        parts = [*value.items()] if isinstance(value, dict) else gc.get_referents(value)
        return f"{type(value)}({', '.join(map(_shown, parts))})"


def _are_alike(first: object, second: object) -> bool:
    """Some objects are equal only to themselves, and equal dtypes may be shown differently."""
    try:
        return _shown(first) == _shown(second) or bool(describe(first) == describe(second))
    except (AttributeError, TypeError, ValueError):
        return False


# What only a class can judge

# The code that finds a class by its name, and that gives a class its state.
_CLASS_CODE = (str(Path(_adapters.__file__).parent), _registry.__file__, _unpickle.__file__)
_STATE_FOR_A_STRUCT = re.compile(
    r"only one side declares the fields of \S*(Scalars|Containers|Tree|Oddities)"
)
_KEPT_CALL = re.compile(
    rb"\xd4T\x0b(?:[\xa0-\xbf]|\xd9.)([\w.]+)[\x81-\x85](?:\xa4call|\xa3new)", re.S
)


def _is_refused_by_a_class(frame: bytes, error: tokenwire.DecodeError) -> bool:
    """The frame names a class that Python lacks, or a class has raised an exception over a value.

    That includes numpy over a dtype, and `dict` or `set` over a key that cannot be hashed.
    """
    cause = error.__cause__
    if isinstance(cause, msgspec.DecodeError) or "of the pickle)" in str(error):
        return False  # these are about a declared type, and about a pickle's own structure
    if cause is not None and not isinstance(cause, UnicodeDecodeError):
        return True

    raised: list[str] = []

    def note(stack_frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            raised.append(str(argument[1]))
        return note if stack_frame.f_code.co_filename.startswith(_CLASS_CODE) else None

    tracer = sys.gettrace()
    sys.settrace(note)
    try:
        _read(frame)
    finally:
        sys.settrace(tracer)
    return any(text and text in str(error) for text in raised)


def _is_at_odds_with_a_class(error: tokenwire.DecodeError, native: bytes) -> bool:
    """The frame describes a class that only Python has, and wrongly; or gives a Struct a state.

    C passes such a description on unread, and writes those of its own classes anew.
    """
    if _STATE_FOR_A_STRUCT.search(str(error)):
        return True
    again = _read(native)
    return all(isinstance(e, tokenwire.DecodeError) and "layout" in str(e) for e in (error, again))


def _keeps_a_call(native: bytes) -> bool:
    """A pickle calls a library's function, or a class that a frame only ever gives its attributes.

    Only running the call shows what state results, so C writes down the call itself.
    """
    for name in map(bytes.decode, _KEPT_CALL.findall(native)):
        cls = LENIENT._callbacks.registry.find_class(name)
        if _unpickle._stand_in(name) or (cls and _objects.is_plain(cls)):
            return True
    return False


def _leaves_a_default_to_its_class(value: object) -> bool:
    """A dataclass lacks a field, so Python finds the default in the class. C writes it down."""
    seen, pending = set(), [value]
    while pending:
        part = pending.pop()
        if isinstance(part, messages.Box) and vars(part).keys() == {"width"}:
            return True
        if id(part) not in seen and not isinstance(part, type):
            seen.add(id(part))
            pending += gc.get_referents(part)
    return False


def compare(frame: bytes, native: bytes | None, refusal: str) -> None:
    """`native` is what C has read. If that is None, `refusal` is its error."""
    value = _read(frame, STRICT if _CHANGED_TYPE in refusal else LENIENT)
    if native is None:
        assert isinstance(value, tokenwire.DecodeError), f"only C refuses {frame!r}: {refusal}"
    elif isinstance(value, tokenwire.DecodeError):
        assert _is_refused_by_a_class(frame, value) or _is_at_odds_with_a_class(value, native), (
            f"only Python refuses {frame!r}: {value}"
        )
    else:
        again = _read(native)
        assert (
            _are_alike(again, value)
            or _keeps_a_call(native)
            or _leaves_a_default_to_its_class(value)
        ), f"C reads {frame!r} as {again!r}, and Python as {value!r}"
