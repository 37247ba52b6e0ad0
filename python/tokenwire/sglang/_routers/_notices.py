"""The part that SGLang's own routers take in passing failure notices on.

Their native replacements do the same in C.
"""

import copy
from typing import Any

from tokenwire.sglang._messages._failures import is_notice
from tokenwire.sglang._messages._transport import Transport


def join_controller(transport: Transport, _controller: Any) -> None:
    """Prepare a data-parallel controller that has just been built."""
    transport.failures.relays = True


def join_detokenizer_router(transport: Transport, router: Any) -> None:
    """Prepare the router in front of several detokenizers."""
    transport.failures.relays = True
    transport.failures.outputs_socket = router.recv_from_scheduler.FD


def join_tokenizer_router(transport: Transport, router: Any) -> None:
    """Prepare the router in front of several tokenizer workers. SGLang drops an output that names
    no worker, so a notice that names none goes to them all: one of them knows the request's id."""
    distribute = router._distribute_result_to_workers

    async def distribute_notices_too(output: Any) -> None:
        if not is_notice(output) or output.http_worker_ipc:
            await distribute(output)
            return
        for worker in router.all_worker_ipcs:
            notice = copy.copy(output)
            notice.http_worker_ipc = worker
            await distribute(notice)

    transport.failures.relays = True
    transport.failures.outputs_socket = router.recv_from_detokenizer.FD
    router._distribute_result_to_workers = distribute_notices_too
