"""What the tests of links and of the pool share."""

import contextlib
import os
import time
from pathlib import Path

import zmq

from tokenwire._transport._linked_sockets import open_linked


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


def mapped_bytes(kind, pid="self"):
    """The size of all the files of that kind that a process has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if f"memfd:tokenwire-{kind}" in line)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def mapped_files(kind):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {int(line.split()[4]) for line in lines if f"memfd:tokenwire-{kind}" in line}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.005)


def linked_pair(context, endpoint, *, sender_binds=False):
    """A PUSH and a PULL as SGLang gets them. They are asyncio sockets if the context's are."""
    sender, receiver = open_linked(context, zmq.PUSH), open_linked(context, zmq.PULL)
    sender.sndhwm = receiver.rcvhwm = 0
    receiver.rcvtimeo = 30_000
    first, second = (sender, receiver) if sender_binds else (receiver, sender)
    first.bind(endpoint)
    second.connect(endpoint)
    return sender, receiver


def threads():
    """The names of this process's threads."""
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return names
