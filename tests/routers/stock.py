"""SGLang's router objects, built without the processes that they would launch."""

import asyncio
import inspect
from types import SimpleNamespace

from tokenwire.sglang._routers import _loops

from .wiring import Driver


def controller(sglang, method, workers, *, launched=None, step=1, loads_path="", **attributes):
    module = sglang.controller
    self = object.__new__(module.DataParallelController)
    launched = launched or len(workers)
    enabled = [i < launched for i in range(len(workers))]
    vars(self).update(
        load_balance_method=module.LoadBalanceMethod.from_str(method),
        dispatching=getattr(self, f"{method}_scheduler"),
        refresh_load_budget_on_dispatch=method.startswith("total"),
        workers=workers,
        launch_dp_size=launched,
        max_dp_size=len(workers),
        control_message_step=step,
        dp_active=enabled,
        status=list(enabled),
        dp_budget=module.DPBudget(launched),
        load_snapshot_reader=sglang.loads.ShmLoadSnapshotReader(loads_path, launched),
        round_robin_counter=0,
        health_round_robin_counter=0,
        _active_workers=list(range(launched)),
        _active_count_cache=launched,
        _draining_slots=set(),
        _last_refresh_time=0.0,
        **attributes,
    )
    self.init_dispatcher()
    return self


def native_controller(sglang, wiring, method, workers, **options):
    """A driver, and the socket to send to it on. Aborts go to the sink named `back`."""
    sender, receiver = wiring.pipe("requests")
    sockets = {"recv_from_tokenizer": receiver, "send_to_tokenizer": wiring.target("back")}
    owner = controller(sglang, method, workers, **options, **sockets)
    router = _loops.for_controller(sglang.transport, owner)
    return Driver(router, wiring, sglang.transport), sender


def set_elastic(sglang, monkeypatch, elastic):
    settings = SimpleNamespace(moe=SimpleNamespace(elastic_ep_backend=elastic or None))
    monkeypatch.setattr(sglang.controller, "get_exec", lambda: settings)


class _DrainedError(Exception):
    pass


class Recorder:
    """Runs one of SGLang's own loops on Python objects, with names in place of sockets."""

    def __init__(self, module, monkeypatch):
        self._inbox = []
        self._sent = {}

        async def async_receive(socket):
            return self._receive(socket)

        async def async_send(socket, message):
            self._send(socket, message)

        for name, function in {
            "sock_recv": self._receive,
            "sock_send": self._send,
            "async_sock_recv": async_receive,
            "async_sock_send": async_send,
            "get_zmq_socket": lambda context, kind, endpoint, bind: endpoint.rpartition("/")[2],
        }.items():
            monkeypatch.setattr(module, name, function, raising=False)

    def _receive(self, _socket, flags=0):
        if not self._inbox:
            raise _DrainedError
        return self._inbox.pop()

    def _send(self, socket, message, flags=0):
        self._sent.setdefault(socket, []).append(message)

    def take(self):
        sent, self._sent = self._sent, {}
        return sent

    def run(self, method, message):
        """What the Python loop behind `method` sends for `message`."""
        self._inbox.append(message)
        try:
            result = inspect.unwrap(method)(method.__self__)
            if inspect.iscoroutine(result):
                asyncio.run(result)
        except _DrainedError:
            return self.take()
        raise AssertionError("the loop ended")
