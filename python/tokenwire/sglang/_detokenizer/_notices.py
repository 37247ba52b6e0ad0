"""The part that SGLang's own detokenizer takes in passing failure notices on.

The native detokenizer does the same in C.
"""

from typing import Any

from tokenwire.sglang._detokenizer._evictions import Evictions
from tokenwire.sglang._messages._transport import Transport


def join_detokenizer(transport: Transport, detokenizer: Any) -> None:
    """Prepare a detokenizer that has just been built."""

    def pass_on(notice: Any) -> Any:
        worker = _forget(detokenizer, notice.rid)
        notice.http_worker_ipc = notice.http_worker_ipc or worker
        if notice.http_worker_ipc or hasattr(detokenizer, "send_to_tokenizer"):
            return notice
        transport.failures.send_back([notice])  # to the router, which knows every worker
        return None

    transport.failures.relays = True
    transport.failures.outputs_socket = detokenizer.recv_from_scheduler.FD
    detokenizer._request_dispatcher._mapping[transport.io_struct.AbortReq] = pass_on
    if hasattr(detokenizer, "_update_detokenize_states"):  # SGLang 0.5 has no such table
        Evictions(transport, detokenizer)


def _forget(detokenizer: Any, rid: str) -> str | None:
    """Free a request's state, since its last row may be the one that was lost. Returns the address
    of its tokenizer worker, if the state has it."""
    table = getattr(detokenizer, "detokenize_state_table", None)
    if table is None:
        detokenizer.decode_status.pop(rid, None)
        return None
    state = table.get(rid)
    table.release(rid)
    return None if state is None else state.header.http_worker_ipc
