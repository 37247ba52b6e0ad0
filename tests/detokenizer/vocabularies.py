"""Tokenizers of each kind.

Some are published on Hugging Face's hub, some come from the wheels of a model's makers, and the
small ones are trained here with a model's pipeline.
"""

import functools
import importlib
import json
import shutil
import tempfile
from importlib import resources
from pathlib import Path

import pytest
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre
from transformers.convert_slow_tokenizer import TikTokenConverter

from tests.release import RELEASE

TEXTS = [
    "The quick brown fox jumps over the lazy dog, doesn't it? I'm sure ; they 've said ' so ' .",
    "山川异域，风月同天。寄诸佛子，共结来缘。 x 山ké 𠀀𠀁",  # noqa: RUF001
    "こんにちは、世界。ありがとうございます 안녕하세요 สวัสดีครับ Привет, мир! naïve café",
    "Emoji 😀😃 👩‍👩‍👧‍👦🇫🇷 end\n🙂\n\n✨ a true \ufffd mark \ufffd\ufffd",
    "def f(x):\n    if x :\n\t\treturn  {'a': [1,  2]}   # END\n\n        pass    .",
]
_CORPUS = [TEXTS[0], TEXTS[4], "山川 red fox say so END a b", TEXTS[2][:9]] * 3
_LLAMA_3_WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+"
_SPECIAL = ["<unk>", "<s>", "</s>"]
# Spaces and letters that the byte-level alphabet lacks, and a token too long for the fast path.
_ADDED = ["  <tool>", "<think ▁é>", "<a_rather_long_added_token>", "\ufffd"]


def _wrap(backend, **options):
    backend.add_tokens([AddedToken(text, normalized=False) for text in _ADDED])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", **options
    )


def _train(backend, **options):
    trainer = trainers.BpeTrainer(special_tokens=_SPECIAL, show_progress=False, **options)
    backend.train_from_iterator(_CORPUS, trainer)
    return backend


def llama_3():
    backend = Tokenizer(models.BPE())
    words = pre.Split(Regex(_LLAMA_3_WORDS), "isolated")
    backend.pre_tokenizer = pre.Sequence([words, pre.ByteLevel(False, use_regex=False)])
    backend.decoder = decoders.ByteLevel()
    return _wrap(_train(backend, vocab_size=420, initial_alphabet=pre.ByteLevel.alphabet()))


def llama_2(*, strips=True, **options):
    backend = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    backend.pre_tokenizer = pre.Metaspace()
    description = json.loads(_train(backend, vocab_size=200).to_str())
    vocabulary = description["model"]["vocab"]
    for byte in range(256):
        vocabulary[f"<0x{byte:02X}>"] = len(vocabulary)
    backend = Tokenizer.from_str(json.dumps(description))
    backend.pre_tokenizer = None
    marks = [normalizers.Prepend("▁")] * strips + [normalizers.Replace(" ", "▁")]
    backend.normalizer = normalizers.Sequence(marks)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1)] * strips)
    return _wrap(backend, **options)


def tiktoken():
    from sglang.srt.tokenizer.tiktoken_tokenizer import TiktokenTokenizer

    text = " ".join(TEXTS).encode()
    pairs = dict.fromkeys(text[i : i + 2] for i in range(0, len(text) - 1, 3))
    tokens = [*(bytes([byte]) for byte in range(256)), *pairs, b"<|eos|>"]
    entries = [{"bytes": list(token), "token": index} for index, token in enumerate(tokens)]
    description = {"regular_tokens": entries[:-1], "special_tokens": entries[-1:]}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.json")
        path.write_text(json.dumps(description | {"word_split": "V1"}))
        return TiktokenTokenizer(str(path))


class WithAddedTokens:
    """Like some models' own classes, it keeps tokens beside those of its tiktoken.Encoding."""

    def __init__(self, added=("<tool_call>", "</tool_call>", None, "", "<pad>")):
        """Each of `added` is a text, some bytes, or None for an id that it cannot decode."""
        self.encoding = load("tiktoken").tokenizer
        self.added = dict(enumerate(added, self.encoding.n_vocab))
        self.vocab_size = self.encoding.n_vocab + len(added)
        self.all_special_ids = [index for index, text in self.added.items() if text == "<pad>"]

    def encode(self, text, **_):
        return self.encoding.encode(text)

    def bytes_of(self, index):
        if index not in self.added:
            return self.encoding.decode_single_token_bytes(index)
        token = self.added[index]
        if token is None:
            raise KeyError(index)
        return token.encode() if isinstance(token, str) else token

    def decode(self, ids, skip_special_tokens=False, **_):
        kept = (i for i in ids if not (skip_special_tokens and i in self.all_special_ids))
        return b"".join(map(self.bytes_of, kept)).decode(errors="replace")


def _as_sglang_loads(folder, **options):
    manager = importlib.import_module("sglang.srt.managers.detokenizer_manager")
    return manager.get_tokenizer(folder, **options)


def from_meta(model):
    """Meta's checkpoints on the hub have the tokenizer.json that this converter makes."""
    source = importlib.import_module(f"llama_models.{model}.tokenizer").Tokenizer.get_instance()
    path = resources.files(f"llama_models.{model}") / "tokenizer.model"
    words = source.pat_str if model == "llama3" else source.O200K_PATTERN
    backend = TikTokenConverter(str(path), words).converted()
    backend.add_special_tokens(list(source.special_tokens))
    assert backend.get_vocab_size() == source.n_words
    with tempfile.TemporaryDirectory() as folder:
        backend.save(f"{folder}/tokenizer.json")
        config = {"tokenizer_class": "PreTrainedTokenizerFast"}
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
        tokenizer = _as_sglang_loads(folder)
    tokenizer.eos_token = "<|end_of_text|>"
    return tokenizer


def from_mistral(source, name, config=None, **options):
    """A checkpoint that has the wheel's file `source` under `name`."""
    if "tokenizer_mode" in options and RELEASE < (1, 0):
        pytest.skip("this release has no --tokenizer-mode mistral")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(resources.files("mistral_common") / "data" / source, Path(folder, name))
        if config:
            Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
        return _as_sglang_loads(folder, **options)


def published(name, clean_up=False):
    """SGLang turns the clean-up off."""
    return transformers.AutoTokenizer.from_pretrained(name, clean_up_tokenization_spaces=clean_up)


_SENTENCEPIECE = "mistral_instruct_tokenizer_240323.model.v3"
_MAKERS = {
    "llama-2": llama_2,
    "llama-3": llama_3,
    "gemma": lambda: llama_2(strips=False),
    "tiktoken": tiktoken,
    "tiktoken-added": lambda: WithAddedTokens(("<tool_call>", "</tool_call>", "", "<pad>")),
    "meta-llama-3": lambda: from_meta("llama3"),
    "meta-llama-4": lambda: from_meta("llama4"),
    "mistral-tekken": lambda: from_mistral("tekken_240911.json", "tekken.json"),
    "mistral-sentencepiece": lambda: from_mistral(
        _SENTENCEPIECE, "tokenizer.model", {"tokenizer_class": "LlamaTokenizer"}
    ),
    "mistral-mode-sentencepiece": lambda: from_mistral(
        _SENTENCEPIECE, "tokenizer.model.v3", tokenizer_mode="mistral"
    ),
    "t5-cleaned": lambda: published("google-t5/t5-small", clean_up=True),
}


@functools.cache
def load(name):
    return _MAKERS[name]() if name in _MAKERS else published(name)
