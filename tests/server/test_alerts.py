"""Each alert in monitoring/ is quiet on a healthy server, and fires when its fault is caused there.

The samples are scraped from the server's /metrics, and Prometheus's own engine evaluates the rules
on them. Only time is made up: each scrape is replayed a minute after the one before.
"""

import contextlib
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.command.support import report
from tests.monitoring import promtool

from . import images, junk
from .audit import Audit
from .client import generate, greedy, wait_until

pytestmark = [pytest.mark.slow, promtool.needs_promtool]

MINUTES = 13  # more than any alert waits
MAX_FRAME = 400_000
BACKLOG = 256 * 1024


@pytest.fixture(scope="module")
def server(launch, qwen2_vl):
    env = {"TOKENWIRE_MAX_FRAME": str(MAX_FRAME)}
    # SGLang warms up with an image, which would create the pool before its fault is caused.
    options = ("--enable-metrics", "--skip-server-warmup")
    with launch("alerts", qwen2_vl, "native", *options, env=env) as server:
        generate(server)
        wait_until(lambda: total(server, "tokenwire_native"))
        yield server


def scrape(server):
    return promtool.samples_in(server.request("GET", "/metrics").text)


def total(server, metric, label=""):
    samples = scrape(server).items()
    return sum(n for series, n in samples if series.startswith(metric) and label in series)


def pid_of(server, role):
    (pid,) = (pid for pid, its in Audit(server, "native").roles().items() if its == role)
    return pid


def in_top(pid):
    (row,) = (r for r in report("top", "--interval=0.01", pid)["processes"] if r["pid"] == pid)
    return row


def with_logprobs(tokens, **sampling):
    """A request whose answer takes about a kilobyte for each token of its prompt."""
    sampling = {"max_new_tokens": 1, **sampling}
    return greedy(None, sampling, input_ids=[9] * tokens, logprob_start_len=0, top_logprobs_num=100)


@contextlib.contextmanager
def stopped(server, role):
    process = psutil.Process(pid_of(server, role))
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def bulky_requests(server):
    """Yield a function that starts requests which bring more than a backlog to every process."""
    body = with_logprobs(100, custom_params={"padding": "x" * 100_000})
    answers = []
    with ThreadPoolExecutor(6) as clients:
        yield lambda: answers.extend(
            clients.submit(server.post, "/generate", body) for _ in range(6)
        )
    assert [answer.result()["meta_info"]["completion_tokens"] for answer in answers] == [1] * 6


def await_empty_queues(server):
    """A backlog passes through every process as it drains. Each measures its queues once a second,
    and then copies that to /metrics, where a stale figure would pass for minutes of backlog."""
    time.sleep(2)
    wait_until(lambda: total(server, "tokenwire_queued_bytes") == 0)
    assert total(server, "tokenwire_queued_bytes") == 0


# The faults. Each yields what is to be done before every scrape, for as long as it lasts.


@contextlib.contextmanager
def rising(server, metric, cause):
    """Call `cause` in every third minute, and let /metrics show it."""
    minutes = iter(range(MINUTES))

    def each_minute():
        if next(minutes) % 3 == 0:
            before = total(server, metric)
            cause()
            wait_until(lambda: total(server, metric) > before)

    yield each_minute


def answers_over_the_limit(server):
    def ask():
        assert str(MAX_FRAME) in server.request("POST", "/generate", with_logprobs(600)).text

    return rising(server, "tokenwire_failed_requests_total", ask)


def junk_on_the_sockets(server):
    return rising(
        server, "tokenwire_dropped_frames_total", lambda: junk.send_to_every_receiver(server)
    )


def backlog_for(role):
    @contextlib.contextmanager
    def fault(server):
        def queued():
            return total(server, "tokenwire_queued_bytes", f'"{role}"')

        with bulky_requests(server) as start, stopped(server, role):
            start()
            wait_until(lambda: queued() > BACKLOG)
            assert in_top(pid_of(server, role))["queued"] > BACKLOG
            yield lambda: None
        await_empty_queues(server)

    return fault


@contextlib.contextmanager
def stopped_detokenizer(server):
    """With no traffic, so that no backlog gives it away. None would show on ZeroMQ either."""

    def age():
        return time.time() - total(server, "tokenwire_heartbeat", '"detokenizer"')

    with stopped(server, "detokenizer"):
        wait_until(lambda: age() > 15)
        yield lambda: None
    wait_until(lambda: age() < 2)


@contextlib.contextmanager
def shared_memory_refused(server):
    """Under any limit on the size of files, a process cannot have a pool."""
    psutil.Process(server.process.pid).rlimit(resource.RLIMIT_FSIZE, (1 << 40, 1 << 40))
    images.ask(server, "image")
    wait_until(lambda: total(server, "tokenwire_native", '"pool"') == 0)
    yield lambda: None


# The alert, the label that tells its series apart, that label's value, and the fault. The last
# fault cannot be undone, and puts the tokenizer's requests on ZeroMQ.
CASES = [
    ("TokenwireRequestsFail", "cause", "encode", answers_over_the_limit),
    ("TokenwireFramesDropped", "cause", "decode", junk_on_the_sockets),
    ("TokenwireQueueBacksUp", "process", "detokenizer", backlog_for("detokenizer")),
    ("TokenwireQueueBacksUp", "process", "scheduler", backlog_for("scheduler")),
    ("TokenwireProcessStalled", "process", "detokenizer", stopped_detokenizer),
    ("TokenwirePartNotNative", "part", "pool", shared_memory_refused),
]


def test_top_shows_the_backlog_of_a_stopped_tokenizer(server):
    """It is the process that serves /metrics, so Prometheus only sees the server go down."""
    tokenizer, scheduler = server.process.pid, pid_of(server, "scheduler")
    with bulky_requests(server) as start, contextlib.ExitStack() as later:
        with stopped(server, "scheduler"):
            start()
            wait_until(lambda: in_top(scheduler)["queued"] > 600_000)
            later.enter_context(stopped(server, "main"))
        wait_until(lambda: in_top(tokenizer)["queued"] > BACKLOG)
        assert in_top(tokenizer)["queued"] > BACKLOG
    await_empty_queues(server)


def healthy_scrapes(server):
    scrapes = []
    for _ in range(MINUTES):
        generate(server, sampling={"max_new_tokens": 2})
        scrapes.append(scrape(server))
    return scrapes


@pytest.mark.parametrize(
    ("alert", "label", "value", "fault"), CASES, ids=[f"{case[0]}-{case[2]}" for case in CASES]
)
def test_an_alert_is_quiet_until_its_fault(server, alert, label, value, fault):
    scrapes = healthy_scrapes(server)
    promtool.assert_query(scrapes, f'count_over_time(ALERTS{{alertname="{alert}"}}[1h])')

    with fault(server) as each_minute:
        for _ in range(MINUTES):
            each_minute()
            scrapes.append(scrape(server))
    firing = f'count by ({label}) (ALERTS{{alertname="{alert}", alertstate="firing"}})'
    promtool.assert_query(scrapes, firing, f'{{{label}="{value}"}}')


def test_every_panel_of_the_dashboard_has_data(server):
    scrapes = [scrape(server), scrape(server)]
    for title, query in promtool.dashboard_queries():
        if title != "Pool use":  # it is empty until a process has used its pool
            promtool.assert_query(scrapes, f"group({query})", "{}")
