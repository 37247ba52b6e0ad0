"""An SGLang plugin with what data-parallel attention and LoRA lack on a CPU."""

import functools


def _unpinned(make):
    @functools.wraps(make)
    def unpinned(*args, pin_memory=False, **kwargs):
        return make(*args, **kwargs)

    return unpinned


def register():
    import torch
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend

    TorchNativeAttnBackend.get_cpu_graph_seq_len_fill_value = lambda self: 1
    torch.cuda.synchronize = lambda device=None: None
    torch.Tensor.pin_memory = lambda self: self
    torch.tensor, torch.zeros = _unpinned(torch.tensor), _unpinned(torch.zeros)
