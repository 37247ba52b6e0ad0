import contextlib
import subprocess
import sys
from typing import Any

import pytest

import tokenwire

CODEC = tokenwire.Codec(Any)

_PRELUDE = """
import itertools, os, sys, time, typing, zmq, tokenwire
codec, endpoint = tokenwire.Codec(typing.Any), sys.argv[1]
"""


@pytest.fixture
def endpoint(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('s')}/s"


@pytest.fixture
def channel(endpoint):
    """Open a channel on `endpoint`, with `how` either "bind" or "connect"."""
    opened = []

    def channel(how, pattern, **options):
        opened.append(getattr(tokenwire, how)(pattern, endpoint, codec=CODEC, **options))
        return opened[-1]

    yield channel
    for each in opened:
        if each._is_open:
            each._link.linger(0)
        each.close()


@pytest.fixture
def linked(channel):
    """Make a sender and a receiver whose frames go by a ring."""

    def linked(*, sender_binds=False, **options):
        hows = ("bind", "connect") if sender_binds else ("connect", "bind")
        sender, receiver = channel(hows[0], "push", **options), channel(hows[1], "pull", **options)
        sender.send(None, 30)
        receiver.recv(30)
        return sender, receiver

    return linked


@pytest.fixture
def spawn(endpoint):
    """Run a script after `_PRELUDE`, with pipes for its input and output."""
    children = []

    def spawn(script, *, under=(), **more):
        command = [*under, sys.executable, "-u", "-c", _PRELUDE + script, endpoint]
        pipe = subprocess.PIPE
        children.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **more))
        return children[-1]

    yield spawn
    for child in children:
        child.kill()
        with contextlib.suppress(ValueError):  # the test has done so
            child.communicate()
