"""A server that is started as an operator starts it, with none of the other tests' settings."""

import json
import re
import subprocess
import sys

import pytest

from dev.server import serve

from .audit import Audit
from .client import wait_until

pytestmark = pytest.mark.slow

# That leaves SGLANG_USE_PICKLE_IPC=0, and what SGLang itself needs to run on a CPU.
UNSET = dict.fromkeys(["TOKENWIRE", "TOKENWIRE_STATS", "PYTHONPATH"])


def test_one_variable_makes_a_server_native_and_top_sees_it(llama, tmp_path):
    with serve(llama, tmp_path, env=UNSET) as server:
        params = {"max_new_tokens": 4, "ignore_eos": True}
        answer = server.post("/generate", {"text": "Hello", "sampling_params": params})
        assert answer["meta_info"]["completion_tokens"] == 4

        wait_until(lambda: "mode native: " in server.log())
        (parts,) = re.findall(r"mode native: (.*)", server.log())
        assert {"link native", "pool native", "detokenizer native"} <= set(parts.split("; "))

        top = ["-m", "tokenwire", "top", "--json", "--interval=0.01", str(server.process.pid)]
        rows = json.loads(subprocess.check_output([sys.executable, *top]))["processes"]
        assert {row["pid"] for row in rows if row["received"]} == {*Audit(server, "native").roles()}
        assert list(server.stats_dir.iterdir()) == []
