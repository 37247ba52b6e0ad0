"""Requests whose JSON is valid but breaks the annotations of SGLang's `SamplingParams`."""

from .client import flush_cache, greedy

ODD_SAMPLING = {
    # At temperature 0 SGLang overwrites top_k. A larger float stops 0.5.23 in pickle mode too.
    "float_top_k": {"top_k": 1.0, "temperature": 1.0},
    # This one ends on a stop token: reaching a float limit stops SGLang in pickle mode too.
    "float_max_new_tokens": {
        "max_new_tokens": 16.0,
        "ignore_eos": False,
        "logit_bias": {"17": 100},
        "stop_token_ids": [17],
    },
    "integer_ignore_eos": {"ignore_eos": 1},
    "nested_custom_params": {"custom_params": {"a": {"b": [1, 2]}, "c": [None, 2.5, {}]}},
    "logit_bias": {"logit_bias": {"17": 100, "18": -5.0}},
}


def routes(body):
    """Release 1.0.1 checks JSON types on /generate. By the Vertex route they reach the wire."""
    parameters = {key: value for key, value in body.items() if key != "text"}
    return {
        "/generate": body,
        "/vertex_generate": {"instances": [{"text": body["text"]}], "parameters": parameters},
    }


def odd_request(server, name):
    """What the server answers, refusals included, on two routes."""
    answers = {}
    for path, body in routes(greedy(sampling=ODD_SAMPLING[name])).items():
        flush_cache(server)
        response = server.request("POST", path, body)
        answers[path] = {"status": response.status_code, "body": response.json()}
    # Two servers that refuse alike would show nothing of the wire.
    if name != "nested_custom_params":
        assert answers["/vertex_generate"]["status"] == 200, answers
    return answers
