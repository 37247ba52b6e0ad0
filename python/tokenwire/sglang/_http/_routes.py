"""Getting the cause of a failure to the client, on the HTTP routes where SGLang would not.

A request that fails ends with a last output whose `finish_reason` has the cause, and most routes
report that by themselves. These do not:

- Ollama's streams, and `/v1/responses` before SGLang 0.5.20, say that the answer is complete;
- a stream of `/v1/audio/transcriptions` says "abort", without the cause;
- `/v2/embed` hides the text of every server error, and so does `/v1/messages` unless it streams;
- a route that expects no exception answers "Internal Server Error".
"""

import contextlib
import json
import sys
from collections.abc import AsyncGenerator, Callable
from typing import Any

from tokenwire import _core
from tokenwire._errors import EncodeError, Error
from tokenwire.sglang._messages._failures import is_failure

# A key in the ASGI scope of a stream to which we add the last event. Its value is the cause, once
# the stream's request has failed.
_CAUSE = "tokenwire.cause"

Stream = AsyncGenerator[Any, None]


def generate_request(stock: Any, manager: Any, obj: Any, request: Any = None) -> Stream:
    """Replaces `TokenizerManager.generate_request`. On the routes that overlook a failure in the
    last output, it raises the failure instead. It also makes the retry of a failed request wait.
    Any other request gets SGLang's own generator, and so pays nothing for each output."""
    outputs: Stream = manager._tokenwire_failed_ids.delay(obj.rid, stock(manager, obj, request))
    scope = getattr(request, "scope", {})
    if _CAUSE in scope or scope.get("path", "").endswith("/audio/transcriptions"):
        return _raising_failures(outputs, scope)
    return outputs


async def _raising_failures(outputs: Stream, scope: dict[str, Any]) -> Stream:
    try:
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                reason = output["meta_info"]["finish_reason"]
                if is_failure(reason):
                    raise Error(reason["message"])
                yield output
    except Error as error:
        scope[_CAUSE] = str(error)
        raise


async def _ending_with(event: Callable[[str], str], chunks: Stream, scope: Any) -> Stream:
    with contextlib.suppress(Error):
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    if scope[_CAUSE]:
        yield event(scope[_CAUSE])


def _ollama_error(cause: str) -> str:
    return json.dumps({"error": cause}) + "\n"


def _responses_error(cause: str) -> str:
    event = {"type": "error", "code": "server_error", "message": cause, "param": None}
    return f"event: error\ndata: {json.dumps(event)}\n\n"


async def handle_ollama(stock: Any, serving: Any, request: Any, raw_request: Any) -> Any:
    """Replaces `handle_chat` and `handle_generate` of `OllamaServing`. In Ollama's protocol, a
    stream that fails ends with a line that has only `error`."""
    response = await stock(serving, request, raw_request)
    if request.stream:
        raw_request.scope[_CAUSE] = None
        chunks = response.body_iterator
        response.body_iterator = _ending_with(_ollama_error, chunks, raw_request.scope)
    return response


async def create_responses(stock: Any, serving: Any, request: Any, raw_request: Any = None) -> Any:
    """Replaces `OpenAIServingResponses.create_responses`, to end a stream with an `error` event
    on the releases that do not end it with `response.failed` and the cause."""
    response = await stock(serving, request, raw_request)
    is_reported = hasattr(serving, "_error_from_finish_reason")
    if is_reported or raw_request is None or not isinstance(response, AsyncGenerator):
        return response
    raw_request.scope[_CAUSE] = None
    return _ending_with(_responses_error, response, raw_request.scope)


def anthropic_error_response(stock: Any, serving: Any, *args: Any, **fields: Any) -> Any:
    """Replaces `AnthropicServing._error_response`, which SGLang calls while it handles an
    exception. It hides the text in case that holds a traceback, and a notice's text never does."""
    if cause := _cause_in(sys.exc_info()[1]):
        fields["message"] = cause
    return stock(serving, *args, **fields)


def cohere_error_response(stock: Any, error: Any, *args: Any, **kwargs: Any) -> Any:
    """Replaces `_http_error_response` of Cohere's route, which hides the text in the same way."""
    response = stock(error, *args, **kwargs)
    if not (cause := _cause_in(error)):
        return response
    body = json.loads(response.body)
    body["error"]["message"] = cause
    return type(response)(body, response.status_code)


def _cause_in(error: BaseException | None) -> str | None:
    """The text of a notice, if SGLang has made this `HTTPException` of one."""
    detail = getattr(error, "detail", None)
    return detail if isinstance(detail, str) and detail.startswith(_core.NOTICE_PREFIX) else None


async def answer_error(_request: Any, error: Error) -> Any:
    """The web application's handler for a `tokenwire.Error` that no route has caught."""
    from fastapi.responses import JSONResponse

    # Clients of the control routes read the first two fields, and those of the others the last.
    body = {"success": False, "message": str(error), "error": {"message": str(error)}}
    return JSONResponse(body, 400 if isinstance(error, EncodeError) else 500)
