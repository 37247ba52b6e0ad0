"""Failure notices, by which a message that is lost still ends the requests that it names.

A notice is an `AbortReq` that travels towards the tokenizer side. For a lost output it takes that
output's place in the stream, so that no later row of its request can overtake it. For anything
else it goes straight to the tokenizer's input. The native routers write the same notices.
"""

import functools
import importlib
import logging
import time
from collections.abc import Iterable
from http import HTTPStatus
from types import ModuleType
from typing import Any

import zmq

from tokenwire import _stats
from tokenwire._errors import EncodeError

logger = logging.getLogger("tokenwire")

LostRequest = tuple[str, str | None]  # a request's id, and its tokenizer worker

_ERROR_TYPE = "TransportError"
_LONGEST_CAUSE = 1000
_LOG_PERIOD_S = 10
_LINES_IN_A_PERIOD = 20


def is_notice(message: Any) -> bool:
    reason = getattr(message, "finished_reason", None)
    return isinstance(reason, dict) and reason.get("err_type") == _ERROR_TYPE


def requests_in(message: Any) -> list[LostRequest]:
    """The requests in a message that has no rows. A control message's id may be empty."""
    return [
        (getattr(request, "rid", None) or "", getattr(request, "http_worker_ipc", None))
        for request in getattr(message, "batch", [message])
    ]


def _step_of(cause: object) -> _stats.Cause:
    return "encode" if isinstance(cause, EncodeError) else "decode"


class Failures:
    """_processes.py fills in the attributes, as SGLang builds the process's main object."""

    def __init__(self, io_struct: ModuleType) -> None:
        self._io_struct: Any = io_struct
        self._period_ends = 0.0
        self._lines = 0
        self.endpoint = ""
        """The tokenizer's input."""
        self.relays = False
        """Whether what the process sends came from others, so that it has no caller to fail."""
        self.scheduler: Any = None
        self.outputs_socket = 0
        """The `underlying` of the socket on which outputs arrive, whose reader takes notices."""

    def notices(self, lost: str, requests: Iterable[LostRequest], cause: object) -> list[Any]:
        """Log the loss of a message, and return a notice for each request in it."""
        text = f"tokenwire: {str(cause)[:_LONGEST_CAUSE]}".encode(
            errors="backslashreplace"
        ).decode()
        reason = {
            "type": "abort",
            "status_code": int(HTTPStatus.INTERNAL_SERVER_ERROR),
            "err_type": _ERROR_TYPE,
            "message": text,
            "lost": lost,
        }
        if self.scheduler is not None:  # of a control call, the other schedulers still answer
            reason["replies"] = 1
        notices = [
            self._io_struct.AbortReq(
                rid=rid, http_worker_ipc=route, finished_reason=reason, abort_message=text
            )
            for rid, route in requests
        ]
        _stats.count(f"failed_{_step_of(cause)}", len(notices))
        self._log("%d request(s) of a %.80r fail: %s", len(notices), lost, text)
        return notices

    def send_back(self, notices: Iterable[Any]) -> None:
        rust_server = getattr(self.scheduler, "rust_server", None)
        for notice in notices:
            if rust_server is not None:  # it stands in for the tokenizer, and reads no socket
                rust_server.server.push_error(notice.rid, notice.abort_message)
            elif self.endpoint:
                self._io_struct.sock_send(self._way_back, notice)

    def drop(self, what: str, cause: object) -> None:
        """For what names no request."""
        _stats.count(f"dropped_{_step_of(cause)}")
        self._log("dropped %s: %.1000s", what, cause)

    @functools.cached_property
    def _way_back(self) -> Any:
        network = importlib.import_module("sglang.srt.utils.network")
        socket = network.get_zmq_socket(zmq.Context(), zmq.PUSH, self.endpoint, False)
        socket.linger = 0  # the tokenizer may be the first to exit
        return socket

    def _log(self, message: str, *args: object) -> None:
        now = time.monotonic()
        if now >= self._period_ends:
            if self._lines > _LINES_IN_A_PERIOD:
                logger.error("%d more errors were not logged", self._lines - _LINES_IN_A_PERIOD)
            self._period_ends, self._lines = now + _LOG_PERIOD_S, 0
        self._lines += 1
        if self._lines <= _LINES_IN_A_PERIOD:
            logger.error(message, *args)
