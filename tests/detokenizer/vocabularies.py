"""Tokenizers of each kind: published ones, and small ones trained here with a model's pipeline."""

import functools
import json
import tempfile
from pathlib import Path

import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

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


def published(name, clean_up=False):
    """SGLang turns the clean-up off."""
    return transformers.AutoTokenizer.from_pretrained(name, clean_up_tokenization_spaces=clean_up)


_MAKERS = {
    "llama-2": llama_2,
    "llama-3": llama_3,
    "gemma": lambda: llama_2(strips=False),
    "tiktoken": tiktoken,
    "t5-cleaned": lambda: published("google-t5/t5-small", clean_up=True),
}


@functools.cache
def load(name):
    return _MAKERS[name]() if name in _MAKERS else published(name)
