"""The answers to everything that the codec core asks while it encodes and decodes."""

import functools
import io
import logging
import pickle
import sys
from collections.abc import Iterable
from typing import Any

import msgspec

from tokenwire import _adapters, _placing, _settings
from tokenwire._adapters import _remote_errors
from tokenwire._adapters._checks import Limits
from tokenwire._codec import _msgspec, _unpickle
from tokenwire._codec._compile import enum_key
from tokenwire._codec._registry import Catalog, Registry
from tokenwire._core import CodecCore
from tokenwire._errors import DecodeError
from tokenwire._message import PickleWrapper

logger = logging.getLogger("tokenwire")


class Callbacks:
    """A codec core, with the rules of a `tokenwire.Codec`. The SGLang plugin overrides some."""

    def __init__(
        self,
        catalog: Catalog,
        *,
        strict: bool,
        max_frame: int | None = None,
        max_depth: int | None = None,
        max_expanded: int | None = None,
        wrapper_class: type = PickleWrapper,
        describes: bool = True,
        write_stock: bool = False,
        ext_dialect: bool = True,
    ) -> None:
        max_frame = _settings.max_frame() if max_frame is None else max_frame
        max_depth = _settings.max_depth() if max_depth is None else max_depth
        self.core = CodecCore(
            self, wrapper_class, strict, describes, write_stock, ext_dialect, max_frame, max_depth
        )
        limits = Limits(max_frame, max_expanded or max_frame)
        self.registry = Registry(self.core, catalog, wrapper_class, limits)
        self.bind_class, self.bind_name = self.registry.bind_class, self.registry.bind_name
        self.compile, self.members_of = self.registry.compile, self.registry.members_of
        self._stock_readers: dict[int, _msgspec.Reader] = {}

    def set_roots(self, native: Iterable[Any], stock: Iterable[Any]) -> None:
        """Say what a native and a stock frame may hold, besides a message."""
        compiler = self.registry.compiler
        self.core.set_roots(compiler.compile_union(native), compiler.compile_union(stock))

    spell = staticmethod(enum_key)

    def counts_as(self, kind: str, value: object) -> bool:
        return "numpy" in sys.modules and bool(_adapters.library("numpy").counts_as(kind, value))

    # Exceptions that cannot travel whole

    def remote_error_for(self, error: BaseException, reason: BaseException) -> BaseException:
        return _remote_errors.for_exception(self.registry.limits, error, reason)

    remote_error_from = staticmethod(_remote_errors.from_state)

    # Pickles

    def pickle_of(self, wrapper: Any, path: str) -> Any:
        return wrapper.data

    def open_pickle(self, data: bytes, path: str) -> object:
        """A wrapped field stays wrapped until the program asks. A wrapped frame is opened."""
        self.audit_pickle(data, path or "a whole frame")
        return PickleWrapper(data) if path else self.load_pickles([data], "a whole frame")[0]

    def audit_pickle(self, data: bytes, place: str) -> None:
        if _settings.logs_pickles():
            kind = _unpickle.describe(self.core, data)
            logger.warning("pickle in %s: %s, %d bytes", place, kind, len(data))

    def load_pickles(self, pickles: list[bytes], place: str) -> list[Any]:
        """The values of pickles that one pickler wrote in this order."""
        data = b"".join(pickles)
        try:
            return _unpickle.load(self.core, self.registry, data, len(pickles))
        except DecodeError as refusal:
            if not _settings.trusts_pickle():
                raise
            logger.warning("TOKENWIRE_TRUST_PICKLE: pickle.loads runs on %s (%s)", place, refusal)
        return _really_unpickle(data, len(pickles))

    # Stock frames

    def check_stock_keys(self, index: int, is_map: bool, count: int, content: bytes) -> None:
        self._stock_reader(index).check_keys(is_map, count, content)

    def from_stock(self, index: int, is_key: bool, data: bytes) -> object:
        return self._stock_reader(index).read(data, is_key)

    def _stock_reader(self, index: int) -> _msgspec.Reader:
        if index not in self._stock_readers:
            annotation = self.registry.compiler.annotations[index]
            read_untyped = functools.partial(self.core.decode, type=Any)
            self._stock_readers[index] = _msgspec.Reader(annotation, read_untyped)
        return self._stock_readers[index]

    def open_extension(self, code: int, data: bytes) -> object:
        ext = msgspec.msgpack.Ext(code, data)
        is_timestamp = code == -1
        return msgspec.msgpack.decode(msgspec.msgpack.encode(ext)) if is_timestamp else ext

    def finish_extensions(self, message: Any) -> object:
        return message

    place_buffers = staticmethod(_placing.place_buffers)


def _really_unpickle(data: bytes, count: int) -> list[Any]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    try:
        return [unpickler.load() for _ in range(count)]
    except Exception as error:
        raise DecodeError(f"pickle.loads failed: {error!r}") from error
