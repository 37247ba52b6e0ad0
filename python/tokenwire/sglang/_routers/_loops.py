"""Native loops in place of the Python ones in SGLang's routers.

SGLang still builds each router and opens its sockets. Its loop then hands the thread to a
NativeRouter, which comes back a few times a second: for the watchdog, for signals and for asyncio.
"""

import asyncio
import functools
import importlib
import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import zmq

from tokenwire import _stats
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._routers import _router_rules as rules
from tokenwire.sglang._routers._native_router import Flow, NativeRouter, Socket

logger = logging.getLogger("tokenwire")

_SLICE_MS = 100
_RETRY_MS = 5


class UnsupportedError(Exception):
    """A set-up for which SGLang's own loop is the right one."""


def connector() -> Callable[[str], Socket]:
    """Connects as SGLang does, with its buffer sizes and source address."""
    network = importlib.import_module("sglang.srt.utils.network")
    context = zmq.Context()
    context.setsockopt(zmq.IMMEDIATE, True)  # so that the router knows when a peer is absent
    return lambda endpoint: network.get_zmq_socket(context, zmq.PUSH, endpoint, False)


# A native router for each of SGLang's


def for_controller(transport: Transport, controller: Any) -> NativeRouter:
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


def for_detokenizers(transport: Transport, router: Any) -> NativeRouter:
    connect = connector()
    inputs = {Flow.DETOKENIZERS: router.recv_from_scheduler}
    targets = list(map(connect, router.ipc_name_list))
    return NativeRouter(transport, connect, inputs, targets, connect_way_back(transport, connect))


def for_split(transport: Transport, _detokenizer: Any) -> NativeRouter:
    connect = connector()
    way_back = connect_way_back(transport, connect)
    return NativeRouter(transport, connect, {}, (), way_back, row_by_row=wants_single_rows())


def connect_way_back(transport: Transport, connect: Callable[[str], Socket]) -> Socket | None:
    return connect(transport.failures.endpoint) if transport.failures.endpoint else None


def wants_single_rows() -> bool:
    envs = importlib.import_module("sglang.srt.environ").envs
    setting = getattr(envs, "SGLANG_BATCH_TOKENIZER_OUTPUTS", None)
    return setting is not None and not setting.get()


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


# The loops. Each is given the method that it stands in for.


def run_under_watchdog(router: NativeRouter, watchdog: Any) -> NoReturn:
    timeout_s = getattr(getattr(watchdog, "_raw", None), "watchdog_timeout", 1)
    slice_ms = max(1, min(_SLICE_MS, int(timeout_s * 1000 / 4)))
    while True:
        watchdog.feed()
        router.run(slice_ms)


def _controller_loop(transport: Transport, stock: Any, controller: Any) -> Any:
    router = _try(for_controller, rules.DATA_PARALLEL, transport, controller)
    if router is None:
        return stock(controller)
    run_under_watchdog(router, controller.soft_watchdog)


def _detokenizers_loop(transport: Transport, stock: Any, owner: Any) -> Any:
    router = _try(for_detokenizers, rules.DETOKENIZERS, transport, owner)
    if router is None:
        return stock(owner)
    while True:
        router.run(_SLICE_MS)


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
        router.run(_SLICE_MS)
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
