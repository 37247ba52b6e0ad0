"""One server encodes images, and sends their embeddings to another that has the language model."""

import pytest

from ..answers import ROUNDING, assert_same
from ..audit import Audit
from ..images import REQUESTS, ask
from .checks import MOONCAKE_OVER_TCP, assert_on_tokenwire, unpickled_messages

pytestmark = pytest.mark.slow

ENV = MOONCAKE_OVER_TCP | {"SGLANG_EMBEDDING_POOL_SIZE_MB": "16"}


@pytest.fixture(scope="module", params=["zmq_to_scheduler", "zmq_to_tokenizer", "mooncake"])
def servers(deploy, qwen2_vl, request):
    def start(role, *args):
        args += (f"--{role}-only", f"--encoder-transfer-backend={request.param}")
        return deploy(f"{role}-{request.param}-", qwen2_vl, "native", *args, env=ENV, wait=False)

    with (
        start("encoder") as encoder,
        start("language", f"--encoder-urls={encoder.url}", "--skip-server-warmup") as language,
    ):
        encoder.wait_for("Uvicorn running on")
        language.wait_for()
        yield encoder, language


@pytest.mark.parametrize("name", REQUESTS)
def test_answer_is_the_same_as_in_pickle_mode(reference, servers, name):
    _, language = servers
    assert_same(ask(language, name), reference[name], ROUNDING)


def test_embeddings_travel_on_tokenwire(servers):
    encoder, language = servers
    audit = Audit(encoder, "native")
    before = sum(process.encoded for process in audit.stats())
    ask(language, "image")

    assert sum(process.encoded for process in audit.stats()) > before
    assert unpickled_messages(encoder) == set()
    audit.assert_clean()
    assert_on_tokenwire(language, ["main", "scheduler", "detokenizer"])
