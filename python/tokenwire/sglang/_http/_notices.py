"""Where a failure notice ends: the tokenizer manager fails the request, or the control call."""

import copy
from http import HTTPStatus
from typing import Any

from tokenwire.sglang._http._control_calls import ControlCalls
from tokenwire.sglang._http._failed_ids import FailedIds
from tokenwire.sglang._http._one_way_calls import OneWayCalls
from tokenwire.sglang._messages import _features
from tokenwire.sglang._messages._failures import is_notice
from tokenwire.sglang._messages._transport import Transport


def join_tokenizer_manager(transport: Transport, manager: Any) -> None:
    """Make a tokenizer manager that has just been built act on the notices that reach it."""
    transport.failures.outputs_socket = manager.recv_from_detokenizer.FD
    _features.send_by(manager.send_to_scheduler)
    control_calls, one_way_calls = ControlCalls(manager), OneWayCalls(transport, manager)
    failed_ids = manager._tokenwire_failed_ids = FailedIds(manager)
    handlers = manager._result_dispatcher._mapping
    end_request = handlers[transport.io_struct.AbortReq]

    def handle_abort(abort: Any) -> None:
        if not is_notice(abort):
            failed_ids.release(abort.rid)  # a scheduler sends this in place of a last row
            end_request(abort)
            return
        _features.remove_segments(abort.rid)
        if one_way_calls.repeat(abort) or control_calls.fail(abort):
            return
        if abort.rid in failed_ids:  # another of its rows was lost
            failed_ids.hold(abort.rid)
        elif abort.rid in manager.rid_to_state:
            manager._dispatch_to_scheduler(abort)  # which frees the request, if it is running
            end_request(_with_http_status(abort))
            if "Tokenized" not in str(abort.finished_reason.get("lost")):  # or it never started
                failed_ids.hold(abort.rid)

    handlers[transport.io_struct.AbortReq] = handle_abort


def _with_http_status(notice: Any) -> Any:
    """SGLang's OpenAI streams send an error event only if the status is an `HTTPStatus`. They take
    a plain integer, which is what travels, for an abort that the client asked for."""
    notice, reason = copy.copy(notice), notice.finished_reason
    notice.finished_reason = reason | {"status_code": HTTPStatus.INTERNAL_SERVER_ERROR}
    return notice
