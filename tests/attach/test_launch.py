"""The line at start-up, for the servers that tests/server does not start."""

import dataclasses
import logging
import os
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from tests.release import RELEASE
from tokenwire import __version__, _stats
from tokenwire.sglang._attach import _launch, _survey


def process(name, **parts):
    return dataclasses.replace(_stats.own(), name=name, parts=parts)


@pytest.fixture
def announce(monkeypatch, caplog):
    """What is logged for a launch whose children have these records, at each look in turn."""
    caplog.set_level(logging.INFO, "tokenwire")
    monkeypatch.setattr(_launch, "_POLL_S", 0)

    def announce(*looks, launch=None, **server_args):
        looks = [{os.getpid(): process("launch_server")} | dict(enumerate(x, 1)) for x in looks]
        monkeypatch.setattr(_launch, "_records", lambda: looks.pop(0) if looks[1:] else looks[0])
        if launch is None:
            launch = Future()
            launch.set_result([SimpleNamespace(all_child_pids=[1, 2, 3])])
        _launch._announce(_survey.installed().why_not, launch, SimpleNamespace(**server_args))
        return [line.removeprefix(f"tokenwire {__version__}, ") for line in caplog.messages]

    return announce


def test_it_waits_for_each_process_and_gives_the_reason_of_any(native, announce):
    scheduler, ready = process("scheduler"), process("detokenizer", detokenizer="native")
    (line,) = announce(
        [scheduler, ready, None],
        [scheduler, ready, process("detokenizer")],
        [scheduler, ready, process("detokenizer", detokenizer="its tokenizer is odd")],
    )
    assert line.startswith("mode native: link ")
    assert "; routers not needed; detokenizer not native (its tokenizer is odd);" in line
    assert _stats.own().parts["detokenizer"] == "its tokenizer is odd"


def test_a_process_that_never_decides_is_not_called_native(native, announce, monkeypatch):
    monkeypatch.setattr(_launch, "_PATIENCE_S", 0)
    (line,) = announce([process("data_parallel_controller")])
    assert "; routers still starting;" in line


def test_a_setting_is_named(use, announce):
    use("native", TOKENWIRE_POOL_SIZE="0", TOKENWIRE_ROUTERS="0")
    (line,) = announce([process("detokenizer_router")])
    assert "pool not native (TOKENWIRE_POOL_SIZE is 0)" in line
    assert "routers not native (TOKENWIRE_ROUTERS is 0)" in line


@pytest.mark.parametrize("mode", ["compat", "off"])
def test_other_modes_say_what_they_lack(use, announce, mode):
    use(mode)
    (line,) = announce([None])
    assert line.startswith(f"mode {mode}: ")
    assert "TOKENWIRE" in line


def test_a_later_node_logs_though_its_launch_never_returns(native, announce):
    children = [process("scheduler_TP1"), process("data_parallel_controller")]
    (line,) = announce(children, launch=Future(), node_rank=1)
    assert "; routers not needed; detokenizer not needed;" in line


def test_a_launch_that_fails_logs_nothing(native, announce):
    launch = Future()
    launch.set_exception(RuntimeError())
    assert announce([], launch=launch) == []


def test_ranks_are_named_where_there_are_several(native, announce):
    slow = process("scheduler_TP1", ranks="gloo carries the requests: no link")
    assert "; ranks not needed;" in announce([process("scheduler")])[-1]
    assert "; ranks native;" in announce([process("scheduler_TP0")], tp_size=2)[-1]
    assert "; ranks not native (gloo carries" in announce([slow], pp_size=2)[-1]


def test_rows_are_as_the_scheduler_says(native, announce):
    def rows(state):
        return announce([process("scheduler", rows=state)])[-1].split("; rows ")[1].split(";")[0]

    assert rows("not needed") == "not needed"
    if RELEASE >= (1, 0):
        assert (rows("native"), rows("it is odd")) == ("native", "not native (it is odd)")
    else:
        assert rows("native") == "not native (it needs SGLang 1.0.1 or later)"


def test_a_server_without_a_tokenizer_needs_no_detokenizer(native, announce):
    (line,) = announce([process("detokenizer")], skip_tokenizer_init=True)
    assert line.endswith("; detokenizer not needed; streams not needed")


def test_nothing_is_called_native_that_the_rust_front_end_goes_around(
    native, announce, monkeypatch
):
    monkeypatch.setenv("SGLANG_RUST_SERVER", "1")
    (line,) = announce([process("scheduler")])
    assert line.startswith("mode native: link not needed; pool not needed; ranks not needed; ")
    assert line.endswith("Rust front end carries the requests and their answers")
    native_parts = [part for part, state in _stats.own().parts.items() if state == "native"]
    assert native_parts == ["rows"] * (RELEASE >= (1, 0))  # the scheduler builds its batches too
