"""Two pipeline stages. Requests reach the second through `point_to_point_pyobj`."""

import pytest

from ..answers import ROUNDING, assert_same
from ..scenarios import SCENARIOS
from .checks import WITHOUT_HIDDEN_STATES, assert_on_tokenwire

pytestmark = pytest.mark.slow

# SGLang passes neither hidden states nor a sampler's `customized_info` back to the first stage.
NAMES = [name for name in WITHOUT_HIDDEN_STATES if not name.startswith("customized_info")]


@pytest.fixture(scope="module")
def server(deploy, qwen3):
    with deploy("pp2", qwen3, "native", "--pp-size=2") as server:
        yield server


@pytest.mark.parametrize("name", NAMES)
def test_answer_is_the_same_as_in_pickle_mode(text_reference, server, name):
    assert_same(SCENARIOS[name].run(server), text_reference[name], ROUNDING)


def test_both_stages_use_tokenwire(server):
    SCENARIOS["single"].run(server)
    assert_on_tokenwire(server, ["main", "scheduler_PP0", "scheduler_PP1", "detokenizer"])
