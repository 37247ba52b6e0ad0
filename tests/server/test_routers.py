"""What only a real server shows about the native routers."""

import pytest

from tests.command.support import top_says

from .answers import ROUNDING, assert_same
from .audit import Audit
from .client import generate, greedy, wait_until
from .scenarios import PROMPTS
from .test_embeddings import embed
from .topology import METRICS, Topology

WORKERS = ("--tokenizer-worker-num=2", "--detokenizer-worker-num=2")
ROUTERS = {
    "DataParallelController": 1,
    "MultiTokenizerRouter": 1,
    "MultiDetokenizerRouter": 1,
}
REPLICA_ROLES = ("data_parallel_controller", "scheduler_DP0", "scheduler_DP1")
WORKER_ROLES = ("detokenizer_router", *["tokenizer_worker", "detokenizer"] * 2)


def native_routers(server):
    return {name: server.log().count(f"{name} routes natively") for name in ROUTERS}


class TestEveryRouterAtOnce(Topology):
    roles = ("main", *REPLICA_ROLES, *WORKER_ROLES)
    args = ("--dp-size=2", "--load-balance-method=total_tokens", *WORKERS, METRICS)

    def test_every_loop_is_native(self, server):
        assert native_routers(server) == ROUTERS
        assert "keeps SGLang's Python loop" not in server.log()

    def test_a_batch_is_spread_over_the_ranks_and_comes_back_whole(self, server):
        answers = generate(server, PROMPTS * 2)
        singles = [generate(server, prompt) for prompt in PROMPTS]

        assert [a["output_ids"] for a in answers] == [a["output_ids"] for a in singles * 2]
        assert {answer["meta_info"]["dp_rank"] for answer in answers} == {0, 1}

    @pytest.mark.parametrize("rank", [0, 1])
    def test_a_pinned_request_runs_on_its_rank(self, server, rank):
        assert generate(server, routed_dp_rank=rank)["meta_info"]["dp_rank"] == rank

    def test_pause_and_continue_are_confirmed_to_the_worker_that_asked(self, server):
        before = generate(server)["output_ids"]
        server.post("/pause_generation", {"mode": "in_place"})
        server.post("/continue_generation", {})

        assert server.post("/generate", greedy())["output_ids"] == before

    def test_the_routers_traffic_is_in_their_counters(self, server, audit):
        roles = ("main", "data_parallel_controller", "detokenizer_router")
        pids = {pid for pid, role in audit.roles().items() if role in roles}

        def counting():
            return {p.pid for p in audit.stats() if p.decoded_bytes and p.encoded_bytes}

        generate(server)
        wait_until(lambda: pids <= counting())
        assert len(pids) == len(roles)
        assert pids <= counting()
        audit.assert_clean()

    def test_top_knows_each_process_and_that_the_server_is_idle(self, server, audit):
        role_of = {
            "main": "router",
            "data_parallel_controller": "router",
            "detokenizer_router": "router",
            "scheduler_DP0": "scheduler",
            "scheduler_DP1": "scheduler",
            "tokenizer_worker": "http",
            "detokenizer": "detokenizer",
        }
        seen = top_says(server.process.pid, "idle")

        roles = {pid: role_of[name] for pid, name in audit.roles().items()}
        assert {row["pid"]: row["role"] for row in seen["cpu"]} == roles
        assert [row["mode"] for row in seen["servers"]] == ["native"]


@pytest.mark.slow
class TestReplicasInTurn(Topology):
    roles = ("main", *REPLICA_ROLES, "detokenizer")
    args = ("--dp-size=2",)


@pytest.mark.slow
class TestWorkersOnOneScheduler(Topology):
    roles = ("main", "scheduler", *WORKER_ROLES)
    args = WORKERS


@pytest.mark.slow
def test_embeddings_through_several_workers_are_those_of_one_worker(launch, llama):
    with launch("one-worker", llama, "pickle", "--is-embedding") as server:
        reference = embed(server)
    with launch("several-workers", llama, "native", "--is-embedding", *WORKERS) as server:
        assert_same(embed(server), reference, ROUNDING)
        assert native_routers(server) == ROUTERS | {"DataParallelController": 0}
        Audit(server, "native").assert_clean()
