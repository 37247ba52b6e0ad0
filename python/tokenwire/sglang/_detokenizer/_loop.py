"""A native loop in place of the Python one in SGLang's detokenizer.

SGLang still builds the detokenizer, with its sockets, tokenizer, watchdog and metrics. Its loop
then hands the thread to a NativeRouter that turns tokens into text, and that calls SGLang's own
methods only for control messages and beams.
"""

import functools
import importlib
import logging
from array import array
from types import ModuleType, SimpleNamespace
from typing import Any

from tokenwire import _settings, _stats
from tokenwire.sglang._detokenizer import _vocabulary
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches
from tokenwire.sglang._routers import _loops
from tokenwire.sglang._routers import _router_rules as rules
from tokenwire.sglang._routers._native_router import Flow, NativeRouter

logger = logging.getLogger("tokenwire")

_MANAGER = "sglang.srt.managers.detokenizer_manager"
_STATE = "sglang.srt.managers.incremental_detokenize"

RULES = rules.Rules(
    _MANAGER,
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

_GPT_OSS_CALL = 200012
_BEAM_HAS_STATE, _BEAM_SKIPS_SPECIAL, _BEAM_KEEPS_STOP = 1, 2, 4  # as in detokenizer.h


class _Detokenizer:
    """What src/sglang/detokenizer/detokenizer.h needs of the process."""

    def __init__(self, transport: Transport, manager: Any) -> None:
        self._transport = transport
        self._manager = manager
        self._module = importlib.import_module(_MANAGER)
        self.vocabulary = _vocabulary.of(manager.tokenizer, manager.vocab_size, self._decode)
        self.max_states: int = self._module.DETOKENIZER_MAX_STATES
        # Releases differ in these, and some take a stop of 0 or "" for none.
        tokens = (0, _GPT_OSS_CALL, *getattr(manager, "tool_close_token_ids", ()))
        self.kept_stop_tokens = array("q", (t for t in tokens if self._keeps([t], t)))
        self.ignores_empty_stop = self._keeps("text", "")

    def _keeps(self, output: object, stop: object) -> bool:
        return bool(self._manager.trim_matched_stop(output, {"matched": stop}, False))

    def _decode(self, runs: list[list[int]], skips: bool, spaces: bool) -> list[str]:
        manager = self._manager
        if not manager.disable_tokenizer_batch_decode:
            return list(
                manager._grouped_batch_decode(runs, [skips] * len(runs), [spaces] * len(runs))
            )
        options = {"skip_special_tokens": skips, "spaces_between_special_tokens": spaces}
        return [manager.tokenizer.decode(run, **options) for run in runs]

    def control(self, frame: bytes) -> None:
        self._manager._request_dispatcher(self._transport.callbacks.core.decode(frame))

    def decode_beams(self, frame: bytes, rows: bytes) -> bytes:
        codec = self._transport.unlimited.core  # a batch over the limit goes in parts afterwards
        batch = codec.decode(frame)
        options = {
            "skip_special_tokens": [bool(row & _BEAM_SKIPS_SPECIAL) for row in rows],
            "spaces_between_special_tokens": [True] * len(rows),
            "no_stop_trim": [bool(row & _BEAM_KEEPS_STOP) for row in rows],
        }
        headers = [
            SimpleNamespace(**{name: column[index] for name, column in options.items()})
            if row & _BEAM_HAS_STATE
            else None
            for index, row in enumerate(rows)
        ]
        beams = SimpleNamespace(beam_search_output=batch.beam_search_output, **options)
        self._module.decode_beam_search_output(
            *((beams, headers) if _has_headers() else (beams,)),
            tokenizer=self._manager.tokenizer,
            disable_batch_decode=self._manager.disable_tokenizer_batch_decode,
            trim_matched_stop=self._manager.trim_matched_stop,
        )
        return codec.encode(batch)


def _has_headers() -> bool:
    return hasattr(importlib.import_module(_MANAGER), "DetokenizeHeader")


def why_unknown(transport: Transport, cls: type | None = None) -> str | None:
    """The reason why the code of this SGLang's detokenizer, or of `cls`, must run as it is."""
    module = importlib.import_module(_MANAGER)
    messages = transport.callbacks.catalog.messages()
    reason = rules.why_unknown(RULES, cls or module.DetokenizerManager, messages)
    if reason is None and _has_headers():
        return rules.why_unknown(STATE_RULES, module.DetokenizeState, [])
    return reason


def _why_python(transport: Transport, manager: Any) -> str | None:
    if reason := why_unknown(transport, type(manager)):
        return reason
    if not manager.vocab_size:
        return "it has no tokenizer, or none of a known size"
    module = importlib.import_module(_MANAGER)
    if _has_headers() and module.get_observability().kv_canary != "none":
        return "--kv-canary is on, and only that loop perturbs the outputs"
    if hasattr(manager, "send_to_tokenizer"):
        return None
    if not _settings.native_routers():
        return "TOKENWIRE_ROUTERS=0, and it routes to several tokenizer workers"
    return rules.why_unknown(rules.DETOKENIZER_SPLIT, type(manager), [])


def router_for(transport: Transport, manager: Any) -> NativeRouter:
    """Raises UnknownTokenizerError, and what NativeRouter raises."""
    detokenizer = _Detokenizer(transport, manager)
    connect = _loops.connector()
    tokenizer = getattr(manager, "send_to_tokenizer", None)
    return NativeRouter(
        transport,
        connect,
        {Flow.DETOKENIZERS: manager.recv_from_scheduler},
        [] if tokenizer is None else [tokenizer],
        _loops.connect_way_back(transport, connect) if tokenizer is None else None,
        row_by_row=_loops.wants_single_rows(),
        detokenizer=detokenizer,
    )


def _announce(reason: str | None) -> None:
    _stats.report("detokenizer", reason)
    if reason is None:
        logger.info("%s detokenizes natively", RULES.cls)
    else:
        logger.warning("%s keeps SGLang's Python detokenizer: %s", RULES.cls, reason)


def _try(transport: Transport, manager: Any) -> NativeRouter | None:
    router = None
    try:
        if (reason := _why_python(transport, manager)) is None:
            router = router_for(transport, manager)
    except _vocabulary.UnknownTokenizerError as error:
        reason = f"its tokenizer is a {type(manager.tokenizer).__name__}, and {error}"
    except Exception as error:  # of a tokenizer's own code, too: SGLang's loop may never meet it
        reason = f"{type(error).__name__}: {error}"
    _announce(reason)
    return router


def _in_place_of(transport: Transport, stock: Any) -> Any:
    @functools.wraps(stock)
    def loop(manager: Any) -> None:
        if router := _try(transport, manager):
            _loops.run_under_watchdog(router, manager.soft_watchdog)
        else:
            stock(manager)

    return loop


def replace(transport: Transport, patches: Patches) -> None:
    """After `_loops.replace`, whose loop is the next best with several tokenizer workers."""

    def patch(module: ModuleType) -> None:
        for known, name in _LOOPS:
            cls = getattr(module, known.cls, object)
            if stock := vars(cls).get(name):
                patches.set(cls, name, _in_place_of(transport, stock))

    patches.when_imported(_MANAGER, patch)
