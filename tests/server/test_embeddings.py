"""An embedding server gives the same vectors on tokenwire as in pickle mode."""

import pytest

from .answers import ROUNDING, assert_same
from .audit import Audit
from .client import flush_cache
from .scenarios import PROMPTS

pytestmark = pytest.mark.slow


def embed(server):
    flush_cache(server)
    return {
        "single": server.post("/encode", {"text": PROMPTS[0]}),
        "batch": server.post("/encode", {"text": PROMPTS}),
        "openai": server.post("/v1/embeddings", {"model": "tiny", "input": PROMPTS}),
    }


def test_embeddings_are_the_same_as_in_pickle_mode(launch, llama):
    with launch("embedding-pickle", llama, "pickle", "--is-embedding") as server:
        reference = embed(server)
    with launch("embedding", llama, "native", "--is-embedding") as server:
        answers = embed(server)
        audit = Audit(server, "native")

        assert any(answers["single"]["embedding"])
        assert_same(answers["single"], reference["single"])
        assert_same(answers, reference, ROUNDING)
        assert audit.idle_processes() == {}
        audit.assert_clean()
