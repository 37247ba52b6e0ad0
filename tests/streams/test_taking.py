"""Which rows C takes, counted exactly, on one stream at a time."""

import contextlib
import re

import pytest
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.openai import serving_chat
from starlette.middleware.base import BaseHTTPMiddleware

from tokenwire.sglang._attach._scenarios import _answers, _playback, _steps
from tokenwire.sglang._attach._scenarios._front_end import serve
from tokenwire.sglang._attach._scenarios._http_client import (
    CHAT,
    GENERATE,
    ROUTES,
    Client,
    streamed,
)
from tokenwire.sglang._attach._scenarios._streams import METRICS, PARSERS, metrics_page

from .crowd import BACKLOG, shrink_send_buffers
from .support import LENGTH, text_batch, texts_of

LEARNING_ROWS = 4  # after which a stream is C's, even if the process had not seen its shape


@pytest.fixture(scope="module")
def front():
    with serve("native", [*PARSERS, METRICS], prepare=shrink_send_buffers) as front:
        yield front


class Answer:
    def __init__(self, front, client):
        self._front, self.client = front, client
        (message,) = front.receive(1)
        self.request = _steps.Request(message.rid, list(message.input_ids))

    def writers(self, *texts, finish=None, **columns):
        """Sends a row for each text. Returns "C" for each that C took, and "P" for each other."""
        found = ""
        for text in texts:
            before = self._front.counters()
            self._front.send(text_batch([(self.request, text, finish)], **columns))
            after = self._front.counters()
            found += "C" * (after.native_events - before.native_events)
            found += "P" * (after.python_events - before.python_events)
        return found

    def teach(self):
        self.writers(*[" word"] * LEARNING_ROWS)


@pytest.fixture
def ask(front):
    @contextlib.contextmanager
    def ask(route, **fields):
        with contextlib.closing(Client(front.port)) as client:
            client.request(route, streamed(route, "Tell me", 100, **fields))
            answer = Answer(front, client)
            try:
                yield answer
            finally:
                last = answer.writers(".", finish=LENGTH)
                front.wait_until(client.has_answers, "the last event")
        assert last == "P"

    return ask


@pytest.mark.parametrize(
    ("route", "fields"),
    [(route, fields) for route in ROUTES for fields in _answers.OPTIONS[route]],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_c_takes_all_prose_within_the_reasoning_and_after_it(ask, route, fields):
    prose = [" the", "", ' "sea"\n', "山😀"]
    with ask(route, **fields) as answer:
        for marker in ("<think>", "</think>"):
            answer.writers(marker)
            answer.teach()
            assert answer.writers(*prose) == "CCCC"


def test_the_reasoning_count_may_start_to_move_at_any_row(ask):
    with ask(CHAT, **_answers.USAGE) as answer:
        answer.teach()
        writers = [answer.writers(" so", reasoning_tokens=[n]) for n in (0, 1, 10)]

    usages = [event["usage"] for event in answer.client.responses()[0].events()[-6:-3]]
    assert [usage["reasoning_tokens"] for usage in usages] == [0, 1, 10]
    assert writers[0] == writers[2] == "C"


@pytest.mark.parametrize("column", _answers.COLUMNS)
def test_a_value_in_another_column_sends_its_row_to_sglang_and_c_goes_on_later(ask, column):
    with ask(CHAT) as answer:
        answer.teach()
        assert answer.writers(" odd", **{column: [_answers.COLUMNS[column]]}) == "P"
        assert answer.writers(" a", " b", " c").endswith("CC")

    (response,) = answer.client.responses()
    assert texts_of(CHAT, response) == [" word"] * LEARNING_ROWS + [" odd", " a", " b", " c", "."]


def test_a_new_weight_version_costs_one_row(front, ask):
    with ask(CHAT) as answer:
        answer.teach()
        _playback.update_weights(front, "new")
        assert answer.writers(" a", " b") == "PC"


def test_an_event_that_waits_for_a_slow_client_gets_no_tokens_of_later_rows(ask):
    with ask(GENERATE) as answer:
        answer.teach()
        assert answer.writers("-" * BACKLOG, " a", " b", " c") == "CPPP"

    events = answer.client.responses()[0].events()
    counts = [event["meta_info"]["completion_tokens"] for event in events]
    assert [len(event["output_ids"]) for event in events] == counts


def test_a_middleware_that_hides_the_connection_is_named():
    def prepare():
        http_server.app.add_middleware(BaseHTTPMiddleware, dispatch=lambda r, go_on: go_on(r))

    with (
        serve("native", prepare=prepare) as front,
        contextlib.closing(Client(front.port)) as client,
    ):
        client.request(CHAT, streamed(CHAT, "Tell me", 100))
        assert Answer(front, client).writers(*"abcdef") == "PPPPPP"
        assert "BaseHTTPMiddleware" in front.counters().parts["streams"]


def total(page, series):
    return sum(map(float, re.findall(rf"^{series}\S* (\S+)$", page.decode(), re.MULTILINE)))


def test_the_times_between_tokens_add_up_to_the_time_after_the_first(front, ask):
    def sums():
        page = metrics_page(front)
        names = ("inter_token_latency", "time_to_first_token", "e2e_request_latency")
        return [total(page, f"sglang:{name}_seconds_sum") for name in names]

    before = sums()
    with ask(CHAT) as answer:
        answer.teach()
        writers = answer.writers(*[" a"] * 20, "<", *[" a"] * 40)
    between, first, whole = (b - a for a, b in zip(before, sums(), strict=True))

    assert writers.count("C") >= 55
    # SGLang reads its clock anew after each of its rows, and so loses a little time.
    assert 0.7 * (whole - first) < between < 1.2 * (whole - first)


def test_the_metrics_show_who_wrote_the_events(front, ask):
    with ask(CHAT) as answer:
        answer.teach()
        answer.writers(" a")
    counters = front.counters()

    def is_exported():
        page = metrics_page(front)
        series = 'tokenwire_stream_events_total{[^}]*writer="%s"'
        found = total(page, series % "native"), total(page, series % "python")
        return found == (counters.native_events, counters.python_events)

    assert min(counters.native_events, counters.python_events) > 0
    front.wait_until(is_exported, "the counters to reach /metrics")


@pytest.mark.parametrize("event", [lambda event: event.replace("missed", "other"), lambda _: ""])
def test_a_stream_is_cut_if_the_route_would_not_have_written_what_c_did(event):
    def misbehave():
        build = serving_chat.build_sse_content
        serving_chat.build_sse_content = lambda **fields: (
            event(build(**fields)) if "missed" in str(fields) else build(**fields)
        )

    with serve("native", prepare=misbehave) as front:
        for expected in ("CP", "PP"):
            with contextlib.closing(Client(front.port)) as client:
                client.request(CHAT, streamed(CHAT, "Tell me", 100))
                answer = Answer(front, client)
                answer.teach()
                writers = answer.writers(" missed") + answer.writers(".", finish=LENGTH)
                front.wait_until(client.has_answers, "the end of the stream")

                assert writers == expected
                assert client.responses()[0].is_complete == (expected == "PP")
        assert front.log().count("streams of this kind now stay in Python") == 1
