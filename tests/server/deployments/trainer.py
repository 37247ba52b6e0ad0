"""A program that changes the weights of an `sglang.Engine`, as a trainer does.

It takes a server's arguments, prints what the engine answers as a line of JSON, and waits.
"""

import json
import signal
import sys

MARK = "The engine answered: "
LORA_RANK = 8


def train(engine, model_path):
    import peft
    import torch

    def generate(**options):
        sampling = {"temperature": 0, "max_new_tokens": 12, "ignore_eos": True}
        return engine.generate("Tell me a story.", sampling, return_logprob=True, **options)

    torch.manual_seed(1)
    width = engine.tokenizer_manager.model_config.hidden_size
    layer = "model.layers.0.self_attn.o_proj"
    answers = {"at_first": generate()}

    engine.begin_weight_update()
    updated = engine.update_weights_from_tensor([(f"{layer}.weight", torch.randn(width, width))])
    engine.end_weight_update()
    answers["from_tensors"] = generate() | {"reply": updated}

    updated = engine.update_weights_from_disk(model_path)
    answers["from_disk"] = generate() | {"reply": updated}

    config = peft.LoraConfig(
        r=LORA_RANK, target_modules=["o_proj"], task_type=peft.TaskType.CAUSAL_LM
    )
    assert isinstance(config.to_dict()["peft_type"], peft.PeftType)
    tensors = {
        f"base_model.model.{layer}.lora_A.weight": torch.randn(LORA_RANK, width),
        f"base_model.model.{layer}.lora_B.weight": torch.randn(width, LORA_RANK),
    }
    loaded = engine.load_lora_adapter_from_tensors("adapter", tensors, config.to_dict())
    assert loaded.success, loaded
    answers["with_lora"] = generate(lora_path="adapter")
    return answers


if __name__ == "__main__":
    import sglang
    from sglang.srt.server_args import prepare_server_args

    arguments = prepare_server_args(sys.argv[1:])
    with sglang.Engine(server_args=arguments) as engine:
        print(f"\n{MARK}{json.dumps(train(engine, arguments.model_path))}\n", end="")
        signal.pause()
