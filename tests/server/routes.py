"""A client for each route that generates text. Each raises `Failure` if its protocol reports one.

OpenAI's routes are called with the official client.
"""

import functools
import importlib.metadata
import json

import openai

from .client import PROMPT

MESSAGES = [{"role": "user", "content": PROMPT}]
TIMEOUT_S = 120


class Failure(Exception):
    def __init__(self, text, status=None):
        super().__init__(text)
        self.status = status


def openai_client(server, headers=None):
    http = openai.DefaultHttpxClient(trust_env=False)
    options = {"api_key": "-", "max_retries": 0, "timeout": TIMEOUT_S, "http_client": http}
    return openai.OpenAI(base_url=f"{server.url}/v1", default_headers=headers, **options)


def _with_openai(create, server, headers, stream):
    with openai_client(server, headers) as client:
        try:
            answer = create(client)(model="tiny", stream=stream)
            return list(answer) if stream else []
        except openai.APIError as error:
            raise Failure(error.message, getattr(error, "status_code", None)) from error


def chat(*args):
    _with_openai(lambda c: functools.partial(c.chat.completions.create, messages=MESSAGES), *args)


def completions(*args):
    _with_openai(lambda c: functools.partial(c.completions.create, prompt=PROMPT), *args)


def responses(*args):
    for event in _with_openai(lambda c: functools.partial(c.responses.create, input=PROMPT), *args):
        assert event.type != "response.completed"
        if event.type == "error":
            raise Failure(event.message)
        if event.type == "response.failed" and event.response.error:
            raise Failure(event.response.error.message)


def _lines(path, body, server, headers, stream):
    body = body | {"model": "tiny", "stream": stream}
    response = server.http.post(server.url + path, json=body, headers=headers, timeout=TIMEOUT_S)
    if not response.ok:
        raise Failure(response.text, response.status_code)
    return response.text.split("\n")


def messages(*args):
    for line in _lines("/v1/messages", {"messages": MESSAGES, "max_tokens": 8}, *args):
        event = json.loads(line.removeprefix("data: ")) if line.startswith("data: ") else {}
        if event.get("type") == "error":
            raise Failure(event["error"]["message"])


def _ollama(path, body, *args):
    for line in map(json.loads, filter(None, _lines(path, body, *args))):
        if "error" in line:
            raise Failure(line["error"])
        assert not line["done"]


def has_ollama_chat():
    """Some releases take the dict that transformers 5 returns for a list of token ids."""
    path = importlib.metadata.distribution("sglang").locate_file("sglang/srt/entrypoints/ollama")
    return "return_dict=False" in (path / "serving.py").read_text()


ROUTES = {
    "chat": chat,
    "completions": completions,
    "responses": responses,
    "messages": messages,
    "ollama-chat": functools.partial(_ollama, "/api/chat", {"messages": MESSAGES}),
    "ollama-generate": functools.partial(_ollama, "/api/generate", {"prompt": PROMPT}),
}
