"""The native loop counts as busy only the processor time that it spends on messages."""

import time

from tests.monitoring.test_busy_time import busy_host, work  # noqa: F401


def test_sglangs_work_on_a_control_message_is_left_out(sglang, stage_for):
    """At every start SGLang has its detokenizer collect all garbage, for about half a second."""
    stage, freeze, calls = stage_for("tiktoken"), sglang.io.FreezeGCReq, []
    stage.manager._request_dispatcher._mapping[freeze] = lambda _: calls.append(work(300_000))

    assert stage.sent(freeze()) == {}
    assert len(calls) == 1
    assert 0 < stage.driver.router.totals.decode_ns < 150_000_000


def test_other_threads_turns_are_left_out(sglang, stage_for, steps, busy_host):  # noqa: F811
    stage = stage_for("tiktoken")
    rows = [steps.Row(steps.Request(f"r{n}"), [ord("a")] * 2000) for n in range(256)]
    stage.sender.send(sglang.transport.encode(steps.batch(rows)))

    router, start = stage.driver.router, time.thread_time_ns()
    while not router.totals.decoded:
        router.run(1)
    assert 0.5 < router.totals.decode_ns / (time.thread_time_ns() - start) <= 1
