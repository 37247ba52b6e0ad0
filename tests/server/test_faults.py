"""A fault at each hop of a real server ends one request with its cause, and harms nothing else."""

import contextlib
import json
import re
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.release import RELEASE
from tests.server import control_calls, engine, routes
from tests.server.audit import Audit
from tests.server.client import greedy, wait_until
from tests.server.client import stream as stream_of

FAULTS_DIR = Path(__file__).parent / "faults"
WORKERS = ("--dp-size=2", "--tokenizer-worker-num=2", "--detokenizer-worker-num=2")
SERVERS = {
    "two-ranks": ("native", ("--tp-size=2",), {}),
    "one-rank": ("native", (), {}),
    "compat": ("compat", (), {}),
    "compat-two-ranks": ("compat", ("--tp-size=2",), {}),
    "native-routers": ("native", WORKERS, {}),
    "python-routers": ("native", WORKERS, {"TOKENWIRE_ROUTERS": "0"}),
}
# SGLang 0.5's scheduler dies if only some requests of a batch ask for the logprob of a token.
BYSTANDER = greedy(token_ids_logprob=[8])
ENDLESS = {"max_new_tokens": 8000}  # for minutes, unless the scheduler is told to stop
FREED_WITHIN_S = 20
# These two routes log a traceback for any exception, before they report it to their client.
LOGGED_BY_A_ROUTE = re.compile("Error while streaming /v1/responses|Error processing Anthropic")

# The start of the request's id, its other fields, and words of the cause.
FAULTS = {
    "unlisted-class": ("", {"token_ids_logprob": [6]}, "TOKENWIRE_ALLOW=sitecustomize.Unlisted"),
    "row-over-the-limit": ("", {"token_ids_logprob": [7]}, "limit of 100000"),
    "peer-with-a-lower-limit": (
        "",
        {
            "text": None,
            "input_ids": [9] * 7000,
            "sampling_params": {"max_new_tokens": 1000, "custom_params": {"padding": "x" * 50_000}},
        },
        "limit of 100000",
    ),
    "damaged-for-a-rank": ("rank", {}, "rank 1 could not decode it"),
}
for _name in ("TokenizedGenerateReqInput", "BatchTokenIDOutput", "BatchStrOutput"):
    FAULTS[f"damaged-{_name}"] = (f"cut-{_name}", {}, "cut short")
    FAULTS[f"other-layout-{_name}"] = (f"layout-{_name}", {}, "layout")


def can_happen(kind, fault):
    if fault == "damaged-for-a-rank":
        return kind == "two-ranks"
    return not (fault.startswith("other-layout") and kind.startswith("compat"))


def answer_of(server, body):
    answer = server.post("/generate", body)
    return answer["text"], answer["output_ids"]


@pytest.fixture(scope="module")
def expected(reference):
    return reference["single"]["text"], reference["single"]["output_ids"]


@pytest.fixture(
    scope="module",
    params=[pytest.param(k, marks=() if k == "two-ranks" else pytest.mark.slow) for k in SERVERS],
)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def server(kind, launch, qwen2_vl):
    mode, args, env = SERVERS[kind]
    env = env | {"PYTHONPATH": str(FAULTS_DIR)}
    with launch(f"faults-{kind}", qwen2_vl, mode, *args, "--admin-api-key=key", env=env) as server:
        server.http.headers["Authorization"] = "Bearer key"
        yield server


def error_of(server, body):
    """The status and the text with which a request fails."""
    response = server.request("POST", "/generate", body)
    if not body["stream"]:
        return response.status_code, response.text
    *_, last, done = filter(None, response.text.split("\n"))
    assert done == "data: [DONE]"
    reason = json.loads(last.removeprefix("data: "))["meta_info"]["finish_reason"]
    return reason["status_code"], reason["message"]


def assert_idle(server):
    """The cache can be flushed only when no request holds memory."""
    response = server.request("POST", f"/flush_cache?timeout={FREED_WITHIN_S}")
    assert response.ok, response.text


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_each_fault_ends_its_request_and_no_other(kind, server, expected, stream, subtests):
    for fault, (prefix, fields, cause) in FAULTS.items():
        if not can_happen(kind, fault):
            continue
        with subtests.test(fault), ThreadPoolExecutor(1) as pool:
            rid = f"{prefix}-{uuid.uuid4().hex}"
            bystander = pool.submit(answer_of, server, BYSTANDER)
            victim = greedy(sampling=ENDLESS, rid=rid, stream=stream, token_ids_logprob=[8])
            victim |= fields
            status, text = error_of(server, victim)
            assert (status, "tokenwire: " in text, cause in text) == (500, True, True), text
            assert bystander.result() == expected
            assert_idle(server)
    assert answer_of(server, BYSTANDER) == expected


# The start of the request's id, the status of a whole answer, and words of the cause.
HOPS = {
    "tokenizer": ("refused", 400, "TOKENWIRE_ALLOW=sitecustomize.Unlisted"),
    "scheduler": ("cut-TokenizedGenerateReqInput", 500, "cut short"),
    "detokenizer": ("cut-BatchTokenIDOutput", 500, "cut short"),
    "after-some-tokens": ("late-BatchStrOutput", 500, "cut short"),
}


@pytest.mark.parametrize("route", routes.ROUTES)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_each_route_gives_its_client_the_cause(kind, server, route, stream, subtests):
    if route == "ollama-chat" and not routes.has_ollama_chat():
        pytest.skip("in this release the route fails for every request")
    for hop, (prefix, status, cause) in HOPS.items():
        if hop == "after-some-tokens" and not stream:
            continue
        is_compat = hop == "tokenizer" and kind.startswith("compat")
        words = "Unlisted .*TOKENWIRE=native can carry it" if is_compat else cause
        with subtests.test(hop):
            headers = {"X-Test-Id": f"{prefix}-{uuid.uuid4().hex}"}
            with pytest.raises(routes.Failure, match=f"tokenwire: .*{words}") as failure:
                routes.ROUTES[route](server, headers, stream)
            # SGLang answers 400 to every exception on /v1/responses.
            if not stream and route != "responses":
                assert failure.value.status == status
            assert_idle(server)


@pytest.mark.parametrize("route", ["chat", "completions", "messages"])
def test_a_stream_that_c_has_taken_ends_with_an_error_event(kind, server, route):
    if kind.startswith("compat") or RELEASE < (1, 0):
        pytest.skip("streams stay in Python")
    audit = Audit(server, "native")
    before = audit.native_events()

    def fail_a_stream():
        headers = {"X-Test-Id": f"later-BatchStrOutput-{uuid.uuid4().hex}"}
        with pytest.raises(routes.Failure, match=r"tokenwire: .*cut short"):
            routes.ROUTES[route](server, headers, True)
        return audit.native_events() > before

    wait_until(fail_a_stream)  # a worker that lags gets the rows in a heap, and C takes none

    assert audit.native_events() > before
    assert_idle(server)


@pytest.mark.skipif(RELEASE < (1, 0), reason="this release has no such format")
@pytest.mark.parametrize("fault", ["cut-TokenizedGenerateReqInput", "late-BatchStrOutput"])
def test_a_stream_in_kimi_k3s_format_ends_as_interrupted(server, fault):
    with routes.openai_client(server, {"X-Test-Id": f"{fault}-{uuid.uuid4().hex}"}) as client:
        *_, last = client.chat.completions.create(
            model="tiny", messages=routes.MESSAGES, user="kimi-k3", stream=True
        )

    assert last.choices[0].finish_reason == "server_interrupted"
    assert_idle(server)


@pytest.mark.slow
def test_an_engine_gives_its_caller_the_cause(launch, qwen2_vl):
    options = {"program": (sys.executable, engine.__file__), "wait": False}
    with launch("engine", qwen2_vl, "native", env={"PYTHONPATH": FAULTS_DIR}, **options) as program:
        program.wait_for(engine.END)
        outcomes = dict(re.findall(rf"{engine.MARK}(.*?): (.*)", program.log()))

    for way in ("whole", "streamed"):
        assert re.match("EncodeError.*tokenwire: .*Unlisted", outcomes[f"refused {way}"])
    for fault in engine.FAULTS:
        assert re.match("HTTPException.*500.*tokenwire: .*cut short", outcomes[f"{fault} whole"])
        assert re.match("abort: tokenwire: .*cut short", outcomes[f"{fault} streamed"])
    assert outcomes["healthy whole"] == outcomes["healthy streamed"] == "length: None"


def test_a_failure_spares_a_request_whose_id_starts_with_its_own(kind, server):
    if kind.endswith("routers"):
        pytest.skip("only the tokenizer worker that has a request knows that its id is taken")
    longer = greedy(sampling=ENDLESS, rid="job-12", token_ids_logprob=[8])
    with contextlib.closing(stream_of(server, "/generate", longer)) as events:
        next(events)
        victim = greedy(sampling=ENDLESS, rid="job-1", stream=False, token_ids_logprob=[6])
        assert error_of(server, victim)[0] == 500
        server.post("/generate", BYSTANDER)  # which reaches the scheduler after the abort
        retry = server.request("POST", "/generate", BYSTANDER | {"rid": "job-12"})
        assert "uplicate" in retry.text, "it was aborted too"
        server.request("POST", "/abort_request", {"rid": "job-12"})
    assert_idle(server)


def test_each_control_call_gives_the_cause_of_a_loss(kind, server, expected, subtests):
    for method, path, body, lost in control_calls.of_this_release(kind.endswith("routers")):
        with subtests.test(f"{path} without its {lost}"), control_calls.losing(server, lost):
            response = server.request(method, path, body)
            assert f"a {lost} could not be decoded" in response.text
            assert not response.ok
    assert answer_of(server, BYSTANDER) == expected


def test_generation_continues_although_the_message_that_says_so_was_lost(kind, server, expected):
    audit = Audit(server, None)
    dropped = audit.dropped()
    server.post("/pause_generation", {"mode": "in_place"})
    with control_calls.losing(server, "ContinueGenerationReqInput", times=1):
        response = server.request("POST", "/continue_generation", {})
        if kind != "python-routers":
            assert response.ok
            assert answer_of(server, BYSTANDER) == expected
    if kind == "python-routers":  # the router loses it while the call waits, so the caller is told
        assert "a ContinueGenerationReqInput could not be decoded" in response.text
        server.post("/continue_generation", {})
        assert answer_of(server, BYSTANDER) == expected
    assert audit.dropped() > dropped


@pytest.mark.slow
def test_a_call_that_does_not_wait_takes_effect_although_its_message_was_lost(kind, server):
    if kind.endswith("routers"):
        pytest.skip("each process that it passes would lose it once")

    audit = Audit(server, None)

    def lose(message, path, body, has_taken_effect):
        dropped = audit.dropped()
        with control_calls.losing(server, message, times=1):
            server.request("POST", path, body).raise_for_status()
            wait_until(has_taken_effect)
        assert audit.dropped() > dropped  # the log may have had its share of lines
        assert has_taken_effect()

    def freezes():
        """Those of the first rank, since the second may lag."""
        return sum("TP1" not in rank for rank in re.findall("(.*)Freezing GC in Sch", server.log()))

    def logs_a_freeze():
        """SGLang 1.0 does so only at the level of debugging."""
        server.request("POST", "/freeze_gc")
        assert_idle(server)  # whose reply comes after the freeze
        return freezes() > before

    before = freezes()
    lose("ConfigureLoggingReq", "/configure_logging", {"log_level": "debug"}, logs_a_freeze)
    before = freezes()
    lose("FreezeGCReq", "/freeze_gc", None, lambda: freezes() > before)
    server.request("POST", "/configure_logging", {"log_level": "info"})

    session = {"capacity_of_str_len": 10, "session_id": "s"}
    server.post("/open_session", session)
    in_session = greedy(session_params={"id": "s"}, token_ids_logprob=[8])

    def is_closed():
        return "does not exist" in server.request("POST", "/generate", in_session).text

    lose("CloseSessionReqInput", "/close_session", {"session_id": "s"}, is_closed)

    endless = greedy(sampling=ENDLESS, token_ids_logprob=[8])
    with contextlib.closing(stream_of(server, "/generate", endless)) as events:
        next(events)
        with control_calls.losing(server, "AbortReq", times=1):
            server.request("POST", "/abort_request", {"abort_all": True})
            assert_idle(server)


def test_a_retry_with_the_same_id_gets_none_of_the_failed_requests_rows(server, expected):
    rid = "late-BatchStrOutput-again"
    server.post("/slow_down", {"forward_sleep_time": 0.2})  # so that the retry comes before them
    victim = greedy(sampling=ENDLESS, rid=rid, stream=True, token_ids_logprob=[8])
    assert error_of(server, victim)[0] == 500
    with ThreadPoolExecutor(1) as pool:
        retry = pool.submit(answer_of, server, BYSTANDER | {"rid": rid})
        server.post("/slow_down", {"forward_sleep_time": None})
        assert retry.result() == expected


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_a_request_at_the_edge_of_the_depth_limit_is_answered_or_refused(server, expected):
    for depth in (252, 253, 254, 255, 256):
        body = greedy(session_params={"replace": nested(depth)})
        response = server.request("POST", "/generate", body)
        assert response.status_code in (200, 400), response.text
    assert "session_params.replace" in response.text
    assert answer_of(server, BYSTANDER) == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"manifest": {"a": nested(300)}}, "UpdateWeightFromDiskReqInput.manifest"),
        ({"manifest": {"a": "x" * 110_000}}, "limit of 100000"),
        ({"rid": "cut-UpdateWeightFromDiskReqInput-"}, "cut short"),
    ],
    ids=["too-deep", "too-large-for-the-peer", "damaged"],
)
def test_a_control_call_returns_the_failure(server, qwen2_vl, fields, cause):
    body = {"model_path": str(qwen2_vl), **fields}
    response = server.request("POST", "/update_weights_from_disk", body)
    assert (response.status_code, response.json()["success"]) == (400, False)
    assert cause in response.json()["message"]


def test_sigterm_then_ends_the_server(server):
    assert server.process.poll() is None
    for line in re.findall(r"(.*)\nTraceback", server.log().partition("fired up")[2]):
        assert LOGGED_BY_A_ROUTE.search(line)
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: not server.processes(), 120)
    assert server.processes() == []
