"""Puts native routers in place of the Python loops in SGLang's routers.

SGLang still builds each router and opens its sockets. When it starts the router's loop, a
NativeRouter runs instead, unless there is a reason to keep SGLang's. That reason is logged and
reported.
"""

import asyncio
import importlib
import logging
from collections.abc import Callable
from typing import Any

from tokenwire import _stats
from tokenwire.sglang._known_code import CheckCode, UnknownCodeError
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._routers._native_router import Flow, NativeRouter
from tokenwire.sglang._stage import (
    SLICE_MS,
    check_messages,
    connect_way_back,
    connector,
    wants_single_rows,
)

logger = logging.getLogger("tokenwire")

_Make = Callable[[Transport, Any, str | None], NativeRouter]

_RETRY_MS = 5


class UnsupportedError(Exception):
    """A set-up for which SGLang's own loop is the right one."""


# Each of these makes the native router for one of SGLang's. Where releases differ in their rules,
# `release` names the one to follow.


def for_controller(
    transport: Transport, controller: Any, release: str | None = None
) -> NativeRouter:
    module = importlib.import_module("sglang.srt.managers.data_parallel_controller")
    tracing = importlib.import_module("sglang.srt.observability.trace")
    loads = controller.load_snapshot_reader if controller.refresh_load_budget_on_dispatch else None
    if tracing.get_global_tracing_enabled():
        raise UnsupportedError("tracing is on, and only that loop records the dispatch")
    if loads is not None and type(loads).__name__ != "ShmLoadSnapshotReader":
        raise UnsupportedError("it collects the loads from other nodes")
    if None in controller.workers:
        raise UnsupportedError("some ranks have no socket")

    connect = connector()
    way_back = getattr(controller, "send_to_tokenizer", None)
    return NativeRouter(
        transport,
        connect,
        {Flow.DP: controller.recv_from_tokenizer},
        controller.workers,
        way_back or connect(controller.port_args.tokenizer_ipc_name),
        method=controller.load_balance_method.name,
        launched=controller.launch_dp_size,
        control_step=controller.control_message_step,
        elastic=module.get_exec().moe.elastic_ep_backend is not None,
        loads_path=loads and loads.path,
        release=release,
    )


def for_tokenizers(transport: Transport, router: Any, release: str | None = None) -> NativeRouter:
    module = importlib.import_module("sglang.srt.managers.multi_tokenizer_mixin")
    if module.zmq_reader_owner("MultiTokenizerRouter"):
        raise UnsupportedError("its thread also collects the loads from other nodes")
    pushed = getattr(router, "pushed_to_ranks", None)
    return NativeRouter(
        transport,
        connector(),
        {Flow.REQUESTS: router.receive_from_worker, Flow.OUTPUTS: router.recv_from_detokenizer},
        [router.send_to_scheduler],
        relayed=pushed._counts if pushed else bytearray(),
        row_by_row=wants_single_rows(),
        release=release,
    )


def for_detokenizers(transport: Transport, router: Any, release: str | None = None) -> NativeRouter:
    connect = connector()
    inputs = {Flow.DETOKENIZERS: router.recv_from_scheduler}
    targets = list(map(connect, router.ipc_name_list))
    way_back = connect_way_back(transport, connect)
    return NativeRouter(transport, connect, inputs, targets, way_back, release=release)


def for_split(transport: Transport, _detokenizer: Any, release: str | None = None) -> NativeRouter:
    connect = connector()
    way_back = connect_way_back(transport, connect)
    return NativeRouter(
        transport, connect, {}, (), way_back, row_by_row=wants_single_rows(), release=release
    )


class Loops:
    """The methods that stand in for SGLang's loops. Each is given SGLang's own as `stock`, and
    falls back to it."""

    def __init__(self, transport: Transport, check_code: CheckCode) -> None:
        self._transport, self._check_code = transport, check_code

    def _try(self, make: _Make, unit: str, owner: Any) -> NativeRouter | None:
        name = type(owner).__name__
        try:
            release = self._check_code(unit, type(owner))
            check_messages(self._transport)
            router = make(self._transport, owner, release)
        except (UnknownCodeError, UnsupportedError, ValueError, OSError, AttributeError) as error:
            logger.warning("%s keeps SGLang's Python loop: %s", name, error)
            _stats.report("routers", f"{name}: {error}")
            return None
        logger.info("%s routes natively", name)
        _stats.report("routers", None)
        return router

    def controller(self, stock: Any, controller: Any) -> None:
        if router := self._try(for_controller, "controller", controller):
            router.run_under_watchdog(controller.soft_watchdog)
        stock(controller)

    def detokenizers(self, stock: Any, owner: Any) -> Any:
        router = self._try(for_detokenizers, "detokenizer_router", owner)
        if router is None:
            return stock(owner)
        while True:
            router.run(SLICE_MS)

    def split(self, stock: Any, detokenizer: Any) -> Any:
        """The detokenizer's work stays in Python. Only the splitting and sending are native."""
        router = self._try(for_split, "output_split", detokenizer)
        if router is None:
            return stock(detokenizer)
        while True:
            with detokenizer.soft_watchdog.disable():
                while router.holds_frames and not detokenizer.recv_from_scheduler.poll(_RETRY_MS):
                    router.run(0)
                message = self._transport.receive(detokenizer.recv_from_scheduler, 0)
            output = detokenizer._request_dispatcher(message)
            if output is not None:
                if hasattr(message, "http_worker_ipc"):
                    output.http_worker_ipc = message.http_worker_ipc
                for frame in self._transport.frames_of(output):
                    router.route_output(bytes(frame))
            detokenizer.soft_watchdog.feed()

    # SGLang starts the next two coroutines on an event loop that has a thread to itself. One native
    # router serves both directions, because what comes back settles the aborts that went out.

    async def requests(self, stock: Any, owner: Any) -> None:
        if self._tokenizers_router(owner) is None:
            await stock(owner)

    async def outputs(self, stock: Any, owner: Any) -> None:
        router = self._tokenizers_router(owner)
        if router is None:
            await stock(owner)
            return
        while True:
            router.run(SLICE_MS)
            await asyncio.sleep(0)  # other threads send to the scheduler through this event loop

    def _tokenizers_router(self, owner: Any) -> NativeRouter | None:
        if "_tokenwire_router" not in vars(owner):
            owner._tokenwire_router = self._try(for_tokenizers, "tokenizer_router", owner)
        router: NativeRouter | None = owner._tokenwire_router
        return router
