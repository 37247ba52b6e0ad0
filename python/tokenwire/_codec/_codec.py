"""The public codec."""

import os
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from tokenwire import _core
from tokenwire._adapters._objects import Adapter
from tokenwire._codec import _records
from tokenwire._codec._callbacks import Callbacks
from tokenwire._codec._registry import Catalog
from tokenwire._message import PickleWrapper

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import Buffer

    MessageT = typing_extensions.TypeVar("MessageT", default=Any)  # so a bare Codec is fine
else:
    MessageT = TypeVar("MessageT")

T = TypeVar("T")

# A codec has these straight from its core: a Python call is a fifth of a small message's trip.
_DIRECT = ("encode", "decode")

os.register_at_fork(after_in_child=_core.after_fork)


def _choices(annotations: Any) -> list[Any]:
    if typing.get_origin(annotations) in (typing.Union, types.UnionType):
        annotations = typing.get_args(annotations)
    is_one = typing.get_origin(annotations) or isinstance(annotations, type | str)
    if is_one or not isinstance(annotations, Collection | Iterator):
        return [annotations]
    return [choice for annotation in annotations for choice in _choices(annotation)]


class Codec(Generic[MessageT]):
    """Encodes and decodes the given types. One codec can serve several threads.

    It can be pickled, and so passed to a worker, if its classes and registered functions can.
    To a type checker, `Codec(Job)` is a `Codec[Job]`. Annotate one that has several types.

    Args:
        types: What a frame may hold: a list of Structs, dataclasses or other annotations, or
            one of them, or their union.
        strict: Whether a value must fit its annotation. If not, it arrives as it was sent.
        allow: More classes whose objects may travel, as `register` with no functions adds them.
        max_frame: The largest frame in bytes. By default `TOKENWIRE_MAX_FRAME`, or 2 GiB.
        max_depth: How deep values may nest. By default `TOKENWIRE_MAX_DEPTH`, or 256.
    """

    __module__ = "tokenwire"

    @overload
    def __init__(
        self: "Codec[T]",
        types: type[T],
        *,
        strict: Literal[True] = True,
        allow: Iterable[type] = (),
        max_frame: int | None = None,
        max_depth: int | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Codec[Any]",
        types: Any,
        *,
        strict: bool = True,
        allow: Iterable[type] = (),
        max_frame: int | None = None,
        max_depth: int | None = None,
    ) -> None: ...
    def __init__(
        self,
        types: Any,
        *,
        strict: bool = True,
        allow: Iterable[type] = (),
        max_frame: int | None = None,
        max_depth: int | None = None,
    ) -> None:
        choices = _choices(types)
        self._settings = choices, strict, max_frame, max_depth
        self._registered: list[tuple[Any, ...]] = []
        messages = [c for c in choices if _records.is_record(c) and c is not PickleWrapper]
        self._callbacks = Callbacks(
            Catalog(messages), strict=strict, max_frame=max_frame, max_depth=max_depth
        )
        self._callbacks.registry.compiler.known = {cls.__name__: cls for cls in messages}
        self._callbacks.set_roots(choices if strict else [*choices, Any], choices)
        self._core = self._callbacks.core
        for cls in allow:
            Codec.register(self, cls)
        for name in _DIRECT:
            if getattr(type(self), name) is getattr(Codec, name):
                setattr(self, name, getattr(self._core, name))

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = ("_callbacks", "_core", *_DIRECT)
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        choices, strict, max_frame, max_depth = self._settings
        Codec.__init__(self, choices, strict=strict, max_frame=max_frame, max_depth=max_depth)
        for arguments in state["_registered"]:
            Codec.register(self, *arguments)

    def encode(self, obj: MessageT, /) -> bytes:
        """Return a self-contained native frame, or raise `EncodeError`."""
        return self._core.encode(obj)

    @overload
    def decode(self, data: "Buffer", /, *, type: None = None) -> MessageT: ...
    @overload
    def decode(self, data: "Buffer", /, *, type: type[T]) -> T: ...
    @overload
    def decode(self, data: "Buffer", /, *, type: Any) -> Any: ...
    def decode(self, data: "Buffer", /, *, type: Any = None) -> Any:
        """Return the value of a native frame or of one of msgspec's, or raise `DecodeError`.

        With `type`, which may be any annotation, the value must also fit that.
        """
        return self._core.decode(data, type=type)

    def register(
        self,
        cls: type[T],
        to_state: Callable[[T], Any] | None = None,
        from_state: Callable[[Any], T] | None = None,
    ) -> type[T]:
        """Let objects of exactly `cls` travel, as the class's name and a state. Both sides must.

        Without functions the state is what pickle would take. With them it is whatever `to_state`
        returns, which must be something that this codec can encode. Returns `cls`, so this can
        decorate a class.
        """
        if not isinstance(cls, type):
            raise TypeError(f"only a class can be registered, not {cls!r}")
        if to_state is None and from_state is None:
            self._callbacks.registry.allow(cls)
        elif to_state is None or from_state is None:
            raise TypeError("give both to_state and from_state, or neither")
        elif self._callbacks.registry.compiler.record(cls) and not _records.has_own_state(cls):
            raise TypeError(f"{cls.__qualname__} already travels by its annotated fields")
        else:
            self._callbacks.registry.allow(cls, Adapter(to_state, from_state))
        self._registered.append((cls, to_state, from_state))
        return cls
