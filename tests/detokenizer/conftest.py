import importlib

import pytest

from tests.routers.conftest import sglang, wiring  # noqa: F401
from tokenwire.sglang._attach._scenarios import _stand_ins
from tokenwire.sglang._attach._scenarios._detokenizer import Stage

from . import vocabularies


@pytest.fixture
def module(sglang):  # noqa: F811
    """The detokenizer's, in a server whose options are the defaults."""
    sglang.transport = sglang.io._tokenwire
    with _stand_ins.server_options():
        yield importlib.import_module("sglang.srt.managers.detokenizer_manager")


@pytest.fixture
def steps(module):
    return importlib.import_module("tokenwire.sglang._attach._scenarios._steps")


@pytest.fixture
def stage_for(sglang, module, wiring):  # noqa: F811
    return lambda name, **options: Stage(wiring, vocabularies.load(name), **options)


@pytest.fixture
def with_headers(steps):
    if not steps.HAS_HEADERS:
        pytest.skip("this release sends the options and the route in every row")


@pytest.fixture
def stage(stage_for):
    return stage_for("tiktoken")
