"""Fuzzes what the stream writer takes for granted when it passes over a parser.

Wherever `Parsers.triggers_of` gives triggers, the parser must return each further delta unchanged
that has none of them. And if it is given those deltas as one, it must return that unchanged, and
then go on as if it had been given them one by one.

The texts are made of prose, whole tool calls, and the strings that stand in the parser's own code.
So a tag that a later release adds is tried too.
"""

import copy
import functools
import inspect
import itertools
import random
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser

from tokenwire.sglang._attach._scenarios._compare import expect_same
from tokenwire.sglang._http._parsers import REASONING_RULES, TOOL_RULES, Parsers

Event = tuple[str, Any]
"""A channel, and what the route would write on it."""

_TEXTS = 60  # for each class of detector
_LONGEST_TAG = 40
_PROSE = (
    *("So", " the", " answer", "is", "42", ".", "é", "中文", "🙂", "\ud800", "\0"),
    *(" ", "  ", "\n", "\n\n", "\t", "\r\n", "\N{NO-BREAK SPACE}", "```", "'a': 'b'", ", ", "; "),
    *"!\"#$%&'()*+,-/:;<=>?@[\\]^_`{|}~",
)
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [Tool(function={"name": "weather", "parameters": _PARAMETERS})]
_ARGUMENTS = '{"city": "Oslo"}'
# What stands between the tags of a call, in the formats for which SGLang has no `structure_info`.
_CALL_BODIES = (
    f'{{"name": "weather", "arguments": {_ARGUMENTS}}}',
    f'[{{"name": "weather", "arguments": {_ARGUMENTS}}}]',
    '[weather(city="Oslo")]',
    "\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n",
    "weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n",
    '<invoke name="weather"><parameter name="city">Oslo</parameter></invoke>',
)


def reasoning_parsers(seed: int) -> None:
    rng = random.Random(seed)
    for name, cls in _listed(ReasoningParser.DetectorMap, REASONING_RULES, rng):
        for _ in range(_TEXTS):
            parser = _reasoning_parser(name, rng)
            tags = parser.detector.think_start_token, parser.detector.think_end_token
            _fuzz(f"the reasoning parser {name}", parser, tags, _strings_of(cls), rng)


def tool_parsers(seed: int) -> None:
    rng = random.Random(seed)
    for name, cls in _listed(FunctionCallParser.ToolCallParserEnum, TOOL_RULES, rng):
        for _ in range(_TEXTS):
            parser = FunctionCallParser(TOOLS, name, tool_choice=rng.choice((None, "required")))
            _fuzz(f"the tool parser {name}", parser, _calls(parser.detector), _strings_of(cls), rng)


def events_of(parser: Any, delta: str, is_last: bool = False) -> list[Event]:
    """Calls the parser as the chat route does."""
    if isinstance(parser, ReasoningParser):
        pairs = [
            parser.parse_stream_chunk(delta),
            *([parser.parse_stream_end()] if is_last else ()),
        ]
        channels = ("reasoning", "content")
    else:
        pairs = parser.parse_stream_segments(delta, finished=is_last)
        channels = ("content", "calls")
    return [event for pair in pairs for event in zip(channels, pair, strict=True) if event[1]]


def _fuzz(
    what: str, parser: Any, tags: tuple[str, ...], strings: tuple[str, ...], rng: random.Random
) -> None:
    """Gives the parser one text, and checks it at some of the places where it has triggers."""
    own = tuple(value for value in vars(parser.detector).values() if _is_tag(value))
    pools = (tags, tags, own or tags, strings, _PROSE, _PROSE, _PROSE)

    def piece() -> str:
        return rng.choice(rng.choice(pools))

    deltas = [delta for _ in range(rng.randrange(2, 12)) for delta in _cut(piece(), rng)]
    deltas = _merge_some(deltas, rng)
    triggers_of = Parsers(lambda unit, *classes: None).triggers_of
    for count, delta in enumerate(deltas, 1):
        events = _outcome(parser, delta)
        if events and events[0][0] == "error":
            return
        if (triggers := triggers_of(parser)) is None or rng.random() < 0.5:
            continue
        # A tool parser must keep its promise whatever came before, since it may have been given
        # nothing but empty deltas while the model reasons.
        channel = "content"
        if isinstance(parser, ReasoningParser):
            if [text for _, text in events] != [delta] or set(delta) & set(triggers):
                continue
            channel = events[0][0]
        without_triggers = str.maketrans("", "", triggers)
        quiet = [d for _ in range(4) for d in _cut(piece().translate(without_triggers), rng)]
        later = [*_cut(piece(), rng), *deltas[count:]][: rng.randrange(12)]
        place = f"{what} after {deltas[:count]!a}"
        _check(place, parser, channel, quiet[: rng.randint(1, len(quiet))], [*later, ""])


def _check(place: str, parser: Any, channel: str, quiet: list[str], later: list[str]) -> None:
    # The copies share the tools, and any error that the detector keeps, which cannot be copied.
    shared = TOOLS, getattr(parser.detector, "parse_error", None)
    stepped, skipped = (copy.deepcopy(parser, {id(it): it for it in shared}) for _ in range(2))
    for given, deltas in ((stepped, quiet), (skipped, ["".join(quiet)])):
        unchanged = [[(channel, delta)] if delta else [] for delta in deltas]
        events = [_outcome(given, delta) for delta in deltas]
        expect_same(unchanged, events, f"{place}, given {deltas!a}")
    ours, theirs = (
        [_outcome(given, delta, count == len(later)) for count, delta in enumerate(later, 1)]
        for given in (skipped, stepped)
    )
    expect_same(ours, theirs, f"{place}, given {quiet!a} and then {later!a}")


def _outcome(parser: Any, delta: str, is_last: bool = False) -> list[Event]:
    """Some parsers raise on a malformed call."""
    try:
        return events_of(parser, delta, is_last)
    except Exception as error:
        return [("error", type(error))]


# The parsers


def _listed(
    classes: dict[str, type], rules: dict[str, Any], rng: random.Random
) -> Iterator[tuple[str, type]]:
    """Each class of detector that has a rule, under one of the names that choose it."""
    for cls in dict.fromkeys(classes.values()):
        if cls.__name__ in rules:
            yield rng.choice([name for name, its in classes.items() if its is cls]), cls


def _reasoning_parser(name: str, rng: random.Random) -> Any:
    def new(request: Any = None) -> Any:
        is_forced = name == "k2_horizon" or rng.random() < 0.5  # that one raises unless it is
        is_streamed, has_tools = rng.random() < 0.7, rng.random() < 0.5
        return ReasoningParser(name, is_streamed, is_forced, request, None, has_tools)

    detector = new().detector
    start, end = detector.think_start_token, detector.think_end_token
    begun = rng.choice(("So", f"{start}So", f"{start}So{end}", f"{end}So"))
    return new(
        ChatCompletionRequest(
            messages=[{"role": "assistant", "content": begun}],
            continue_final_message=rng.random() < 0.3,
            chat_template_kwargs={"force_nonempty_content": rng.random() < 0.3},
            regex=rng.choice((None, ".*")),
        )
    )


# The texts


def _calls(detector: Any) -> tuple[str, ...]:
    """Whole calls. Those that are not in the detector's format serve as malformed ones."""
    start = getattr(detector, "tool_call_start_token", "") or detector.bot_token
    end = getattr(detector, "tool_call_end_token", "") or detector.eot_token
    calls = tuple(start + body + end for body in _CALL_BODIES)
    try:
        info = detector.structure_info()("weather")
    except NotImplementedError:
        return calls
    return calls + (info.begin + _ARGUMENTS + info.end,) * len(calls)


@functools.cache
def _strings_of(cls: type) -> tuple[str, ...]:
    """The short strings in the methods of a class, and in the variables that those name."""

    def walk(code: CodeType, module: dict[str, Any]) -> Iterator[object]:
        for value in (*code.co_consts, *map(module.get, code.co_names)):
            if isinstance(value, CodeType):
                yield from walk(value, module)
            else:
                yield from value if isinstance(value, tuple | list) else (value,)

    found: list[object] = []
    for base in cls.__mro__[:-1]:
        for member in vars(base).values():
            if inspect.isfunction(member):
                found += walk(member.__code__, vars(sys.modules[base.__module__]))
            found.append(member)
    return tuple(sorted({str(value) for value in found if _is_tag(value)}))


def _is_tag(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _LONGEST_TAG and not value.isidentifier()


def _cut(text: str, rng: random.Random) -> list[str]:
    """Into up to four deltas, of which some may be empty."""
    cuts = sorted(rng.randint(0, len(text)) for _ in range(rng.choice((0, 0, 1, 3))))
    return [text[start:end] for start, end in itertools.pairwise((0, *cuts, len(text)))]


def _merge_some(deltas: list[str], rng: random.Random) -> list[str]:
    merged = deltas[:1]
    for delta in deltas[1:]:
        if rng.random() < 0.2:
            merged[-1] += delta
        else:
            merged.append(delta)
    return merged
