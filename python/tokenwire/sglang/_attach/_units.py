"""The units of SGLang's code that tokenwire stands in for. releases.json has their digests."""

from tokenwire.sglang._attach._digests import Unit
from tokenwire.sglang._attach._parser_units import PARSERS

_WORKERS = ("managers.multi_tokenizer_mixin",)
_ROW_HELPERS = ("row_output_ids", "flatten_output_ids")


def _methods(cls: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{cls}.{name}" for name in names)


SOCKETS = Unit(
    "sockets",
    ("managers.io_struct",),
    scenarios="_sockets",
    roots=(
        *("sock_send", "sock_recv", "async_sock_send", "async_sock_recv"),
        *("msgpack_encode", "msgpack_decode", "wrap_as_pickle", "unwrap_from_pickle"),
        *("wrap_object_fields_as_pickle", "unwrap_object_fields_from_pickle"),
    ),
    without=("_msgpack_encoder", "_msgpack_decoder"),  # the codec reads the live classes
)
FEATURES = Unit(
    "features",
    ("managers.mm_utils",),
    scenarios="_features",
    roots=("wrap_shm_features",),
    # These only move a tensor into a segment, or make a smaller copy of it.
    without=(
        *("_get_is_default_transport", "_wrap_tensor_or_list"),
        *("_wrap_model_specific_data", "_compact_inline_tensors"),
    ),
)
RANKS = Unit(
    "ranks",
    ("utils.common", "utils.process_group", "managers.scheduler_components.request_receiver"),
    scenarios="_ranks",
    roots=("broadcast_pyobj", "point_to_point_pyobj", "_broadcast_via_exchange"),
    without=("is_musa",),
)
ROWS = Unit(
    "rows",
    ("managers.scheduler_components.output_streamer", "managers.req"),
    scenarios="_rows",
    roots=(
        *_methods("SchedulerOutputStreamer", "_stream_output_generation", "_maybe_log_time_stats"),
        *_methods("Req", "finished", "output_ids_through_stop", "check_match_stop_str_prefix"),
        *_methods("Req", "take_detokenize_header_due", "take_request_stats_due"),
        "Req.get_mm_token_counts",
    ),
    # Their other methods serve only rows that are not steady, and run as they are.
    closed=("SchedulerOutputStreamer", "Req"),
    without=("_scheduler_decode_latency",),
)
CONTROLLER = Unit(
    "controller",
    ("managers.data_parallel_controller",),
    scenarios="_controller",
    roots=(
        *_methods("DataParallelController", "event_loop", "init_dispatcher"),
        # The constructor chooses one of these.
        *_methods("DataParallelController", "round_robin_scheduler", "total_tokens_scheduler"),
        *_methods("DataParallelController", "follow_bootstrap_room_scheduler"),
        *_methods("DataParallelController", "total_requests_scheduler"),
        "DPBudget",
    ),
    imported=("is_health_check_generate_req",),
    without=("DataParallelController.__init__",),
)
TOKENIZER_ROUTER = Unit(
    "tokenizer_router",
    _WORKERS,
    scenarios="_workers",
    roots=(
        *_methods("MultiTokenizerRouter", "router_worker_obj", "handle_loop"),
        *("SocketMapping", "PendingAbortTable", "PushedToRanks"),
    ),
    imported=(*_ROW_HELPERS, "tokenized_requests", "PendingAbortTable", "PushedToRanks"),
    without=("MultiTokenizerRouter.__init__",),
)
DETOKENIZER_ROUTER = Unit(
    "detokenizer_router",
    _WORKERS,
    scenarios="_workers",
    roots=("MultiDetokenizerRouter.event_loop", "SocketMapping"),
    imported=_ROW_HELPERS,
    without=("MultiDetokenizerRouter.__init__",),
)
OUTPUT_SPLIT = Unit(
    "output_split",
    _WORKERS,
    scenarios="_workers",
    roots=("MultiHttpWorkerDetokenizerMixin.multi_http_worker_event_loop",),
    imported=_ROW_HELPERS,
)
DETOKENIZER = Unit(
    "detokenizer",
    ("managers.detokenizer_manager",),
    scenarios="_detokenizer",
    roots=(
        *_methods("DetokenizerManager", "event_loop", "init_request_dispatcher"),
        *("DetokenizeStateTable", "LimitedCapacityDict"),
    ),
    imported=(
        *("DetokenizeStateTable", "DetokenizeState", "find_printable_text"),
        *("maybe_perturb_batch_token_id_out", "row_output_ids"),
    ),
    without=_methods(
        "DetokenizerManager", "__init__", "handle_freeze_gc_req", "handle_configure_logging_req"
    ),
)

STREAMS = Unit(
    "streams",
    (
        "managers.tokenizer_manager",
        "entrypoints.http_server",
        "entrypoints.openai.serving_chat",
        "entrypoints.openai.serving_completions",
        "entrypoints.openai.chat_encoding_adapters",
        "entrypoints.anthropic.serving",
    ),
    scenarios="_streams",
    roots=(
        *_methods("TokenizerManager", "_handle_batch_output", "_stream_one_response"),
        *_methods("TokenizerManager", "_handle_abort_req", "collect_metrics"),
        *("ReqState", "serve_generate_request", "OpenAIChatWire"),
        *_methods("OpenAIServingChat", "_generate_chat_stream", "_generate_stream_content"),
        *_methods("OpenAIServingChat", "_process_reasoning_stream", "_process_tool_call_stream"),
        *_methods("OpenAIServingChat", "_answer_started", "_continuous_usage_cached_details"),
        "OpenAIServingCompletion._generate_completion_stream",
        "AnthropicServing._generate_anthropic_stream",
    ),
    # These classes do much else, which no steady row passes through.
    closed=("TokenizerManager", "OpenAIServingChat", "OpenAIServingCompletion", "AnthropicServing"),
    without=("_global_state", "_create_error_response"),
)

UNITS = {
    unit.name: unit
    for unit in (
        SOCKETS,
        FEATURES,
        RANKS,
        ROWS,
        CONTROLLER,
        TOKENIZER_ROUTER,
        DETOKENIZER_ROUTER,
        OUTPUT_SPLIT,
        DETOKENIZER,
        STREAMS,
        *PARSERS,
    )
}
