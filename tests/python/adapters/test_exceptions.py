"""Exceptions, as a worker sends them to whoever asked."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
import threading
import traceback
from typing import Any

import numpy as np
import pytest

from tests.forged import Calls, frame, instance, pickled
from tokenwire import Codec, DecodeError, RemoteError


class RolloutFailed(Exception):
    """Pickle cannot rebuild it, since its `args` are not its constructor's."""

    def __init__(self, step, *, reason):
        super().__init__(f"step {step}: {reason}")
        self.step = step


class Locked(Exception):
    def __init__(self, name):
        self.lock = threading.Lock()

    def __reduce__(self):
        return Locked, self.args


codec = Codec(Any, allow=[RolloutFailed, Locked])


def through(value):
    return codec.decode(codec.encode(value))


def raised(function):
    try:
        function()
    except BaseException as error:
        return error
    raise AssertionError("it raised nothing")


def fail(error):
    raise error


FAILURES = {
    "key": lambda: {}[(1, "a")],
    "file": lambda: os.rename("/nowhere/a", "/nowhere/b"),
    "unicode": b"\xff".decode,
    "syntax": lambda: compile("1 +", "f.py", "eval"),
    "import": lambda: __import__("nowhere"),
    "attribute": lambda: threading.Lock().nothing,
    "exit": lambda: sys.exit(3),
    "stop": lambda: fail(StopIteration(7)),
    "json": lambda: json.loads("{"),
    "process": lambda: fail(subprocess.CalledProcessError(2, ["ls"], b"out")),
    "cancelled": lambda: fail(asyncio.CancelledError()),
    "slots": lambda: np.ones(1).sum(axis=3),
    "ours": lambda: codec.decode(b"\xc1"),
    "listed": lambda: fail(RolloutFailed(3, reason="no memory")),
}
DETAILS = (
    "args",
    "errno",
    "filename2",
    "start",
    "lineno",
    "name",
    "code",
    "value",
    "step",
    "output",
)


@pytest.mark.parametrize("kind", FAILURES)
def test_an_exception_keeps_its_class_its_text_and_its_details(kind):
    sent = raised(FAILURES[kind])
    got = through(sent)
    assert (type(got), str(got)) == (type(sent), str(sent))
    assert [getattr(got, d, None) for d in DETAILS] == [getattr(sent, d, None) for d in DETAILS]


def load_weights():
    try:
        {}["lm_head"]
    except KeyError as error:
        raise RolloutFailed(1, reason="no weights") from error


def test_the_cause_travels_and_each_traceback_is_a_note_that_survives_forwarding():
    sent = raised(load_weights)
    sent.__notes__ = ["on rank 3"]
    got = through(through(sent))
    assert repr(got.__cause__) == "KeyError('lm_head')"
    assert '{}["lm_head"]' in got.__cause__.__notes__[0]
    note, trace = got.__notes__
    assert (note, "in load_weights" in trace, sent.__notes__) == ("on rank 3", True, ["on rank 3"])
    assert sys.version_info < (3, 11) or trace in "".join(traceback.format_exception(got))


def test_what_was_being_handled_is_in_the_text_whatever_its_class():
    class Private(Exception):
        pass

    sent = raised(lambda: 1 / 0)
    sent.__context__ = Private("first")
    assert "Private: first" in through(sent).__notes__[0]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="groups are new in 3.11")
def test_a_group_keeps_its_exceptions():
    sent = ExceptionGroup("two", [ValueError(1), ExceptionGroup("one", [KeyError(2)])])  # noqa: F821
    got = through(sent)
    assert (repr(got), repr(got.exceptions)) == (repr(sent), repr(sent.exceptions))


def test_a_listed_class_that_pickles_itself_is_rebuilt_its_own_way():
    got = through(raised(lambda: fail(Locked("a"))))
    assert (got.args, got.lock.locked(), "in fail" in got.__notes__[0]) == (("a",), False, True)


def test_a_class_of_the_programs_own_is_rebuilt_only_if_both_sides_allow_it():
    sent, other = RolloutFailed(1, reason=""), Codec(Any)
    for got in (codec.decode(other.encode(sent)), other.decode(codec.encode(sent))):
        assert type(got) is RemoteError
        assert "RolloutFailed is not an allowed class" in got.__notes__[-1]


@pytest.mark.parametrize("kind", ["key", "file", "unicode", "import"])
def test_a_pickled_builtin_exception_is_read_as_data(kind):
    sent = raised(FAILURES[kind])
    got = codec.decode(pickled(pickle.dumps(sent)))
    assert (type(got), str(got)) == (type(sent), str(sent))


def test_the_constructor_of_an_unlisted_class_never_runs():
    for data in (
        pickled(json.JSONDecodeError("m", "doc", 0)),
        frame(instance("json.decoder.JSONDecodeError", {"call": ["m", "doc", 0]})),
    ):
        with pytest.raises(DecodeError, match="JSONDecodeError, which is not listed"):
            codec.decode(data)


def test_a_unicode_error_cannot_point_outside_its_text():
    members = {"object": b"a", "start": -(2**40), "end": 1 - 2**40}
    state = {"args": [], "attributes": {}, "members": members}
    for data in (
        frame(instance("builtins.UnicodeDecodeError", state)),
        pickled(Calls(UnicodeDecodeError, "utf-8", *members.values(), "why")),
    ):
        with pytest.raises(DecodeError, match="cannot start before its text"):
            codec.decode(data)
