"""Network namespaces for the calling thread, and so for the threads and servers that it starts."""

import contextlib
import ctypes
import os
import subprocess

_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def private():
    """Move to a new namespace that has only loopback, and yield a path that names it."""
    with open(_OWN) as outside:
        _call("unshare", _CLONE_NEWNET)
        try:
            with open(_OWN) as inside:
                ip("link", "set", "lo", "up")
                yield f"/proc/{os.getpid()}/fd/{inside.fileno()}"
        finally:
            _call("setns", outside.fileno(), _CLONE_NEWNET)


def _call(name, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
