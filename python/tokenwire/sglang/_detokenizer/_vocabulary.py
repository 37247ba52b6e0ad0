"""The table of tokens that src/text decodes by, read off a live tokenizer and compared with it."""

import enum
import inspect
import json
import random
import sys
from array import array
from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenwire import _core

if TYPE_CHECKING:
    from tokenwire._core import _Vocabulary

Decode = Callable[[list[list[int]], bool, bool], list[str]]
"""Some runs of ids, `skip_special_tokens` and `spaces_between_special_tokens`, to their texts."""

_RUN = 512  # tokens in each run of the sample that covers the vocabulary
_SHORT_RUNS = 200


class UnknownTokenizerError(Exception):
    """The tokenizer decodes in a way that a table cannot describe."""


class _Spelling(enum.IntEnum):
    """As `tw_spelling`."""

    BYTES = 0
    BYTE_LEVEL = 1
    METASPACE = 2
    BYTE_FALLBACK = 3


class _Opening(enum.IntEnum):
    """As `tw_opening`."""

    KEPT = 0
    LOSES_SPACE = 1
    LOSES_MARKS = 2


class _Table(NamedTuple):
    tokens: tuple[str | bytes | None, ...]
    special: Container[int]
    spelling: _Spelling
    opening: _Opening = _Opening.KEPT
    cleans_up_spaces: bool = False


def _steps(decoder: dict[str, Any]) -> list[dict[str, Any]]:
    if decoder["type"] != "Sequence":
        return [decoder]
    return [step for inner in decoder["decoders"] for step in _steps(inner)]


def _kind_of(decoder: Any) -> tuple[_Spelling, _Opening]:
    try:
        steps = _steps(json.loads(decoder.__getstate__()))
    except Exception as error:  # tokenizers raises no narrower one for a decoder in Python
        raise UnknownTokenizerError("its decoder is not one of Hugging Face's own") from error
    match steps:
        case [{"type": "ByteLevel"}]:
            return _Spelling.BYTE_LEVEL, _Opening.KEPT
        case [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}]:
            return _Spelling.METASPACE, _Opening.KEPT if scheme == "never" else _Opening.LOSES_MARKS
        case [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            *rest,
        ] if rest in ([], [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]):
            return _Spelling.BYTE_FALLBACK, _Opening.LOSES_SPACE if rest else _Opening.KEPT
    names = ", ".join(step["type"] for step in steps)
    raise UnknownTokenizerError(f"its decoder ({names}) is not of a kind that tokenwire knows")


def _read_hugging_face(tokenizer: Any, size: int) -> _Table:
    # A sample can miss what a model's own code does to a text.
    for name in ("decode", "batch_decode", "_decode", "clean_up_tokenization"):
        method = getattr(getattr(tokenizer, name), "__func__", None)
        module = method.__globals__["__name__"] if inspect.isfunction(method) else ""
        if not module.startswith("transformers.tokenization_utils"):
            raise UnknownTokenizerError(f"it has a {name} of its own")
    backend = tokenizer.backend_tokenizer
    kind = _kind_of(backend.decoder)
    tokens = tuple(map(backend.id_to_token, range(size)))
    added = backend.get_added_tokens_decoder().values()
    texts = {token.content for token in added if token.special}
    special = {index for index, token in enumerate(tokens) if token in texts}
    exempts_bpe = not getattr(
        tokenizer, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", True
    )
    is_exempt = exempts_bpe and type(backend.model).__name__ == "BPE"
    return _Table(tokens, special, *kind, tokenizer.clean_up_tokenization_spaces and not is_exempt)


def _read_tiktoken(tokenizer: Any, encoding: Any, size: int) -> _Table:
    def bytes_of(index: int) -> bytes | None:
        try:
            return bytes(encoding.decode_single_token_bytes(index))
        except KeyError:
            return None

    special = set(getattr(tokenizer, "all_special_ids", ()))
    return _Table(tuple(map(bytes_of, range(size))), special, _Spelling.BYTES)


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _read(tokenizer: Any, size: int) -> _Table:
    if _is_instance(getattr(tokenizer, "backend_tokenizer", None), "tokenizers", "Tokenizer"):
        return _read_hugging_face(tokenizer, size)
    for value in vars(tokenizer).values():
        if _is_instance(value, "tiktoken", "Encoding"):
            return _read_tiktoken(tokenizer, value, size)
    raise UnknownTokenizerError("it is built on neither tokenizers nor tiktoken")


def _short_runs(table: _Table, ids: Sequence[int]) -> Iterator[list[int]]:
    """For what depends on a token's place: the opening, special neighbours, clean-up."""
    rng = random.Random(0)
    special = [index for index in ids if index in table.special]
    # Bytes, punctuation and spaces come first in most vocabularies.
    pools = [ids, ids[:_RUN], special or ids]
    for _ in range(_SHORT_RUNS):
        yield [rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, 6))]


def _compare(vocabulary: "_Vocabulary", table: _Table, decode: Decode) -> None:
    ids = [index for index, token in enumerate(table.tokens) if token is not None]
    short = list(_short_runs(table, ids))
    every = [ids[start : start + _RUN] for start in range(0, len(ids), _RUN)]
    for runs, skips, spaces in (
        (short + every, False, True),
        (short + every, True, False),
        (short, False, False),
        (short, True, True),
    ):
        for run, expected in zip(runs, decode(runs, skips, spaces), strict=True):
            if (text := _core.decode_tokens(vocabulary, array("q", run), skips)) != expected:
                raise UnknownTokenizerError(
                    f"it decodes {run!s:.60} as {expected!a:.60}, and a table as {text!a:.60}"
                )


def of(tokenizer: Any, size: int, decode: Decode) -> "_Vocabulary":
    """The table of the ids below `size`, which gives what `decode` does for each and for a sample.

    Raises UnknownTokenizerError.
    """
    table = _read(tokenizer, size)
    vocabulary = _core.vocabulary(*table)
    _compare(vocabulary, table, decode)
    return vocabulary
