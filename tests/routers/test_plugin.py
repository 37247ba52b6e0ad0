"""When the plugin runs a native loop, and when it keeps SGLang's."""

import contextlib
import functools
import logging
import threading
from types import SimpleNamespace

import pytest
import zmq

import tokenwire.sglang
from tokenwire.sglang import _stage
from tokenwire.sglang._attach import _survey
from tokenwire.sglang._attach._scenarios import _stand_ins
from tokenwire.sglang._attach._scenarios._traffic import request
from tokenwire.sglang._attach._scenarios._wiring import PATIENCE_MS
from tokenwire.sglang._known_code import UnknownCodeError
from tokenwire.sglang._routers._native_router import Flow, NativeRouter


class StopError(Exception):
    pass


@pytest.fixture
def run_controller(sglang, wiring, caplog):
    """Runs `event_loop` until its watchdog has been fed and a request has got through."""
    caplog.set_level(logging.INFO, "tokenwire")

    def run(**changes):
        sender, receiver = wiring.pipe("requests")

        def feed():
            if wiring.sinks["rank0"].poll(0):
                raise StopError

        controller = _stand_ins.controller(
            "total_requests",
            [wiring.target("rank0")],
            recv_from_tokenizer=receiver,
            port_args=SimpleNamespace(tokenizer_ipc_name=wiring.sink("back")),
            soft_watchdog=SimpleNamespace(feed=feed),
        )
        vars(controller).update(changes)
        sglang.io.sock_send(sender, request(sglang.io.TokenizedGenerateReqInput, "r"))
        with _stand_ins.server_options(), pytest.raises(StopError):
            controller.event_loop()
        assert sglang.io.sock_recv(wiring.sinks["rank0"]).rid == "r"
        return caplog.text

    return run


def test_the_native_loop_routes_and_feeds_the_watchdog(run_controller):
    assert "DataParallelController routes natively" in run_controller()


def test_a_hook_on_a_rule_keeps_sglangs_loop(sglang, run_controller, monkeypatch):
    original = sglang.controller.DPBudget.dispatch

    @functools.wraps(original)
    def hooked(*args, **kwargs):
        return original(*args, **kwargs)

    monkeypatch.setattr(sglang.controller.DPBudget, "dispatch", hooked)

    assert "Python loop: a plugin or a subclass has replaced DPBudget.dispatch" in run_controller()


def test_loads_from_other_nodes_keep_sglangs_loop(run_controller):
    log = run_controller(load_snapshot_reader=SimpleNamespace(read_all=list))

    assert "keeps SGLang's Python loop: it collects the loads from other nodes" in log


def test_a_subclass_that_overrides_a_rule_is_not_known(sglang):
    class Launcher(sglang.controller.DataParallelController):
        def launch_dp_schedulers(self):
            pass

    class Chooser(Launcher):
        def round_robin_scheduler(self, req):
            pass

    assert _survey.installed().check_code("controller", Launcher)
    with pytest.raises(UnknownCodeError, match=r"replaced DataParallelController\.round_robin"):
        _survey.installed().check_code("controller", Chooser)


def test_a_message_that_extends_another_is_not_known(sglang):
    base = type("Request", (), {})
    messages = [base, type("Special", (base,), {})]
    catalog = SimpleNamespace(messages=lambda: messages)

    with pytest.raises(UnknownCodeError, match="the message Special extends Request"):
        _stage.check_messages(SimpleNamespace(callbacks=SimpleNamespace(catalog=catalog)))


@pytest.mark.parametrize("setting", [("TOKENWIRE_ROUTERS", "0"), ("TOKENWIRE", "compat")])
def test_a_setting_keeps_the_python_loops(sglang, setting):
    def loop_is_sglangs():
        loop = sglang.controller.DataParallelController.event_loop
        return loop.__code__.co_filename == sglang.controller.__file__

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*setting)
        tokenwire.sglang.install()
        kept = loop_is_sglangs()
    tokenwire.sglang.install()
    sglang.transport = sglang.io._tokenwire

    assert kept
    assert not loop_is_sglangs()


def test_other_threads_run_while_a_router_does(sglang, wiring):
    context = zmq.Context()
    source = context.socket(zmq.PULL)
    source.bind(wiring.endpoint("in"))
    worker = wiring.target("worker")
    router = NativeRouter(sglang.transport, lambda _: worker, {Flow.OUTPUTS: source})

    def run_until_the_context_ends():
        with source, contextlib.suppress(OSError):
            router.run(10 * PATIENCE_MS)

    running = threading.Thread(target=run_until_the_context_ends)
    running.start()
    try:
        # This thread sees the result only if that one has let go of the interpreter.
        sender = wiring.socket(zmq.PUSH, "in", bind=False)
        sglang.io.sock_send(sender, sglang.io.AbortReq(http_worker_ipc="worker"))
        wiring.collect(1)
        with pytest.raises(RuntimeError, match="already running"):
            router.run(0)
    finally:
        context.term()
        running.join()
