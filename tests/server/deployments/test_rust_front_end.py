"""SGLang's Rust front end, which runs inside the first scheduler."""

from pathlib import Path

import pytest

from ..answers import ROUNDING, assert_same
from ..client import greedy
from ..images import ask
from ..scenarios import SCENARIOS
from .checks import assert_on_tokenwire, generated

pytestmark = pytest.mark.slow

RUST = {"SGLANG_RUST_SERVER": "1"}
TEXT = ["single", "without_logprobs", "every_kind_of_logprob", "token_ids_as_prompt"]
TEXT += ["stop_token", "batch", "streamed"]
IMAGES = ["image", "other_pixels", "large_image", "two_images", "no_image"]


class TestOneRank:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(deploy, qwen3):
        with deploy("rust", qwen3, "native", env=RUST) as server:
            yield server

    @pytest.mark.parametrize("name", TEXT)
    def test_answer_is_the_same_as_in_pickle_mode(self, text_reference, server, name):
        assert_same(
            generated(SCENARIOS[name].run(server)), generated(text_reference[name]), ROUNDING
        )

    def test_the_scheduler_uses_tokenwire(self, server):
        SCENARIOS["single"].run(server)
        assert_on_tokenwire(server, ["scheduler"], idle=["main"])


class TestImagesOnTwoRanks:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(deploy, qwen2_vl):
        with deploy("rust-tp2-", qwen2_vl, "native", "--tp-size=2", env=RUST) as server:
            yield server

    @pytest.mark.parametrize("name", IMAGES)
    def test_answer_is_the_same_as_in_pickle_mode(self, reference, server, name):
        assert_same(generated(ask(server, name)), generated(reference[name]), ROUNDING)

    def test_both_ranks_use_tokenwire(self, server):
        ask(server, "image")
        assert_on_tokenwire(server, ["scheduler_TP0", "scheduler_TP1"], idle=["main"])


def test_a_request_that_a_rank_cannot_read_fails_with_the_cause(deploy, qwen3):
    env = RUST | {"PYTHONPATH": Path(__file__).parents[1] / "faults"}
    with deploy("rust-faults", qwen3, "native", "--tp-size=2", env=env) as server:
        for stream in (False, True):
            response = server.request("POST", "/generate", greedy(rid="rank-", stream=stream))
            assert "tokenwire: rank 1 could not decode it" in response.text
            assert stream or response.status_code == 500
        assert server.post("/generate", greedy())["text"]
