"""Measuring memory, failing allocations, and running what could crash in a process of its own."""

import array
import contextlib
import ctypes
import enum
import faulthandler
import gc
import multiprocessing
import operator
import os
import resource
import sys
import traceback
import types
from pathlib import Path

import pytest

GIB = 1 << 30
# ASan's malloc keeps what is freed, and is ten times slower.
UNDER_ASAN = "libasan" in os.environ.get("LD_PRELOAD", "")
# CPython 3.10 gives a function a cache at its 1,024th call, in whichever round that falls. So there
# a round that has grown is repeated. A leak shows in every round.
_REPEATS = 4 if sys.version_info < (3, 11) else 0


def in_child(function, *, memory=GIB, cpu_seconds=60):
    """The result of `function` in a forked process, which may map only `memory` more bytes."""
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe(duplex=False)

    def run():
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + memory,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)
        faulthandler.dump_traceback_later(20 * cpu_seconds, exit=True, file=sys.__stderr__)
        gc.freeze()  # collecting what the parent has imported would take most of the time
        try:
            theirs.send((function(), None))
        except BaseException:
            theirs.send((None, traceback.format_exc()))

    child = fork.Process(target=run)
    child.start()
    theirs.close()
    result, failure = None, None
    with contextlib.suppress(EOFError):
        result, failure = ours.recv()
    child.join()
    assert child.exitcode == 0, f"the process ended with status {child.exitcode}"
    if failure:
        pytest.fail(failure, pytrace=False)
    return result


class _MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


_mallinfo = ctypes.CDLL(None).mallinfo2
_mallinfo.restype = _MallocInfo
_clear_caches = sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache


def _usage(watched):
    gc.collect()
    _clear_caches()  # Python keeps the names of methods that were called
    _, _, _, _, mapped, _, _, allocated, _, _ = _mallinfo().fields
    references = sum(map(sys.getrefcount, watched)), *map(sys.getrefcount, (None, True, False, 0))
    return sys.getallocatedblocks(), mapped + allocated, references


def parts_of(value):
    """`value`, what it holds, and their classes; but not the values that all code shares."""
    if value is None or (isinstance(value, int) and abs(value) <= 256):
        return []
    parts = [value, type(value)]
    if not isinstance(value, type | enum.Enum):
        held = gc.get_referents(value) + (list(value) if isinstance(value, dict) else [])
        parts += [part for item in held for part in parts_of(item)]
    return parts


def assert_flat(action, times, watched):
    """`action(i)` keeps no memory, and leaves the reference counts of `watched` as they were.

    Returns the growth in Python's blocks and in malloc's bytes.
    """

    def usage_after(count):
        """In an array, which holds no objects that the next measure would count."""
        for i in range(count):
            action(i)
        blocks, size, references = _usage(watched)
        return array.array("q", (blocks, size, *references))

    before, after = array.array("q"), array.array("q")
    after[:] = usage_after(min(times, 1000))  # caches fill in the first round
    for _ in range(1 + _REPEATS):
        before[:] = after
        after[:] = usage_after(times)
        if after[0] - before[0] < 20:
            break
    blocks, size, *references = map(operator.sub, after, before)
    assert blocks < 20, f"{blocks} blocks leaked"
    assert size < 16_000, f"{size} bytes leaked"
    assert max(map(abs, references)) <= 20, f"reference counts changed by {references}"
    return blocks, size


def _fail_each_allocation(action, check, skipped):
    """Run `action` with Python's first allocation failing, then its second, and so on to the last.

    Any result or exception but MemoryError must pass `check`. Returns how often that was raised.
    An allocation whose failure makes CPython itself leak is marked in `skipped`, and from then on
    is left to succeed.
    """
    import _testcapi

    def note_unraisable(report):
        nonlocal was_ignored
        was_ignored = report.exc_type is MemoryError

    sys.unraisablehook = note_unraisable
    n = raised = last_to_raise = 0
    while n < last_to_raise + 50:
        if skipped[n]:
            n += 1
            continue
        gc.collect()  # which empties the free lists, so that every object is allocated
        was_ignored = False
        try:
            _testcapi.set_nomemory(n, n + 1)
            try:
                result = action()
            finally:
                _testcapi.remove_mem_hooks()
        except Exception as error:
            result = error.with_traceback(None)
        # CPython 3.11 can lose a MemoryError as it leaves a Python callback, and then says this.
        is_lost = isinstance(result, Exception) and "error return without exception" in str(result)
        # If CPython 3.13 or later has no memory to free an instance's __dict__, it reports that as
        # unraisable, and so clears the exception that was on its way out.
        if was_ignored and type(result) is SystemError:
            is_lost = True
            skipped[n] = sys.version_info[:2] == (3, 13)  # which also leaks that dict's values
        if isinstance(result, MemoryError) or is_lost:
            raised, last_to_raise = raised + 1, n
        else:
            check(result)
        n += 1
    return raised


def _spare_references_to_code():
    """If CPython 3.12 or 3.13 has no memory to make a lambda or a generator expression, it drops a
    reference to its code that it does not own. These keep that code from being freed."""
    if sys.version_info[:2] not in ((3, 12), (3, 13)):
        return []

    def inner(code):
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield constant
                yield from inner(constant)

    functions = (each for each in gc.get_objects() if type(each) is types.FunctionType)
    return [code for function in functions for code in inner(function.__code__)] * 512


def assert_failed_allocations_leak_nothing(action, check, watched):
    """Returns the number of allocations whose failure raised."""
    pytest.importorskip("_testcapi")
    _spares = _spare_references_to_code()

    def sweeps():
        rounds = 4 + _REPEATS
        # Arrays, since they hold no objects.
        blocks, references = array.array("q", [0] * rounds), array.array("q", [0] * rounds)
        skipped = bytearray(100_000)
        for i in range(rounds):
            raised = _fail_each_allocation(action, check, skipped)
            blocks[i], _, (references[i], *_) = _usage(watched)
            if i >= 3 and blocks[i] <= blocks[i - 1]:
                break
        assert raised > 0
        assert blocks[i] <= blocks[i - 1], "blocks leaked"
        assert references[i] == references[i - 1], "reference counts changed"
        return raised

    return in_child(sweeps)
