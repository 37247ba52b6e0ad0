"""What the tests of links and of the pool share."""

import contextlib
import os
import time
from pathlib import Path


def is_in_pool(buffer):
    """Whether a tensor or an array lies in shared memory."""
    address = buffer.data_ptr() if hasattr(buffer, "data_ptr") else buffer.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return "memfd:tokenwire-slot" in line
    raise AssertionError("it is in no mapping")


def shared_files(kind, pid="self"):
    """The bytes of each "ring" or "slot" that a process has open, by inode."""
    files = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if f"memfd:tokenwire-{kind}" in os.readlink(path):
                status = path.stat()
                files[status.st_ino] = status.st_blocks * 512
    return files


def mapped_files(kind):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {int(line.split()[4]) for line in lines if f"memfd:tokenwire-{kind}" in line}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.005)


def until_linked(trip):
    """Repeat a send and its receive until the frame goes by a ring."""
    from tokenwire import _stats

    def is_linked():
        before = _stats.own().linked
        trip()
        return _stats.own().linked > before

    eventually(is_linked)
