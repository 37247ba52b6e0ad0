"""One streamed answer, as it passes between SGLang's Python and the writer in C.

SGLang's tokenizer manager yields an *item* for each step, and the route makes an event of it. We
stand between the two. Once the route has written an event that is plainly that of its item, we
learn a template from it, and C takes the stream. The next item comes only when C has left a row to
SGLang.

The route has missed the steps in between, and keeps its offsets and its parsers in variables that
we cannot reach. So it is first given one item with all that C wrote, and the event that it makes of
that is held back. That event is also a check: it must be the one that the template gives.
"""

import json
import logging
import re
from array import array
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple, Protocol

from tokenwire._core import EventTemplate, TakenStream, TokenIntervals
from tokenwire.sglang._http import _connections
from tokenwire.sglang._http._stream_routes import KEYS, Route

logger = logging.getLogger("tokenwire")

Item = dict[str, Any]
Shape = tuple[object, ...]
"""An event's route and keys, without their values."""

_KEY = re.compile(rb'"\w+":(?:null)?')
# These stand in the item of a single step, so a template with them would not fit the next.
_OF_ONE_STEP = (
    "response_sent_to_client_ts",
    "weight_versions",
    "prefill_weight_versions",
    "hidden_states",
    "routed_experts",
    "indexer_topk",
)


class Host(Protocol):
    """What the streams of one process share."""

    is_incremental: bool
    """Whether an item has only its step's text and tokens, and not all so far."""
    taken: dict[str, TakenStream]
    shapes: dict[Shape, bool]
    """True once a template of the shape has given Python's bytes. False if one ever failed to."""

    def show_parsers(self, stream: "Stream", rid: str) -> None: ...

    def metrics_of(self, state: Any, tokens: int) -> tuple[TokenIntervals, float, int] | None: ...


class _Step(NamedTuple):
    """The argument of an EventTemplate's methods."""

    text: bytes
    tokens: bytes
    completion_tokens: int
    reasoning_tokens: int


class _Lesson(NamedTuple):
    template: EventTemplate
    shape: Shape
    item: Item


class _Missed(NamedTuple):
    """The steps that C has written, as one item for the route."""

    item: Item
    chunks: list[bytes]
    """What the route is expected to write for it."""
    shape: Shape


class Stream:
    def __init__(self, host: Host, route: Route, cycle: Any, state: Any) -> None:
        self._host, self._route, self._cycle, self._state = host, route, cycle, state
        self._transport = cycle.transport
        self._rid: str = state.obj.rid
        self._characters = self._tokens = 0  # that the route has been given
        self._lesson: _Lesson | None = None
        self._taken: TakenStream | None = None
        self.triggers: Callable[[], str | None] = (lambda: None) if route.is_chat else str
        """Gives the characters that the route's parsers must see, or None if they must see all."""

    async def relay(self, items: AsyncIterator[Item]) -> AsyncIterator[Item]:
        """Yields what the route must see of `items`. When a yield returns, its event is written."""
        triggers: str | None = ""
        number = 0
        try:
            async for item in items:
                number += 1
                if missed := self._hand_back():
                    # SGLang may add to this list while the route waits for a slow client.
                    item["output_ids"] = list(item["output_ids"])
                    held: list[bytes] = []
                    with _connections.Tap(self._cycle, held.append):
                        yield missed.item
                    self._check(held, missed)
                text, tokens = self._advance(item)
                if number == 1:  # its event comes with the response's head, and is like no other
                    yield item
                    continue
                if number == 2 and self._route.is_chat:
                    self._host.show_parsers(self, self._rid)
                if triggers is None:  # such as within a tool call, where there is nothing to learn
                    yield item
                    triggers = self.triggers()
                    continue
                written: list[bytes] = []
                with _connections.Tap(self._cycle, self._keep_in(written)):
                    yield item
                triggers = self.triggers()
                if triggers is not None and len(written) == 1 and self._is_steady(item):
                    self._learn(item, text, tokens, written[0], triggers)
        finally:
            self._release()

    def _advance(self, item: Item) -> tuple[str, list[int]]:
        """The text and the tokens that are new in `item`."""
        text, tokens = item.get("text", ""), item["output_ids"]
        if not self._host.is_incremental:
            text, tokens = text[self._characters :], tokens[self._tokens :]
        self._characters += len(text)
        self._tokens += len(tokens)
        return text, tokens

    def _keep_in(self, written: list[bytes]) -> Callable[[bytes], None]:
        def write(data: bytes) -> None:
            written.append(data)
            self._transport.write(data)

        return write

    # Taking the stream

    def _is_steady(self, item: Item) -> bool:
        """Whether the next row's item would be like this one, and no other item is before it."""
        state, meta = self._state, item["meta_info"]
        is_behind = state.out_list or state.finished or self._transport.is_closing()
        is_special = state.customized_info_accumulated or not meta.keys().isdisjoint(_OF_ONE_STEP)
        return not is_behind and not is_special

    def _learn(self, item: Item, text: str, tokens: list[int], chunk: bytes, triggers: str) -> None:
        step = _step_of(item, text, tokens)
        if step is None or any(trigger in text for trigger in triggers):
            return
        is_cumulative = self._route.sends_items and not self._host.is_incremental
        template = EventTemplate.learn(KEYS, is_cumulative, chunk, step)
        if template is None:
            return
        shapes, shape = self._host.shapes, (self._route, *_KEY.findall(chunk))
        before, self._lesson = self._lesson, _Lesson(template, shape, item)
        if shape not in shapes and before and before.template.render(step) == chunk:
            shapes[shape] = True
        if shapes.get(shape):
            self._host.taken[self._rid] = self._taken = TakenStream(
                template,
                self._state,
                self._transport,
                _connections.socket_of(self._transport),
                triggers=triggers,
                writes_empty=self._route.writes_empty,
                weight_version=item["meta_info"]["weight_version"],
                dp_rank=item["meta_info"].get("dp_rank", ...),
                metrics=self._host.metrics_of(self._state, step.completion_tokens),
            )

    # Handing it back

    def _release(self) -> tuple[int, int, int, int, int] | None:
        """Stops C, and returns what it took: rows, characters, tokens and the last two counts."""
        taken, self._taken = self._taken, None
        if taken is None:
            return None
        if self._host.taken.get(self._rid) is taken:
            del self._host.taken[self._rid]
        return taken.hand_back()

    def _hand_back(self) -> _Missed | None:
        """None if C took no row."""
        totals = self._release()
        if not totals or not totals[0] or not self._lesson:
            return None
        _, characters, tokens, completion_tokens, reasoning_tokens = totals
        first = (self._characters, self._tokens) if self._host.is_incremental else (0, 0)
        template, shape, last = self._lesson
        counts = {"completion_tokens": completion_tokens, "reasoning_tokens": reasoning_tokens}
        item = last | {
            "text": self._state.get_text()[first[0] : self._characters + characters],
            "output_ids": self._state.output_ids[first[1] : self._tokens + tokens],
            "meta_info": last["meta_info"] | counts,
        }
        step = _step_of(item, *self._advance(item))
        assert step is not None  # C takes no row that has none
        has_event = step.text or self._route.writes_empty
        return _Missed(item, [template.render(step)] if has_event else [], shape)

    def _check(self, held: list[bytes], missed: _Missed) -> None:
        """uvicorn writes nothing for a client that has gone, and then there is nothing to check."""
        if held == missed.chunks or self._cycle.disconnected:
            return
        if list(map(_parse, held)) != list(map(_parse, missed.chunks)):
            self._transport.abort()  # the client must not take what it has for a whole answer
            self._host.shapes[missed.shape] = False
            logger.error(
                "the stream of request %s was cut, since SGLang's event for it is not the one that "
                "was sent; streams of this kind now stay in Python",
                self._rid,
            )


def _step_of(item: Item, text: str, tokens: list[int]) -> _Step | None:
    """None if C could not be given these values, as with a lone surrogate in the text."""
    counts = item["meta_info"]["completion_tokens"], item["meta_info"]["reasoning_tokens"]
    try:
        return _Step(text.encode(), array("q", tokens).tobytes(), *array("I", counts))
    except (UnicodeEncodeError, TypeError, OverflowError):
        return None


def _parse(chunk: bytes) -> object:
    """An event's JSON. A newer encoder may spell the same text with other escapes than we do."""
    try:
        return json.loads(chunk.partition(b"data: ")[2])
    except ValueError:
        return chunk
