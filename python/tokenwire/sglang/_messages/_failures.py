"""Failure notices, by which a message that is lost still ends the requests that it names.

A notice is an `AbortReq` that travels towards the tokenizer manager. For a lost output it takes
that output's place in the stream, so that no later row of its request can overtake it. For anything
else it goes straight to the tokenizer manager's input. What a notice says is decided in
src/sglang/protocol/notice.c, which the native routers use too.
"""

import functools
import importlib
import logging
import time
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import msgspec
import zmq

from tokenwire import _core, _stats
from tokenwire._errors import EncodeError

logger = logging.getLogger("tokenwire")

REPEATED = "tokenwire-repeated"  # the id of a control message that is sent to make good a loss

LostRequest = tuple[str, str | None]  # a request's id, and the address of its tokenizer worker


def is_failure(reason: object) -> bool:
    """Whether the reason for which a request finished came from a notice."""
    return isinstance(reason, dict) and reason.get("err_type") == _core.NOTICE_ERROR_TYPE


def is_notice(message: Any) -> bool:
    return is_failure(getattr(message, "finished_reason", None))


def requests_in(message: Any) -> list[LostRequest]:
    """The requests in a message that has no rows. A control message's id may be empty."""
    return [
        (getattr(request, "rid", None) or "", getattr(request, "http_worker_ipc", None))
        for request in getattr(message, "batch", [message])
    ]


def _step_of(cause: object) -> _stats.Cause:
    return "encode" if isinstance(cause, EncodeError) else "decode"


def _c_string(text: object) -> bytes:
    return str(text).replace("\0", "?").encode(errors="backslashreplace")


class Failures:
    """Counts, logs and reports the failures of one process.

    The attributes say what the process is. They are set as SGLang builds its main object.
    """

    def __init__(self, io_struct: ModuleType) -> None:
        self._io_struct: Any = io_struct
        self._limiter = _core.LogLimiter()
        self.endpoint = ""
        """The address of the tokenizer manager's input, to which notices are sent back."""
        self.relays = False
        """Whether what the process sends came from others, so that it has no caller to raise in."""
        self.scheduler: Any = None
        """SGLang's `Scheduler`, if this process is one."""
        self.outputs_socket: int | None = None
        """The descriptor of the socket on which outputs arrive. Its reader acts on notices."""

    def notices(self, lost: str, requests: Iterable[LostRequest], cause: object) -> list[Any]:
        """Count and log the loss of a message, and return a notice for each request in it."""
        requests = list(requests)
        reason = self._record(lost, len(requests), cause)
        if self.scheduler is not None:  # in a control call, the other schedulers still answer
            reason["replies"] = 1
        return [
            self._io_struct.AbortReq(
                rid=rid,
                http_worker_ipc=route,
                finished_reason=reason,
                abort_message=reason["message"],
            )
            for rid, route in requests
        ]

    def refusal(self, message: Any, cause: EncodeError) -> EncodeError:
        """Count and log a message that cannot be sent, and return the error for its sender."""
        reason = self._record(type(message).__name__, len(requests_in(message)), cause)
        return EncodeError(reason["message"])

    def send_back(self, notices: Iterable[Any]) -> None:
        """Send notices straight to the tokenizer manager."""
        rust_server = getattr(self.scheduler, "rust_server", None)
        for notice in notices:
            if rust_server is not None:  # it stands in for the tokenizer, and reads no socket
                rust_server.server.push_error(notice.rid, notice.abort_message)
            elif self.endpoint:
                self._io_struct.sock_send(self._way_back, notice)

    def drop(self, what: str, cause: object) -> None:
        """Count and log the loss of something that names no request."""
        _stats.count(f"dropped_{_step_of(cause)}")
        self._log(f"dropped {what}: {cause}")

    def _record(self, lost: str, count: int, cause: object) -> dict[str, Any]:
        """Count and log a failure, and return the `finished_reason` that reports it."""
        encoded = _core.notice_reason(_c_string(lost), _c_string(cause))
        reason = msgspec.msgpack.decode(encoded, type=dict[str, Any])
        _stats.count(f"failed_{_step_of(cause)}", count)
        self._log(f"{count} request(s) of a {reason['lost']} fail: {reason['message']}")
        return reason

    @functools.cached_property
    def _way_back(self) -> Any:
        network = importlib.import_module("sglang.srt.utils.network")
        socket = network.get_zmq_socket(zmq.Context(), zmq.PUSH, self.endpoint, False)
        socket.linger = 0  # the tokenizer may be the first to exit
        return socket

    def _log(self, line: str) -> None:
        for admitted in self._limiter.admit(_c_string(line), time.monotonic_ns()):
            logger.error("%s", admitted)
