"""A scheduler's part in failure notices: it sends them, and frees the requests that have failed.

The tokenizer manager passes each notice back to the scheduler, as an abort. But SGLang aborts by
prefix: an abort of `job-1` also ends `job-12`. A notice must end only the request that it names.
"""

import functools
from collections.abc import Iterator
from typing import Any

from tokenwire.sglang._messages._failures import REPEATED, is_notice
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._scheduler import _pipeline

# The parts of SGLang 0.5's scheduler that hold requests, and the method of each that aborts them.
_ABORT_METHODS = {
    "grammar_manager": "abort_requests",
    "dllm_manager": "pop_aborted_reqs",
    "mm_receiver": "abort_waiting_requests",
}


def join_scheduler(transport: Transport, scheduler: Any) -> None:
    """Prepare a scheduler that has just been built."""
    transport.failures.relays = True
    transport.failures.scheduler = scheduler
    io_struct, handlers = transport.io_struct, scheduler._request_dispatcher._mapping
    abort_class, unload_class = io_struct.AbortReq, io_struct.UnloadLoRAAdapterReqInput
    if not hasattr(abort_class, "matches"):  # SGLang 0.5
        handlers[abort_class] = functools.partial(abort_request, handlers[abort_class], scheduler)
        handlers[unload_class] = functools.partial(
            unload_adapter, handlers[unload_class], io_struct
        )
    if transport.native and scheduler.server_args.pp_size > 1:
        _pipeline.check_stages_agree(transport, scheduler.world_group.cpu_group)


def matches(stock: Any, abort: Any, rid: str) -> bool:
    """Replaces `AbortReq.matches`, by which SGLang 1.0 decides whether an abort ends a request."""
    return bool(stock(abort, rid)) and (rid == abort.rid or not is_notice(abort))


def unload_adapter(stock: Any, io_struct: Any, request: Any) -> Any:
    """After a loss, the tokenizer manager unloads a LoRA adapter that may never have been loaded.
    Before SGLang 0.5.21, an assertion that it was loaded would stop the scheduler."""
    try:
        return stock(request)
    except (AssertionError, AttributeError) as error:  # building its message raises the latter
        if request.rid != REPEATED:
            raise
        return io_struct.LoRAUpdateOutput(success=False, error_message=str(error))


def abort_request(stock: Any, scheduler: Any, abort: Any) -> Any:
    """SGLang 0.5 has no `matches`, and writes `rid.startswith(abort.rid)` in each place. While it
    handles a notice, those functions run a copy of their code that calls `rid.__eq__` instead."""
    if not is_notice(abort):
        return stock(abort)
    originals = {function: function.__code__ for function in _abort_functions(scheduler)}
    try:
        for function, code in originals.items():
            names = tuple("__eq__" if name == "startswith" else name for name in code.co_names)
            function.__code__ = code.replace(co_names=names)
        return stock(abort)
    finally:
        for function, code in originals.items():
            function.__code__ = code


def _abort_functions(scheduler: Any) -> Iterator[Any]:
    holders = [(getattr(scheduler, part, None), name) for part, name in _ABORT_METHODS.items()]
    for holder, name in [(scheduler, "abort_request"), *holders]:
        yield from (vars(cls)[name] for cls in type(holder).__mro__ if name in vars(cls))
