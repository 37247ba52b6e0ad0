"""Data-parallel attention, where SGLang's processes talk over TCP."""

import pytest

from ..answers import ROUNDING, assert_same
from ..client import generate
from ..scenarios import SCENARIOS
from .checks import WITHOUT_HIDDEN_STATES, assert_on_tokenwire

pytestmark = pytest.mark.slow

PORT = 20000  # SGLang takes the ports a little above it, so it is below those given out at random


@pytest.fixture(scope="module")
def server(deploy, qwen3):
    args = ("--tp-size=2", "--attn-dp-size=2")
    with deploy("dp-attention", qwen3, "native", *args, port=PORT) as server:
        yield server


@pytest.mark.parametrize("name", WITHOUT_HIDDEN_STATES)
def test_answer_is_the_same_as_in_pickle_mode(text_reference, server, name):
    assert_same(SCENARIOS[name].run(server), text_reference[name], ROUNDING)


def test_both_ranks_use_tokenwire(server):
    for rank in (0, 1):
        assert generate(server, routed_dp_rank=rank)["meta_info"]["dp_rank"] == rank

    ranks = ["scheduler_DP0_TP0", "scheduler_DP1_TP1"]
    assert_on_tokenwire(server, ["main", "data_parallel_controller", *ranks, "detokenizer"])
    assert "DataParallelController routes natively" in server.log()
