"""The exceptions. Their messages start with the path of the value at fault."""


class Error(ValueError):
    """The base of tokenwire's errors."""

    __module__ = "tokenwire"


class EncodeError(Error, TypeError):
    """A value cannot be sent. Nothing was sent."""

    __module__ = "tokenwire"


class DecodeError(Error):
    """A frame or a pickle cannot be read, or holds something that is not allowed."""

    __module__ = "tokenwire"

    envelope: list[bytes] | None = None
    """Whom it came from, after a receive with `envelope=True`, so that they can be answered."""
