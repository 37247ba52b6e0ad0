"""The files of a model that a front end reads: a configuration, a tokenizer and a chat template."""

import functools
from pathlib import Path
from typing import Any

import tokenizers
import transformers

CONTEXT = 32768

_WORDS = (" the", " sea", " and", " of", " is", "ing", "<think>", "</think>", "<tool_call>")
_CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}"
    "<s>assistant:"
)


@functools.cache
def tokenizer() -> Any:
    """It has a token for each byte and for a few words, so most characters are several tokens."""
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    words = [split.pre_tokenize_str(word)[0][0] for word in _WORDS]
    pieces = ["<s>", "</s>", *sorted(split.alphabet())]
    merges = [(word[:end], word[end]) for word in words for end in range(1, len(word))]
    merges = list(dict.fromkeys(merges))
    pieces += [left + right for left, right in merges]
    made = tokenizers.Tokenizer(tokenizers.models.BPE({p: i for i, p in enumerate(pieces)}, merges))
    made.pre_tokenizer, made.decoder = split, tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, bos_token="<s>", eos_token="</s>", chat_template=_CHAT_TEMPLATE
    )


def save(folder: Path) -> Path:
    """There are no weights, since no scheduler loads any."""
    tokenizer().save_pretrained(folder)
    transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=len(tokenizer()),
        max_position_embeddings=CONTEXT,
        bos_token_id=tokenizer().bos_token_id,
        eos_token_id=tokenizer().eos_token_id,
    ).save_pretrained(folder)
    return folder
