"""The C path for time statistics must equal the classes' own methods."""

import contextlib
import copy
import dataclasses
import functools
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sglang.srt.managers import io_struct
from sglang.srt.observability import req_time_stats

from tests.resources import assert_failed_allocations_leak_nothing, assert_flat, in_child, parts_of
from tests.sglang.messages import by_pickle, by_sglang, request
from tests.values import assert_same
from tokenwire import DecodeError, EncodeError
from tokenwire._adapters import _objects
from tokenwire.sglang._messages._time_stats import fast_adapter

CLASSES = [
    req_time_stats.APIServerReqTimeStats,
    req_time_stats.DPControllerReqTimeStats,
    req_time_stats.SchedulerReqTimeStats,
]
FAST = {cls: fast_adapter(cls, _objects.adapter_for(cls)) for cls in CLASSES}


def filled(cls):
    blank = cls()
    kinds = {bool: st.booleans(), float: st.just(0.0) | st.floats(1, 1e9) | st.integers(0, 9)}
    fields = {
        field.name: kinds[type(getattr(blank, field.name))]
        for field in dataclasses.fields(cls)
        if field.init and type(getattr(blank, field.name)) in kinds
    }
    for name in vars(blank):
        if name.startswith("storage_") and name.endswith("_s"):
            fields[name] = st.none() | st.floats(0, 9)
    return st.builds(cls, disagg_mode=st.sampled_from(type(blank.disagg_mode)), **fields)


ANY_STATS = st.one_of([filled(cls) for cls in CLASSES])


@given(ANY_STATS, st.floats(-1e6, 1e6))
def test_the_codec_covers_times_that_are_floats_and_equals_the_methods(stats, skew):
    codec, slow = FAST[type(stats)].to_state, _objects.adapter_for(type(stats))
    state = slow.to_state(stats)
    covered = not any(type(value) is int for value in state.values())
    assert codec.dumps(stats) == (msgspec.msgpack.encode(state) if covered else None)

    if "diff_realtime_monotonic" in state:
        state["diff_realtime_monotonic"] += skew
    rebuilt = codec.loads(msgspec.msgpack.encode(state))
    assert_same(rebuilt, slow.from_state(state) if covered else None)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.one_of([st.lists(filled(cls), min_size=1, max_size=4) for cls in CLASSES]))
def test_rows_that_the_codec_covers_and_others_mix_in_one_list(native, rows):
    rows = [*rows, rows[0]]
    arrived = by_sglang(request(time_stats=rows)).time_stats
    assert_same(arrived, by_pickle(rows))
    assert arrived[0] is arrived[-1]


@pytest.mark.parametrize("cls", CLASSES)
def test_a_state_that_is_cut_short_is_not_the_codecs(cls):
    codec = FAST[cls].to_state
    state = codec.dumps(cls(enable_metrics=True))
    assert type(codec.loads(state)) is cls
    assert [size for size in range(len(state)) if codec.loads(state[:size])] == []


def test_the_clock_offset_is_read_for_each_message(native, monkeypatch):
    stats = [cls(enable_metrics=True) for cls in CLASSES for _ in range(2)]
    for offset in (10.0, 20.0):
        monkeypatch.setattr(req_time_stats, "global_diff_realtime_monotonic", offset)
        assert_same(by_sglang(request(time_stats=stats)).time_stats, by_pickle(stats))


def test_an_active_trace_goes_through_the_classes_own_method():
    class Trace:
        tracing_enable = True

        def __getstate__(self):
            return {"tracing_enable": True, "trace_id": 2**127}

    stats = req_time_stats.APIServerReqTimeStats()
    stats.trace_ctx = Trace()
    codec = FAST[type(stats)].to_state
    assert codec.dumps(stats) is None
    assert codec(stats)["trace_ctx"] == Trace().__getstate__()


def test_a_wait_that_is_still_being_timed_is_not_reported(native):
    stats = req_time_stats.SchedulerReqTimeStats(enable_metrics=True)
    if hasattr(stats, "_storage_prefetch_wait_start"):
        stats._storage_prefetch_wait_start = 5.0
    elif hasattr(stats, "_storage_prefetch_wait"):
        stats._storage_prefetch_wait = SimpleNamespace(running=True)
    else:
        pytest.skip("this release times no such wait")
    stats.storage_prefetch_wait_s = 1.5
    for sent in (stats, [stats, copy.copy(stats)]):
        assert_same(by_sglang(request(time_stats=sent)).time_stats, by_pickle(sent))


def timed_rows():
    """Tables and single objects, with their gates open and shut."""
    tables = [[cls(enable_metrics=on) for on in (True, True, False)] for cls in CLASSES]
    for number, row in enumerate(row for table in tables for row in table):
        for field in dataclasses.fields(row):
            if field.name.endswith("time"):
                setattr(row, field.name, 1000.5 + number)
    return [*tables, CLASSES[0](created_time=2.5)]


@pytest.mark.parametrize("times", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_round_trips_and_errors_leave_memory_and_reference_counts_flat(native, times):
    rows = timed_rows()
    frame = io_struct.msgpack_encode(rows)
    core = io_struct._tokenwire.callbacks.core

    def round_trip_and_error(i):
        core.decode(core.encode(rows))
        with contextlib.suppress(DecodeError):
            core.decode(frame[: i % len(frame)])

    watched = parts_of([row for table in rows[:3] for row in map(vars, table) if row])
    print(in_child(lambda: assert_flat(round_trip_and_error, times, watched), cpu_seconds=900))


@pytest.mark.parametrize("direction", ["encode", "decode"])
def test_an_allocation_that_fails_at_any_point_raises_and_leaks_nothing(native, direction):
    rows, core = timed_rows(), io_struct._tokenwire.callbacks.core
    frame = core.encode(rows)
    expected = core.decode(frame)

    def check(result):
        assert_same(core.decode(result) if direction == "encode" else result, expected)

    action = functools.partial(getattr(core, direction), rows if direction == "encode" else frame)
    print(assert_failed_allocations_leak_nothing(action, check, [*CLASSES, *rows[0]]))


@pytest.mark.parametrize("change", ["its attributes", "the list", "nothing"])
def test_a_trace_that_changes_the_rows_and_uses_the_codec_crashes_nothing(native, change):
    rows = [req_time_stats.APIServerReqTimeStats() for _ in range(3)]
    calls = []

    class Trace:
        tracing_enable = True

        def __getstate__(self):
            calls.append(by_sglang(timed_rows()))
            {"its attributes": vars(rows[1]), "the list": rows, "nothing": []}[change].clear()
            return {"tracing_enable": False}

    def encode():
        rows[1].trace_ctx = Trace()
        try:
            outcome = len(by_sglang(rows))
        except (EncodeError, RuntimeError) as error:
            outcome = str(error)
        assert calls
        return outcome

    outcome = in_child(encode)
    if change == "the list":
        assert "changed size" in outcome
    else:
        assert outcome == 3


class SendsMore(req_time_stats.APIServerReqTimeStats):
    def __getstate__(self):
        return super().__getstate__() | {"ratio": self.created_time / 2}


class RebuildsOtherwise(req_time_stats.APIServerReqTimeStats):
    def __setstate__(self, state):
        super().__setstate__(state)
        self.received = True


@pytest.mark.parametrize("cls", [SendsMore, RebuildsOtherwise])
def test_a_class_that_differs_gets_no_fast_path(cls):
    assert fast_adapter(cls, _objects.adapter_for(cls)) is None
