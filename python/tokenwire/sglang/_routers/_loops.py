"""Puts native routers in place of the Python loops in SGLang's routers.

SGLang still builds each router and opens its sockets. When it starts the router's loop, a
NativeRouter runs instead, unless there is a reason to keep SGLang's. That reason is logged and
reported.
"""

import asyncio
import functools
import importlib
import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tokenwire import _stats
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._routers import _router_rules as rules
from tokenwire.sglang._routers._native_router import Flow, NativeRouter
from tokenwire.sglang._stage import SLICE_MS, connect_way_back, connector, wants_single_rows

logger = logging.getLogger("tokenwire")

_RETRY_MS = 5


class UnsupportedError(Exception):
    """A set-up for which SGLang's own loop is the right one."""


# Each of these makes the native router for one of SGLang's. Where releases differ in their rules,
# `release` names the one to follow.


def for_controller(
    transport: Transport, controller: Any, release: str | None = None
) -> NativeRouter:
    module = importlib.import_module(rules.CONTROLLER)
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


def for_tokenizers(transport: Transport, router: Any) -> NativeRouter:
    module = importlib.import_module(rules.WORKERS)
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
    )


def for_detokenizers(transport: Transport, router: Any, release: str | None = None) -> NativeRouter:
    connect = connector()
    inputs = {Flow.DETOKENIZERS: router.recv_from_scheduler}
    targets = list(map(connect, router.ipc_name_list))
    way_back = connect_way_back(transport, connect)
    return NativeRouter(transport, connect, inputs, targets, way_back, release=release)


def for_split(transport: Transport, _detokenizer: Any) -> NativeRouter:
    connect = connector()
    way_back = connect_way_back(transport, connect)
    return NativeRouter(transport, connect, {}, (), way_back, row_by_row=wants_single_rows())


def _try(
    make: Callable[[Transport, Any], NativeRouter],
    known: rules.Rules,
    transport: Transport,
    owner: Any,
) -> NativeRouter | None:
    reason = rules.why_unknown(known, type(owner), transport.callbacks.catalog.messages())
    if reason is None:
        try:
            router = make(transport, owner)
        except (UnsupportedError, ValueError, OSError, AttributeError) as error:
            reason = str(error)
        else:
            logger.info("%s routes natively", known.cls)
            _stats.report("routers", None)
            return router
    logger.warning("%s keeps SGLang's Python loop: %s", known.cls, reason)
    _stats.report("routers", f"{known.cls}: {reason}")
    return None


# The loops. Each is given SGLang's own method as `stock`, and falls back to it.


def _controller_loop(transport: Transport, stock: Any, controller: Any) -> None:
    router = _try(for_controller, rules.DATA_PARALLEL, transport, controller)
    if router is None:
        stock(controller)
    else:
        router.run_under_watchdog(controller.soft_watchdog)


def _detokenizers_loop(transport: Transport, stock: Any, owner: Any) -> Any:
    router = _try(for_detokenizers, rules.DETOKENIZERS, transport, owner)
    if router is None:
        return stock(owner)
    while True:
        router.run(SLICE_MS)


def _split_loop(transport: Transport, stock: Any, detokenizer: Any) -> Any:
    """The detokenizer's work stays in Python. Only the splitting and sending are native."""
    router = _try(for_split, rules.DETOKENIZER_SPLIT, transport, detokenizer)
    if router is None:
        return stock(detokenizer)
    while True:
        with detokenizer.soft_watchdog.disable():
            while router.holds_frames and not detokenizer.recv_from_scheduler.poll(_RETRY_MS):
                router.run(0)
            message = transport.receive(detokenizer.recv_from_scheduler, 0)
        output = detokenizer._request_dispatcher(message)
        if output is not None:
            if hasattr(message, "http_worker_ipc"):
                output.http_worker_ipc = message.http_worker_ipc
            for frame in transport.frames_of(output):
                router.route_output(frame)
        detokenizer.soft_watchdog.feed()


# SGLang starts these two coroutines on an event loop that has a thread to itself. One native
# router serves both directions, because what comes back settles the aborts that went out.


def _tokenizers_router(transport: Transport, owner: Any) -> NativeRouter | None:
    if "_tokenwire_router" not in vars(owner):
        owner._tokenwire_router = _try(for_tokenizers, rules.TOKENIZERS, transport, owner)
    router: NativeRouter | None = owner._tokenwire_router
    return router


async def _requests_loop(transport: Transport, stock: Any, owner: Any) -> None:
    if _tokenizers_router(transport, owner) is None:
        await stock(owner)


async def _outputs_loop(transport: Transport, stock: Any, owner: Any) -> None:
    router = _tokenizers_router(transport, owner)
    if router is None:
        await stock(owner)
        return
    while True:
        router.run(SLICE_MS)
        await asyncio.sleep(0)  # other threads send to the scheduler through this event loop


_LOOPS: dict[str, list[tuple[rules.Rules, str, Callable[..., Any]]]] = {
    rules.CONTROLLER: [(rules.DATA_PARALLEL, "event_loop", _controller_loop)],
    rules.WORKERS: [
        (rules.TOKENIZERS, "router_worker_obj", _requests_loop),
        (rules.TOKENIZERS, "handle_loop", _outputs_loop),
        (rules.DETOKENIZERS, "event_loop", _detokenizers_loop),
        (rules.DETOKENIZER_SPLIT, "multi_http_worker_event_loop", _split_loop),
    ],
}


def _method(loop: Callable[..., Any], transport: Transport, stock: Any) -> Callable[[Any], Any]:
    @functools.wraps(stock)
    def method(self: Any) -> Any:
        return loop(transport, stock, self)

    return method


def replace(transport: Transport, patches: Patches) -> None:
    def patch(module: ModuleType) -> None:
        for known, name, loop in _LOOPS[module.__name__]:
            cls = getattr(module, known.cls, object)
            if name in vars(cls):
                patches.set(cls, name, _method(loop, transport, vars(cls)[name]))
            else:
                logger.warning("SGLang has no %s.%s, so it routes in Python", known.cls, name)

    for name in _LOOPS:
        patches.when_imported(name, patch)
