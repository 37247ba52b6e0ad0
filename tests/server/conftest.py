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
    """Start a server for a `with` block. Its log stays in pytest's temporary folder."""

    @contextlib.contextmanager
    def launch(name, model, transport, *args):
        # In bfloat16, how requests happen to be batched can change the greedy token.
        args = ("--dtype=float32", "--served-model-name=tiny", *args)
        path = os.pathsep.join(filter(None, [str(PLUGIN_DIR), os.environ.get("PYTHONPATH")]))
        folder = tmp_path_factory.mktemp(name)
        with serve(model, folder, transport=transport, args=args, env={"PYTHONPATH": path}) as up:
            yield up

    return launch
