"""What native mode changes in the HTTP process to admit requests sooner."""

import contextlib
import gc
import json
import os
import signal

import pytest
from sglang.srt.entrypoints import http_server
from sglang.srt.managers import tokenizer_manager
from starlette.routing import Match, Mount, Route

from dev.http_parsers import choose_parser
from tokenwire.sglang._attach._scenarios._front_end import serve
from tokenwire.sglang._attach._scenarios._http_client import CHAT, ROUTES, Client, streamed
from tokenwire.sglang._http import _admission

from .support import PROTOCOLS

METHODS = ("GET", "POST", "PUT", "OPTIONS")


def chosen(routes, method, path):
    """The route that Starlette's router takes: the first that fits, or else the first in part."""
    scope = {"type": "http", "method": method, "path": path, "headers": []}
    fits = [(route.matches(dict(scope))[0], route) for route in routes]
    wanted = (Match.FULL, Match.PARTIAL)
    return next((id(route) for kind in wanted for fit, route in fits if fit is kind), None)


def test_every_request_keeps_its_route():
    stock = http_server.app.router.routes
    moved = list(stock)
    _admission.try_first(moved, ROUTES)

    assert tuple(route.path for route in moved[: len(ROUTES)]) == ROUTES
    for path in {getattr(route, "path", "/v1/loads") for route in stock} | {"/nowhere"}:
        for method in METHODS:
            assert chosen(moved, method, path) == chosen(stock, method, path)


@pytest.mark.parametrize(
    "earlier",
    [Route("/v1/{name:path}", print, methods=[m]) for m in ("GET", "POST")] + [Mount("/v1", print)],
)
def test_a_route_does_not_pass_one_that_also_takes_its_path(earlier):
    routes = [Route("/health", print), earlier, Route(CHAT, print, methods=["POST"])]
    moved = list(routes)
    _admission.try_first(moved, (CHAT,))
    assert moved == routes


def settings_of(mode, *arguments, prepare=lambda: None):
    def add_route():
        @http_server.app.get("/settings")
        def settings():
            return {"gc": gc.get_threshold(), "first": http_server.app.router.routes[0].path}

        prepare()

    with (
        serve(mode, arguments, prepare=add_route) as front,
        contextlib.closing(Client(front.port)) as client,
    ):
        client.request("/settings")
        front.wait_until(client.has_answers, "the settings")
        return json.loads(client.responses()[0].chunks[0])


def test_a_native_server_tries_chat_first_and_collects_less_often():
    settings = settings_of("native")
    assert (settings["first"], settings["gc"][0]) == (CHAT, _admission.GC_THRESHOLDS[0])


def test_an_operators_threshold_is_kept():
    assert settings_of("native", "--gc-threshold", "1234")["gc"] == [1234, *gc.get_threshold()[1:]]


def test_a_server_for_images_collects_as_often_as_ever():
    def make_multimodal():
        stock = http_server.app.router.lifespan_context.args[0]

        @contextlib.asynccontextmanager
        async def lifespan(app):
            async with stock(app):
                http_server._global_state.tokenizer_manager.model_config.is_multimodal = True
                yield

        http_server.app.router.lifespan_context = lambda app: _admission.lifespan(lifespan, app)

    assert settings_of("native", prepare=make_multimodal)["gc"] == list(gc.get_threshold())


@pytest.mark.parametrize("parser", PROTOCOLS)
def test_a_request_is_aborted_if_its_client_goes_before_the_first_token(parser):
    """uvicorn stops reading when over 64 KiB of a body come at once, and so misses the client's
    leaving until somebody asks about it."""

    def prepare():
        choose_parser(parser)
        tokenizer_manager._REQUEST_STATE_WAIT_TIMEOUT = 0.2

    body = json.dumps(streamed(CHAT, "Tell me", 100, user="u" * 70_000)).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
    with serve("native", prepare=prepare) as front:
        with contextlib.closing(Client(front.port)) as client:
            client.socket.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
            front.settle()
            os.kill(front.pids["http"], signal.SIGSTOP)  # so that it finds the body whole
            client.socket.sendall(body)
            os.kill(front.pids["http"], signal.SIGCONT)
            (request,) = front.receive(1)
        abort = front.receive(1)[0]
    assert (type(abort).__name__, abort.rid) == ("AbortReq", request.rid)
