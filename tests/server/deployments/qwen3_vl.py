"""A tiny Qwen3-VL with random weights. Unlike Qwen2-VL, it runs with data-parallel attention."""

import transformers

from dev import models

MARKS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}


def build_qwen3_vl(folder):
    tokenizer = models._train_tokenizer(*MARKS.values())
    language = models._language_config(tokenizer)
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [12, 10, 10]}
    config = transformers.Qwen3VLConfig(
        text_config=language | {"head_dim": 64, "rope_parameters": rope},
        vision_config={
            "depth": 1,
            "deepstack_visual_indexes": [0],
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_heads": 2,
            "out_hidden_size": language["hidden_size"],
            "initializer_range": language["initializer_range"],
        },
        **{name: tokenizer.convert_tokens_to_ids(mark) for name, mark in MARKS.items()},
    )
    models._save_random(transformers.Qwen3VLForConditionalGeneration, config, folder)
    transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(patch_size=16),
        video_processor=transformers.Qwen3VLVideoProcessor(),
        tokenizer=tokenizer,
        chat_template=tokenizer.chat_template,
    ).save_pretrained(folder)
    return folder
