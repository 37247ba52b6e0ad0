"""The C path for time statistics must equal the classes' own methods."""

import dataclasses

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sglang.srt.observability import req_time_stats

from tests.sglang.messages import by_pickle, by_sglang, request
from tests.values import assert_same
from tokenwire import _objects
from tokenwire.sglang._time_stats import fast_adapter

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
    return st.builds(cls, disagg_mode=st.sampled_from(type(blank.disagg_mode)), **fields)


ANY_STATS = st.one_of([filled(cls) for cls in CLASSES])


@given(ANY_STATS, st.floats(-1e6, 1e6))
def test_the_recipe_covers_times_that_are_floats_and_equals_the_methods(stats, skew):
    recipe, slow = FAST[type(stats)].to_state, _objects.adapter_for(type(stats))
    state = slow.to_state(stats)
    covered = all(type(time) is float for key, time in state.items() if key.endswith("time"))
    assert recipe.dumps(stats) == (msgspec.msgpack.encode(state) if covered else None)

    if "diff_realtime_monotonic" in state:
        state["diff_realtime_monotonic"] += skew
    rebuilt = recipe.loads(msgspec.msgpack.encode(state))
    assert_same(rebuilt, slow.from_state(state) if covered else None)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.one_of([st.lists(filled(cls), min_size=1, max_size=4) for cls in CLASSES]))
def test_rows_that_the_recipe_covers_and_others_mix_in_one_list(native, rows):
    rows = [*rows, rows[0]]
    arrived = by_sglang(request(time_stats=rows)).time_stats
    assert_same(arrived, by_pickle(rows))
    assert arrived[0] is arrived[-1]


@pytest.mark.parametrize("cls", CLASSES)
def test_a_state_that_is_cut_short_is_not_the_recipes(cls):
    recipe = FAST[cls].to_state
    state = recipe.dumps(cls(enable_metrics=True))
    assert type(recipe.loads(state)) is cls
    assert [size for size in range(len(state)) if recipe.loads(state[:size])] == []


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
    recipe = FAST[type(stats)].to_state
    assert recipe.dumps(stats) is None
    assert recipe(stats)["trace_ctx"] == Trace().__getstate__()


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
