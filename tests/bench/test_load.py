"""The benchmarks' clients, against a server that says what the test has asked it to."""

import http.server
import json
import threading
import time

import pytest

from bench import load
from dev.server import HOST, ServerError

ROLE = {"choices": [{"delta": {"role": "assistant", "content": "", "reasoning_content": None}}]}
CUT = "cut"


def text(content):
    return {"choices": [{"delta": {"content": content}}]}


def usage(tokens):
    return {"usage": {"prompt_tokens": 7, "completion_tokens": tokens}}


class Scripted(http.server.BaseHTTPRequestHandler):
    """A step is an event, seconds to wait, or CUT. Each event goes in two chunks."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(body["status"])
        if body["status"] != 200:
            refusal = json.dumps(body["steps"]).encode()
            self.send_header("Content-Length", str(len(refusal)))
            self.end_headers()
            self.wfile.write(refusal)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for step in body["steps"]:
            if step == CUT:
                self.close_connection = True
                return
            if isinstance(step, float):
                time.sleep(step)
                continue
            event = f"data: {json.dumps(step)}\n\n".encode()
            for chunk in (event[:-6], event[-6:]):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


@pytest.fixture
def port():
    with http.server.ThreadingHTTPServer((HOST, 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def request(tokens, *steps, status=200):
    return load.Request("/", {"status": status, "steps": steps}, tokens)


def answers_to(port, *scripts, processes=1):
    with load.connected(port, scripts, processes) as play:
        return play().answers


def test_tokens_are_counted_from_the_last_usage_and_not_from_events(port):
    (answer,) = answers_to(port, [request(30, usage(1), text("all at once"), usage(30))])
    assert (answer.tokens, answer.prompt_tokens, answer.events) == (30, 7, 3)


def test_the_event_that_only_has_the_role_is_not_the_first_token(port):
    (answer,) = answers_to(port, [request(1, ROLE, 0.1, text("a"), usage(1))])
    assert answer.read_at[0] - answer.asked_at >= 0.1


def test_an_answer_with_no_text_still_has_an_end(port):
    (answer,) = answers_to(port, [request(1, ROLE, usage(1))])
    assert len(answer.read_at) == 1


def test_every_request_is_made_once_when_the_clients_do_not_divide_evenly(port):
    scripts = [[request(n, usage(n)), request(n + 5, usage(n + 5))] for n in range(1, 6)]
    answers = answers_to(port, *scripts, processes=3)
    assert sorted(answer.tokens for answer in answers) == [*range(1, 11)]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (request(9, text("a"), usage(8)), "gave 8 tokens in place of 9"),
        (request(9, text("a")), "gave 0 tokens in place of 9"),
        (request(9, usage(9), CUT), "closed a connection"),
        (request(9, {"message": "no template"}, status=400), "status 400.*no template"),
    ],
)
def test_an_answer_that_is_not_whole_is_an_error(port, bad, cause):
    with pytest.raises(ServerError, match=cause):
        answers_to(port, [request(9, usage(9)), bad])
