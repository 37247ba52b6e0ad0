"""Attaches the handling of failures to each of SGLang's processes.

A process learns which one it is when SGLang builds its main object, so we wrap the constructors.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tokenwire import _stats
from tokenwire._errors import Error
from tokenwire.sglang._detokenizer._notices import join_detokenizer
from tokenwire.sglang._http import _control_calls, _routes
from tokenwire.sglang._http._notices import join_tokenizer_manager
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._routers._notices import (
    join_controller,
    join_detokenizer_router,
    join_tokenizer_router,
)
from tokenwire.sglang._scheduler._notices import join_scheduler, matches

Join = Callable[[Transport, Any], None]

# The main class of each process, and what is called once an instance has been built.
_PROCESSES: dict[str, Join] = {
    "managers.tokenizer_manager:TokenizerManager": join_tokenizer_manager,
    "managers.scheduler:Scheduler": join_scheduler,
    "managers.data_parallel_controller:DataParallelController": join_controller,
    "managers.detokenizer_manager:DetokenizerManager": join_detokenizer,
    "managers.multi_tokenizer_mixin:MultiTokenizerRouter": join_tokenizer_router,
    "managers.multi_tokenizer_mixin:MultiDetokenizerRouter": join_detokenizer_router,
}

# Methods, and their replacements, which take the stock method as their first argument.
_METHODS: dict[str, Callable[..., Any]] = {
    "managers.io_struct:AbortReq.matches": matches,
    "managers.communicator:FanOutCommunicator.__call__": _control_calls.call_communicator,
    "managers.tokenizer_manager:TokenizerManager.generate_request": _routes.generate_request,
    "entrypoints.ollama.serving:OllamaServing.handle_chat": _routes.handle_ollama,
    "entrypoints.ollama.serving:OllamaServing.handle_generate": _routes.handle_ollama,
    "entrypoints.anthropic.serving:AnthropicServing._error_response": (
        _routes.anthropic_error_response
    ),
    "entrypoints.openai.serving_responses:OpenAIServingResponses.create_responses": (
        _routes.create_responses
    ),
}


def _construct(transport: Transport, join: Join, stock: Any, *args: Any, **kwargs: Any) -> None:
    transport.join_server(inspect.signature(stock).bind(*args, **kwargs).arguments["port_args"])
    stock(*args, **kwargs)
    join(transport, args[0])
    _stats.publish()


def _replace_method(patches: Patches, target: str, replacement: Callable[..., Any]) -> None:
    module_name, _, path = target.partition(":")
    class_name, _, name = path.partition(".")

    def patch(module: ModuleType) -> None:
        cls = getattr(module, class_name, None)
        if stock := cls and getattr(cls, name, None):

            @functools.wraps(stock)
            def method(*args: Any, **kwargs: Any) -> Any:
                return replacement(stock, *args, **kwargs)

            patches.set(cls, name, method)

    if module_name == "managers.io_struct":  # its import is what has brought us here
        patch(sys.modules[f"sglang.srt.{module_name}"])
    else:
        patches.when_imported(f"sglang.srt.{module_name}", patch)


def replace(transport: Transport, patches: Patches) -> None:
    def http_server(module: ModuleType) -> None:
        handlers = module.app.exception_handlers | {Error: _routes.answer_error}
        patches.set(module.app, "exception_handlers", handlers)

    for cls, join in _PROCESSES.items():
        _replace_method(patches, f"{cls}.__init__", functools.partial(_construct, transport, join))
    for target, replacement in _METHODS.items():
        _replace_method(patches, target, replacement)
    patches.when_imported("sglang.srt.entrypoints.http_server", http_server)
