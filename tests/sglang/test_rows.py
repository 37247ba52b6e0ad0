"""The rows of a scheduler's batches, on SGLang's own streamer and requests."""

import contextlib
import gc
import inspect
import sys
import tracemalloc
from types import SimpleNamespace

import pytest

from tests.release import RELEASE

if RELEASE < (1, 0):
    pytest.skip("the part needs SGLang 1.0.1", allow_module_level=True)

from sglang.srt.managers import req_types
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components import output_streamer

from tokenwire import _stats
from tokenwire._core import RowFiller
from tokenwire.sglang._attach._scenarios import _rows, _streamer, _tiny_model

Streamer, Accumulator = (
    output_streamer.SchedulerOutputStreamer,
    output_streamer._GenerationStreamAccumulator,
)
ACCEPT = inspect.unwrap(Accumulator.accept).__code__
EVERY_RECEIVER = pytest.mark.parametrize("receiver", _streamer.RECEIVERS)


@pytest.fixture(autouse=True)
def options():
    with _streamer.scheduler_options(enable_hierarchical_cache=True):
        yield


@contextlib.contextmanager
def accepted():
    """The ids of the requests for which SGLang's own `accept` runs."""
    rids = []

    def note(frame, event, _):
        if event == "call" and frame.f_code is ACCEPT:
            rids.append(frame.f_locals["req"].rid)

    sys.setprofile(note)
    try:
        yield rids
    finally:
        sys.setprofile(None)


class Steps:
    """A streamer, and requests that have had their first rows."""

    def __init__(self, reqs, *args, **kwargs):
        self.reqs, self.batch = reqs, None
        self.streamer = _streamer.streamer(self._send, *args, **kwargs)
        self.step(tokens=50)

    def _send(self, batch, *_):
        self.batch = batch

    def step(self, tokens=1, token=300):
        for req in self.reqs:
            for _ in range(tokens):
                _streamer.generate(req, token)
        self.batch = None
        self.streamer.stream_output(self.reqs, any(req.return_logprob for req in self.reqs))

    def in_python(self, **kwargs):
        with accepted() as rids:
            self.step(**kwargs)
        return rids


def streams(count=5, **options):
    return [_streamer.request(f"r{i}", stream=True, **options) for i in range(count)]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in (2, 3, 4))]
)
def test_the_batches_and_the_requests_are_those_of_sglangs_own_streamer(native, seed):
    _rows.rows(seed)


@EVERY_RECEIVER
@pytest.mark.parametrize("is_speculative", [False, True])
def test_c_writes_every_steady_row(native, receiver, is_speculative):
    stop = {"params": {"stop": " the sea"}, "tokenizer": _tiny_model.tokenizer()}
    reqs = [
        _streamer.request("streamed", stream=True),
        _streamer.request("whole"),
        _streamer.request("stop", stream=True, **stop),
        _streamer.request("interval", stream=True, params={"stream_interval": 4}),
        _streamer.request("worker", stream=True, http_worker_ipc="ipc://worker"),
    ]
    steps = Steps(reqs, receiver, is_speculative=is_speculative)

    assert steps.in_python(tokens=3, token=70) == []
    assert steps.batch.rids == ["streamed", "stop", "worker"]
    assert steps.in_python(tokens=47, token=70) == []
    assert steps.batch.rids == [req.rid for req in reqs]
    assert steps.batch.output_ids_offsets == [0, 47, 97, 144, 194, 241]


def test_a_stream_is_held_back_while_it_may_be_at_a_stop_string(native):
    tokenizer = _tiny_model.tokenizer()
    the, of = tokenizer.encode(" the of", add_special_tokens=False)
    steps = Steps(streams(1, params={"stop": " the sea"}, tokenizer=tokenizer))

    assert (steps.in_python(token=the), steps.batch) == ([], None)
    assert (steps.in_python(token=of), list(steps.batch.output_ids_flat)) == ([], [the, of])


UNSTEADY = {
    "logprobs": lambda req: _streamer.request(req.rid, stream=True, return_logprob=True),
    "hidden states": lambda req: _streamer.request(req.rid, stream=True, return_hidden_states=True),
    "customized_info": lambda req: setattr(req, "customized_info", {"key": [1] * 99}),
    "finish": lambda req: setattr(req, "finished_reason", req_types.FINISH_LENGTH(9)),
    "retraction": lambda req: req.reset_for_retract(),
    "first row": lambda req: _streamer.request(req.rid, stream=True),
}


@pytest.mark.parametrize("kind", UNSTEADY)
def test_a_row_that_is_not_steady_leaves_its_neighbours_to_c(native, kind):
    steps = Steps(streams())
    steps.reqs[2] = UNSTEADY[kind](steps.reqs[2]) or steps.reqs[2]

    assert steps.in_python() == ["r2"]
    assert steps.batch.rids == ["r0", "r1", "r2", "r3", "r4"]


def test_a_whole_answer_with_logprobs_reaches_python_only_when_it_has_a_row(native):
    steps = Steps([_streamer.request("rollout", return_logprob=True)])

    assert [steps.in_python() for _ in range(50)] == [[]] * 49 + [["rollout"]]


def test_the_setting_leaves_every_row_to_python(use):
    use("native", TOKENWIRE_ROWS="0")

    assert len(Steps(streams()).in_python()) == 5


def stays_in_python(**fields):
    """The reason."""
    assert len(Steps(streams(), **fields).in_python()) == 5
    return _stats.own().parts["rows"]


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (Accumulator, "accept"),
        (Accumulator, "to_payload"),
        (Streamer, "_stream_output_generation"),
        (Req, "finished"),
        (Req, "take_request_stats_due"),
    ],
)
def test_a_plugins_hook_sees_every_request(native, monkeypatch, cls, name):
    stock = getattr(cls, name)

    def hook(*args, **kwargs):
        return stock(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(cls, name, hook)

        assert stays_in_python() == f"a plugin or a subclass has replaced {cls.__name__}.{name}"


def test_a_subclass_that_looks_at_each_request_sees_them_all(native):
    class Logging(Streamer):
        def _maybe_log_time_stats(self, *, req):
            assert type(req) is Req

    assert stays_in_python(cls=Logging).endswith("SchedulerOutputStreamer._maybe_log_time_stats")


def test_an_attribute_that_became_a_property_is_not_read_behind_its_back(native, monkeypatch):
    stream = property(lambda req: True, lambda req, _: vars(req).update(stream=False))
    monkeypatch.setattr(Req, "stream", stream, raising=False)

    assert stays_in_python() == "Req.stream is not a plain attribute"


def test_a_model_that_counts_its_own_tokens_stays_in_python(native):
    runtime = SimpleNamespace(forced_tokens=lambda req: 0, with_forced_tokens=lambda info, _: info)

    assert "Unlimited-OCR" in stays_in_python(uocr_runtime=runtime)


def test_an_embedding_model_does_not_need_the_part(native):
    _streamer.streamer(print, is_generation=False)

    assert _stats.own().parts["rows"] == _stats.NOT_NEEDED


def outcome(use, is_on, receiver, name, value):
    use("native", TOKENWIRE_ROWS=str(int(is_on)))
    steps = Steps(streams(3), receiver)
    req = steps.reqs[1]
    owner = req.sampling_params if name in ("stream_interval", "stop_strs") else req
    delattr(owner, name) if value is ... else setattr(owner, name, value)
    try:
        steps.streamer.stream_output(steps.reqs, False)
    except Exception as error:
        return repr(error)
    return repr((steps.batch, req.send_token_offset))


@pytest.mark.parametrize(
    ("receiver", "name", "value"),
    [
        *(("DETOKENIZER", "send_token_offset", v) for v in (-2, 99, 2**70, True, 1.0, ...)),
        *(("DETOKENIZER", "reasoning_tokens", v) for v in (-1, 2**70, 2.5, None)),
        *(("DETOKENIZER", "stream_interval", v) for v in (-1, True, 0.5, 2**70, "1", ...)),
        *(("DETOKENIZER", "stop_strs", v) for v in ((), None, ["x"], ...)),
        *(("DETOKENIZER", name, ...) for name in ("rid", "stream", "output_ids", "beam_group")),
        ("DETOKENIZER", "sampling_params", None),
        ("RUST", "origin_input_ids", (1, 2)),
        ("RUST", "origin_input_ids", None),
        ("RUST", "cached_tokens_host", ...),
    ],
)
def test_an_odd_or_missing_value_has_the_outcome_that_it_has_in_sglang(use, receiver, name, value):
    assert outcome(use, True, receiver, name, value) == outcome(use, False, receiver, name, value)


class Failing:
    def decode(self, tokens):
        raise OSError("no text")


@EVERY_RECEIVER
def test_steps_leak_nothing_whether_they_succeed_or_raise(native, receiver):
    reqs = streams(6, prompt_tokens=300)
    reqs[0].customized_info = {"key": None}
    reqs[2] = _streamer.request("logprobs", stream=True, return_logprob=True)
    reqs[4].reasoning_tokens = reqs[4].cached_tokens_host = reqs[4].spec_verify_ct = 1000
    steps = Steps(reqs, receiver, is_speculative=True)
    steps.step(tokens=1000)  # counts are then objects of their own
    (failing,) = streams(1, params={"stop": "x"}, tokenizer=_tiny_model.tokenizer())
    failing.tokenizer, failing.detokenize_header_sent = Failing(), True
    failing.take_request_stats_due()

    def run(count):
        for _ in range(count):
            for req in reqs:
                req.send_token_offset -= 1
            steps.streamer.stream_output(reqs, True)
            with contextlib.suppress(OSError):
                steps.streamer.stream_output([*reqs, failing], True)
                pytest.fail("the tokenizer's error was lost")
            RowFiller(Req, list, receiver, {"rids": "rid"}, (), ())
            with contextlib.suppress(TypeError):
                RowFiller(Req, list, receiver, {"rids": "seqlen"}, (), ())
        steps.batch = None
        gc.collect()
        watched = [Req, failing, *reqs, *map(vars, reqs), reqs[4].sampling_params, reqs[4].rid]
        counts = [sys.getrefcount(item) for item in watched]
        return counts, sys.getrefcount(None), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = run(100), run(1000)
    finally:
        tracemalloc.stop()

    assert after[0] == before[0]
    assert abs(after[1] - before[1]) < 500
    assert after[2] - before[2] < 16_000  # one small object for each step would be 32,000
