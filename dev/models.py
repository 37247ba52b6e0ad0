"""Tiny models with random weights, built without a download. The same on every call."""

from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

_HIDDEN_SIZE = 128
_CORPUS = [
    "The quick brown fox jumps over the lazy dog.",
    "A scheduler batches requests, and a detokenizer turns tokens into text.",
    "Describe this image. Tell me a story about the sea.",
]

IMAGE_MARK = "<|vision_start|><|image_pad|><|vision_end|>"
"""Stands for one image in a prompt to the vision-language model."""

_CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: "
    "{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}" + IMAGE_MARK + "{% endif %}"
    "{% endfor %}{% endif %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)


def _train_tokenizer(*extra_special: str) -> transformers.PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<s>", "</s>", *extra_special],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=_CHAT_TEMPLATE,
    )


def _language_config(tokenizer: transformers.PreTrainedTokenizerFast) -> dict[str, Any]:
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": _HIDDEN_SIZE,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "initializer_range": 0.2,  # ten times the usual, so that the answer depends on the prompt
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }


def _save_random(model_class: Any, config: transformers.PreTrainedConfig, folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model_class(config).to(torch.bfloat16).save_pretrained(folder)


def build_llama(folder: Path) -> Path:
    """Save a two-layer Llama and its tokenizer in `folder`."""
    tokenizer = _train_tokenizer()
    config = transformers.LlamaConfig(**_language_config(tokenizer))
    _save_random(transformers.LlamaForCausalLM, config, folder)
    tokenizer.save_pretrained(folder)
    return folder


def build_qwen3(folder: Path) -> Path:
    """Save a two-layer Qwen3, which unlike Llama runs with data-parallel attention."""
    tokenizer = _train_tokenizer()
    config = transformers.Qwen3Config(**_language_config(tokenizer), head_dim=_HIDDEN_SIZE // 2)
    _save_random(transformers.Qwen3ForCausalLM, config, folder)
    tokenizer.save_pretrained(folder)
    return folder


def build_qwen2_vl(folder: Path) -> Path:
    """Save a two-layer Qwen2-VL, its tokenizer and its image processor in `folder`."""
    marks = {
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
    }
    tokenizer = _train_tokenizer(*marks.values())
    mark_ids: dict[str, Any] = {
        name: tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()
    }
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [8, 12, 12]}
    config = transformers.Qwen2VLConfig(
        text_config={**_language_config(tokenizer), "rope_parameters": rope},
        vision_config={
            "depth": 1,
            "in_chans": 3,  # the name in published checkpoints, which SGLang reads
            "embed_dim": 64,
            "num_heads": 2,
            "hidden_size": _HIDDEN_SIZE,
            "initializer_range": 0.2,
        },
        **mark_ids,
    )
    _save_random(transformers.Qwen2VLForConditionalGeneration, config, folder)
    transformers.Qwen2VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(),
        video_processor=transformers.Qwen2VLVideoProcessor(),
        tokenizer=tokenizer,
        chat_template=_CHAT_TEMPLATE,
    ).save_pretrained(folder)
    return folder
