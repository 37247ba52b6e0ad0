"""What no codec can go below: copying the frame, and making and freeing the decoded objects."""

import functools
import importlib
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.harness import OUTPUT, RELEASE
from dev.oracle import describe

memcpy: Callable[[bytes], object] = bytearray


@functools.cache
def _extension() -> Any:
    source, build = Path(__file__).with_name("objects"), OUTPUT / f"objects-{RELEASE}"
    options = ("-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}")
    for arguments in (("-S", str(source), "-B", str(build), *options), ("--build", str(build))):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    sys.path.append(str(build))
    return importlib.import_module("bench_objects")


def objects(stream: list[Any]) -> tuple[Callable[[Any], object], list[Any]]:
    """A function that copies a message in C, and `stream` as its receiver would hold it."""
    copy = _extension().copy
    received = [pickle.loads(pickle.dumps(message)) for message in stream]
    for message in received:
        if hasattr(message, "rids"):  # they come again at each step, so a decoder can keep them
            message.rids = list(map(sys.intern, message.rids))
        if describe(copy(message)) != describe(message):
            raise SystemExit(f"the floor makes other objects than a {type(message).__name__}'s")
    return copy, received
