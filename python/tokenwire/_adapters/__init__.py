"""How the objects of each library travel. A library is imported only when it is met."""

import importlib
from typing import Any

from tokenwire._names import qualified_name

_MODULES = {
    "numpy": "_numpy",
    "ml_dtypes": "_numpy",
    "torch": "_torch",
    "pandas": "_pandas",
    "pytz": "_time_zones",
    "dateutil": "_time_zones",
}
_PICKLE_MODULES = {"numpy": "_numpy_pickle", "ml_dtypes": "_numpy_pickle", "torch": "_torch_pickle"}


def library(name: str, *, for_pickles: bool = False) -> Any:
    """The module here for the library that `name` belongs to, or None."""
    module = (_PICKLE_MODULES if for_pickles else _MODULES).get(name.partition(".")[0])
    return module and importlib.import_module(f"{__name__}.{module}")


def library_of(cls: type) -> Any:
    """The module here that can bind `cls`, which may be a subclass of one of a library's."""
    found = next(filter(None, (library(qualified_name(base)) for base in cls.__mro__)), None)
    binds = found and (found.is_data(cls) or found.find_class(qualified_name(cls)) is cls)
    return found if binds else None


def is_array_subclass(cls: type) -> bool:
    return "numpy.ndarray" in map(qualified_name, cls.__mro__[1:])


def array_subclasses() -> Any:
    """The module here for the subclasses of numpy's ndarray."""
    return importlib.import_module(f"{__name__}._numpy_subclasses")
