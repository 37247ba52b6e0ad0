"""Making good the loss of a control message for which nothing waits.

SGLang answers these calls as soon as it has sent their message, and no scheduler replies. So when
the notice of a loss comes, no caller is left to tell, and the message is sent a second time. The
second one says only what is still wanted, since later calls may have overtaken it.
"""

import copy
import functools
import logging
from typing import Any

from tokenwire.sglang._messages._failures import REPEATED
from tokenwire.sglang._messages._transport import Transport

_CLOSES = "tokenwire-closes:"  # with a session's id after it, the id of the message that closes it
_ABORTS_KEPT = 1024


class OneWayCalls:
    """Those of one tokenizer manager. It wraps the methods whose arguments a notice would lack."""

    def __init__(self, transport: Transport, manager: Any) -> None:
        self._io, self._manager = transport.io_struct, manager
        # By the id of each recent abort, which is empty if it was for all: what to send again.
        self._aborts: dict[str, list[dict[str, Any]]] = {}
        manager.close_session = functools.partial(_close_session, manager.close_session)
        manager.abort_request = functools.partial(self._abort_request, manager.abort_request)

    def repeat(self, notice: Any) -> bool:
        """Send again what the notice reports lost. False if that is no message of these calls."""
        messages = [] if notice.rid == REPEATED else self._in_place_of(notice)
        for message in messages:
            self._manager._dispatch_to_scheduler(message)
        return bool(messages)

    def _in_place_of(self, notice: Any) -> list[Any]:
        io, rid = self._io, notice.rid or ""
        match notice.finished_reason.get("lost"):
            case "ConfigureLoggingReq":  # other processes read only the level, which is also ours
                level = logging.getLevelName(logging.getLogger().level)
                return [io.ConfigureLoggingReq(rid=REPEATED, log_level=level)]
            case "FreezeGCReq":
                freeze = io.FreezeGCReq(rid=REPEATED)
                if hasattr(freeze, "gc_threshold"):
                    freeze.gc_threshold = self._manager.server_args.gc_threshold
                return [freeze]
            case "CloseSessionReqInput" if rid.startswith(_CLOSES):
                return [io.CloseSessionReqInput(rid=REPEATED, session_id=rid.removeprefix(_CLOSES))]
            case "AbortReq" if rid not in self._manager.rid_to_state:
                return [io.AbortReq(**fields) for fields in self._aborts.pop(rid, ())]
        return []

    def _abort_request(self, stock: Any, rid: str = "", abort_all: bool = False) -> None:
        """The abort of one of this manager's requests needs no record: its notice ends that one."""
        manager = self._manager
        has_other_workers = manager.tokenizer_ipc_name is not None
        if abort_all and not has_other_workers:  # so requests that come later can be spared
            self._remember(rid, [{"rid": running} for running in manager.rid_to_state])
        elif abort_all or (has_other_workers and rid and rid not in manager.rid_to_state):
            self._remember(rid, [{"rid": rid, "abort_all": abort_all}])
        stock(rid, abort_all)

    def _remember(self, rid: str, aborts: list[dict[str, Any]]) -> None:
        self._aborts[rid] = aborts
        if len(self._aborts) > _ABORTS_KEPT:
            del self._aborts[next(iter(self._aborts))]


def _close_session(stock: Any, obj: Any, *args: Any, **kwargs: Any) -> Any:
    obj = copy.copy(obj)
    obj.rid = f"{_CLOSES}{obj.session_id}"
    return stock(obj, *args, **kwargs)
