"""Greedy requests to a test server."""

import json
import time

PROMPT = "Tell me a story about the sea."
NEW_TOKENS = 12


def greedy(text=PROMPT, sampling=None, **fields):
    """The body of a `/generate` request that returns logprobs."""
    defaults = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
    return {
        "text": text,
        "sampling_params": defaults | (sampling or {}),
        "return_logprob": True,
        **fields,
    }


def generate(server, *args, **kwargs):
    return server.post("/generate", greedy(*args, **kwargs))


def stream(server, path, body):
    """Yield the server-sent events of a streamed request."""
    with server.request("POST", path, body | {"stream": True}, stream=True) as response:
        response.raise_for_status()
        for line in response.iter_lines(chunk_size=None):
            if line and line != b"data: [DONE]":
                yield json.loads(line.removeprefix(b"data: "))


def flush_cache(server):
    """Empty the prefix cache, so that an answer does not depend on the requests before it."""
    response = server.request("POST", "/flush_cache?timeout=60")
    response.raise_for_status()
    return response.text


def wait_until(condition, patience_s=60):
    """Return once `condition()` holds or patience runs out. The caller asserts what it needs."""
    deadline = time.monotonic() + patience_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
