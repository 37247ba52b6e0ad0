"""The exceptions. The message of an `Error` starts with the path of the value at fault."""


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


class RemoteError(Exception):
    """Arrives in place of an exception that could not travel whole. Its notes say why.

    tokenwire delivers it as a value and never raises it, so it is not an `Error`.

    Attributes:
        class_name: The qualified name of the exception's class, such as `httpx.ReadTimeout`.
        text: What `str` gave for the exception.
        traceback: Where it was raised, as text.
    """

    __module__ = "tokenwire"

    class_name = text = traceback = ""  # for one whose frame has left them out

    def __init__(self, class_name: str, text: str, traceback: str = "") -> None:
        super().__init__(class_name, text)
        self.class_name = class_name
        self.text = text
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.class_name}: {self.text}" if self.text else self.class_name
