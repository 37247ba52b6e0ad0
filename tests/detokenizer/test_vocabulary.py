"""The check at start-up: a table is used only if it gives the tokenizer's text for every id."""

import copy

import pytest

from tokenwire.sglang._attach._scenarios._detokenizer import Stage
from tokenwire.sglang._detokenizer._vocabulary import UnknownTokenizerError

from . import vocabularies
from .vocabularies import WithAddedTokens

LENGTH = {"type": "length", "length": 1}


@pytest.fixture
def stage_of(sglang, module, wiring):
    return lambda tokenizer, **options: Stage(wiring, tokenizer, **options)


@pytest.fixture
def texts(steps):
    """The native text and SGLang's, for an answer that comes in one step."""

    def texts(stage, ids, **options):
        batch = steps.batch([steps.Row(steps.Request("r", **options), ids, LENGTH)])
        return *stage.native(batch).output_strs, *stage.python(batch).output_strs

    return texts


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize(("skips", "end"), [(True, ""), (False, "<pad>")])
def test_tokens_beside_the_encoding_keep_their_text(stage_of, texts, one_by_one, skips, end):
    tokenizer = WithAddedTokens()
    opens, closes, _gap, empty, pad = tokenizer.added
    stage = stage_of(tokenizer, disable_tokenizer_batch_decode=one_by_one)

    native, python = texts(stage, [opens, *b"f()", empty, closes, pad], skip_special_tokens=skips)

    assert native == python == "<tool_call>f()</tool_call>" + end


@pytest.mark.parametrize("skips", [False, True])
def test_the_check_decodes_every_id_that_the_tokenizer_can(stage_of, skips):
    class Watched(WithAddedTokens):
        def decode(self, ids, skip_special_tokens=False, **_):
            text = super().decode(ids, skip_special_tokens)
            if skip_special_tokens == skips and len(ids) > 1:
                decoded.update(ids)
            return text

    decoded = set()
    tokenizer = Watched([None, *(f"<{number}>" for number in range(2000)), "", "<pad>"])

    stage_of(tokenizer, disable_tokenizer_batch_decode=True)

    assert set(range(tokenizer.vocab_size)) - decoded == {tokenizer.encoding.n_vocab}


def test_an_added_token_that_is_part_of_a_character_is_refused(stage_of):
    with pytest.raises(UnknownTokenizerError, match=r"the bytes of its token \d+ cannot be read"):
        stage_of(WithAddedTokens([b"\xe5\xb1"]))


def test_an_added_token_that_hides_one_of_the_encoding_is_refused(stage_of):
    tokenizer = WithAddedTokens()
    tokenizer.added[300] = "<think>"

    with pytest.raises(UnknownTokenizerError, match="it decodes"):
        stage_of(tokenizer)


def test_an_added_token_whose_text_depends_on_its_neighbours_is_refused(stage_of):
    class Spacing(WithAddedTokens):
        def decode(self, ids, **options):
            return super().decode(ids, **options).replace("<tool_call>", " <tool_call>").lstrip(" ")

    with pytest.raises(UnknownTokenizerError, match="it decodes"):
        stage_of(Spacing())


@pytest.mark.parametrize(("skips", "mark"), [(True, ""), (False, "[TOOL_CALLS]")])
def test_tekken_is_native_with_its_control_tokens(stage_for, texts, skips, mark):
    stage = stage_for("mistral-tekken")
    tokenizer = stage.manager.tokenizer
    call = tokenizer.encode("f('山')", add_special_tokens=False)

    ids = [tokenizer.convert_tokens_to_ids("[TOOL_CALLS]"), *call]

    assert type(tokenizer).__name__ == "MistralCommonBackend"
    assert texts(stage, ids, skip_special_tokens=skips) == (mark + "f('山')",) * 2


@pytest.mark.parametrize("name", ["mistral-tekken", "mistral-mode-sentencepiece"])
def test_mistrals_own_way_to_skip_special_tokens_is_refused(stage_for, name):
    """SGLang uses it only with this option. It follows other rules than the table's."""
    with pytest.raises(UnknownTokenizerError, match="it decodes"):
        stage_for(name, disable_tokenizer_batch_decode=True)


def test_a_subclass_of_mistrals_tokenizer_with_code_of_its_own_is_refused(stage_of):
    tokenizer = copy.copy(vocabularies.load("mistral-tekken"))

    class Censoring(type(tokenizer)):
        def _decode(self, *args, **kwargs):
            return super()._decode(*args, **kwargs).replace("a secret", "")

    tokenizer.__class__ = Censoring

    with pytest.raises(UnknownTokenizerError, match="it has a _decode of its own"):
        stage_of(tokenizer)
