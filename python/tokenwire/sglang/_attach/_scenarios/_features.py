"""An image that the pool carries skips SGLang's wrapping, so that must do nothing but move it."""

import copy
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from sglang.srt.managers import io_struct, mm_utils

from tokenwire.sglang._attach._scenarios._compare import expect_same, plain
from tokenwire.sglang._attach._scenarios._traffic import request
from tokenwire.sglang._attach._scenarios._wiring import in_mode


def features(seed: int) -> None:
    home = sys.modules[mm_utils.MultimodalInputs.__module__]  # which differs between releases
    generator = torch.Generator().manual_seed(seed)
    first, second, third = (torch.rand(size, generator=generator) for size in (1, 8, 5))
    items = [
        home.MultimodalDataItem(modality=mm_utils.Modality.IMAGE, **fields)
        for fields in (
            {"feature": first, "hash": seed},
            {"feature": [first, second], "model_specific_data": {"grid": third}},
            {"precomputed_embeddings": third},
        )
    ]
    inputs = home.MultimodalProcessorOutput(mm_items=items)
    sent = request(io_struct.TokenizedGenerateReqInput, "r", mm_inputs=inputs)
    on_one_host = mock.patch.multiple(
        mm_utils,
        _get_is_default_transport=lambda: False,
        get_serving=lambda: SimpleNamespace(skip_tokenizer_init=False),
    )
    with in_mode("pickle"), on_one_host:
        # A copy attaches to the segments, as the scheduler's does when it is unpickled.
        wrapped = copy.deepcopy(mm_utils.wrap_shm_features(copy.deepcopy(sent)))
        expect_same(plain(sent), plain(mm_utils.unwrap_shm_features(wrapped)), "an image")
