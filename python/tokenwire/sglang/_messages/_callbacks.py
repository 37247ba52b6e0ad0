"""The rules of the codec inside SGLang."""

import pickle
import sys
import typing
from types import ModuleType
from typing import Any

import msgspec

from tokenwire import _settings, _stats
from tokenwire._codec._callbacks import Callbacks
from tokenwire.sglang._messages._catalog import SHM_HANDLE, SGLangCatalog

_SHM_POINTER_EXT = 4
_PICKLED_VALUE_EXT = 6
_BARE_SCALARS = (int, float, bool, bytes)


class SGLangCallbacks(Callbacks):
    def __init__(
        self,
        io_struct: ModuleType,
        *,
        native: bool,
        max_frame: int | None = None,
        max_depth: int | None = None,
    ) -> None:
        from tokenwire.sglang._messages import _stock  # it needs PyTorch, and the command does not

        self._read_shm_state = _stock.read_shm_state
        self._native = native
        self._wrapper_class = io_struct.PickleWrapper
        self._stock = _stock.StockWriter(io_struct)
        self.catalog = catalog = SGLangCatalog(io_struct)
        super().__init__(
            catalog,
            strict=False,
            # Pickle has no limit, and a long video can pass any.
            max_frame=max_frame or _settings.max_frame(sys.maxsize),
            max_expanded=_settings.max_frame(),
            max_depth=max_depth,
            wrapper_class=io_struct.PickleWrapper,
            describes=False,  # its processes share one installation
            write_stock=not native,
            ext_dialect=self._stock.ext_dialect,
        )
        self.set_roots([Any], _BARE_SCALARS)
        # All at once, so that the classes which they declare are allowed alike in every process.
        self.registry.compiler.compile_union(catalog.messages())

    def to_stock(self, index: int, value: object) -> bytes:
        annotation = Any if index < 0 else self.registry.compiler.annotations[index]
        if self._wrapper_class in (annotation, *typing.get_args(annotation)):
            value = self._wrapper_class(pickle.dumps(value))
            self.pickle_of(value, "")
        return self._stock.write(annotation, value)

    # A pickle is opened as its frame is decoded. Left for SGLang to unwrap, a bad one would raise
    # in the scheduler's loop.

    def pickle_of(self, wrapper: Any, path: str) -> Any:
        """Pickle wraps anything, and a receiver would refuse the whole frame for one value."""
        if not (path.endswith(".time_stats") or _settings.trusts_pickle()):
            self.load_pickles([wrapper.data], path)
        return wrapper.data

    def audit_pickle(self, data: bytes, place: str) -> None:
        _stats.count("pickles")
        super().audit_pickle(data, place)

    def open_pickle(self, data: bytes, path: str) -> object:
        place = path or "a whole frame"
        self.audit_pickle(data, place)
        return self.load_pickles([data], place)[0]

    def open_extension(self, code: int, data: bytes) -> object:
        if code != _SHM_POINTER_EXT:
            return super().open_extension(code, data)
        cls = self.registry.bind_name(SHM_HANDLE, 0).cls
        return self.registry.rebuild(cls, self._read_shm_state(data))

    def finish_extensions(self, message: Any) -> object:
        for request in getattr(message, "batch", [message]):
            for name in getattr(request, "__struct_fields__", ()):
                value = getattr(request, name)
                if hasattr(type(value), "map_object_fields"):
                    opened = self.unwrap_object_fields(value, f"{type(request).__name__}.{name}")
                    if self._native:  # a stock peer, if this is forwarded, needs the pickles back
                        setattr(request, name, opened)
        return message

    def unwrap_object_fields(self, obj: Any, audited_as: str = "") -> Any:
        """Open the values that a stock sender pickled one by one, with one memo for them all."""

        def is_pickled(value: object) -> bool:
            return type(value) is msgspec.msgpack.Ext and value.code == _PICKLED_VALUE_EXT

        def unpickle(values: list[Any]) -> list[Any]:
            pickles = [bytes(value.data) for value in values if is_pickled(value)]
            if not pickles:
                return values
            if audited_as:
                self.audit_pickle(b"".join(pickles), audited_as)
            loaded = iter(self.load_pickles(pickles, audited_as or type(obj).__name__))
            return [next(loaded) if is_pickled(value) else value for value in values]

        method = getattr(type(obj), "map_object_fields", None)  # never one of a sender's attributes
        return method(obj, unpickle) if method else obj
