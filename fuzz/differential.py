"""C and Python accept the same frames, and read the same values in them.

What C has read is the native frame that it writes of its input, which Python then decodes too.
"""

import re

import msgspec

import tokenwire
from dev.oracle import describe
from fuzz import decoder

CODEC = decoder.CODECS[1]  # like C, it lets a value in a native frame break its annotation
_OBJECT_FORM = b"\xd4T\x0b"
_HAS_LAYOUT = re.compile(rb".{1,5}\xd7T\x01[\x04-\x07]", re.DOTALL)

# Python leaves a wrapped pickle or an extension shut, and C opens it to write a native frame.
_UNOPENED = re.compile(r"PickleWrapper|msgpack\.Ext")

# SGLang's stock frames may be a bare number or bytes, which a codec of messages has no use for.
_BARE_ROOT = re.compile(r"expected Scalars \| Containers \| Tree, got (bool|int|float|bytes)")

# C takes an extension wherever a class is declared, and shows a timestamp that is no datetime as
# the extension that it is. Only Python makes an object of one, and can judge that.
_JUDGED_EXTENSION = re.compile(
    r"got (msgspec\.msgpack\.Ext|datetime)|MessagePack timestamp|Timestamp is out of range"
)

# C keeps a call whose result only a library can make, such as numpy's structured dtype.
_KEPT_CALL = re.compile(rb"\xd4T\x0b.{1,2}(numpy|torch|array|_codecs)\.[\w.]+.\xa4call", re.DOTALL)

# C spells out what is shared, and knows only the schema's types. It lays a pickled dataclass out by
# the schema, and takes nothing after the pickle.
_ONLY_C_REFUSES = re.compile(r"the limit of|has no type")
_ONLY_C_REFUSES_IN_A_PICKLE = re.compile(
    r"no such field|is required|stray byte|name must be a string"
)


def _read(frame: bytes) -> object:
    """The value, or the error."""
    try:
        if _is_pickle(frame):
            return tokenwire.unwrap_from_pickle(tokenwire.PickleWrapper(frame), codec=CODEC)
        return CODEC.decode(frame)
    except tokenwire.DecodeError as error:
        return error


def _is_pickle(frame: bytes) -> bool:
    return len(frame) > 1 and frame[0] == 0x80


def _shown(value: object) -> str:
    try:
        return re.sub(r" at 0x\w+", "", repr(describe(value)))
    except (AttributeError, TypeError, ValueError):  # an object that its state left incomplete
        return "incomplete"


def _are_alike(first: object, second: object) -> bool:
    """Some objects are equal only to themselves, and equal dtypes may be shown differently."""
    return _shown(first) == _shown(second) or bool(describe(first) == describe(second))


def _needs_a_class(error: tokenwire.DecodeError, native: bytes) -> bool:
    """Only Python knows what a class or a dtype makes of a state, and what can be hashed."""
    cause = error.__cause__
    return _OBJECT_FORM in native or not (cause is None or isinstance(cause, UnicodeError))


def _was_mapped(frame: bytes, value: object) -> bool:
    """C then checks more: the forms in a field that it skips, and the type of a changed one."""

    def layout(native: bytes) -> bytes:
        """With the fingerprint."""
        header, first, *_ = msgspec.msgpack.decode(native, type=list[msgspec.Raw])
        return bytes(header)[4:] + bytes(first)

    return bool(_HAS_LAYOUT.match(frame)) and layout(frame) != layout(CODEC.encode(value))


def compare(frame: bytes, native: bytes | None, refusal: str) -> None:
    """`native` is what C has read. If that is None, `refusal` is its error."""
    value = _read(frame)
    if native is None:
        excuses = [_ONLY_C_REFUSES, *[_ONLY_C_REFUSES_IN_A_PICKLE] * _is_pickle(frame)]
        assert (
            isinstance(value, tokenwire.DecodeError)
            or _UNOPENED.search(_shown(value))
            or any(excuse.search(refusal) for excuse in excuses)
            or _was_mapped(frame, value)
        ), f"only C refuses {frame!r}: {refusal}"
        return

    again = _read(native)
    if isinstance(value, tokenwire.DecodeError):
        if _BARE_ROOT.match(str(value)) or _JUDGED_EXTENSION.search(str(value)):
            return
        # A pickle's names are checked as it is read, and C keeps only those of its result.
        assert _is_pickle(frame) or (
            isinstance(again, tokenwire.DecodeError) and _needs_a_class(value, native)
        ), f"only Python refuses {frame!r}: {value}"
    elif _is_pickle(frame) and _KEPT_CALL.search(native):
        return
    elif not _UNOPENED.search(_shown(value)):
        assert _are_alike(again, value), f"C reads {frame!r} as {again!r}, and Python as {value!r}"
