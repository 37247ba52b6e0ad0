"""The manifest: every place where tokenwire changes SGLang, or a library under it.

Start-up, the log line, `tokenwire doctor` and the table in docs/manifest.md all come from this
list. Changes to one target are made in the order in which they stand here.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tokenwire.sglang._attach import _changes, _units
from tokenwire.sglang._attach import _parts as parts
from tokenwire.sglang._attach._changes import Constructor
from tokenwire.sglang._attach._checks import Check, Has, OnlyWraps, Takes, Uses
from tokenwire.sglang._attach._entries import NATIVE, Entry, around, body, value
from tokenwire.sglang._attach._launch import launch_subprocesses
from tokenwire.sglang._attach._parser_units import REASONING_PARSERS, TOOL_PARSERS
from tokenwire.sglang._detokenizer import _loop
from tokenwire.sglang._detokenizer._notices import join_detokenizer
from tokenwire.sglang._http import _control_calls, _routes, _streams
from tokenwire.sglang._http._notices import join_tokenizer_manager
from tokenwire.sglang._messages import _curve, _features, _io_struct, _recording
from tokenwire.sglang._routers import _notices as router_notices
from tokenwire.sglang._routers._loops import Loops
from tokenwire.sglang._scheduler import _notices as scheduler_notices
from tokenwire.sglang._scheduler._ranks import Ranks
from tokenwire.sglang._scheduler._rows import Rows

_IO = ".managers.io_struct"
_WORKERS = ".managers.multi_tokenizer_mixin"
_TOKENIZER = ".managers.tokenizer_manager:TokenizerManager"
_CONTROLLER = ".managers.data_parallel_controller:DataParallelController"
_DETOKENIZER = ".managers.detokenizer_manager:DetokenizerManager"
_SPLIT_LOOP = f"{_WORKERS}:MultiHttpWorkerDetokenizerMixin.multi_http_worker_event_loop"
_SOCKET_FUNCTIONS = {
    "sock_send": Takes("socket", "obj", "flags"),
    "sock_recv": Takes("socket", "flags"),
    "async_sock_send": Takes("socket", "obj", "flags"),
    "async_sock_recv": Takes("socket", "flags"),
}


def _messages() -> Iterator[Entry]:
    def replaced(
        name: str, purpose: str, model: Callable[..., Any] | None = None, **more: Any
    ) -> Entry:
        change = body(model or getattr(_io_struct, name))
        return Entry(parts.MESSAGES, f"{_IO}:{name}", purpose, change, unit=_units.SOCKETS, **more)

    yield Entry(parts.MODE, f"{_IO}:_USE_PICKLE_IPC", "is set to false", _changes.turn_pickle_off)
    yield Entry(parts.MESSAGES, f"{_IO}:_all_types", "lists the messages", _changes.share_transport)
    for name in ("BaseReq", "BaseBatchReq", "PickleWrapper", "_msgpack_encoder"):
        yield Entry(parts.MESSAGES, f"{_IO}:{name}", "is read by the codec", None)
    for name, takes in _SOCKET_FUNCTIONS.items():
        yield replaced(name, "uses our codec and the link", checks=(takes,))
    for name in ("msgpack_encode", "msgpack_decode"):
        yield replaced(name, "uses our codec")
    yield replaced("wrap_as_pickle", "wraps nothing", modes=NATIVE)
    yield replaced("unwrap_from_pickle", "reads the pickle as data")
    yield replaced(
        "wrap_object_fields_as_pickle",
        "wraps nothing",
        _io_struct.wrap_as_pickle,
        since="1.0.1",
        modes=NATIVE,
    )
    yield replaced("unwrap_object_fields_from_pickle", "reads the pickles as data", since="1.0.1")

    for request in ("TokenizedGenerateReqInput", "TokenizedEmbeddingReqInput"):
        for method in ("wrap_pickle_fields", "unwrap_pickle_fields"):
            change = body(_io_struct.wrap_pickle_fields)
            target = f"{_IO}:{request}.{method}"
            yield Entry(parts.WRAPPERS, target, "does nothing", change, (OnlyWraps(),))
    for name in ("APIServerReqTimeStats", "SchedulerReqTimeStats"):
        purpose = "is encoded in C, once that has been compared with the class's own methods"
        yield Entry(parts.TIME_STATS, f".observability.req_time_stats:{name}", purpose, None)


def _failures() -> Iterator[Entry]:
    def constructor(cls: str, join: _changes.Join, *attributes: str) -> Entry:
        checks = (Uses("port_args"), Has(*attributes)) if attributes else (Uses("port_args"),)
        purpose = "makes the process pass failure notices on"
        return Entry(parts.FAILURES, f"{cls}.__init__", purpose, Constructor(join), checks)

    yield constructor(
        _TOKENIZER,
        join_tokenizer_manager,
        *("recv_from_detokenizer", "send_to_scheduler", "rid_to_state", "is_pause_cond"),
        *("_result_dispatcher", "_dispatch_to_scheduler", "_handle_batch_output"),
        *("pause_generation", "continue_generation", "model_update_result"),
        *("close_session", "abort_request", "tokenizer_ipc_name"),
    )
    yield constructor(
        ".managers.scheduler:Scheduler",
        scheduler_notices.join_scheduler,
        *("_request_dispatcher", "abort_request", "server_args", "world_group"),
    )
    yield constructor(_CONTROLLER, router_notices.join_controller)
    yield constructor(_DETOKENIZER, join_detokenizer, "recv_from_scheduler", "_request_dispatcher")
    table = ".managers.incremental_detokenize:DetokenizeStateTable"
    wrapped: dict[str, Check] = {
        f"{_DETOKENIZER}._update_detokenize_states": Takes("_", "_"),
        f"{table}.start": Uses("rid", "_states"),
        f"{table}.release": Takes("_", "rid"),
    }
    for target, check in wrapped.items():
        purpose = "is wrapped on its object, to fail a request whose state is evicted"
        yield Entry(parts.FAILURES, target, purpose, None, (check,), since="1.0.1")
    yield constructor(
        f"{_WORKERS}:MultiTokenizerRouter",
        router_notices.join_tokenizer_router,
        *("recv_from_detokenizer", "all_worker_ipcs", "_distribute_result_to_workers"),
    )
    yield constructor(
        f"{_WORKERS}:MultiDetokenizerRouter",
        router_notices.join_detokenizer_router,
        "recv_from_scheduler",
    )
    yield Entry(
        parts.FAILURES,
        f"{_IO}:AbortReq.matches",
        "lets a failure notice abort only the request that it names",
        around(scheduler_notices.matches),
        (Takes("_", "_"),),
        since="1.0.1",
    )
    yield Entry(
        parts.FAILURES,
        ".managers.communicator:FanOutCommunicator.__call__",
        "raises the cause when a control call is lost",
        around(_control_calls.call_communicator),
        (Has("handle_recv", "_result_values"),),
    )
    yield Entry(
        parts.FAILURES,
        f"{_TOKENIZER}.generate_request",
        "keeps the retry of a failed request apart from it",
        around(_routes.generate_request),
        (Takes("_", "obj", "request"),),
    )
    yield Entry(
        parts.FAILURES,
        ".entrypoints.http_server:app",
        "answers our errors with their cause",
        _changes.answer_errors,
        (Uses("FastAPI"),),
    )

    for target, wrapper in {
        "ollama.serving:OllamaServing.handle_chat": _routes.handle_ollama,
        "ollama.serving:OllamaServing.handle_generate": _routes.handle_ollama,
        "anthropic.serving:AnthropicServing._error_response": _routes.anthropic_error_response,
        "openai.serving_responses:OpenAIServingResponses.create_responses": (
            _routes.create_responses
        ),
    }.items():
        purpose = "gives the client the cause of a failure"
        yield Entry(parts.ROUTE_ERRORS, f".entrypoints.{target}", purpose, around(wrapper))
    yield Entry(
        parts.ROUTE_ERRORS,
        ".entrypoints.cohere.serving_embedding:_http_error_response",
        "gives the client the cause of a failure",
        around(_routes.cohere_error_response),
        (Takes("error"),),
        since="1.0.1",
    )


def _shared_memory() -> Iterator[Entry]:
    yield Entry(
        parts.LINK,
        ".utils.network:get_zmq_socket",
        "makes a linked socket for a PUSH or PULL on an ipc:// endpoint",
        around(_io_struct.get_zmq_socket),
        (Takes("context", "socket_type", "endpoint"),),
    )
    purpose = "has its `zmq_poll` wrapped once there is a linked socket, so that it sees those"
    yield Entry(parts.LINK, "zmq.sugar.poll:Poller.poll", purpose, None)
    yield Entry(
        parts.POOL,
        ".managers.mm_utils:wrap_shm_features",
        "leaves an image to the pool, if that will carry it",
        around(_features.wrap_shm_features),
        unit=_units.FEATURES,
    )
    yield Entry(
        parts.POOL,
        ".managers.mm_utils:has_shm_features",
        "notices an image that the pool did not carry",
        around(_features.has_shm_features),
        (Takes("_"),),
    )

    yield Entry(
        parts.EMBEDDINGS,
        ".disaggregation.encoder.server:MMEncoder._send",
        "encodes an embedding with our codec",
        _changes.encode_embeddings,
        (Uses("pickle", "dumps", "copy_without_embedding"),),
        formerly=".disaggregation.encode_server",
        modes=NATIVE,
    )
    yield Entry(
        parts.EMBEDDINGS,
        ".disaggregation.encoder.receiver:safe_pickle_loads",
        "reads the embedding of an encoder in any mode",
        _changes.decode_embeddings,
        (Takes("_"),),
        formerly=".disaggregation.encode_receiver",
    )


def _ranks() -> Iterator[Entry]:
    yield Entry(
        parts.RANKS,
        ".utils.process_group:broadcast_pyobj",
        "sends our frames, by links within a host",
        _changes.broadcast,
        (Takes("data", "rank", "dist_group", "src"),),
        _units.RANKS,
        formerly=".utils.common",
    )
    yield Entry(
        parts.RANKS,
        ".utils.process_group:point_to_point_pyobj",
        "sends our frames to the next pipeline stage",
        _changes.relay,
        (Takes("data"),),
        _units.RANKS,
        formerly=".utils.common",
    )
    yield Entry(
        parts.RANKS,
        ".managers.scheduler_components.request_receiver:_broadcast_via_exchange",
        "sends our frames, by links within a host",
        around(Ranks.broadcast_via_exchange, "ranks"),
        unit=_units.RANKS,
        since="1.0.1",
    )
    yield Entry(
        parts.RANKS,
        ".mem_cache.hybrid_cache.hybrid_cache_controller:broadcast_pyobj",
        "keeps pickle, since the cache's objects are no messages",
        _changes.keep_pickle,
        since="0.5.21",
    )


def _rows() -> Iterator[Entry]:
    module = ".managers.scheduler_components.output_streamer"
    yield Entry(
        parts.ROWS,
        f"{module}:SchedulerOutputStreamer.__post_init__",
        "sets C up for the batches of this scheduler",
        value(Rows.post_init, "rows"),
        (Has("output_sink"),),
    )
    yield Entry(
        parts.ROWS,
        f"{module}:SchedulerOutputStreamer._stream_output_generation",
        "gets each run of ordinary requests as one",
        value(Rows.stream_output_generation, "rows"),
        (Takes("_", "reqs", "return_logprob", "skip_req", "is_idle_batch"),),
        _units.ROWS,
    )
    yield Entry(
        parts.ROWS,
        f"{module}:_GenerationStreamAccumulator.accept",
        "has C write the steady rows of a run",
        value(Rows.accept, "rows"),
        unit=_units.ROWS,
    )


def _loops() -> Iterator[Entry]:
    tokenizers = f"{_WORKERS}:MultiTokenizerRouter"
    for target, loop, unit in (
        (f"{_CONTROLLER}.event_loop", Loops.controller, _units.CONTROLLER),
        (f"{tokenizers}.router_worker_obj", Loops.requests, _units.TOKENIZER_ROUTER),
        (f"{tokenizers}.handle_loop", Loops.outputs, _units.TOKENIZER_ROUTER),
        (
            f"{_WORKERS}:MultiDetokenizerRouter.event_loop",
            Loops.detokenizers,
            _units.DETOKENIZER_ROUTER,
        ),
        (_SPLIT_LOOP, Loops.split, _units.OUTPUT_SPLIT),
    ):
        yield Entry(parts.ROUTERS, target, "runs a router in C", around(loop, "loops"), unit=unit)

    # With several tokenizer workers it falls back to the routers' loop, and so must come after it.
    change = around(_loop.event_loop, "transport", "check_code")
    purpose = "runs the detokenizer in C"
    yield Entry(
        parts.DETOKENIZER, f"{_DETOKENIZER}.event_loop", purpose, change, unit=_units.DETOKENIZER
    )
    yield Entry(parts.DETOKENIZER, _SPLIT_LOOP, purpose, change)


def _stream_writer() -> Iterator[Entry]:
    for target, change, checks, purpose in (
        (
            f"{_TOKENIZER}.__init__",
            around(_streams.construct, "check_code"),
            (Has("incremental_streaming_output", "canary_info_hook", "config_value"),),
            "makes the stream writer",
        ),
        (
            f"{_TOKENIZER}._handle_batch_request",
            around(_streams.handle_batch_request),
            (Takes("_", "obj", "request"),),
            "keeps a request for several answers in Python",
        ),
    ):
        yield Entry(parts.STREAMS, target, purpose, change, checks)
    for target, wrapper, purpose in (
        (f"{_TOKENIZER}._handle_batch_output", _streams.handle_batch_output, "lets C go first"),
        (f"{_TOKENIZER}._stream_one_response", _streams.stream_one_response, "hands over to C"),
    ):
        yield Entry(parts.STREAMS, target, purpose, around(wrapper), unit=_units.STREAMS)
    yield Entry(
        parts.STREAMS,
        ".entrypoints.openai.serving_chat:OpenAIServingChat._generate_stream_content",
        "is watched for one call of each chat, which shows us its parsers",
        None,
        unit=_units.STREAMS,
    )
    yield Entry(
        parts.STREAMS,
        "uvicorn.protocols.http.h11_impl:RequestResponseCycle.send",
        "writes to a tap while we learn an event, and so do the other parsers' cycles",
        None,
        (Uses("transport", "write"),),
    )
    for target, unit in (
        (".parser.reasoning_parser:ReasoningParser.parse_stream_chunk", REASONING_PARSERS),
        (
            ".function_call.function_call_parser:FunctionCallParser.parse_stream_segments",
            TOOL_PARSERS,
        ),
    ):
        yield Entry(parts.PARSERS, target, "is passed over for plain text", None, unit=unit)


def _admission() -> Iterator[Entry]:
    yield Entry(
        parts.ADMISSION,
        ".entrypoints.http_server:app",
        "tries the busiest routes first, and collects garbage less often",
        _changes.prepare_admission,
        (Uses("FastAPI"),),
    )


def _in_every_mode() -> Iterator[Entry]:
    yield Entry(
        parts.LOG_LINE,
        ".entrypoints.engine:Engine._launch_subprocesses",
        "logs which parts are native, once the processes have started",
        around(launch_subprocesses, "forecast"),
        (Takes("_", "server_args"),),
    )
    for name in ("bind", "connect"):
        purpose = "puts the keys on SGLang's TCP sockets"
        change = value(getattr(_curve, name))
        yield Entry(
            parts.KEYS, f"zmq.sugar.socket:Socket.{name}", purpose, change, (Takes("_", "addr"),)
        )
    yield Entry(
        parts.KEYS,
        ".utils.network:ThreadAuthenticator",
        "checks SGLang's list of addresses beside our keys",
        value(_curve.authenticator),
        since="0.5.23",
    )
    # These come last, so that they record whatever the functions have become.
    for name in _SOCKET_FUNCTIONS:
        wrapper = _recording.record_async if name.startswith("async") else _recording.record
        change = around(wrapper, "recording")
        yield Entry(
            parts.RECORDING, f"{_IO}:{name}", "records each frame", change, (Takes("socket"),)
        )


MANIFEST = (
    *_messages(),
    *_failures(),
    *_shared_memory(),
    *_ranks(),
    *_rows(),
    *_loops(),
    *_stream_writer(),
    *_admission(),
    *_in_every_mode(),
)
PARTS = tuple(dict.fromkeys(entry.part for entry in MANIFEST))
