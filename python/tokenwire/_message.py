"""The base class of messages, and the wrapper for fields that are still pickled."""

import typing
from collections.abc import Callable
from typing import Any

import msgspec

# Called with each subclass of Message as it is defined.
on_new_message: list[Callable[[type], None]] = []


class Message(msgspec.Struct, tag=True, kw_only=True, array_like=True):
    """The base for typed requests and outputs.

    A subclass is a `msgspec.Struct` that travels under its own name. The socket helpers know every
    subclass that the process has defined.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for note in on_new_message:
            note(cls)

    @classmethod
    def fields(cls) -> tuple[msgspec.structs.FieldInfo, ...]:
        """The name, type and default of each field, in the order in which they travel."""
        return msgspec.structs.fields(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Make a message a pydantic v2 type, and so a FastAPI body or response."""
        from tokenwire._codec import _pydantic

        return _pydantic.schema_of(source if typing.get_origin(source) is cls else cls, handler)


class PickleWrapper(msgspec.Struct, tag=True, array_like=True):
    """A pickled value, for a field that has no precise type yet. See `wrap_as_pickle`."""

    data: bytes
