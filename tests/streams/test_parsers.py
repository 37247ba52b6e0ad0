"""The parsers that the stream writer passes over, held against SGLang's own."""

import functools
import re
from pathlib import Path

import pytest

from tests.release import RELEASE

if RELEASE < (1, 0):
    pytest.skip("only 1.0's streams are written in C", allow_module_level=True)

from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.function_call.json_array_parser import JsonArrayParser
from sglang.srt.function_call.qwen25_detector import Qwen25Detector
from sglang.srt.parser.reasoning_parser import (
    BaseReasoningFormatDetector,
    Qwen3Detector,
    ReasoningParser,
)

from tokenwire.sglang._attach import _survey
from tokenwire.sglang._attach._parser_units import PARSERS
from tokenwire.sglang._attach._scenarios._compare import DifferenceError
from tokenwire.sglang._attach._scenarios._parsers import TOOLS, events_of, tool_parsers
from tokenwire.sglang._attach._verify import scenario_of
from tokenwire.sglang._http._parsers import REASONING_RULES, TOOL_RULES, Parsers, Rule
from tokenwire.sglang._known_code import UnknownCodeError

OPTIONS = {
    "--reasoning-parser": (ReasoningParser.DetectorMap, REASONING_RULES),
    "--tool-call-parser": (FunctionCallParser.ToolCallParserEnum, TOOL_RULES),
}
SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 30))]
JSON_CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'


@pytest.fixture
def parsers():
    return Parsers(_survey.installed().check_code)


def triggers_in_prose(parsers, parser, channel="content"):
    assert events_of(parser, "So") == [(channel, "So")]
    return parsers.triggers_of(parser)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("unit", PARSERS, ids=lambda unit: unit.name)
def test_text_without_triggers_need_not_pass_token_by_token(unit, seed):
    scenario_of(unit)(seed)


@pytest.mark.parametrize(
    ("detector", "triggers"),
    [
        ("DeepSeekV32Detector", "<"),  # it holds back white space
        ("Ling3Detector", "<"),
        ("GptOssDetector", "<"),
        ("DeepSeekV3Detector", "<"),  # it drops code fences
        ("Llama32Detector", "<{"),  # it changes quotes
    ],
)
def test_the_fuzz_catches_a_tool_parser_that_changes_the_text(monkeypatch, detector, triggers):
    for name in list(TOOL_RULES):
        monkeypatch.delitem(TOOL_RULES, name)
    monkeypatch.setitem(TOOL_RULES, detector, Rule(triggers))
    with pytest.raises(DifferenceError, match="the tool parser"):
        list(map(tool_parsers, range(3)))


def test_the_fuzz_catches_a_parser_that_counts_its_deltas(monkeypatch):
    stock = Qwen3Detector.parse_streaming_increment

    def parse(detector, text):
        detector.deltas = getattr(detector, "deltas", 0) + 1
        return stock(detector, text)

    def finish(detector):
        return stock(detector, "." * detector.deltas)

    monkeypatch.setattr(Qwen3Detector, "parse_streaming_increment", parse)
    monkeypatch.setattr(Qwen3Detector, "finish", finish)
    with pytest.raises(DifferenceError, match=r"the reasoning parser .* and then"):
        scenario_of(PARSERS[0])(0)


@pytest.mark.parametrize(
    ("name", "triggers"),
    [
        *((name, "<") for name in ("qwen3", "qwen3-thinking", "qwen4", "glm45")),
        *((name, "<") for name in ("deepseek-r1", "deepseek-v3", "kimi_k2", "kimi_k3")),
        ("kimi", "◁"),
        ("mistral", "["),
    ],
)
def test_reasoning_and_the_answer_are_both_passed_over(parsers, name, triggers):
    parser = ReasoningParser(name, force_reasoning=True)
    start, end = parser.detector.think_start_token, parser.detector.think_end_token
    events_of(parser, start)
    assert triggers_in_prose(parsers, parser, "reasoning") == triggers
    events_of(parser, "So" + end[:3])
    assert parsers.triggers_of(parser) is None
    events_of(parser, end[3:])
    assert triggers_in_prose(parsers, parser) == triggers


def test_reasoning_that_is_not_streamed_teaches_nothing(parsers):
    parser = ReasoningParser("qwen3", stream_reasoning=False, force_reasoning=True)
    assert parsers.triggers_of(parser) is None
    events_of(parser, "></think")
    # This event holds its delta, as reasoning, and yet the next one will be content.
    assert events_of(parser, ">") == [("reasoning", ">")]
    assert ">" in parsers.triggers_of(parser)


@pytest.mark.parametrize(
    ("name", "triggers"),
    [
        *((name, "<") for name in ("qwen", "qwen3_coder", "qwen4", "glm", "glm47")),
        *((name, "<") for name in ("kimi_k2", "kimi_k3")),
        ("deepseekv3", "\N{FULLWIDTH VERTICAL LINE}`"),
        ("deepseekv31", "\N{FULLWIDTH VERTICAL LINE}"),
        ("llama3", "<{'"),
        ("pythonic", "<["),
        ("mistral", "["),
    ],
)
def test_prose_is_passed_over_with_tools_declared(parsers, name, triggers):
    parser = FunctionCallParser(TOOLS, name)
    assert events_of(parser, "") == []  # as while the model reasons
    assert parsers.triggers_of(parser) == triggers
    assert triggers_in_prose(parsers, parser) == triggers


@pytest.mark.parametrize(
    ("name", "start", "rest", "triggers"),
    [
        ("qwen3_coder", "<tool_call>\n<function=weather>\n", "</function>\n</tool_call>", "<"),
        ("qwen4", "<tool_call>\n<function=weather>\n", "</function>\n</tool_call>", "<"),
        ("glm", "<tool_call>weather\n", "</tool_call>", "<"),
        ("glm47", "<tool_call>weather", "</tool_call>", "<"),
        (
            "kimi_k2",
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0",
            "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
            "<",
        ),
        ("llama3", "<|python_tag|>", JSON_CALL, "<{';"),
        ("pythonic", "[weather(", 'city="Oslo")]', "<["),
        ("mistral", "[TOOL_CALLS]weather[ARGS]", '{"city": "Oslo"}', "["),
    ],
)
def test_a_call_is_seen_whole_and_prose_after_it_is_passed_over(
    parsers, name, start, rest, triggers
):
    parser = FunctionCallParser(TOOLS, name)
    events = events_of(parser, start)
    assert parsers.triggers_of(parser) is None
    assert "calls" in dict(events + events_of(parser, rest))
    assert triggers_in_prose(parsers, parser) == triggers


def test_other_parsers_see_everything(parsers):
    required = FunctionCallParser(TOOLS, "iquest_q1", tool_choice="required")
    for parser in (JsonArrayParser(), required, FunctionCallParser(TOOLS, "deepseekv32"), None):
        assert parsers.triggers_of(parser) is None


def test_a_subclass_sees_everything(parsers):
    def namesake(cls):
        return type(cls.__name__, (cls,), {"__module__": cls.__module__})

    parser = ReasoningParser("qwen3")
    assert triggers_in_prose(parsers, parser) == "<"
    parser.detector = namesake(Qwen3Detector)()
    assert triggers_in_prose(parsers, parser) is None
    assert triggers_in_prose(parsers, namesake(ReasoningParser)("qwen3")) is None


@pytest.mark.parametrize(
    ("cls", "method"),
    [
        (ReasoningParser, "parse_stream_chunk"),
        (Qwen3Detector, "parse_streaming_increment"),
        (BaseReasoningFormatDetector, "_parse_streaming_increment_impl"),
        (FunctionCallParser, "parse_stream_segments"),
        (Qwen25Detector, "parse_streaming_increment"),
        (BaseFormatDetector, "parse_streaming_increment"),
    ],
)
def test_a_hooked_parser_sees_everything(parsers, monkeypatch, caplog, cls, method):
    stock = getattr(cls, method)

    @functools.wraps(stock)
    def hook(*args, **kwargs):
        return stock(*args, **kwargs)

    monkeypatch.setattr(cls, method, hook)
    is_reasoning = cls.__module__ == ReasoningParser.__module__
    parser = ReasoningParser("qwen3") if is_reasoning else FunctionCallParser(TOOLS, "qwen")
    assert triggers_in_prose(parsers, parser) is None
    assert re.search(rf"has replaced \w+\.{method}", caplog.text)


def test_unknown_code_is_asked_about_once():
    asked = []

    def check_code(unit):
        asked.append(unit)
        raise UnknownCodeError("its code is unknown")

    parsers = Parsers(check_code)
    for _ in range(3):
        assert triggers_in_prose(parsers, ReasoningParser("qwen3")) is None
    assert asked == ["reasoning_parsers"]


@pytest.mark.parametrize("option", OPTIONS)
def test_the_docs_list_every_parser_with_its_triggers(option):
    classes, rules = OPTIONS[option]
    assert rules.keys() <= {cls.__name__ for cls in classes.values()}
    page = (Path(__file__).parents[2] / "docs/streams.md").read_text()
    documented = {}
    for names, last in re.findall(rf"^\| `{option}` \| (.+) \| (.+) \|$", page, re.MULTILINE):
        triggers = "".join(re.findall(r"`+ ?(\S) ?`+", last))
        is_passed_over = last == "none" or last.startswith("`")
        documented |= dict.fromkeys(
            re.findall(r"`(.+?)`", names), triggers if is_passed_over else None
        )
    assert documented == {
        name: rules[cls.__name__].triggers if cls.__name__ in rules else None
        for name, cls in classes.items()
    }
