"""One server prefills and another decodes. Mooncake moves the KV cache over TCP."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from dev.server import free_port

from ..answers import ROUNDING, assert_same
from ..scenarios import SCENARIOS
from .checks import MOONCAKE_OVER_TCP, assert_on_tokenwire, generated

pytestmark = pytest.mark.slow

NAMES = ["single", "without_logprobs", "token_ids_as_prompt", "stop_token", "batch", "streamed"]


class Pair:
    """Stands for SGLang's gateway: it sends each request to both, and answers as `decode` does."""

    def __init__(self, prefill, decode, bootstrap_port):
        self.prefill, self.decode = prefill, decode
        self._bootstrap = {"bootstrap_host": "127.0.0.1", "bootstrap_port": bootstrap_port}
        self._rooms = itertools.count(100, 100)  # a batch takes one for each of its requests

    def request(self, method, path, body=None, *, stream=False):
        if body:
            body = body | self._bootstrap | {"bootstrap_room": next(self._rooms)}
        with ThreadPoolExecutor(1) as beside:
            prefilled = beside.submit(self.prefill.request, method, path, body)
            response = self.decode.request(method, path, body, stream=stream)
        prefilled.result().raise_for_status()
        response.raise_for_status()
        return response

    def post(self, path, body):
        return self.request("POST", path, body).json()


@pytest.fixture(scope="module")
def pair(deploy, qwen3):
    port = free_port()

    def start(mode, *args):
        args += (f"--disaggregation-mode={mode}", "--disaggregation-transfer-backend=mooncake")
        args += (f"--disaggregation-bootstrap-port={port}", "--skip-server-warmup")
        return deploy(mode, qwen3, "native", *args, env=MOONCAKE_OVER_TCP, wait=False)

    with (
        start("prefill") as prefill,
        start("decode", "--disaggregation-decode-retraction-backup=cpu_tensor") as decode,
    ):
        prefill.wait_for()
        decode.wait_for()
        yield Pair(prefill, decode, port)


@pytest.mark.parametrize("name", NAMES)
def test_answer_is_the_same_as_in_pickle_mode(text_reference, pair, name):
    assert_same(generated(SCENARIOS[name].run(pair)), generated(text_reference[name]), ROUNDING)


def test_both_servers_use_tokenwire(pair):
    SCENARIOS["single"].run(pair)
    for server in (pair.prefill, pair.decode):
        assert_on_tokenwire(server, ["main", "scheduler", "detokenizer"])
