"""What a tokenizer and an image processor return."""

import pickle
from typing import Any

import numpy as np
import pytest
import tokenizers
import transformers
from transformers import image_processing_base

from tests.forged import pickled
from tests.values import assert_same, needs_torch
from tokenwire import Codec

codec = Codec(Any)
ROUTES = pytest.mark.parametrize("write", [codec.encode, lambda v: pickled(pickle.dumps(v))])


@needs_torch
@ROUTES
def test_a_batch_encoding_keeps_its_arrays_and_its_offsets(write):
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "cat": 1}, "a"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    sent = tokenizer(["a cat", "cat a"], return_tensors="pt")
    got = codec.decode(write(sent))
    assert type(got) is transformers.BatchEncoding
    assert_same(got.data, sent.data)
    assert (got.tokens(1), got.token_to_chars(1, 1)) == (["cat", "a"], (4, 5))


@ROUTES
@pytest.mark.parametrize("cls", [transformers.BatchFeature, image_processing_base.BatchFeature])
def test_a_batch_feature_keeps_its_arrays(write, cls):
    sent = cls({"pixel_values": np.ones((2, 3), "f4"), "sizes": [(2, 3)]})
    got = codec.decode(write(sent))
    assert type(got) is cls
    assert_same(got.data, sent.data)
