"""What the detokenizer remembers of a request, and what happens when it remembers nothing."""

import collections
import copy
import gc
import itertools
import random
from unittest import mock

import pytest

from tests.resources import assert_flat
from tokenwire import _stats
from tokenwire.sglang._attach._scenarios import _stand_ins
from tokenwire.sglang._detokenizer._notices import join_detokenizer
from tokenwire.sglang._messages._failures import is_notice

from .rows import LENGTH, A, B, C, notice, one_each, summaries

EVICTED = "SGLANG_DETOKENIZER_MAX_STATES=3"


@pytest.fixture
def small_stage(module, monkeypatch, stage_for):
    """Makes a stage with room for three states. Its `python` has room for all."""

    def make(**options):
        with monkeypatch.context() as patch:
            patch.setattr(module, "DETOKENIZER_MAX_STATES", 3)
            stage = stage_for("tiktoken", **options)
        stage.manager = _stand_ins.detokenizer(stage.manager.tokenizer)
        return stage

    return make


class Clients:
    """A request ends with its last row or with a notice, whichever comes first."""

    def __init__(self):
        self.texts, self.errors, self.had_last_row = collections.defaultdict(str), {}, set()

    def take(self, message):
        if is_notice(message):
            if message.rid not in self.had_last_row:
                self.errors.setdefault(message.rid, message.abort_message)
            return
        rows = zip(message.rids, message.output_strs, message.finished_reasons, strict=True)
        for rid, text, finish in rows:
            self.texts[rid] += text
            if finish:
                self.had_last_row.add(rid)


@pytest.fixture
def small_python_loop(sglang, module, monkeypatch):
    """Makes a function that gives what SGLang's own loop sends, with room for three states."""

    def make(tokenizer):
        transport = sglang.transport
        monkeypatch.setattr(transport, "failures", copy.copy(transport.failures))
        manager = _stand_ins.detokenizer(
            tokenizer,
            detokenize_state_table=module.DetokenizeStateTable(3),
            recv_from_scheduler=mock.Mock(),
            send_to_tokenizer=None,
        )
        join_detokenizer(transport, manager)

        def sent(message):
            outputs = [manager._request_dispatcher(copy.deepcopy(message))]
            while transport.notices:
                outputs.append(manager._request_dispatcher(transport.notices.popleft()))
            return {"tokenizer": list(filter(None, outputs))}

        return sent

    return make


@pytest.mark.parametrize("loop", ["native", "python"])
@pytest.mark.parametrize("workers", [False, True], ids=["one tokenizer", "two workers"])
@pytest.mark.parametrize("seed", range(3))
def test_a_request_gets_its_whole_text_or_an_error_with_the_cause(
    small_stage, small_python_loop, wiring, steps, loop, workers, seed
):
    if loop == "python" and not steps.HAS_HEADERS:
        pytest.skip("this release's own loop has no table of states")
    stage, rng = small_stage(workers=workers), random.Random(seed)
    sent_for = stage.sent if loop == "native" else small_python_loop(stage.manager.tokenizer)
    failed_before = _stats.own().failed
    routes = [wiring.sink("one"), wiring.sink("two")] if workers else [None]
    waiting = [steps.Request(str(n), [A] * rng.randrange(4), rng.choice(routes)) for n in range(40)]
    running, expected, late, clients = [], {}, [], Clients()

    while waiting or running:
        running += [waiting.pop() for _ in waiting[: rng.choice([0, 0, 1, 2])]]
        rows = [
            steps.Row(
                request, rng.choice([[B], [C, 0xC3, 0xA9]]), rng.choice([None] * 4 + [LENGTH])
            )
            for request in running
        ]
        running = [row.request for row in rows if not row.finish]
        batch = steps.batch(rows)
        for rid, text in zip(batch.rids, stage.python(batch).output_strs, strict=True):
            expected[rid] = expected.get(rid, "") + text
        sent = sent_for(batch)
        # Notices that go to every worker take a longer way, so here they arrive after everything.
        late += sent.pop("back", [])
        for message in itertools.chain(*sent.values()):
            clients.take(message)
    for message in late:
        clients.take(message)

    assert clients.had_last_row >= expected.keys() - (clients.errors if loop == "python" else ())
    assert _stats.own().failed - failed_before == len(clients.errors)
    assert 0 < len(clients.errors) < len(expected)
    for rid, text in expected.items():
        if rid in clients.errors:
            assert EVICTED in clients.errors[rid]
            assert text.startswith(clients.texts[rid])
        else:
            assert clients.texts[rid] == text


def test_sglangs_loop_fails_no_request_that_was_released_after_its_eviction(
    sglang, small_python_loop, stage, steps, with_headers
):
    sent_for, evicted = small_python_loop(stage.manager.tokenizer), steps.Request("a")
    sent_for(one_each(steps, [evicted, *map(steps.Request, "bcd")]))
    sent_for(sglang.io.DetokenizeReleaseReq(rid="a"))

    assert summaries(sent_for(one_each(steps, [evicted]))) == {"tokenizer": [{"a": ""}]}


def test_a_state_that_was_left_behind_is_evicted_quietly(small_stage, steps, caplog):
    stage = small_stage()

    for number in range(10):
        assert stage.native(one_each(steps, [steps.Request(str(number))])).output_strs == ["a"]

    assert caplog.messages == []


def test_an_id_that_ended_once_can_still_fail_by_eviction(sglang, small_stage, steps):
    stage, again = small_stage(), steps.Request("a")
    stage.native(one_each(steps, [steps.Request("a")]))
    stage.native(notice(sglang, "a"))
    stage.native(one_each(steps, [again, *map(steps.Request, "bcd")]))

    failure, _ = stage.sent(one_each(steps, [again]))["tokenizer"]

    assert EVICTED in failure.abort_message


def test_a_request_whose_first_row_never_came_fails(stage, steps):
    request = steps.Request("a", [A])
    one_each(steps, [request])

    first, second = (stage.sent(one_each(steps, [request])) for _ in range(2))

    assert summaries(first) == {"tokenizer": [("notice", "a"), {"a": ""}]}
    assert "first output" in first["tokenizer"][0].abort_message
    assert summaries(second) == {"tokenizer": [{"a": ""}]}


def test_a_row_after_a_release_is_no_fault(sglang, stage, steps, with_headers, caplog):
    requests = [steps.Request("released"), steps.Request("other")]
    first, release = one_each(steps, requests), sglang.io.DetokenizeReleaseReq(rid="released")
    second = one_each(steps, requests)
    stage.native(first)
    assert stage.sent(release) == {}

    output = stage.native(second)

    assert (output.output_strs, caplog.messages) == (["", "a"], [])
    assert output == [stage.python(message) for message in (first, release, second)][-1]


def test_a_released_row_that_names_no_worker_goes_nowhere(
    sglang, stage_for, wiring, steps, with_headers, caplog
):
    stage = stage_for("tiktoken", workers=True)
    worker = wiring.sink("worker")
    requests = [steps.Request(rid, route=worker) for rid in ("released", "other")]
    stage.sent(one_each(steps, requests))
    stage.sent(sglang.io.DetokenizeReleaseReq(rid="released"))

    assert summaries(stage.sent(one_each(steps, requests))) == {"worker": [{"other": "a"}]}
    assert caplog.messages == []


def test_a_header_replaces_the_state_of_a_reused_id(stage, steps, with_headers):
    stage.native(one_each(steps, [steps.Request("a")], 0xC3))

    assert stage.native(one_each(steps, [steps.Request("a")], B)).output_strs == ["b"]


def test_a_gap_in_a_requests_tokens_is_logged_once(stage, steps, with_headers, caplog):
    request = steps.Request("a")
    stage.native(one_each(steps, [request]))
    request.sent += 300

    assert [stage.native(one_each(steps, [request])).output_strs for _ in range(2)] == [["a"]] * 2
    assert caplog.messages == [
        "a has 302 output tokens by its scheduler's count, and 2 have arrived"
    ]


def test_memory_is_flat_over_a_million_requests(sglang, module, monkeypatch, stage_for, steps):
    """Half of them finish, and the others are evicted."""
    monkeypatch.setattr(module, "DETOKENIZER_MAX_STATES", 1000)
    stage = stage_for("tiktoken")
    rows = [
        steps.Row(steps.Request(f"########-{row}", [A]), [B, 0xC3], LENGTH if row % 2 else None)
        for row in range(500)
    ]
    frame, numbers = sglang.transport.encode(steps.batch(rows)), itertools.count()

    def serve(_):
        assert stage.driver.frames(stage.sender, frame.replace(b"#" * 8, b"%08d" % next(numbers)))

    gc.collect()  # Freeing the stages of earlier tests would disturb the count.
    assert_flat(serve, 2000, ())
