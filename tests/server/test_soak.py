"""Mixed requests, aborts and junk, all at once, on one real server."""

import collections
import contextlib
import dataclasses
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from tests.links import shared_files

from . import junk
from .audit import Audit
from .client import flush_cache, generate, greedy, stream, wait_until
from .images import IMAGE_MARK, noise
from .odd_requests import ODD_SAMPLING, routes
from .scenarios import PROMPTS

REQUESTS = 2000
CLIENTS = 16
JUNK_EVERY = 40
TOKENS = 3
ENDLESS = {"max_new_tokens": 8000}


def short(rng, **fields):
    return greedy(rng.choice(PROMPTS[:3]), {"max_new_tokens": TOKENS}, **fields)


def with_image(rng):
    """Its pixels are large enough to go through the pool."""
    return {"text": IMAGE_MARK + "Describe this.", "image_data": [noise(84, 84, rng.random())]}


def finished(answer, rid):
    assert answer["meta_info"]["id"] == rid
    assert len(answer["output_ids"]) == TOKENS
    return answer["meta_info"]["finish_reason"]["type"]


# Each makes one request, sees it to its end, and says how it ended.


def plain(server, rng, rid):
    return finished(server.post("/generate", short(rng, rid=rid, top_logprobs_num=2)), rid)


def streamed(server, rng, rid):
    *_, last = stream(server, "/generate", short(rng, rid=rid))
    return finished(last, rid)


def batch(server, rng, rid):
    rids = [f"{rid}-{row}" for row in range(3)]
    answers = server.post("/generate", short(rng, rid=rids) | {"text": PROMPTS[:3]})
    (reason,) = {finished(*pair) for pair in zip(answers, rids, strict=True)}
    return reason


def image(server, rng, rid):
    return finished(server.post("/generate", short(rng, rid=rid) | with_image(rng)), rid)


def hidden_states(server, rng, rid):
    answer = server.post("/generate", short(rng, rid=rid, return_hidden_states=True))
    assert len(answer["meta_info"]["hidden_states"]) == TOKENS
    return finished(answer, rid)


def chat(server, rng, _):
    messages = [{"role": "user", "content": rng.choice(PROMPTS[:3])}]
    body = {"model": "tiny", "messages": messages, "max_tokens": TOKENS, "ignore_eos": True}
    return server.post("/v1/chat/completions", body)["choices"][0]["finish_reason"]


def odd(server, rng, _):
    name = rng.choice(list(ODD_SAMPLING))
    sampling = {"max_new_tokens": TOKENS} | ODD_SAMPLING[name]
    path, body = rng.choice(list(routes(greedy(sampling=sampling)).items()))
    status = server.request("POST", path, body).status_code
    is_checked_by_sglang = path == "/generate" or name == "nested_custom_params"
    assert status == 200 or (status == 400 and is_checked_by_sglang)
    return status


def invalid(server, rng, _):
    sampling = rng.choice([{"temperature": -1}, {"top_p": 7}, {"max_new_tokens": -1}])
    status = server.request("POST", "/generate", greedy(sampling=sampling)).status_code
    assert status == 400
    return status


def aborted(server, rng, rid):
    body = greedy(sampling=ENDLESS, rid=rid) | rng.choice([{}, with_image(rng)])
    chunks = stream(server, "/generate", body)
    next(chunks)
    server.request("POST", "/abort_request", {"rid": rid}).raise_for_status()
    *_, last = chunks
    assert last["meta_info"]["finish_reason"]["type"] == "abort"
    return "abort"


def abandoned(server, _, rid):
    """Only the server sees this one end: it cannot flush its cache while a request runs."""
    body = greedy(sampling={"max_new_tokens": 40}, rid=rid)
    with contextlib.closing(stream(server, "/generate", body)) as chunks:
        next(chunks)
    return "closed"


MIX = {plain: 4, streamed: 3, batch: 1, hidden_states: 1, chat: 1, odd: 4, invalid: 1}
MIX |= {image: 2, aborted: 2, abandoned: 1}


def named_segments(server):
    """The files in /dev/shm that have the pid of one of the server's processes in their name."""
    pids = {str(process.pid) for process in server.processes()}
    return {p.name for p in Path("/dev/shm").iterdir() if pids & set(re.findall(r"\d+", p.name))}


def slot_files(server):
    return [file for process in server.processes() for file in shared_files("slot", process.pid)]


@pytest.mark.slow
def test_every_request_ends_and_the_server_stays_as_it_was(launch, qwen2_vl):
    with launch("soak", qwen2_vl, "native", "--enable-return-hidden-states") as server:
        audit = Audit(server, "native")
        answer_before, roles_before = generate(server)["output_ids"], audit.roles()
        segments_before = named_segments(server)

        def one(number):
            rng = random.Random(number)
            (kind,) = rng.choices(list(MIX), list(MIX.values()))
            junk_sent = 0 if number % JUNK_EVERY else junk.send_to_every_receiver(server)
            with requests.Session() as http:
                http.trust_env = False
                ending = kind(dataclasses.replace(server, http=http), rng, f"soak-{number:04}")
            return f"{kind.__name__}: {ending}", junk_sent

        with ThreadPoolExecutor(CLIENTS) as clients:
            endings, junk_counts = zip(*clients.map(one, range(REQUESTS)), strict=True)
        audit.junk_sent = sum(junk_counts)
        wait_until(lambda: audit.dropped() >= audit.junk_sent)
        print(sorted(collections.Counter(endings).items()), f"junk: {audit.junk_sent}")

        flush_cache(server)
        assert generate(server)["output_ids"] == answer_before
        assert audit.roles() == roles_before
        assert named_segments(server) == segments_before
        wait_until(lambda: not slot_files(server))
        assert audit.junk_sent >= REQUESTS // JUNK_EVERY * len(junk.FRAMES)
        audit.assert_clean()
