"""Reads a table of tokens off each kind of tokenizer that tokenwire knows.

A table says how the tokenizer writes each token and which tokens are special. What is read here is
only a candidate: `_vocabulary` compares it with the tokenizer before anything is decoded by it.
"""

import enum
import inspect
import json
import sys
from collections.abc import Container
from typing import Any, NamedTuple


class UnknownTokenizerError(Exception):
    """The tokenizer decodes in a way that a table cannot describe."""


class Spelling(enum.IntEnum):
    """How a vocabulary writes its tokens. The values are those of `tw_spelling`."""

    BYTES = 0
    BYTE_LEVEL = 1
    METASPACE = 2
    BYTE_FALLBACK = 3


class Opening(enum.IntEnum):
    """What the first token of a text loses. The values are those of `tw_opening`."""

    KEPT = 0
    LOSES_SPACE = 1
    LOSES_MARKS = 2


class Table(NamedTuple):
    """The arguments of `_core.vocabulary`."""

    tokens: tuple[str | bytes | None, ...]  # by id; None where the source of the table has none
    special: Container[int]  # the ids that `skip_special_tokens` leaves out
    spelling: Spelling
    opening: Opening = Opening.KEPT
    cleans_up_spaces: bool = False


def _is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: a value cannot be of a class whose module was never imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _require_stock_decoding(owner: object) -> None:
    """Refuses a model's own decoding code, since no sample can show all that it does to a text."""
    for name in ("decode", "batch_decode", "_decode", "clean_up_tokenization"):
        method = getattr(owner, name)
        function = getattr(method, "__func__", method)
        module = function.__globals__["__name__"] if inspect.isfunction(function) else ""
        if not module.startswith("transformers.tokenization_"):
            raise UnknownTokenizerError(f"it has a {name} of its own")


# Hugging Face's `tokenizers`


def _steps(decoder: dict[str, Any]) -> list[dict[str, Any]]:
    if decoder["type"] != "Sequence":
        return [decoder]
    return [step for inner in decoder["decoders"] for step in _steps(inner)]


def _kind_of(decoder: Any) -> tuple[Spelling, Opening]:
    try:
        steps = _steps(json.loads(decoder.__getstate__()))
    except Exception as error:  # tokenizers raises no narrower one for a decoder in Python
        raise UnknownTokenizerError("its decoder is not one of Hugging Face's own") from error
    match steps:
        case [{"type": "ByteLevel"}]:
            return Spelling.BYTE_LEVEL, Opening.KEPT
        case [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}]:
            return Spelling.METASPACE, Opening.KEPT if scheme == "never" else Opening.LOSES_MARKS
        case [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            *rest,
        ] if rest in ([], [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]):
            return Spelling.BYTE_FALLBACK, Opening.LOSES_SPACE if rest else Opening.KEPT
    names = ", ".join(step["type"] for step in steps)
    raise UnknownTokenizerError(f"its decoder ({names}) is not of a kind that tokenwire knows")


def _read_hugging_face(tokenizer: Any, size: int) -> Table:
    _require_stock_decoding(tokenizer)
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
    return Table(tokens, special, *kind, tokenizer.clean_up_tokenization_spaces and not is_exempt)


# Mistral's `mistral_common`


def _read_mistral(tokenizer: Any, size: int) -> Table:
    """SGLang drops the special ids itself, and asks this tokenizer to keep all that is left.

    The tokenizer then joins its pieces as they are. For Tekken those are bytes. For SentencePiece
    they are the vocabulary's own strings, with their U+2581 and "<0x0A>" not turned into text.
    """
    _require_stock_decoding(type(tokenizer))  # SGLang wraps the methods on the instance
    model = tokenizer.tokenizer.instruct_tokenizer.tokenizer
    special = set(tokenizer.all_special_ids)
    is_tekken = _is_instance(model, "mistral_common.tokens.tokenizers.tekken", "Tekkenizer")
    tokens = tuple(
        model.id_to_byte_piece(index)
        if is_tekken and index not in special
        else model.id_to_piece(index)
        for index in range(size)
    )
    cleans_up_spaces = tokenizer.clean_up_tokenization_spaces
    return Table(tokens, special, Spelling.BYTES, cleans_up_spaces=cleans_up_spaces)


# OpenAI's `tiktoken`


def _read_tiktoken(tokenizer: Any, encoding: Any, size: int) -> Table:
    def bytes_of(index: int) -> bytes | None:
        try:
            return bytes(encoding.decode_single_token_bytes(index))
        except KeyError:
            return None

    special = set(getattr(tokenizer, "all_special_ids", ()))
    return Table(tuple(map(bytes_of, range(size))), special, Spelling.BYTES)


def read(tokenizer: Any, size: int) -> Table:
    """The table of the ids below `size`. Raises UnknownTokenizerError."""
    if _is_instance(getattr(tokenizer, "backend_tokenizer", None), "tokenizers", "Tokenizer"):
        return _read_hugging_face(tokenizer, size)
    if _is_instance(tokenizer, "transformers.tokenization_mistral_common", "MistralCommonBackend"):
        return _read_mistral(tokenizer, size)
    for value in vars(tokenizer).values():
        if _is_instance(value, "tiktoken", "Encoding"):
            return _read_tiktoken(tokenizer, value, size)
    raise UnknownTokenizerError("it is not built on tokenizers, tiktoken or mistral_common")
