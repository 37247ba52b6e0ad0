import contextlib
import os
from pathlib import Path

import pytest

from dev.server import serve

PLUGIN_DIR = Path(__file__).parent / "plugin"


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    from dev.models import build_llama  # imports torch, which takes seconds

    return build_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def qwen2_vl(tmp_path_factory):
    from dev.models import build_qwen2_vl

    return build_qwen2_vl(tmp_path_factory.mktemp("qwen2-vl"))


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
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
