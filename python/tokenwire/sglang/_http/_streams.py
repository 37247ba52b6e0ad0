"""The stream writer inside SGLang's tokenizer manager. docs/streams.md describes it.

Python writes the first events of a streamed answer and the last, and C writes those between. This
module decides which requests may be streamed so, and shows C each batch before SGLang sees it.
"""

import asyncio
import contextlib
import functools
import importlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

from tokenwire import _stats
from tokenwire._core import StreamWriter, TakenStream, TokenIntervals
from tokenwire.sglang._http import _connections, _parsers
from tokenwire.sglang._http._stream import Item, Shape, Stream
from tokenwire.sglang._http._stream_routes import ROUTES
from tokenwire.sglang._known_code import CheckCode, UnknownCodeError

logger = logging.getLogger("tokenwire")

_IS_BATCH = "tokenwire.is_batch"  # a key in the ASGI scope of a request for several answers
_ROWS_IN_A_TURN = 256  # after which the event loop gets one, if SGLang's own code gave it none

# The fields of a BatchStrOutput that C reads, in the order of stream_writer.c.
_STEADY_FIELDS = (
    "rids",
    "output_strs",
    "completion_tokens",
    "reasoning_tokens",
    "output_ids_offsets",
    "output_ids_flat",
    "dp_ranks",
)
# SGLang reads these only for a request's last row, or for a request that asks for logprobs. A row
# with a value in any other field, known or not, is left to SGLang.
_UNREAD_FIELDS = (
    "http_worker_ipcs",
    "spec_verify_ct",
    "spec_num_correct_drafts",
    "spec_num_block_accept_tokens",
    "spec_num_cap_tokens",
    "spec_correct_drafts_histogram",
    "spec_cap_lens_histogram",
    *(
        f"{side}_{kind}_logprobs_{column}"
        for side in ("input", "output")
        for kind in ("token", "top", "token_ids")
        for column in ("val", "idx")
    ),
    "input_top_logprobs_val_flat",
    "input_top_logprobs_idx_flat",
    "input_top_logprobs_flat_null_prefix",
    "input_top_logprobs_weights",
)
_PARSER_UNITS = {"reasoning_parser": "reasoning_parsers", "tool_call_parser": "tool_parsers"}
# A request with one of these options gets something more in each of its items.
_OPTIONS_FOR_PYTHON = ("return_logprob", "return_sampling_mask", "return_hidden_states")


class Streams:
    """The streams of one tokenizer manager."""

    def __init__(self, manager: Any, check_code: CheckCode) -> None:
        io_struct = importlib.import_module("sglang.srt.managers.io_struct")
        module = importlib.import_module("sglang.srt.managers.tokenizer_manager")
        self._manager, self._check_code = manager, check_code
        self._batch_class = io_struct.BatchStrOutput
        self.is_incremental: bool = manager.incremental_streaming_output
        self.taken: dict[str, TakenStream] = {}
        self.shapes: dict[Shape, bool] = {}
        self._intervals: dict[Any, TokenIntervals] = {}
        self._parsers = _parsers.Parsers(check_code)
        self._has_checked = self._is_usable = False
        self._chat: Any = None
        self._write_chat_step: Any = None
        self._rows = 0

        known = (*_STEADY_FIELDS, *_UNREAD_FIELDS)
        others = (name for name in self._batch_class.__struct_fields__ if name not in known)
        # SGLang passes over the row of a health check that has already been answered.
        skipped_id = f"{module.HEALTH_CHECK_RID_PREFIX}-written-by-tokenwire"
        self._writer = StreamWriter(self.taken, (*_STEADY_FIELDS, *others), skipped_id)

    async def handle_batch(self, stock: Any, batch: Any) -> None:
        manager = self._manager
        if type(batch) is self._batch_class:
            version = manager.config_value("weight_version")
            taken = self._writer.take(batch, manager.rid_to_state, version)
            self._rows += taken
            if taken == len(batch.rids) and self._rows < _ROWS_IN_A_TURN:
                return
        await stock(manager, batch)
        if self._rows >= _ROWS_IN_A_TURN:
            self._rows = 0
            await asyncio.sleep(0)

    def stream_for(self, obj: Any, state: Any, request: Any) -> Stream | None:
        """None for a request that stays in Python."""
        route = ROUTES.get(request.scope["route"].path) if "route" in request.scope else None
        if route is None or _IS_BATCH in request.scope:
            return None
        if any(getattr(obj, option) for option in _OPTIONS_FOR_PYTHON):
            return None
        cycle = _connections.cycle_of(request)
        if not self._may_write(cycle, request.app):
            return None
        request.is_disconnected = functools.partial(_connections.is_disconnected, cycle)
        return Stream(self, route, cycle, state)

    def _may_write(self, cycle: Any, app: Any) -> bool:
        """The application is complete only once it serves, so the first stream checks it.

        A middleware can hide every request's cycle, and is then named all the same.
        """
        if not self._has_checked and (cycle or _connections.unknown_middleware(None, app)):
            reason = self._why_python(cycle, app)
            self._has_checked, self._is_usable = True, reason is None
            _stats.report("streams", reason)
            if reason:
                logger.warning("streams stay in Python: %s", reason)
            else:
                self._chat = app.state.openai_serving_chat
                self._write_chat_step = self._chat._generate_stream_content
        return self._is_usable and cycle is not None

    def _why_python(self, cycle: Any, app: Any) -> str | None:
        manager = self._manager
        if manager.canary_info_hook is not None:
            return "--kv-canary is on, and must see every row"
        if manager.enable_metrics and manager.metrics_collector._histogram_cls is not None:
            return "the metrics go to a histogram class of their own"
        if middleware := _connections.unknown_middleware(cycle, app):
            return f"the middleware {middleware} may need to see every event"
        names = ("openai_serving_chat", "openai_serving_completion", "anthropic_serving")
        servings = (getattr(app.state, name) for name in names)
        try:
            self._check_code("streams", type(manager), *map(type, servings))
        except UnknownCodeError as error:
            return str(error)
        return None

    def metrics_of(self, state: Any, tokens: int) -> tuple[TokenIntervals, float, int] | None:
        """The series that SGLang's `collect_metrics` adds to, and the time and the count from which
        the next interval runs. `tokens` is the count of the request's last row."""
        manager, obj = self._manager, state.obj
        if not (manager.enable_metrics and obj.log_metrics and state.ttft_observed):
            return None
        labels = manager.metrics_collector.labels | (obj.custom_labels or {})
        if manager.enable_priority_scheduling and obj.priority is not None:
            labels["priority"] = str(obj.priority)
        series = manager.metrics_collector.histogram_inter_token_latency.labels(**labels)
        if series not in self._intervals:
            adders = tuple(bucket.inc for bucket in series._buckets)
            self._intervals[series] = TokenIntervals(
                tuple(series._upper_bounds), series._sum.inc, adders
            )
        # SGLang may pause between a row's item and its metrics, and then has yet to count the row.
        is_counted = state.last_completion_tokens == tokens
        since = state.time_stats.last_time if is_counted else time.perf_counter()
        return self._intervals[series], since, tokens

    def show_parsers(self, stream: Stream, rid: str) -> None:
        """Gives a chat its `triggers` when the route writes its next step, which it is about to do.

        The arguments of the route's `_generate_stream_content` are our only way to its parsers.
        We stand in for that method during one call, so that no other event pays for it.
        """

        def write_step(*args: Any, **arguments: Any) -> Any:
            self._chat._generate_stream_content = self._write_chat_step
            # A subclass may pass the arguments by position.
            if not args and arguments["content"]["meta_info"]["id"] == rid:
                stream.triggers = functools.partial(self._triggers_of, arguments)
            return self._write_chat_step(*args, **arguments)

        self._chat._generate_stream_content = write_step

    def _triggers_of(self, arguments: dict[str, Any]) -> str | None:
        """For a chat whose last step was given these arguments of `_generate_stream_content`."""
        splitters = arguments["inline_think_splitters"] or {}
        is_plain = type(arguments["wire"]).__name__ == "OpenAIChatWire" and not splitters.get(0)
        if not is_plain or self._chat._encoding_output() is not None:
            return None
        parsers = (*arguments["reasoning_parser_dict"].values(), *arguments["parser_dict"].values())
        triggers = ""
        for parser in parsers:
            if (own := self._parsers.triggers_of(parser)) is None:
                return None
            triggers += own
        return triggers


# What the manifest attaches. Each function is given the method that it stands in for.


def construct(check_code: CheckCode, stock: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
    stock(manager, *args, **kwargs)
    manager._tokenwire_streams = Streams(manager, check_code)
    # A parser's digest takes a second, for which the first chat would hold up the event loop.
    for option, unit in _PARSER_UNITS.items():
        if getattr(manager.server_args, option, None):
            with contextlib.suppress(UnknownCodeError):
                check_code(unit)


def handle_batch_output(stock: Any, manager: Any, batch: Any) -> Any:
    return manager._tokenwire_streams.handle_batch(stock, batch)


def stream_one_response(
    stock: Any, manager: Any, obj: Any, state: Any, request: Any = None
) -> AsyncIterator[Item]:
    items: AsyncIterator[Item] = stock(manager, obj, state, request)
    is_streamed = getattr(obj, "stream", False) and hasattr(request, "scope")
    stream = manager._tokenwire_streams.stream_for(obj, state, request) if is_streamed else None
    return stream.relay(items) if stream else items


def handle_batch_request(stock: Any, manager: Any, obj: Any, request: Any, *args: Any) -> Any:
    """Several prompts or choices share one response, whose items pass through tasks on the way."""
    if hasattr(request, "scope"):
        request.scope[_IS_BATCH] = True
    return stock(manager, obj, request, *args)
