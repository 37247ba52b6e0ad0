"""How the objects of each library travel. numpy's and PyTorch's are imported only when met."""

import importlib
from typing import Any

from tokenwire._names import qualified_name

_MODULES = {"numpy": "_numpy", "ml_dtypes": "_numpy", "torch": "_torch"}


def library(name: str, suffix: str = "") -> Any:
    """The module here for the library that `name` belongs to, or None."""
    module = _MODULES.get(name.partition(".")[0])
    return module and importlib.import_module(f"{__name__}.{module}{suffix}")


def library_of(cls: type) -> Any:
    """The module here that can bind `cls`, which may be a subclass of one of a library's."""
    found = next(filter(None, (library(qualified_name(base)) for base in cls.__mro__)), None)
    binds = found and (found.is_data(cls) or found.find_class(qualified_name(cls)) is cls)
    return found if binds else None
