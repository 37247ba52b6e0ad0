"""Two settings of the HTTP process that make a request cheaper to admit, and change no answer."""

import contextlib
import gc
from collections.abc import AsyncIterator
from typing import Any

_BUSIEST_PATHS = (
    "/v1/chat/completions",
    "/generate",
    "/v1/completions",
    "/v1/messages",
    "/v1/responses",
    "/v1/embeddings",
)

# A request is about 300 objects for as long as it lasts, and leaves no garbage. By default Python
# looks for garbage whenever there are 700 more objects, so it walks each request of a burst several
# times over. With these thresholds it waits for 100,000. Every third collection is a full one, so
# that garbage, if there is any, is bounded too.
GC_THRESHOLDS = (100_000, 0, 0)


@contextlib.asynccontextmanager
async def lifespan(stock: Any, app: Any) -> AsyncIterator[Any]:
    """Stands in for the application's lifespan, which only a process that serves HTTP enters."""
    async with stock(app) as state:
        try_first(app.router.routes, _BUSIEST_PATHS)
        manager = app.state.openai_serving_chat.tokenizer_manager
        # An image's garbage is a few objects that hold megabytes, which must not pile up.
        if not manager.server_args.gc_threshold and not manager.model_config.is_multimodal:
            gc.set_threshold(*GC_THRESHOLDS)
        yield state


def try_first(routes: list[Any], paths: tuple[str, ...]) -> None:
    """Moves the routes of these paths to the front, without changing the route of any request.

    The check of the API key and then the router each try the routes in turn, and SGLang has about
    a hundred before that of chat. A route moves only if it serves nothing but its path, and no
    route before it would take that path with any method.
    """
    from starlette.routing import Match

    for path in reversed(paths):
        scope = {"type": "http", "method": "POST", "path": path, "headers": []}
        for index, route in enumerate(routes):
            if route.matches(dict(scope))[0] is not Match.NONE:
                if getattr(route, "path", None) == path:
                    routes.insert(0, routes.pop(index))
                break
