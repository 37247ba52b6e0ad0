"""A real server whose tokenizer, controller, schedulers and detokenizer talk over TCP."""

import json
from pathlib import Path

import pytest
import zmq

from dev.server import free_port
from tests.network.keys import STRANGERS, client, keygen

from .audit import Audit
from .client import NEW_TOKENS, generate, wait_until

PLUGIN_DIR = Path(__file__).parent / "on_tcp"
RECEIVERS = ("tokenizer_ipc_name", "detokenizer_ipc_name")
SENDER = "scheduler_input_ipc_name"
JUNK = b"\xc1"


@pytest.mark.slow
def test_a_server_on_tcp_answers_and_admits_only_allowed_keys(launch, llama, tmp_path):
    keys = keygen(tmp_path / "keys")
    endpoints = {name: f"tcp://127.0.0.1:{free_port()}" for name in (*RECEIVERS, SENDER)}
    env = {
        "TOKENWIRE_CURVE": str(keys),
        "TEST_ENDPOINTS": json.dumps(endpoints),
        "PYTHONPATH": PLUGIN_DIR,
    }
    with launch("tcp", llama, "native", "--dp-size=2", env=env) as server:
        audit = Audit(server, "native")
        assert "DataParallelController routes natively" in server.log()

        for stranger in STRANGERS:
            for name in RECEIVERS:
                with client(zmq.PUSH, endpoints[name], keys, stranger, JUNK):
                    pass
            with client(zmq.PULL, endpoints[SENDER], keys, stranger) as thief:
                for rank in (0, 1):
                    assert len(generate(server, routed_dp_rank=rank)["output_ids"]) == NEW_TOKENS
                assert not thief.poll(0)
        audit.assert_clean()

        # The same frame from a client with the keys does arrive.
        for name in RECEIVERS:
            audit.junk_sent += 1
            with client(zmq.PUSH, endpoints[name], keys, frame=JUNK):
                wait_until(lambda: audit.dropped() == audit.junk_sent)
        audit.assert_clean()
