"""An SGLang plugin that logs each class that CPython unpickles, whatever tokenwire counts."""

import functools
import os
import sys

MARK = "unpickled class: "


@functools.cache
def _log(module, name):
    os.write(2, f"\n{MARK}{module}.{name}\n".encode())


def register():
    sys.addaudithook(lambda event, args: event == "pickle.find_class" and _log(*args))
