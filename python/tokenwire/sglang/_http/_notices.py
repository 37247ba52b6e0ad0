"""Where a failure notice ends: the tokenizer fails the request, or the control call."""

import asyncio
import functools
import typing
from types import ModuleType
from typing import Any

import msgspec

from tokenwire._errors import EncodeError, Error
from tokenwire.sglang._messages._failures import is_notice
from tokenwire.sglang._patches import Patches

_REASON_FIELDS = ("message", "error_message", "error")
# The calls that wait on futures of their own, by the start of their messages' names.
_FUTURES = {
    "OpenSessionReq": "session_futures",
    "Pause": "_pause_continue_waiters",
    "ContinueGenerationReq": "_pause_continue_waiters",
}


def take_notices(io_struct: Any, manager: Any) -> None:
    handlers = manager._result_dispatcher._mapping
    end_request = handlers[io_struct.AbortReq]

    def handle_abort(abort: Any) -> None:
        if not is_notice(abort):
            end_request(abort)
        elif not _fail_control_call(manager, abort) and abort.rid in manager.rid_to_state:
            _free_in_scheduler(manager, abort)
            end_request(abort)

    handlers[io_struct.AbortReq] = handle_abort


def _free_in_scheduler(manager: Any, notice: Any) -> None:
    """An abort also matches every id that starts with its own, unless `matches` can be patched."""
    others = (rid for rid in manager.rid_to_state if rid != notice.rid)
    if hasattr(notice, "matches") or not any(rid.startswith(notice.rid) for rid in others):
        manager._dispatch_to_scheduler(notice)


def answers(reply: str, lost: str) -> bool:
    """Whether a call that waits for the message `reply` cannot end without the message `lost`."""
    if "LoRAAdapter" in lost:
        return reply == "LoRAUpdateOutput"
    # An elastic scheduler wraps every reply in the last.
    return reply in (lost, lost.removesuffix("Input") + "Output") or lost == "ElasticControlOutput"


def _fail_control_call(manager: Any, notice: Any) -> bool:
    """False if what was lost is no part of a control call."""
    lost, text = str(notice.finished_reason.get("lost")), notice.abort_message
    for prefix, table in _FUTURES.items():
        if lost.startswith(prefix):
            for future in getattr(manager, table, {}).values():
                if not future.done():
                    future.set_exception(Error(text))
            return True

    is_one_reply = lost.endswith("Output") or "replies" in notice.finished_reason
    found = False
    for reply, handle in manager._result_dispatcher._mapping.items():
        if answers(reply.__name__, lost) and (owed := _replies_owed(manager, reply, handle)):
            found = True
            for _ in range(1 if is_one_reply else owed):
                handle(_failed(reply, text))
    return found


def _replies_owed(manager: Any, reply: type, handle: Any) -> int:
    if reply.__name__ == "UpdateWeightFromDiskReqOutput":
        result: asyncio.Future[Any] | None = manager.model_update_result
        if result is None or result.done():
            return 0
        return int(manager.model_update_expected_workers) - len(manager.model_update_tmp)
    communicator = getattr(handle, "__self__", None)
    replies = getattr(communicator, "_result_values", None)
    return 0 if replies is None else getattr(communicator, "_result_fan_out", 1) - len(replies)


def _failed(reply: type[msgspec.Struct], reason: str) -> Any:
    """A reply that says so, or else an exception for the communicator to raise."""
    fields = {field.name: field for field in msgspec.structs.fields(reply)}
    if "success" not in fields or fields.keys().isdisjoint(_REASON_FIELDS):
        return Error(reason)
    values: dict[str, Any] = {"success": False}
    for name, field in fields.items():
        kind = typing.get_origin(field.type) or field.type
        if name in _REASON_FIELDS:
            values[name] = reason
        elif field.required:
            values.setdefault(name, kind() if kind in (list, dict, str, int) else None)
    return reply(**values)


def replace(io_struct: ModuleType, patches: Patches) -> None:
    def communicator(module: ModuleType) -> None:
        stock = module.FanOutCommunicator.__call__

        @functools.wraps(stock)
        async def call(self: Any, obj: Any) -> Any:
            replies = await stock(self, obj)
            for reply in replies:
                if isinstance(reply, Error):
                    raise reply
            return replies

        patches.set(module.FanOutCommunicator, "__call__", call)

    def http_server(module: ModuleType) -> None:
        async def give_the_reason(_request: Any, error: Error) -> Any:
            # Clients of the control routes read the first two, and those of the others the last.
            body = {"success": False, "message": str(error), "error": {"message": str(error)}}
            return module.ORJSONResponse(body, 400 if isinstance(error, EncodeError) else 500)

        handlers = module.app.exception_handlers | {Error: give_the_reason}
        patches.set(module.app, "exception_handlers", handlers)

    if by_prefix := getattr(io_struct.AbortReq, "matches", None):

        def matches(abort: Any, rid: str) -> bool:
            return bool(by_prefix(abort, rid)) and (rid == abort.rid or not is_notice(abort))

        patches.set(io_struct.AbortReq, "matches", matches)
    patches.when_imported("sglang.srt.managers.communicator", communicator)
    patches.when_imported("sglang.srt.entrypoints.http_server", http_server)
