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
    """The same for `cls` or the first of its bases that has one."""
    return next(filter(None, (library(qualified_name(base)) for base in cls.__mro__)), None)
