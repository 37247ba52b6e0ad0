"""The units for the reasoning parsers and the tool parsers that the stream writer passes over."""

from tokenwire.sglang._attach._digests import Unit
from tokenwire.sglang._http._parsers import TOOL_RULES

# The tags and helpers that a model's two detectors share, from a module of their own.
_KIMI_K3_FORMAT = (
    *("THINK_OPEN", "THINK_CLOSE", "RESPONSE_OPEN", "RESPONSE_CLOSE"),
    *("TOOLS_OPEN", "TOOLS_CLOSE", "MESSAGE_CLOSE"),
    *("partial_suffix_len", "strip_partial_marker_suffix"),
)
_MUSE_FORMAT = (
    *("START", "MESSAGE", "EOM", "EOT", "MAX_CHANNEL_MARKER"),
    *("could_start_header", "partial_marker_len"),
    *("FUNCTION_CALLS_OPEN", "INVOKE_OPEN", "MAX_MARKER"),
)

# Each parser class has a table of its detectors, through which its unit reaches them.
REASONING_PARSERS = Unit(
    "reasoning_parsers",
    ("parser.reasoning_parser",),
    scenarios="_parsers",
    roots=("ReasoningParser.parse_stream_chunk", "ReasoningParser.parse_stream_end"),
    imported=(*_KIMI_K3_FORMAT, *_MUSE_FORMAT, "resolve_hunyuan_tokens"),
    without=(
        "CohereCommand4Detector",
        "ErgoReasoningDetector",
        "GptOssDetector",
        "InklingDetector",
    ),
)
TOOL_PARSERS = Unit(
    "tool_parsers",
    ("function_call.function_call_parser",),
    scenarios="_parsers",
    roots=("FunctionCallParser.parse_stream_segments",),
    imported=(*TOOL_RULES, *_KIMI_K3_FORMAT, *_MUSE_FORMAT, "BaseFormatDetector"),
)

PARSERS = (REASONING_PARSERS, TOOL_PARSERS)
