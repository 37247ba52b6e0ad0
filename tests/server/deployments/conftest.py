import importlib.metadata
from pathlib import Path

import pytest

from ..scenarios import SCENARIOS
from .checks import WITHOUT_HIDDEN_STATES

PLUGIN_DIR = Path(__file__).parent / "plugin"


@pytest.fixture(scope="package")
def deploy(launch, private_network):
    """`launch`, with this folder's plugins."""
    if importlib.metadata.version("sglang").startswith("0."):
        pytest.skip("these are the flags of SGLang 1.0")
    if not private_network:
        pytest.skip("these servers listen on every address, and a private network takes root")

    def deploy(*args, env=None, **options):
        return launch(*args, env={"PYTHONPATH": PLUGIN_DIR, **(env or {})}, **options)

    return deploy


@pytest.fixture(scope="package")
def qwen3(tmp_path_factory):
    from dev.models import build_qwen3

    return build_qwen3(tmp_path_factory.mktemp("qwen3"))


@pytest.fixture(scope="package")
def text_reference(deploy, qwen3):
    """As `reference`, for a model of text alone."""
    with deploy("qwen3-pickle", qwen3, "pickle") as server:
        return {name: SCENARIOS[name].run(server) for name in WITHOUT_HIDDEN_STATES}
