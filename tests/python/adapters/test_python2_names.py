"""A pickle of protocol 2 calls things what Python 2 called them."""

import _compat_pickle
import builtins
import collections
import multiprocessing
import pickle
import re
import subprocess
from typing import Any

import pytest

from tests.forged import pickled
from tests.values import assert_same
from tokenwire import Codec, DecodeError
from tokenwire._codec._unpickle import describe

codec = Codec(Any, allow=[collections.UserDict, collections.UserList, subprocess.TimeoutExpired])


def pickle_of_name(module, name, protocol=2):
    return pickle.PROTO + bytes([protocol]) + f"c{module}\n{name}\n.".encode()


def name_as_read(*name):
    return describe(codec._core, pickle_of_name(*name))


def test_every_name_is_read_as_cpython_reads_it():
    renamed = {(old, "Any"): (new, "Any") for old, new in _compat_pickle.IMPORT_MAPPING.items()}
    renamed |= _compat_pickle.NAME_MAPPING
    assert {old: name_as_read(*old) for old in renamed} == {
        old: ".".join(new) for old, new in renamed.items()
    }


@pytest.mark.parametrize(
    ("module", "name", "protocol"),
    [("exceptions", "KeyError", 3), ("commands", "Job", 5), ("exceptions", "OwnError", 2)],
)
def test_a_programs_own_module_may_have_one_of_those_names(module, name, protocol):
    assert name_as_read(module, name, protocol) == f"{module}.{name}"


SIMPLE_EXCEPTIONS = [
    cls
    for name, cls in vars(builtins).items()
    if isinstance(cls, type) and issubclass(cls, BaseException)
    if not re.fullmatch(r"Unicode\w+Error|\w*ExceptionGroup|_\w+", name)
]


def test_an_exception_arrives_as_pickle_delivers_it():
    for sent in [
        *(cls("why") for cls in SIMPLE_EXCEPTIONS),
        FileNotFoundError(2, "gone", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "why"),
        multiprocessing.TimeoutError("late"),
        subprocess.TimeoutExpired(["ls"], 1.5),
    ]:
        data = pickle.dumps(sent, 2)
        got, expected = codec.decode(pickled(data)), pickle.loads(data)
        assert (type(got), got.args, str(got)) == (type(expected), expected.args, str(expected))


def test_an_allowed_class_is_found_under_its_old_name():
    sent = [collections.UserDict(a=range(3)), collections.UserList([int, str])]
    assert_same(codec.decode(pickled(pickle.dumps(sent, 2))), sent)


def test_an_old_name_allows_nothing():
    with pytest.raises(DecodeError, match=r"refused a pickle that needs subprocess\.getoutput"):
        codec.decode(pickled(pickle_of_name("commands", "getoutput")))
