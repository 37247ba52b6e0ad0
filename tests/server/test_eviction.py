"""A server with more running requests than its detokenizer has room for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

SETTING = "SGLANG_DETOKENIZER_MAX_STATES"


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_each_answer_is_whole_or_fails_with_the_cause(launch, llama, workers):
    option = f"--tokenizer-worker-num={workers}"
    with launch("eviction", llama, "native", option, env={SETTING: "2"}) as server:

        def ask(_=None):
            sampling = {"temperature": 0, "max_new_tokens": 120, "ignore_eos": True}
            body = {"text": "Once", "sampling_params": sampling}
            response = server.request("POST", "/generate", body)
            if response.ok:
                return response.json()["text"]
            return response.status_code, SETTING in response.text

        whole = ask()
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(ask, range(8))) == {whole, (500, True)}
        assert ask() == whole
