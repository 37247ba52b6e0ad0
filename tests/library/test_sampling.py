"""tw_normalize_sampling against SGLang's own SamplingParams."""

import importlib.metadata
import pickle
import re
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sglang.srt.sampling.sampling_params import SamplingParams, get_max_seq_length

from tests.values import assert_same

from .tokenwire_c import PICKLE, Error, Schema

VOCAB_SIZE = 100

schema = Schema(importlib.metadata.version("sglang"))
words = types.SimpleNamespace(encode=lambda text, add_special_tokens: text.split())

CHOICES = {
    "temperature": [0.0, 1e-7, 0.7, -0.1],
    "top_p": [0.0, 0.5, 1.0, 1.1],
    "top_k": [-2, -1, 0, 1, 50],
    "min_p": [0.0, 1.0, 1.5],
    "frequency_penalty": [-2.0, 2.0, 2.5],
    "presence_penalty": [-2.5, 0.5],
    "repetition_penalty": [0.0, 1.2, 2.0, 2.1],
    "min_new_tokens": [-1, 0, 5],
    "max_new_tokens": [None, -1, 0, 4, 9],
    "stop": [None, "", "a b", [], ["a", "b c d"]],
    "stop_regex": [None, "a{2,5}|b", [r"\d+", "x"]],
    "stop_token_ids": [None, [], [3, 4]],
    "logit_bias": [None, {"5": 1.0}, {"100": 1.0}, {"-1": 1.0}, {"x": 1.0}],
    "regex": [None, "", "a"],
    "ebnf": [None, "", "b"],
}
parameters = st.lists(
    st.sampled_from([(name, value) for name, values in CHOICES.items() for value in values]),
    max_size=5,
).map(dict)


def by_c(fields, tokenizer):
    count = tokenizer and (lambda text: len(text.split()))
    message = schema.from_json(fields, "SamplingParams").normalize_sampling(VOCAB_SIZE, count)
    return pickle.loads(message.encode(PICKLE))


@settings(max_examples=1000)
@given(parameters, st.sampled_from([None, words]))
def test_the_result_or_the_refusal_is_that_of_sglang(fields, tokenizer):
    expected = SamplingParams(**fields)
    try:
        expected.normalize(tokenizer)
        expected.verify(VOCAB_SIZE)
    except ValueError:
        with pytest.raises(Error, match="|".join(fields)):
            by_c(fields, tokenizer)
    else:
        assert_same(by_c(fields, tokenizer), expected)


PIECES = [*"ab.|()^$*+?é]{", "(?:", "[a-c]", "[^]x]", "[z-a]", r"\d", r"\b", r"\x41", "{2}", "{,3}"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_a_stop_regex_that_is_accepted_is_valid_and_measured_as_sglang_does(pattern):
    try:
        length = by_c({"stop_regex": pattern}, words).stop_regex_max_len
    except Error:
        if not re.search(r"[*+?}]\+", pattern):  # we refuse possessive repeats, as SGLang does
            with pytest.raises(re.error):
                re.compile(pattern)
    else:
        assert length == get_max_seq_length(pattern)
