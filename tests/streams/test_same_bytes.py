"""In native mode a client gets the chunks that it gets in pickle mode, whoever writes them."""

import asyncio
import functools

import pytest
from sglang.srt.entrypoints import http_server

from dev.http_parsers import choose_parser
from tokenwire.sglang._attach._scenarios._compare import DifferenceError
from tokenwire.sglang._attach._scenarios._http_client import (
    API_KEY,
    CHAT,
    COMPLETIONS,
    GENERATE,
    MESSAGES,
    Client,
)
from tokenwire.sglang._attach._scenarios._streams import (
    INCREMENTAL,
    METRICS,
    PARSERS,
    compare,
    expect_native,
    streams,
)

from .support import PROTOCOLS, with_tls


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 24))]
)
def test_the_scenario(seed):
    streams(seed)


def test_with_several_tokens_in_every_row():
    expect_native(compare(101, ["--stream-interval=4"], routes=[GENERATE], interval=4))


def test_with_an_api_key():
    expect_native(compare(102, [f"--api-key={API_KEY}"], routes=[CHAT]))


def test_under_tls(tmp_path):
    arguments, connect = with_tls(tmp_path)
    expect_native(compare(103, [*arguments, *PARSERS], routes=[MESSAGES], connect=connect))


@pytest.mark.parametrize("parser", PROTOCOLS)
def test_with_each_of_uvicorns_protocols(parser):
    prepare = functools.partial(choose_parser, parser)
    expect_native(compare(104, [INCREMENTAL], routes=[COMPLETIONS], prepare=prepare))


def test_when_an_event_is_written_before_sglang_has_counted_its_row():
    """SGLang pauses within a batch, between a row's item and its metrics. From Python 3.12 on,
    `wait_for` makes no task, and so the route writes the event during that pause."""

    def prepare():
        asyncio.wait_for = lambda awaitable, timeout: awaitable

    arguments = [METRICS, "--batch-notify-size=1"]
    expect_native(compare(109, arguments, routes=[COMPLETIONS], prepare=prepare))


def test_http_1_0_stays_in_python():
    connect = functools.partial(Client, version="1.0")
    assert compare(105, routes=[CHAT], connect=connect) == {CHAT: 0}


class Shouting:
    """A middleware that must see every event."""

    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        async def shout(message):
            await send(message | {"body": message.get("body", b"").replace(b"sea", b"SEA")})

        await self.app(scope, receive, shout if scope["type"] == "http" else send)


def test_an_unknown_middleware_keeps_streams_in_python():
    def prepare():
        http_server.app.add_middleware(Shouting)

    assert compare(106, routes=[CHAT], prepare=prepare) == {CHAT: 0}


def test_the_setting_keeps_streams_in_python():
    assert compare(107, routes=[CHAT], settings={"TOKENWIRE_STREAMS": "0"}) == {CHAT: 0}


def test_the_scenario_notices_a_wrong_count():
    def prepare():
        from tokenwire.sglang._http import _stream

        _stream.KEYS = tuple(key for key in _stream.KEYS if key[0] != b"reasoning_tokens")

    with pytest.raises(DifferenceError, match="an answer on /generate"):
        compare(108, routes=[GENERATE], prepare=prepare)
