import functools
import importlib
from types import SimpleNamespace

import pytest

from tests.routers.conftest import sglang, wiring  # noqa: F401

from . import vocabularies
from .stage import Stage


@pytest.fixture
def module(sglang, monkeypatch):  # noqa: F811
    """The detokenizer's, in a server whose options are the defaults."""
    module = importlib.import_module("sglang.srt.managers.detokenizer_manager")
    options = functools.partial(SimpleNamespace, kv_canary="none")
    monkeypatch.setattr(module, "get_observability", options, raising=False)
    if perturb := getattr(module, "maybe_perturb_batch_token_id_out", None):
        monkeypatch.setitem(perturb.__globals__, "get_observability", options)
    sglang.transport = sglang.io._tokenwire
    return module


@pytest.fixture
def steps(module):
    return importlib.import_module("dev.steps")


@pytest.fixture
def stage_for(sglang, module, wiring):  # noqa: F811
    return lambda name, **options: Stage(sglang, module, wiring, vocabularies.load(name), **options)


@pytest.fixture
def with_headers(steps):
    if not steps.HAS_HEADERS:
        pytest.skip("this release sends the options and the route in every row")


@pytest.fixture
def stage(stage_for):
    return stage_for("tiktoken")
