"""Seeded scripts of streamed answers: what a client asks, and what the scheduler sends."""

import enum
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tokenwire.sglang._attach._scenarios import _tiny_model
from tokenwire.sglang._attach._scenarios._http_client import CHAT, COMPLETIONS, GENERATE, MESSAGES

STEPS = 48
"""The most that an answer has."""

_PROSE = (" the", " sea", " and", " of", " is", "ing", ".", ",", " ", "\n", " Fox", "0", "12")
_ESCAPES = (*map(chr, range(0x20)), '"', "\\", "/", "\x7f", "\x80", "\u2028", "\ufeff", "\\u0041")
_WIDE = ("é", "ÿ", "山川", "😀", "\U0010ffff")
# Text that looks like the event around it, or like the start of something that a parser waits for.
_DECOYS: tuple[str, ...] = (
    '"text":"',
    '","completion_tokens":3',
    "\r\n0\r\n\r\n",
    "\n\ndata: [DONE]",
    "null",
)
_DECOYS += ("a<b", "<th", "</thin", "<tool_c", "[1]", "{}")
_TOOL_CALL = '<tool_call>\n{"name": "look_up", "arguments": {"query": "the sea"}}\n</tool_call>'

_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}
TOOLS = {
    CHAT: {"tools": [{"type": "function", "function": {"name": "look_up", "parameters": _SCHEMA}}]},
    MESSAGES: {"tools": [{"name": "look_up", "input_schema": _SCHEMA}]},
}
USAGE = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
_LAST_USAGE = {"stream_options": {"include_usage": True}}
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}

OPTIONS: dict[str, list[dict[str, Any]]] = {
    GENERATE: [{}, {"return_prompt_token_ids": True}],
    COMPLETIONS: [
        {},
        USAGE,
        _LAST_USAGE,
        {"echo": True},
        {"return_token_ids": True},
        USAGE | {"echo": True, "return_token_ids": True},
    ],
    CHAT: [
        {},
        USAGE,
        _LAST_USAGE | _NO_THINKING,
        TOOLS[CHAT],
        TOOLS[CHAT] | USAGE,
        TOOLS[CHAT] | _NO_THINKING,
        TOOLS[CHAT] | {"tool_choice": "none"},
        {"separate_reasoning": False},
        {"return_output_ids_in_sglext": True},
    ],
    MESSAGES: [{}, TOOLS[MESSAGES], {"thinking": {"type": "disabled"}}],
}
"""The fields of requests whose steady events C should write."""

_LOGPROBS: dict[str, dict[str, Any]] = {
    GENERATE: {"return_logprob": True},
    COMPLETIONS: {"logprobs": 0},
}
_NEIGHBOURS: list[tuple[str, dict[str, Any]]] = [
    *_LOGPROBS.items(),
    (CHAT, {"logprobs": True}),
    (CHAT, {"n": 2}),
    (COMPLETIONS, {"n": 2}),
    (CHAT, {"stream": False}),
    (CHAT, {"stream_reasoning": False}),
    (CHAT, TOOLS[CHAT] | {"separate_reasoning": False}),
]

# A value for one row of each optional column. SGLang 1.0.1 carries the last four and ignores them.
COLUMNS: dict[str, Any] = {
    "output_hidden_states": [[0.5, 1.5]],
    "routed_experts": "AAAA",
    "indexer_topk": "AQID",
    "output_token_entropy_val": 0.25,
    "placeholder_tokens_idx": [1],
    "placeholder_tokens_val": [2],
    "token_steps": [3],
}


class Oddity(enum.Enum):
    """What a row can have that is not steady."""

    RETRACTION = enum.auto()
    COLUMN = enum.auto()
    WEIGHT_VERSIONS = enum.auto()
    PREFILL_WEIGHT_VERSIONS = enum.auto()
    OTHER_RANK = enum.auto()
    NO_RANKS = enum.auto()
    CUSTOMIZED_INFO = enum.auto()


class Ending(enum.Enum):
    LENGTH = enum.auto()
    STOP_TOKEN = enum.auto()
    STOP_TEXT = enum.auto()
    ABORTED_ROW = enum.auto()
    ABORT = enum.auto()
    """An `AbortReq` comes in place of a last row."""
    FAILURE = enum.auto()
    """A failure notice does."""


@dataclass
class Step:
    ids: list[int]
    text: str | None
    """None if the detokenizer is to find it."""
    reasoning_tokens: int = 0
    oddity: Oddity | None = None
    column: str = ""


@dataclass
class Answer:
    route: str
    fields: dict[str, Any]
    steps: list[Step]
    ending: Ending
    dp_rank: int | None
    steady_steps: int = 0
    """How many of its steps nothing keeps from C, apart from the steps around them."""


@dataclass
class Script:
    """Answers that run side by side, in the same batches."""

    answers: list[Answer]
    new_weights: dict[int, str] = field(default_factory=dict)
    """The weight versions that the server is given, by the step that they come before."""


def script(rng: random.Random, route: str, *, interval: int = 1) -> Script:
    """Answers on `route`, among a few that stay in Python. A step has `interval` tokens or more."""
    options = itertools.cycle(OPTIONS[route])
    endings = itertools.cycle(rng.sample(list(Ending), len(Ending)))

    def answer(route: str, fields: dict[str, Any], *, is_text: bool, extra: str = "") -> Answer:
        steps = _steps(rng, _text(rng, route, extra), is_text, interval)
        return Answer(route, fields, steps, next(endings), rng.choice((None, None, 0, 3)))

    answers = [answer(route, next(options), is_text=rng.random() < 0.6) for _ in range(18)]
    for each in answers:
        each.steady_steps = sum(step.oddity is None for step in each.steps[1:-1])

    for extra in ("\ud83d", "\udc00", *[_TOOL_CALL] * 3 * (route in TOOLS)):
        fields = TOOLS[route] if extra == _TOOL_CALL else rng.choice(OPTIONS[route])
        answers.append(answer(route, fields, is_text=True, extra=extra))
    answers.append(answer(route, {}, is_text=True))
    rng.choice(answers[-1].steps).oddity = Oddity.CUSTOMIZED_INFO
    answers += [answer(*neighbour, is_text=False) for neighbour in rng.sample(_NEIGHBOURS, 4)]
    rng.shuffle(answers)
    return Script(answers, {rng.randrange(STEPS): f'v"{rng.randrange(1000)}' for _ in range(2)})


def _text(rng: random.Random, route: str, extra: str) -> str:
    """`extra` comes somewhere after the reasoning, if there is any."""

    def prose(pieces: int) -> str:
        kinds = rng.choices((_PROSE, _ESCAPES, _WIDE, _DECOYS), (70, 18, 9, 3), k=pieces)
        return "".join(map(rng.choice, kinds))

    reasoning = ""
    if route in (CHAT, MESSAGES) and (extra or rng.random() < 0.7):
        reasoning = f"{rng.choice(('<think>', '<think>', ''))}{prose(25)}</think>"
    return reasoning + prose(40) + extra + prose(20)


def _steps(rng: random.Random, text: str, is_text: bool, interval: int) -> list[Step]:
    """Cuts `text` anywhere, so that some steps have no text, and others half a parser's marker."""
    count = rng.randrange(STEPS * 2 // 3, STEPS)
    if is_text:
        cuts = [0, *sorted(rng.choices(range(len(text)), k=count - 1)), len(text)]
        sizes = rng.choices((1, 2, 5, 0), (16, 2, 1, 1), k=count)
        steps = [
            Step([rng.randrange(200_000) for _ in range(size * interval)], text[start:end])
            for size, (start, end) in zip(sizes, itertools.pairwise(cuts), strict=True)
        ]
    else:
        steps = [Step(ids, None) for ids in _cut_tokens(rng, text, count, interval)]

    first = rng.choice((0, 0, rng.randrange(count), count))
    reasoning, tokens = range(first, first + rng.randrange(count)), 0
    oddities = [oddity for oddity in Oddity if oddity is not Oddity.CUSTOMIZED_INFO]
    for number, step in enumerate(steps):
        tokens = step.reasoning_tokens = tokens + len(step.ids) * (number in reasoning)
        if rng.random() < 0.06:
            step.oddity = rng.choice([*oddities, Oddity.RETRACTION, Oddity.COLUMN])
            step.column = rng.choice(list(COLUMNS)) if is_text else "output_hidden_states"
    return steps


def _cut_tokens(rng: random.Random, text: str, count: int, interval: int) -> Iterator[list[int]]:
    """No two steps in a row end inside a character. SGLang's detokenizer may then repeat one, and
    ours does not, as docs/detokenizer.md says."""
    tokenizer = _tiny_model.tokenizer()
    ids = tokenizer.encode(text)
    places = range(interval, len(ids), interval)
    start, was_inside = 0, False
    for end in sorted(rng.sample(places, min(count - 1, len(places)))):
        is_inside = tokenizer.decode(ids[:end]).endswith("\ufffd")
        if not (is_inside and was_inside):
            yield ids[start:end]
            start, was_inside = end, is_inside
    yield ids[start:]
