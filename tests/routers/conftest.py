import contextlib
import importlib
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import tokenwire.sglang
from tests.command.support import SCHEMA, start
from tests.release import RELEASE

from .wiring import Wiring

STOCK = {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "off"}


@pytest.fixture(scope="package")
def sglang():
    """SGLang's modules, with the plugin on in native mode."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SGLANG_USE_CPU_ENGINE", "1")
        patch.setenv("SGLANG_USE_PICKLE_IPC", "1")
        modules = {
            short: importlib.import_module(f"sglang.srt.{name}")
            for short, name in {
                "io": "managers.io_struct",
                "controller": "managers.data_parallel_controller",
                "workers": "managers.multi_tokenizer_mixin",
                "loads": "managers.load_snapshot",
                "time_stats": "observability.req_time_stats",
            }.items()
        }
        patch.setenv("SGLANG_USE_PICKLE_IPC", "0")
        patch.setenv("TOKENWIRE", "native")
        tokenwire.sglang.install()
        yield SimpleNamespace(
            **modules,
            transport=modules["io"]._tokenwire,
            newer=RELEASE >= (1, 0),
        )
    tokenwire.sglang.install()


@pytest.fixture
def wiring():
    with Wiring() as wiring:
        yield wiring


@pytest.fixture
def command(wiring):
    with contextlib.ExitStack() as stack:

        def command(name, *args, env=(), **options):
            log = stack.enter_context(Path(wiring.folder, "log").open("ab"))
            options |= {"env": os.environ | STOCK | dict(env), "stderr": log}
            process = stack.enter_context(start(name, *args, **options))
            stack.callback(process.kill)
            return process

        yield command


@pytest.fixture
def route(command, wiring):
    def route(kind, *args, **options):
        return command("route", kind, *SCHEMA, "--from", wiring.endpoint("in"), *args, **options)

    return route
