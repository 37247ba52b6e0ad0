"""Puts the native detokenizer in place of the Python loop in SGLang's detokenizer process.

SGLang still builds its DetokenizerManager, with the sockets, tokenizer, watchdog and metrics. When
it starts the manager's loop, the native detokenizer runs instead, unless there is a reason to keep
SGLang's. That reason is logged and reported.
"""

import functools
import importlib
import logging
from types import ModuleType
from typing import Any

from tokenwire import _settings, _stats
from tokenwire.sglang._detokenizer import _vocabulary
from tokenwire.sglang._detokenizer._native_detokenizer import MANAGER, has_headers, stage_for
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._routers import _router_rules as rules
from tokenwire.sglang._stage import Stage

logger = logging.getLogger("tokenwire")

_STATE = "sglang.srt.managers.incremental_detokenize"

RULES = rules.Rules(
    MANAGER,
    "DetokenizerManager",
    (
        "DetokenizeStateTable",
        "LimitedCapacityDict",
        "find_printable_text",
        "maybe_perturb_batch_token_id_out",
        "row_output_ids",
    ),
    (
        "9ff7c7c1e1f0ace1",  # 0.5.18
        "0a6c939ba4c556df",  # 0.5.19
        "9eb830d47a22c7f6",  # 0.5.20
        "cfacff845e4f12e9",  # 0.5.21, 0.5.22
        "7cc29f9179905e83",  # 0.5.23
        "c261222b23e8b8ca",  # 1.0.1
    ),
    ("init_ipc_channels", "init_tokenizer"),
    ("_b64_encode_per_request", "_clamp_decode_ids", "_route_rows"),
)
# Of 1.0.1. Before it, the manager's module has all the rules.
STATE_RULES = rules.Rules(
    _STATE,
    "DetokenizeState",
    ("LimitedCapacityDict", "_clamp_decode_ids", "_is_chinese_char", "find_printable_text"),
    ("a5e80b6e5ed906b4",),
    static=("_check_continuity", "from_header"),
)

_LOOPS = ((RULES, "event_loop"), (rules.DETOKENIZER_SPLIT, "multi_http_worker_event_loop"))


def why_unknown(transport: Transport, cls: type | None = None) -> str | None:
    """The reason why the code of this SGLang's detokenizer, or of `cls`, must run as it is."""
    module = importlib.import_module(MANAGER)
    messages = transport.callbacks.catalog.messages()
    reason = rules.why_unknown(RULES, cls or module.DetokenizerManager, messages)
    if reason is None and has_headers():
        return rules.why_unknown(STATE_RULES, module.DetokenizeState, [])
    return reason


def _why_python(transport: Transport, manager: Any) -> str | None:
    if reason := why_unknown(transport, type(manager)):
        return reason
    if not manager.vocab_size:
        return "it has no tokenizer, or none of a known size"
    module = importlib.import_module(MANAGER)
    if has_headers() and module.get_observability().kv_canary != "none":
        return "--kv-canary is on, and only that loop perturbs the outputs"
    if hasattr(manager, "send_to_tokenizer"):
        return None
    if not _settings.native_routers():
        return "TOKENWIRE_ROUTERS=0, and it routes to several tokenizer workers"
    return rules.why_unknown(rules.DETOKENIZER_SPLIT, type(manager), [])


def _announce(reason: str | None) -> None:
    _stats.report("detokenizer", reason)
    if reason is None:
        logger.info("%s detokenizes natively", RULES.cls)
    else:
        logger.warning("%s keeps SGLang's Python detokenizer: %s", RULES.cls, reason)


def _try(transport: Transport, manager: Any) -> Stage | None:
    stage = None
    try:
        if (reason := _why_python(transport, manager)) is None:
            stage = stage_for(transport, manager)
    except _vocabulary.UnknownTokenizerError as error:
        reason = f"its tokenizer is a {type(manager.tokenizer).__name__}, and {error}"
    except Exception as error:  # A tokenizer's own code may raise where SGLang never calls it.
        reason = f"{type(error).__name__}: {error}"
    _announce(reason)
    return stage


def _in_place_of(transport: Transport, stock: Any) -> Any:
    @functools.wraps(stock)
    def loop(manager: Any) -> None:
        if stage := _try(transport, manager):
            stage.run_under_watchdog(manager.soft_watchdog)
        else:
            stock(manager)

    return loop


def replace(transport: Transport, patches: Patches) -> None:
    """Call it after the routers' `replace`, whose loop is the fallback with several workers."""

    def patch(module: ModuleType) -> None:
        for known, name in _LOOPS:
            cls = getattr(module, known.cls, object)
            if stock := vars(cls).get(name):
                patches.set(cls, name, _in_place_of(transport, stock))

    patches.when_imported(MANAGER, patch)
