import contextlib
import os
from pathlib import Path

import pytest

from dev.server import serve

from . import images, network
from .audit import Audit
from .odd_requests import ODD_SAMPLING, odd_request
from .scenarios import SCENARIOS

PLUGIN_DIR = Path(__file__).parent / "plugin"


@pytest.fixture(scope="package", autouse=True)
def private_network():
    """Whatever address a library listens on, only these tests can reach it. It takes root."""
    with contextlib.ExitStack() as stack:
        try:
            namespace = stack.enter_context(network.private())
        except PermissionError:
            namespace = None
        yield namespace


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    from dev.models import build_llama  # imports torch, which takes seconds

    return build_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def qwen2_vl(tmp_path_factory):
    from dev.models import build_qwen2_vl

    return build_qwen2_vl(tmp_path_factory.mktemp("qwen2-vl"))


@pytest.fixture(scope="package")
def launch(tmp_path_factory, private_network):
    """Start a server for a `with` block. Its log stays in pytest's temporary folder.

    `env` adds settings. Its PYTHONPATH adds plugins to the tagging sampler.
    """

    @contextlib.contextmanager
    def launch(name, model, transport, *args, env=None, **options):
        # In bfloat16, how requests happen to be batched can change the greedy token.
        args = ("--dtype=float32", "--served-model-name=tiny", *args)
        env = dict(env or {})
        paths = [env.get("PYTHONPATH"), PLUGIN_DIR, os.environ.get("PYTHONPATH")]
        env["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
        folder = tmp_path_factory.mktemp(name)
        with serve(model, folder, transport=transport, args=args, env=env, **options) as server:
            yield server

    return launch


@pytest.fixture(scope="package")
def reference(launch, qwen2_vl):
    """The answers of a plain server in pickle mode, by the name of the scenario or the request."""
    with launch("pickle", qwen2_vl, "pickle", "--enable-return-hidden-states") as server:
        answers = {name: scenario.run(server) for name, scenario in SCENARIOS.items()}
        answers |= {name: odd_request(server, name) for name in ODD_SAMPLING}
        answers |= {name: images.ask(server, name) for name in images.REQUESTS}
        assert Audit(server, "pickle").stats() == [], "tokenwire took part"
    assert answers["image"]["output_ids"] != answers["other_pixels"]["output_ids"]
    return answers
