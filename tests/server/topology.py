"""The tests that a server on tokenwire passes, however its processes are arranged."""

import re
import time

import pytest

from tests.command.support import report
from tests.release import RELEASE
from tokenwire import __version__

from . import images, junk
from .answers import ROUNDING, assert_same
from .audit import Audit
from .client import NEW_TOKENS, generate, wait_until
from .odd_requests import ODD_SAMPLING, odd_request
from .scenarios import SCENARIOS, with_the_official_client

METRICS = "--enable-metrics"
_FIRST_WORDS = f"tokenwire {__version__}, mode "
_ADMIN_KEY = "for-this-test"  # to pause several workers


class Topology:
    """Each subclass starts one server, which must answer as a plain one in pickle mode does."""

    roles = ("main", "scheduler", "detokenizer")
    args = ()
    mode = "native"
    tolerance = 0.0

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, launch, qwen2_vl, reference):
        args = ("--enable-return-hidden-states", *cls.args)
        has_workers = "tokenizer_worker" in cls.roles
        if has_workers:
            args += (f"--admin-api-key={_ADMIN_KEY}",)
        with launch(cls.__name__, qwen2_vl, cls.mode, *args) as server:
            if has_workers:
                server.http.headers["Authorization"] = f"Bearer {_ADMIN_KEY}"
            yield server

    @pytest.fixture(scope="class")
    @classmethod
    def audit(cls, server):
        return Audit(server, cls.mode)

    def test_every_process_uses_tokenwire(self, server, audit):
        def all_took_part():
            # A tokenizer worker reads nothing until it has accepted a connection and a request.
            server.http.close()
            generate(server)
            return not audit.idle_processes()

        # This one reaches every rank and detokenizer, whereas requests may all go to the same one.
        server.request("POST", "/freeze_gc").raise_for_status()
        wait_until(all_took_part)

        assert sorted(audit.roles().values()) == sorted(self.roles)
        assert audit.idle_processes() == {}
        audit.assert_clean()

    def test_the_detokenizers_are_native_in_native_mode(self, server):
        expected = self.roles.count("detokenizer") if self.mode == "native" else 0

        assert server.log().count("detokenizes natively") == expected

    @pytest.mark.parametrize("name", SCENARIOS)
    def test_answer_is_the_same_as_in_pickle_mode(self, server, audit, reference, name):
        scenario = SCENARIOS[name]
        tolerance = ROUNDING if scenario.batched else self.tolerance

        assert_same(scenario.run(server), reference[name], tolerance)
        audit.assert_clean()

    @pytest.mark.parametrize("route", ["chat", "completions"])
    def test_c_writes_most_of_a_stream_in_native_mode(self, server, audit, route):
        before, tokens = audit.native_events(), 160
        with_the_official_client(server, route, tokens)
        written = audit.native_events() - before

        if self.mode == "native" and RELEASE >= (1, 0):
            assert tokens / 2 < written < tokens
        else:
            assert written == 0

    @pytest.mark.parametrize("name", images.REQUESTS)
    def test_image_gets_the_same_answer_as_in_pickle_mode(self, server, audit, reference, name):
        assert_same(images.ask(server, name), reference[name], self.tolerance)
        audit.assert_clean()

    @pytest.mark.parametrize("name", ODD_SAMPLING)
    def test_odd_request_acts_as_in_pickle_mode_and_the_next_works(
        self, server, audit, reference, name
    ):
        answers = odd_request(server, name)

        if self.mode == "compat" and name == "nested_custom_params":
            # A stock peer cannot read them, so the sender refuses.
            assert all("custom_params" in str(one["body"]["error"]) for one in answers.values())
        else:
            assert_same(answers, reference[name], self.tolerance)
        assert_same(SCENARIOS["single"].run(server), reference["single"], self.tolerance)
        audit.assert_clean()

    def test_scheduler_timings_and_metrics_arrive_when_enabled(self, server, audit):
        if METRICS not in self.args:
            assert "queue_time" not in generate(server)["meta_info"]
            return

        def tokens_counted():
            page = server.request("GET", "/metrics").text
            counts = re.findall(r"^sglang:generation_tokens_total\S* (\S+)", page, re.M)
            return sum(map(float, counts))

        before = tokens_counted()
        times = generate(server)["meta_info"]

        assert tokens_counted() - before == NEW_TOKENS
        assert times["queue_time"] >= 0
        assert times["forward_entry_time"] < times["prefill_finished_time"]
        # The scheduler's monotonic readings arrive as wall-clock times, like the tokenizer's own.
        assert times["forward_entry_time"] == pytest.approx(times["request_received_ts"], abs=3600)
        audit.assert_clean()

    def test_the_log_says_once_what_is_native(self, server):
        wait_until(lambda: _FIRST_WORDS in server.log())
        (line,) = re.findall(rf"{_FIRST_WORDS}(.*)", server.log())

        assert line.startswith(f"{self.mode}: ")
        if self.mode == "native":
            has_routers = re.search("router|controller|worker", " ".join(self.roles))
            routers = "native" if has_routers else "not needed"
            ranks = "native" if "scheduler_TP1" in self.roles else "not needed"
            new = "native" if RELEASE >= (1, 0) else "not native (it needs SGLang 1.0.1 or later)"
            expected = (
                f"native: link native; pool native; ranks {ranks}; rows {new}; routers {routers}; "
                f"detokenizer native; streams {new}"
            )
            assert line == expected if RELEASE >= (1, 0) else line.startswith(expected)

    def test_metrics_and_top_count_the_requests_that_were_sent(self, server, audit):
        if METRICS not in self.args:
            pytest.skip("the server has no /metrics")

        def in_top():
            rows = report("top", "--interval=0.01", server.process.pid)["processes"]
            assert {row["pid"] for row in rows} >= audit.roles().keys()
            return sum(row["received"] for row in rows if row["process"].startswith("scheduler"))

        def in_metrics():
            page = server.request("GET", "/metrics").text
            series = r'^tokenwire_messages_total\{direction="received",process="(\w+)"\} (\S+)'
            counts = dict(re.findall(series, page, re.M))
            assert counts.keys() >= set(self.roles) - {"main"}
            return sum(float(n) for name, n in counts.items() if name.startswith("scheduler"))

        time.sleep(3)  # SGLang sends an abort two seconds after a stream, such as an earlier test's
        before = in_top()
        for _ in range(3):
            generate(server)
        wait_until(lambda: in_metrics() == before + 3)

        assert in_top() == in_metrics() == before + 3

    def test_junk_frames_are_dropped_and_the_next_request_works(self, server, audit, reference):
        sent = junk.send_to_every_receiver(server)
        audit.junk_sent += sent
        wait_until(lambda: audit.dropped() >= audit.junk_sent)

        assert sent >= 2 * len(junk.FRAMES), "the tokenizer and the detokenizer listen, at least"
        assert_same(SCENARIOS["single"].run(server), reference["single"], self.tolerance)
        audit.assert_clean()
