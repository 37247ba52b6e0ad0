"""The parts of the manifest: the jobs that tokenwire takes over, and what does each otherwise."""

import functools
import importlib

from tokenwire import _pool, _settings
from tokenwire._adapters import _objects
from tokenwire._transport._links import why_no_link
from tokenwire.sglang._attach._entries import EVERY_MODE, ON, Part
from tokenwire.sglang._messages import _time_stats


def _unless(is_on: bool, setting: str) -> str | None:
    if is_on:
        return None
    return "TOKENWIRE_RECORD is set" if _settings.record_folder() else f"{setting} is 0"


@functools.cache
def _why_slow_time_stats() -> str | None:
    module = importlib.import_module("sglang.srt.observability.req_time_stats")
    classes = module.APIServerReqTimeStats, module.SchedulerReqTimeStats
    slow = [cls for cls in classes if not _time_stats.fast_adapter(cls, _objects.adapter_for(cls))]
    return f"this release has changed {slow[0].__name__}" if slow else None


MODE = Part("mode", None, (*ON, "off"))
MESSAGES = Part("messages", None, ON)
FAILURES = Part("failures", None, ON)
KEYS = Part("keys", None, EVERY_MODE, lambda: None if _settings.key_folder() else "it is off")
RECORDING = Part(
    "recording", None, EVERY_MODE, lambda: None if _settings.record_folder() else "it is off"
)

LINK = Part(
    "link",
    "ZeroMQ carries the frames",
    ruled_out=lambda: _unless(_settings.server_uses_link(), "TOKENWIRE_LINK") or why_no_link(),
)
POOL = Part("pool", "SGLang's own segments carry images", ruled_out=_pool.why_no_pool, needs=LINK)
RANKS = Part("ranks", "requests reach the other ranks as pickles")
ROWS = Part(
    "rows",
    "SGLang's Python builds every row of a batch",
    ruled_out=lambda: None if _settings.native_rows() else "TOKENWIRE_ROWS is 0",
    since="1.0.1",
)
ROUTERS = Part(
    "routers",
    "SGLang's Python routers run",
    ruled_out=lambda: _unless(_settings.native_routers(), "TOKENWIRE_ROUTERS"),
)
DETOKENIZER = Part(
    "detokenizer",
    "SGLang's Python detokenizer runs",
    ruled_out=lambda: _unless(_settings.native_detokenizer(), "TOKENWIRE_DETOKENIZER"),
)
STREAMS = Part(
    "streams",
    "SGLang's Python writes every event",
    ruled_out=lambda: None if _settings.native_streams() else "TOKENWIRE_STREAMS is 0",
    since="1.0.1",
)

PARSERS = Part(
    "parsers", "streams that pass a parser stay in Python", needs=STREAMS, since=STREAMS.since
)
ADMISSION = Part("admission", "a request takes longer to admit")
TIME_STATS = Part("statistics", "their own, slower methods run", ON, _why_slow_time_stats)
WRAPPERS = Part("wrappers", "SGLang's own, slower methods run")
EMBEDDINGS = Part("embeddings", "an encoder's embeddings travel as pickles", ON)
ROUTE_ERRORS = Part("route_errors", "these routes may hide the cause of a failure", ON)
LOG_LINE = Part("log_line", "each process logs what the checks alone can tell", EVERY_MODE)

# The log line always names these. It names any other part only if that is not native.
MAIN = (LINK, POOL, RANKS, ROWS, ROUTERS, DETOKENIZER, STREAMS)
MINOR = (PARSERS, ADMISSION, TIME_STATS, WRAPPERS, EMBEDDINGS, ROUTE_ERRORS, LOG_LINE)
