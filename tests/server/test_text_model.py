"""In each topology, a server on tokenwire answers as one server in pickle mode does."""

import re
from dataclasses import dataclass

import pytest

from . import junk
from .answers import ROUNDING, assert_same
from .audit import Audit
from .client import NEW_TOKENS, generate, wait_until
from .odd_requests import ODD_SAMPLING, odd_request
from .scenarios import SCENARIOS

FEATURES = ("--enable-return-hidden-states",)
METRICS = "--enable-metrics"


@dataclass(frozen=True)
class Topology:
    name: str
    roles: tuple[str, ...]
    args: tuple[str, ...] = ()
    mode: str = "native"
    tolerance: float = 0.0


ADMIN_KEY = "for-this-test"  # to pause several workers
WORKERS = ("--tokenizer-worker-num=2", "--detokenizer-worker-num=2")
PLAIN_ROLES = ("main", "scheduler", "detokenizer")
TOPOLOGIES = [
    Topology("default", PLAIN_ROLES),
    Topology(
        "dp2",
        ("main", "data_parallel_controller", "scheduler_DP0", "scheduler_DP1", "detokenizer"),
        ("--dp-size=2",),
    ),
    Topology(
        "workers",
        ("main", "scheduler", "detokenizer_router", *["tokenizer_worker", "detokenizer"] * 2),
        (*WORKERS, METRICS, f"--admin-api-key={ADMIN_KEY}"),
    ),
    Topology(
        "tp2",
        ("main", "scheduler_TP0", "scheduler_TP1", "detokenizer"),
        ("--tp-size=2",),
        tolerance=ROUNDING,
    ),
]
COMPAT = Topology("compat", PLAIN_ROLES, (METRICS,), mode="compat")


@pytest.fixture(scope="module")
def reference(launch, llama):
    """The answers of a pickle-mode server, which is stopped before any other starts."""
    with launch("pickle", llama, "pickle", *FEATURES) as server:
        answers = {name: scenario.run(server) for name, scenario in SCENARIOS.items()}
        return answers | {name: odd_request(server, name) for name in ODD_SAMPLING}


@pytest.fixture(
    scope="module",
    params=[*TOPOLOGIES, pytest.param(COMPAT, marks=pytest.mark.slow)],
    ids=lambda topology: topology.name,
)
def topology(request):
    return request.param


@pytest.fixture(scope="module")
def server(launch, llama, reference, topology):
    with launch(topology.name, llama, topology.mode, *FEATURES, *topology.args) as server:
        if "tokenizer_worker" in topology.roles:
            server.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        yield server


@pytest.fixture(scope="module")
def audit(server, topology):
    return Audit(server, topology.mode)


def test_every_process_uses_tokenwire(server, audit, topology):
    for _ in range(2):  # one for each data-parallel rank
        generate(server)
    # This one reaches every detokenizer, whereas outputs may all hash to the same one.
    server.request("POST", "/freeze_gc").raise_for_status()
    if "tokenizer_worker" in topology.roles:
        # These are announced to every worker, whereas one may accept all the connections.
        server.post("/pause_generation", {"mode": "in_place"})
        server.post("/continue_generation", {})
    wait_until(lambda: not audit.idle_processes())

    assert sorted(audit.roles().values()) == sorted(topology.roles)
    assert audit.idle_processes() == {}
    audit.assert_clean()


@pytest.mark.parametrize("name", SCENARIOS)
def test_answer_is_the_same_as_in_pickle_mode(server, audit, topology, reference, name):
    if topology is COMPAT and name == "last_hidden_state":
        pytest.skip("a stock 0.5.18 peer cannot read the flat vector, so compat mode replaces it")
    scenario = SCENARIOS[name]
    tolerance = ROUNDING if scenario.batched else topology.tolerance

    assert_same(scenario.run(server), reference[name], tolerance)
    audit.assert_clean()


@pytest.mark.parametrize("name", ODD_SAMPLING)
def test_odd_request_acts_as_in_pickle_mode_and_the_next_works(
    server, audit, topology, reference, name
):
    answers = odd_request(server, name)

    if topology is COMPAT and name == "nested_custom_params":
        # A stock peer cannot read them, so the sender refuses.
        assert all("custom_params" in str(answer["body"]["error"]) for answer in answers.values())
    else:
        assert_same(answers, reference[name], topology.tolerance)
    assert_same(SCENARIOS["single"].run(server), reference["single"], topology.tolerance)
    audit.assert_clean()


def test_scheduler_timings_and_metrics_arrive_when_enabled(server, audit, topology):
    if METRICS not in topology.args:
        assert "queue_time" not in generate(server)["meta_info"]
        return

    def tokens_counted():
        page = server.request("GET", "/metrics").text
        return sum(map(float, re.findall(r"^sglang:generation_tokens_total\S* (\S+)", page, re.M)))

    before = tokens_counted()
    times = generate(server)["meta_info"]

    assert tokens_counted() - before == NEW_TOKENS
    assert times["queue_time"] >= 0
    assert times["forward_entry_time"] < times["prefill_finished_time"]
    # The scheduler's monotonic readings arrive as wall-clock times, like the tokenizer's own.
    assert times["forward_entry_time"] == pytest.approx(times["request_received_ts"], abs=3600)
    audit.assert_clean()


def test_junk_frames_are_dropped_and_the_next_request_works(server, audit, topology, reference):
    sent = junk.send_to_every_receiver(server)
    audit.junk_sent += sent
    wait_until(lambda: audit.dropped() >= audit.junk_sent)

    assert sent >= 2 * len(junk.FRAMES), "the tokenizer and the detokenizer listen, at least"
    assert_same(SCENARIOS["single"].run(server), reference["single"], topology.tolerance)
    audit.assert_clean()
