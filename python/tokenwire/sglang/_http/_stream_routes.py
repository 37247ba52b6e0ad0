"""The routes whose events C may write, and which of an event's JSON keys follow the answer."""

import enum
from typing import NamedTuple


class _Hole(enum.IntEnum):
    """The values are those of `tw_hole_kind`."""

    TEXT, TOKENS, COUNT, TOTAL = range(4)


_COMPLETION, _REASONING = range(2)  # the counts of a step, as in taken_stream.h

KEYS = (
    (b"text", _Hole.TEXT, 0),
    (b"content", _Hole.TEXT, 0),
    (b"reasoning_content", _Hole.TEXT, 0),
    (b"thinking", _Hole.TEXT, 0),
    (b"output_ids", _Hole.TOKENS, 0),
    (b"token_ids", _Hole.TOKENS, 0),
    (b"completion_tokens", _Hole.COUNT, _COMPLETION),
    (b"reasoning_tokens", _Hole.COUNT, _REASONING),
    (b"total_tokens", _Hole.TOTAL, _COMPLETION),
)


class Route(NamedTuple):
    writes_empty: bool
    """Whether it sends an event for a step that has no text."""
    is_chat: bool = False
    """Whether its text may pass a reasoning parser and a tool parser."""
    sends_items: bool = False
    """Whether an event is the tokenizer manager's item itself, which may have all text so far."""


# /v1/responses is not here: it numbers its events, in a variable that is out of our reach.
ROUTES = {
    "/generate": Route(writes_empty=True, sends_items=True),
    "/v1/completions": Route(writes_empty=True),
    "/v1/chat/completions": Route(writes_empty=False, is_chat=True),
    "/v1/messages": Route(writes_empty=False, is_chat=True),
}
