"""`tokenwire top` on real servers in pickle mode, which have loaded nothing of tokenwire."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from tests.command.support import top_says
from tests.release import RELEASE

from .audit import Audit
from .client import greedy

pytestmark = pytest.mark.slow

ANSWER = greedy(sampling={"max_new_tokens": 200}, stream=True, return_logprob=False)
# The HTTP process tokenizes this on its loop, only to find it too long for the model.
TOO_LONG = greedy("Tell me a story about the sea. " * 2000)
UNSET = {"SGLANG_USE_PICKLE_IPC": None}


@pytest.fixture(scope="module")
def server(launch, llama):
    with launch("top", llama, "pickle", env=UNSET) as server:
        yield server


@contextlib.contextmanager
def clients(server, *bodies):
    """One for each body, which it posts again and again."""
    done = threading.Event()

    def repeat(body):
        with requests.Session() as http:
            http.trust_env = False
            while not done.is_set():
                http.post(f"{server.url}/generate", json=body, timeout=120)

    with ThreadPoolExecutor(len(bodies)) as pool:
        running = [pool.submit(repeat, body) for body in bodies]
        try:
            yield
        finally:
            done.set()
        for client in running:
            client.result()


def test_an_idle_server_proves_nothing(server):
    seen = top_says(server.process.pid, "idle")

    roles = Audit(server, "pickle").roles() | {server.process.pid: "http"}
    assert {row["pid"]: row["role"] for row in seen["cpu"]} == roles
    assert sorted(roles.values()) == ["detokenizer", "http", "scheduler"]
    assert seen["servers"][0]["mode"] == "off"
    assert not any("tokenwire/_core" in Path(f"/proc/{pid}/maps").read_text() for pid in roles)


def test_a_server_that_its_model_limits_is_promised_nothing(server):
    with clients(server, ANSWER):
        # It is short of cores if other tests run beside this one.
        seen = top_says(server.process.pid, "neither", "cores")

    assert max(seen["cpu"], key=lambda row: row["loop"])["role"] == "scheduler"


def test_a_full_http_process_is_named_as_the_limit(server):
    with clients(server, ANSWER, *[TOO_LONG] * 4):
        (verdict,) = top_says(server.process.pid, "http")["servers"]

    assert verdict["advice"].startswith(f"The HTTP process ({server.process.pid}) is the limit")
    assert "Native mode would" in verdict["advice"]


@pytest.mark.skipif(RELEASE < (1, 0), reason="the Rust front end is tested from SGLang 1.0 on")
def test_the_rust_front_end_is_recognized(launch, llama):
    with launch("top-rust", llama, "pickle", env=UNSET | {"SGLANG_RUST_SERVER": "1"}) as server:
        seen = top_says(server.process.pid, "rust")

    assert sorted(row["role"] for row in seen["cpu"]) == ["other", "scheduler"]
