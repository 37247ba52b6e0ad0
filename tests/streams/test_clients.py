"""Clients that misbehave harm no other client, and leave nothing behind in the server."""

import warnings

import psutil
import pytest

from dev.http_parsers import choose_parser
from tokenwire.sglang._attach._scenarios._front_end import serve

from .crowd import HABITS, Crowd, shrink_send_buffers
from .support import PROTOCOLS, with_tls

STREAMS = 500
STEPS = 24
REQUESTS = 100_000
LEAK_PER_REQUEST = 100  # bytes, which is less than any object that a stream has


def run_crowd(front, streams, **options):
    with Crowd(front, 0, STEPS, **options) as first:
        first.run(len(HABITS))  # the server's links to the stand-in open with their first messages
    front.settle()
    process = psutil.Process(front.pids["http"])
    descriptors = process.num_fds()

    with Crowd(front, 1, STEPS, **options) as crowd:
        crowd.run(streams)

    front.wait_until(lambda: process.num_fds() <= descriptors, "the descriptors to be closed")
    assert crowd.reused_descriptors > 0
    assert crowd.merged_answers > 0
    assert "Traceback" not in front.log()


def assert_mostly_native(front):
    counters = front.counters()
    assert counters.native_events > 2 * counters.python_events


@pytest.mark.parametrize("parser", PROTOCOLS)
def test_each_client_gets_its_own_bytes_at_once_and_lost_ones_are_aborted(parser):
    def prepare():
        shrink_send_buffers()
        choose_parser(parser)

    with serve("native", prepare=prepare) as front:
        run_crowd(front, STREAMS if parser == "h11" else 4 * len(HABITS))
        assert_mostly_native(front)


def test_the_same_under_tls(tmp_path):
    arguments, connect = with_tls(tmp_path)
    with serve("native", arguments, prepare=shrink_send_buffers) as front:
        run_crowd(front, 4 * len(HABITS), connect=connect)
        assert_mostly_native(front)


@pytest.mark.slow
def test_sglang_itself_does_all_that_these_tests_ask():
    with serve("pickle", prepare=shrink_send_buffers) as front:
        run_crowd(front, STREAMS)


@pytest.mark.slow
def test_memory_is_flat():
    def prepare():
        shrink_send_buffers()
        # As Python does by default. The server is forked from pytest, which keeps every warning.
        warnings.simplefilter("ignore", DeprecationWarning)

    sizes, served = {}, 0
    with serve("native", ["--enable-metrics"], prepare=prepare) as front:
        while served < REQUESTS:
            with Crowd(front, served, STEPS // 2) as crowd:
                crowd.run(STREAMS)
            served += len(crowd.answers)
            sizes[served] = psutil.Process(front.pids["http"]).memory_info().rss
        counters = front.counters()

    # The allocators take a while to reach their working size, and go up and down within it.
    early = max(size for count, size in sizes.items() if count <= served / 3)
    late = min(size for count, size in sizes.items() if count >= served * 0.9)
    assert late - early < LEAK_PER_REQUEST * served / 2, sizes
    assert counters.native_events > served
