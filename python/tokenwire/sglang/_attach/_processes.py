"""The part that each of SGLang's processes takes in passing on failure notices.

A process learns which it is when SGLang builds its main object.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tokenwire import _stats
from tokenwire.sglang._http import _notices
from tokenwire.sglang._messages._failures import is_notice
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._scheduler import _ranks

Part = Callable[[Transport, Any], None]


def _tokenizer_manager(transport: Transport, manager: Any) -> None:
    transport.failures.outputs_socket = manager.recv_from_detokenizer.underlying
    _notices.take_notices(transport.io_struct, manager)


def _scheduler(transport: Transport, scheduler: Any) -> None:
    transport.failures.relays = True
    transport.failures.scheduler = scheduler
    if transport.native and scheduler.server_args.pp_size > 1:
        _ranks.check_stages_agree(transport, scheduler.world_group.cpu_group)


def _controller(transport: Transport, _controller: Any) -> None:
    transport.failures.relays = True


def _detokenizer_router(transport: Transport, router: Any) -> None:
    transport.failures.relays = True
    transport.failures.outputs_socket = router.recv_from_scheduler.underlying


def _detokenizer(transport: Transport, detokenizer: Any) -> None:
    def pass_on(notice: Any) -> Any:
        route = _forget(detokenizer, notice.rid)
        notice.http_worker_ipc = notice.http_worker_ipc or route
        if notice.http_worker_ipc or hasattr(detokenizer, "send_to_tokenizer"):
            return notice
        transport.failures.send_back([notice])  # to the router, which knows every worker
        return None

    _detokenizer_router(transport, detokenizer)
    detokenizer._request_dispatcher._mapping[transport.io_struct.AbortReq] = pass_on


def _forget(detokenizer: Any, rid: str) -> str | None:
    """Free a request's state, since its last row may be the one lost. Returns its route."""
    table = getattr(detokenizer, "detokenize_state_table", None)
    if table is None:
        detokenizer.decode_status.pop(rid, None)
        return None
    state = table.get(rid)
    table.release(rid)
    return None if state is None else state.header.http_worker_ipc


def _tokenizer_router(transport: Transport, router: Any) -> None:
    """For SGLang's own loop, which drops what has no route."""
    distribute = router._distribute_result_to_workers

    async def tell_everyone_if_need_be(output: Any) -> None:
        if not is_notice(output) or output.http_worker_ipc:
            await distribute(output)
            return
        for worker in router.all_worker_ipcs:
            notice = copy.copy(output)
            notice.http_worker_ipc = worker
            await distribute(notice)

    transport.failures.relays = True
    transport.failures.outputs_socket = router.recv_from_detokenizer.underlying
    router._distribute_result_to_workers = tell_everyone_if_need_be


_PARTS: dict[str, dict[str, Part]] = {
    "tokenizer_manager": {"TokenizerManager": _tokenizer_manager},
    "scheduler": {"Scheduler": _scheduler},
    "data_parallel_controller": {"DataParallelController": _controller},
    "detokenizer_manager": {"DetokenizerManager": _detokenizer},
    "multi_tokenizer_mixin": {
        "MultiTokenizerRouter": _tokenizer_router,
        "MultiDetokenizerRouter": _detokenizer_router,
    },
}


def _constructor(transport: Transport, stock: Any, part: Part) -> Callable[..., None]:
    @functools.wraps(stock)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        port_args = inspect.signature(stock).bind(self, *args, **kwargs).arguments["port_args"]
        transport.failures.endpoint = port_args.tokenizer_ipc_name
        if port_args.tokenizer_ipc_name.startswith("tcp://"):  # as with data-parallel attention
            _stats.report("link", "the server's sockets are TCP")
            _stats.report("pool", "the server's sockets are TCP")
        stock(self, *args, **kwargs)
        part(transport, self)
        _stats.publish()

    return __init__


def replace(transport: Transport, patches: Patches) -> None:
    def patch(module: ModuleType) -> None:
        for name, part in _PARTS[module.__name__.rpartition(".")[2]].items():
            if cls := getattr(module, name, None):
                patches.set(cls, "__init__", _constructor(transport, cls.__init__, part))

    for name in _PARTS:
        patches.when_imported(f"sglang.srt.managers.{name}", patch)
    _notices.replace(transport.io_struct, patches)
