"""Which of SGLang's reasoning parsers and tool parsers the stream writer may pass over, and when.

A parser looks for tags in the model's text. Most of the time it holds nothing back, and returns any
text unchanged that lacks a few characters, its *triggers*. Such text need not go through it token
by token: it can be given all of it at once, later. `_attach/_scenarios/_parsers.py` fuzzes that.

Each of SGLang's two parser classes wraps a *detector*, whose class depends on the model. The tables
here have a rule for each class of detector that may be passed over.
"""

import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tokenwire.sglang._known_code import CheckCode, UnknownCodeError

logger = logging.getLogger("tokenwire")


class Rule(NamedTuple):
    triggers: str
    busy: tuple[str, ...] = ("_buffer",)
    """The detector's attributes that are true while it holds text back, or is in a tool call."""
    more: Callable[[Any], str | None] | None = None
    """Gives further triggers that depend on the detector's state, or None if it is busy."""


def _unstreamed_reasoning(detector: Any) -> str | None:
    """Without `stream_reasoning`, all the reasoning comes out when its closing tag is complete.

    That event says nothing of the next one, so the tag's last character is a trigger.
    """
    if detector.stream_reasoning:
        return ""
    return None if detector._in_reasoning else detector.think_end_token[-1]


def _outside_a_message(detector: Any) -> str | None:
    return "" if detector._in_body else None


def _outside_the_answer(detector: Any) -> str | None:
    return "" if detector._in_body and detector._recipient in (None, "user") else None


def _separator_after_a_call(detector: Any) -> str:
    """After one call, text that starts with the separator is taken for the next call."""
    return detector.tool_call_separator[0] if detector.current_tool_id > 0 else ""


def _silent_after_a_call(detector: Any) -> str | None:
    return None if detector.current_tool_id > 0 else ""


def _unsent_text(detector: Any) -> str | None:
    """This detector keeps all the text in its buffer, with the length of what it has sent."""
    is_at_rest = detector._tool_pos is None and detector._sent_normal_idx == len(detector._buffer)
    return "" if is_at_rest else None


def _busy_scanner(detector: Any) -> str | None:
    return None if detector._scanner._held or detector._scanner._parts is not None else ""


def _busy_state(detector: Any) -> str | None:
    return "" if detector._state.name == "OUTSIDE" else None


def _reasoning(triggers: str, *busy: str) -> Rule:
    return Rule(triggers, ("_buffer", *busy), _unstreamed_reasoning)


def _tools(triggers: str, *busy: str, more: Callable[[Any], str | None] | None = None) -> Rule:
    return Rule(triggers, ("_buffer", *busy), more)


REASONING_RULES = {
    "Apertus2509Detector": _reasoning("<", "_in_inner_tool"),
    "DeepSeekR1Detector": _reasoning("<"),
    "DeepSeekV4Detector": _reasoning("<"),
    "Ernie5_5ReasoningDetector": _reasoning("<"),
    "Gemma4Detector": _reasoning("<"),
    "GigaChat4Detector": _reasoning("<", "_terminal_buffer"),
    "Glm45Detector": _reasoning("<"),
    "GraniteThinkingDetector": _reasoning("<"),
    "HunyuanDetector": _reasoning("<"),
    "IQuestQ1ReasoningDetector": _reasoning("<"),
    "K2V3Detector": _reasoning("<"),
    "KimiDetector": _reasoning("◁"),
    "KimiK2Detector": _reasoning("<"),
    "KimiK3Detector": _reasoning("<"),
    "Ling3Detector": _reasoning("<"),
    "MiniMaxAppendThinkDetector": Rule(""),
    "MiniMaxM3Detector": _reasoning("<", "_lead_buffer"),
    "MistralDetector": _reasoning("[", "_in_tool_header", "_payload_depth"),
    "MuseGlimmerDetector": Rule("<", ("_buffer", "_pending_reasoning"), _outside_a_message),
    "Nemotron3Detector": _reasoning("<"),
    "Qwen3Detector": _reasoning("<"),
    "Qwen4ReasoningDetector": _reasoning("<"),
    "Step5Detector": _reasoning("<"),
    "Xing4_0Detector": _reasoning("<"),
    "_DeepSeekV3Detector": _reasoning("<"),
    "_FlintDetector": _reasoning("<"),
    "_MimoDetector": _reasoning("<"),
    "_PoolsideV1Detector": _reasoning("<"),
}

# Every tag of DeepSeek's has this character, and its detectors hold back no part of a tag.
_WIDE_BAR = "\N{FULLWIDTH VERTICAL LINE}"

TOOL_RULES = {
    "Apertus2509Detector": _tools("<", "_in_tools_block"),
    "CohereCommand4Detector": _tools("<"),
    "DeepSeekV31Detector": _tools(_WIDE_BAR),
    "DeepSeekV3Detector": _tools(_WIDE_BAR + "`"),  # it drops the fences of code blocks
    "DotsToolDetector": _tools("<"),
    "Ernie5_5Detector": _tools("<", "_buf", "_in_tool_call"),
    "Gemma4Detector": _tools("<", "is_inside_tool_call"),
    "GigaChat35Detector": _tools("<", "_tool_region_started"),
    "GigaChat4Detector": _tools("<", "_tool_region_started"),
    "Glm47MoeDetector": _tools("<"),
    "Glm4MoeDetector": _tools("<"),
    "GraniteToolCallDetector": _tools("<", "_in_call"),
    "HermesDetector": _tools("<", "_normal_text_buffer"),
    "HunyuanDetector": _tools("<", "_in_tool_calls"),
    "IQuestQ1Detector": _tools("<", "_inside_call"),
    "InternlmDetector": _tools("<", more=_silent_after_a_call),
    "K2V3Detector": _tools("<", "_at_stream_start", "_inside_tool_group"),
    "KimiK2Detector": _tools("<", "_current_stream_function_name"),
    "KimiK3Detector": Rule("<", (), _unsent_text),
    "Lfm2Detector": _tools("<"),
    # It takes a leading brace for a call, and makes double quotes of single ones beside a colon.
    "Llama32Detector": _tools("<{'", more=_separator_after_a_call),
    "MiMoDetector": _tools("<", more=_silent_after_a_call),
    "MiniCPM5Detector": _tools("<"),
    "MinimaxM2Detector": _tools("<", "_buf", "_in_tool_call"),
    "MistralDetector": _tools("[", "_array_close_pending"),
    "MuseGlimmerDetector": _tools("<", more=_outside_the_answer),
    "PoolsideV1Detector": _tools("<", more=_busy_state),
    "PythonicDetector": _tools("<["),
    "Qwen25Detector": _tools("<", "_normal_text_buffer", more=_separator_after_a_call),
    "Qwen3CoderDetector": _tools("<", "is_inside_tool_call"),
    "Qwen4Detector": _tools("<", "_after_block", more=_busy_scanner),
    "Spark25Detector": _tools("<"),
    "Step3Detector": _tools("<", "_in_tool_block"),
    "TrinityDetector": _tools("<", "_normal_text_buffer", more=_separator_after_a_call),
    "Xing4_0Detector": _tools("<"),
    "ZyphraXmlDetector": _tools("<"),
}

# By a parser's module and class: the unit that has its code, and the rules for its detectors.
_KINDS = {
    ("sglang.srt.parser.reasoning_parser", "ReasoningParser"): (
        "reasoning_parsers",
        REASONING_RULES,
    ),
    ("sglang.srt.function_call.function_call_parser", "FunctionCallParser"): (
        "tool_parsers",
        TOOL_RULES,
    ),
}


class Parsers:
    def __init__(self, check_code: CheckCode) -> None:
        self._check_code = check_code
        self._rules: dict[tuple[type, type], Rule | None] = {}

    def triggers_of(self, parser: Any) -> str | None:
        """The characters that `parser` must see, or None if it must see all text.

        The answer holds if the parser has just returned a delta unchanged that had none of them.
        """
        detector = getattr(parser, "detector", None)
        classes = type(parser), type(detector)
        if classes not in self._rules:
            self._rules[classes] = self._rule_for(*classes)
        if (rule := self._rules[classes]) is None:
            return None
        triggers, busy, more = rule
        for name in busy:
            if getattr(detector, name):
                return None
        further = more(detector) if more else ""
        return None if further is None else triggers + further

    def _rule_for(self, parser: type, detector: type) -> Rule | None:
        """The classes must be SGLang's own, and not others of the same names."""
        if (kind := _KINDS.get((parser.__module__, parser.__qualname__))) is None:
            return None
        unit, rules = kind
        names = vars(sys.modules[parser.__module__])
        is_stock = all(names.get(cls.__name__) is cls for cls in (parser, detector))
        if not is_stock or detector.__name__ not in rules:
            return None
        try:
            self._check_code(unit)
        except UnknownCodeError as error:
            logger.warning("streams that pass %s stay in Python: %s", detector.__name__, error)
            return None
        return rules[detector.__name__]
