"""What a client does with a text model. Each scenario returns answers that must not depend on
the transport, and asserts what can be known without a second server."""

from dataclasses import dataclass
from typing import Any

from .client import NEW_TOKENS, PROMPT, flush_cache, generate, greedy, stream
from .plugin.tagging_sampler import TRIGGER_TOKEN, tags
from .routes import MESSAGES, openai_client

PROMPTS = [PROMPT, "A scheduler batches", "Žluťoučký 海 🌊", "quick brown fox " * 40]


@dataclass(frozen=True)
class Scenario:
    ask: Any
    batched: bool
    """Whether timing decides which requests share a forward pass, and so the last bits."""

    def run(self, server):
        flush_cache(server)
        return self.ask(server)


SCENARIOS = {}


def scenario(*, batched=False):
    def register(ask):
        SCENARIOS[ask.__name__] = Scenario(ask, batched)
        return ask

    return register


@scenario()
def single(server):
    answer = generate(server)
    assert len(answer["output_ids"]) == NEW_TOKENS
    return answer


@scenario()
def without_logprobs(server):
    return generate(server, return_logprob=False)


@scenario()
def every_kind_of_logprob(server):
    answer = generate(
        server,
        logprob_start_len=0,
        top_logprobs_num=5,
        token_ids_logprob=[7, 300],
        return_text_in_logprobs=True,
    )
    assert [len(top) for top in answer["meta_info"]["output_top_logprobs"]] == [5] * NEW_TOKENS
    return answer


@scenario()
def token_ids_as_prompt(server):
    return generate(server, None, input_ids=[n % 300 + 2 for n in range(1000)])


@scenario()
def stop_token(server):
    fourth = generate(server)["output_ids"][3]
    flush_cache(server)
    answer = generate(server, sampling={"stop_token_ids": [fourth], "ignore_eos": False})
    assert answer["meta_info"]["finish_reason"]["matched"] == fourth
    return answer


@scenario()
def stop_string(server):
    text = generate(server)["text"]
    stop = next(character for character in text[len(text) // 2 :] if character.isascii())
    texts = []
    for keeps in (False, True):
        sampling = {"stop": stop, "no_stop_trim": keeps}
        *_, last = stream(server, "/generate", greedy(sampling=sampling))
        texts.append(last["text"])
    assert texts == [text[: text.index(stop)], text[: text.index(stop) + 1]]
    return texts


@scenario(batched=True)
def batch(server):
    body = greedy(PROMPTS, top_logprobs_num=2)
    body["sampling_params"] = [
        body["sampling_params"] | {"max_new_tokens": count} for count in (3, 20, 1, 9)
    ]
    answers = server.post("/generate", body)
    assert [len(answer["output_ids"]) for answer in answers] == [3, 20, 1, 9]
    return answers


@scenario()
def streamed(server):
    *chunks, last = stream(server, "/generate", greedy())
    for chunk in chunks:
        assert chunk["output_ids"] == last["output_ids"][: len(chunk["output_ids"])]
    return last


@scenario()
def abort(server):
    body = greedy(sampling={"max_new_tokens": 8000}, rid="to-abort")
    chunks = stream(server, "/generate", body)
    next(chunk for chunk in chunks if len(chunk["output_ids"]) >= NEW_TOKENS)
    server.request("POST", "/abort_request", {"rid": "to-abort"}).raise_for_status()
    *_, last = chunks
    assert last["meta_info"]["finish_reason"]["type"] == "abort"
    return {
        "finish_reason": last["meta_info"]["finish_reason"],
        "output_ids": last["output_ids"][:NEW_TOKENS],
        "logprobs": last["meta_info"]["output_token_logprobs"][:NEW_TOKENS],
    }


def _openai(**fields):
    return {"model": "tiny", "temperature": 0, "max_tokens": NEW_TOKENS, **fields}


def _chat(**fields):
    return _openai(messages=[{"role": "user", "content": PROMPT}], **fields)


@scenario()
def openai_completion(server):
    return server.post("/v1/completions", _openai(prompt=PROMPT, logprobs=3))


@scenario()
def openai_chat(server):
    return server.post("/v1/chat/completions", _chat(logprobs=True, top_logprobs=3))


@scenario()
def openai_chat_streamed(server):
    chunks = stream(server, "/v1/chat/completions", _chat())
    text = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert text
    return text


@scenario()
def openai_completion_streamed(server):
    chunks = stream(server, "/v1/completions", _openai(prompt=PROMPTS[2], max_tokens=100))
    return "".join(chunk["choices"][0]["text"] for chunk in chunks)


def with_the_official_client(server, route, tokens, choices=1):
    """The text of each choice of a streamed answer, and its usage."""
    options = _openai(max_tokens=tokens, n=choices, stream=True, extra_body={"ignore_eos": True})
    options["stream_options"] = {"include_usage": True}
    with openai_client(server) as client:
        if route == "chat":
            *chunks, last = client.chat.completions.create(messages=MESSAGES, **options)
        else:
            *chunks, last = client.completions.create(prompt=PROMPT, **options)

    texts = []
    for index in range(choices):
        parts = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + ["length"]
        texts.append("".join((p.delta.content or "") if route == "chat" else p.text for p in parts))
    assert all(texts)
    assert (last.choices, last.usage.completion_tokens) == ([], tokens * choices)
    return {"texts": texts, "usage": last.usage.model_dump()}


@scenario()
def official_client_chat(server):
    return with_the_official_client(server, "chat", 48)


@scenario()
def official_client_completion(server):
    return with_the_official_client(server, "completions", 48)


@scenario(batched=True)
def official_client_two_choices(server):
    return with_the_official_client(server, "chat", NEW_TOKENS, choices=2)


@scenario()
def hidden_states(server):
    answer = generate(server, return_hidden_states=True)
    assert len(answer["meta_info"]["hidden_states"]) == NEW_TOKENS
    return answer


@scenario()
def last_hidden_state(server):
    # From release 1.0.1, /generate takes only a boolean here.
    answer = server.post("/v1/completions", _openai(prompt=PROMPT, return_hidden_states="last"))
    assert {type(value) for value in answer["choices"][0]["hidden_states"]} == {float}
    return answer


@scenario()
def session(server):
    session_id = server.post("/open_session", {"capacity_of_str_len": 1000})

    def turn(text, after):
        # A session's history lives on one data-parallel rank.
        parameters = {"id": session_id, "rid": after}
        return generate(server, text, session_params=parameters, routed_dp_rank=0)

    first = turn(PROMPT, after=None)
    second = turn(" And then?", after=first["meta_info"]["id"])
    server.request("POST", "/close_session", {"session_id": session_id}).raise_for_status()
    history = first["meta_info"]["prompt_tokens"] + NEW_TOKENS
    assert second["meta_info"]["prompt_tokens"] > history
    return [first, second]


@scenario()
def cache_flush(server):
    def cached_tokens():
        answer = generate(server, return_logprob=False, routed_dp_rank=0)
        return answer["meta_info"]["cached_tokens"]

    cold, warm = cached_tokens(), cached_tokens()
    reply = flush_cache(server)
    assert cached_tokens() == cold < warm
    return [cold, warm, reply]


@scenario()
def server_info(server):
    response = server.request("GET", "/server_info")
    response.raise_for_status()
    state = response.json()["internal_states"][0]  # the scheduler's own reply
    return {
        "keys": sorted(state),
        "dtype": state["dtype"],
        "token_capacity": state["memory_usage"]["token_capacity"],
    }


def _assert_tags_match_tokens(answer):
    rows = [tags(token) for token in answer["output_ids"]]
    for key in rows[0]:
        assert answer["meta_info"][key] == [row[key] for row in rows]


@scenario()
def customized_info(server):
    answer = generate(server, token_ids_logprob=[TRIGGER_TOKEN])
    _assert_tags_match_tokens(answer)
    return answer


@scenario()
def customized_info_streamed(server):
    chunks = list(stream(server, "/generate", greedy(token_ids_logprob=[TRIGGER_TOKEN])))
    for chunk in chunks:
        _assert_tags_match_tokens(chunk)
    return chunks[-1]


@scenario(batched=True)
def customized_info_batched(server):
    answers = generate(server, PROMPTS, token_ids_logprob=[TRIGGER_TOKEN])
    for answer in answers:
        _assert_tags_match_tokens(answer)
    return answers
