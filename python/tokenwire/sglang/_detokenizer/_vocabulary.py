"""Builds the table of tokens that src/text decodes by, and checks it against the live tokenizer.

The check decodes every id that the tokenizer can decode, both with the table and as SGLang would.
If any text differs, the table is not used, and SGLang's own detokenizer stays.
"""

import contextlib
import random
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tokenwire import _core
from tokenwire.sglang._detokenizer import _token_tables
from tokenwire.sglang._detokenizer._token_tables import Table, UnknownTokenizerError

if TYPE_CHECKING:
    from tokenwire._core import _Vocabulary

__all__ = ["Decode", "UnknownTokenizerError", "of"]

Decode = Callable[[list[list[int]], bool, bool], list[str]]
"""Decodes some runs of ids as SGLang would, given `skip_special_tokens` and
`spaces_between_special_tokens`."""

_LONG_RUN = 512  # ids in each of the runs that together cover the vocabulary
_SHORT_RUNS = 200
_REPLACEMENT = "\ufffd"  # what a decoder makes of bytes that are no character


def _texts_beside(table: Table, decode: Decode) -> dict[int, str]:
    """The text of each id that the tokenizer decodes, though the source of the table lacks it.

    A tokenizer's class may keep added tokens, such as "<tool_call>", beside its library's
    vocabulary. An id for which it raises is a gap in the vocabulary, and has no text.
    """
    texts = {}
    for index, token in enumerate(table.tokens):
        if token is None:
            with contextlib.suppress(Exception):  # each tokenizer raises a different one
                (texts[index],) = decode([[index]], False, False)
    for index, text in texts.items():
        if _REPLACEMENT in text:
            raise UnknownTokenizerError(f"the bytes of its token {index} cannot be read")
    return texts


def _short_runs(pools: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Random runs, which show the rules that depend on a token's place or on its neighbours."""
    rng = random.Random(0)
    pools = [pool for pool in pools if pool]
    for _ in range(_SHORT_RUNS):
        yield [rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, 6))]


def _interrupted_characters(table: Table, ids: Sequence[int]) -> list[list[int]]:
    """The two bytes of "é" with each of `ids` between them.

    Tokenizers differ in whether bytes join across a token that is left out, and a random run would
    seldom ask.
    """
    halves = (b"\xc3", b"\xa9")
    if not all(half in table.tokens for half in halves):
        return []
    first, second = map(table.tokens.index, halves)
    return [[first, index, second] for index in ids]


def _compare(
    vocabulary: "_Vocabulary", long: list[list[int]], short: list[list[int]], decode: Decode
) -> None:
    for runs, skips, spaces in (
        (short + long, False, True),
        (short + long, True, False),
        (short, False, False),
        (short, True, True),
    ):
        for run, expected in zip(runs, decode(runs, skips, spaces), strict=True):
            if (text := _core.decode_tokens(vocabulary, array("q", run), skips)) != expected:
                raise UnknownTokenizerError(
                    f"it decodes {run!s:.60} as {expected!a:.60}, and a table as {text!a:.60}"
                )


def of(tokenizer: Any, size: int, decode: Decode) -> "_Vocabulary":
    """The table of the ids below `size`, which SGLang takes for the size of the vocabulary.

    Raises UnknownTokenizerError if there is no table that gives the texts that `decode` gives.
    """
    table = _token_tables.read(tokenizer, size)
    beside = _texts_beside(table, decode)
    tokens = tuple(beside.get(index) or token for index, token in enumerate(table.tokens))
    vocabulary = _core.vocabulary(*table._replace(tokens=tokens))

    ids = [index for index, token in enumerate(tokens) if token is not None or index in beside]
    special = [index for index in ids if index in table.special]
    long = [ids[start : start + _LONG_RUN] for start in range(0, len(ids), _LONG_RUN)]
    # Bytes, punctuation and spaces are the first ordinary tokens of most vocabularies.
    first = [index for index in ids[: len(special) + _LONG_RUN] if index not in table.special]
    short = [
        *_short_runs([ids, first, special, list(beside)]),
        *_interrupted_characters(table, [*special[:1], *beside]),
    ]
    _compare(vocabulary, long, short, decode)
    return vocabulary
