"""The connection under a request: whether it may be written to directly, and what is written on it.

uvicorn serves each request with a *cycle* object, which turns the application's messages into
writes on an asyncio transport. We change nothing in uvicorn. While Python writes an event that we
need to see, the cycle has a `Tap` in place of its transport.
"""

from collections.abc import Callable
from typing import Any

# The cycles of HTTP/1.1. With any other server or protocol, a stream stays in Python.
_CYCLES = frozenset(
    f"uvicorn.protocols.http.{parser}_impl.RequestResponseCycle"
    for parser in ("h11", "httptools", "zttp")
)
# The layers of an application that pass a response's body on at once, without looking at it.
_PLAIN_LAYERS = frozenset(
    (
        "uvicorn.middleware.proxy_headers.ProxyHeadersMiddleware",
        "fastapi._body_limit.AppBodyLimitMiddleware",
        "fastapi.applications.FastAPI",
        "fastapi.middleware.asyncexitstack.AsyncExitStackMiddleware",
        "fastapi.telemetry._asgi.ExceptionTelemetryMiddleware",
        "starlette.middleware.cors.CORSMiddleware",
        "starlette.middleware.errors.ServerErrorMiddleware",
        "starlette.middleware.exceptions.ExceptionMiddleware",
        "sglang.srt.entrypoints.http_request_decompression.RequestDecompressionMiddleware",
        "sglang.srt.utils.auth.add_api_key_middleware.<locals>._ApiKeyASGIMiddleware",
        "sglang.srt.utils.http_middleware_patch._PureASGIDispatch",
    )
)


def _class_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def cycle_of(request: Any) -> Any:
    """uvicorn's cycle for a request, or None unless it is answered in HTTP/1.1 chunks."""
    cycle = getattr(request.receive, "__self__", None)
    is_known = _class_of(cycle) in _CYCLES and request.scope["http_version"] == "1.1"
    return cycle if is_known else None


def unknown_middleware(cycle: Any, app: Any) -> str | None:
    """The first layer between uvicorn and the routes of `app` that may care about a body.

    Without a cycle, only the layers inside `app` can be seen.
    """
    layer = cycle.on_response.__self__.app if cycle else app
    while layer is not app.router:
        if (name := _class_of(layer)) not in _PLAIN_LAYERS:
            return name
        layer = app.middleware_stack if layer is app else layer.app
    return None


async def is_disconnected(cycle: Any) -> bool:
    """What Starlette's method of this name finds out by starting a receive and cancelling it. That
    takes a turn of the event loop, for which an answer's first token would wait."""
    if cycle.disconnected or cycle.response_complete:
        return True
    cycle.flow.resume_reading()  # which a large body has paused; only a read finds a client gone
    return False


def socket_of(transport: Any) -> int:
    """The descriptor of an open transport, or -1 if what is written there must be encrypted."""
    is_plain = transport.get_extra_info("sslcontext") is None
    return int(transport.get_extra_info("socket").fileno()) if is_plain else -1


class Tap:
    """Within a `with` block, passes what the cycle writes to `write` instead of its transport."""

    def __init__(self, cycle: Any, write: Callable[[bytes], None]) -> None:
        self._cycle, self._transport = cycle, cycle.transport
        self.write = write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def __enter__(self) -> None:
        self._cycle.transport = self

    def __exit__(self, *_: object) -> None:
        self._cycle.transport = self._transport
