"""A server with more running requests than its detokenizer has room for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from .audit import Audit
from .client import wait_until

SETTING = "SGLANG_DETOKENIZER_MAX_STATES"


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "is_native"), [(1, True), (2, True), (2, False)])
def test_each_answer_is_whole_or_fails_with_the_cause(launch, llama, workers, is_native):
    env = {SETTING: "2", "TOKENWIRE_DETOKENIZER": str(int(is_native))}
    option = f"--tokenizer-worker-num={workers}"
    with launch("eviction", llama, "native", option, env=env) as server:

        def ask(_=None):
            sampling = {"temperature": 0, "max_new_tokens": 120, "ignore_eos": True}
            body = {"text": "Once", "sampling_params": sampling}
            response = server.request("POST", "/generate", body)
            if response.ok:
                return response.json()["text"]
            return response.status_code, SETTING in response.text

        whole = ask()
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(ask, range(8)))
        assert set(answers) == {whole, (500, True)}
        assert ask() == whole

        def failed():
            return sum(process.failed for process in Audit(server, None).stats())

        wait_until(lambda: failed() >= answers.count((500, True)))
        assert failed() == answers.count((500, True))
