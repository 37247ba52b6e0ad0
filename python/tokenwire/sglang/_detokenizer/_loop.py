"""Puts the native detokenizer in place of the Python loop in SGLang's detokenizer process.

SGLang still builds its DetokenizerManager, with the sockets, tokenizer, watchdog and metrics. When
it starts the manager's loop, the native detokenizer runs instead, unless there is a reason to keep
SGLang's. That reason is logged and reported.
"""

import importlib
import logging
from typing import Any

from tokenwire import _settings, _stats
from tokenwire.sglang._detokenizer import _vocabulary
from tokenwire.sglang._detokenizer._native_detokenizer import MANAGER, has_headers, stage_for
from tokenwire.sglang._known_code import CheckCode, UnknownCodeError
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._stage import Stage, check_messages

logger = logging.getLogger("tokenwire")


def event_loop(transport: Transport, check_code: CheckCode, stock: Any, manager: Any) -> None:
    """Stands in for both of the manager's loops: for one tokenizer, and for several workers."""
    if manager.tokenizer is None:  # under --skip-tokenizer-init no tokens come this way
        _stats.report("detokenizer", _stats.NOT_NEEDED)
    elif stage := _try(transport, check_code, manager):
        stage.run_under_watchdog(manager.soft_watchdog)
    stock(manager)


def _try(transport: Transport, check_code: CheckCode, manager: Any) -> Stage | None:
    stage = None
    try:
        check_code("detokenizer", type(manager))
        check_messages(transport)
        if (reason := _why_python(check_code, manager)) is None:
            stage = stage_for(transport, manager)
    except UnknownCodeError as error:
        reason = str(error)
    except _vocabulary.UnknownTokenizerError as error:
        reason = f"its tokenizer is a {type(manager.tokenizer).__name__}, and {error}"
    except Exception as error:  # A tokenizer's own code may raise where SGLang never calls it.
        reason = f"{type(error).__name__}: {error}"

    _stats.report("detokenizer", reason)
    if reason is None:
        logger.info("DetokenizerManager detokenizes natively")
    else:
        logger.warning("DetokenizerManager keeps SGLang's Python detokenizer: %s", reason)
    return stage


def _why_python(check_code: CheckCode, manager: Any) -> str | None:
    if not manager.vocab_size:
        return "its tokenizer does not say how many tokens it has"
    module = importlib.import_module(MANAGER)
    if has_headers() and module.get_observability().kv_canary != "none":
        return "--kv-canary is on, and only that loop perturbs the outputs"
    if not hasattr(manager, "send_to_tokenizer"):  # so it routes each row to its tokenizer worker
        if not _settings.native_routers():
            return "TOKENWIRE_ROUTERS=0, and it routes to several tokenizer workers"
        check_code("output_split", type(manager))
    return None
