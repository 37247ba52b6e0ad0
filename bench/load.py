"""Load for a real server: clients that each ask for a stream again as soon as they have one.

A server on a GPU streams tens of thousands of events a second, and the clients must not be what
limits it. So they are spread over several processes, and for each read they only note the time
and keep the bytes. An answer is parsed once it has ended.
"""

import array
import asyncio
import contextlib
import itertools
import json
import multiprocessing
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, cast

import uvloop

from bench.harness import forked
from dev.server import HOST, ServerError

_PATIENCE_S = 600  # for one answer
_WORDS = ("the", "server", "takes", "requests", "and", "turns", "tokens", "into", "plain", "text")
# A chat opens with an event that has a role and no text, and servers differ in when they send it.
_TEXT = re.compile(rb'(?:content|"text)": ?"[^"\r]')
_LAST_CHUNK = b"\r\n0\r\n\r\n"
_SIZED_HEAD = re.compile(rb"(?:.+\r\n)+?content-length: (\d+)\r\n(?:.+\r\n)*?\r\n", re.I)


class Request(NamedTuple):
    route: str
    body: dict[str, Any]
    tokens: int
    """What the answer must have."""


class Answer(NamedTuple):
    """The times are those of `time.monotonic`, which all processes share."""

    asked_at: float
    read_at: Sequence[float]
    """The time of each read from the socket, from the first that had text to the last."""
    events: int
    prompt_tokens: int
    tokens: int
    """As the server's usage says, since one event may hold several tokens or none."""


class Outcome(NamedTuple):
    answers: list[Answer]
    busiest_share: float
    """The share of a core that the busiest process of clients took."""


def prompt(rng: random.Random, words: int) -> str:
    """Each word is one token of a real model's. Two prompts soon differ, so no cache helps."""
    return " ".join(rng.choices(_WORDS, k=words))


class _Client(asyncio.Protocol):
    """One connection. The body of a stream has no CR LF but those that frame its chunks."""

    def __init__(self) -> None:
        self._expect()

    def _expect(self) -> None:
        self._received, self._read_at = bytearray(), array.array("d")
        self._end: asyncio.Future[None] = asyncio.Future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, _: Exception | None) -> None:
        self._wake()

    def data_received(self, data: bytes) -> None:
        self._received += data
        has_ended = self._received.endswith(_LAST_CHUNK)
        if self._read_at or has_ended or _TEXT.search(self._received):
            self._read_at.append(time.monotonic())
        if len(self._read_at) < 2 and (sized := _SIZED_HEAD.match(self._received)):
            has_ended = len(self._received) >= sized.end() + int(sized[1])  # it is a refusal
        if has_ended:
            self._wake()

    def _wake(self) -> None:
        if not self._end.done():
            self._end.set_result(None)

    async def ask(self, request: Request) -> Answer:
        self._expect()
        body = json.dumps(request.body)
        head = f"POST {request.route} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json"
        asked_at = time.monotonic()
        if not self._transport.is_closing():
            self._transport.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            await asyncio.wait([self._end], timeout=_PATIENCE_S)

        if (status := self._received[9:12].decode()) not in ("200", ""):
            raise self._error(f"answered with status {status}")
        if not self._received.endswith(_LAST_CHUNK):
            is_closed = self._transport.is_closing()
            raise self._error("closed a connection" if is_closed else f"took over {_PATIENCE_S} s")
        stream = b"".join(self._received.partition(b"\r\n\r\n")[2].split(b"\r\n")[1::2])
        if (tokens := _usage(stream, b"completion_tokens")) != request.tokens:
            raise self._error(f"gave {tokens} tokens in place of {request.tokens}")
        events = stream.count(b"data: {")
        return Answer(asked_at, self._read_at, events, _usage(stream, b"prompt_tokens"), tokens)

    def _error(self, what: str) -> ServerError:
        return ServerError(f"the server {what}. Its answer ends: {bytes(self._received[-500:])!r}")


def _usage(stream: bytes, name: bytes) -> int:
    """The last count of that name in a stream, or 0."""
    count = re.match(rb" ?(\d+)", stream.rpartition(b'"%s":' % name)[2])
    return int(count[1]) if count else 0


async def _play(port: int, scripts: Sequence[Sequence[Request]], pipe: Connection) -> Outcome:
    async def follow(client: _Client, script: Sequence[Request]) -> list[Answer]:
        return [await client.ask(request) for request in script]

    loop = asyncio.get_running_loop()
    clients = [(await loop.create_connection(_Client, HOST, port))[1] for _ in scripts]
    pipe.send(None)
    pipe.recv()  # the word to start
    start, cpu = time.monotonic(), time.process_time()
    answers = await asyncio.gather(*map(follow, clients, scripts))
    share = (time.process_time() - cpu) / (time.monotonic() - start)
    return Outcome([*itertools.chain(*answers)], share)


def _work(port: int, scripts: Sequence[Sequence[Request]], pipe: Connection) -> None:
    try:
        pipe.send(uvloop.run(_play(port, scripts, pipe)))
    except (ServerError, ConnectionError) as error:
        pipe.send(ServerError(error))


def _receive(pipe: Connection) -> Any:
    if isinstance(message := pipe.recv(), ServerError):
        raise message
    return message


@contextlib.contextmanager
def connected(
    port: int, scripts: Sequence[Sequence[Request]], processes: int = 1
) -> Iterator[Callable[[], Outcome]]:
    """Connect a client for each script, and yield the function that has them make its requests.

    That function raises ServerError unless every answer is whole.
    """
    pipes: list[Connection] = []

    def play() -> Outcome:
        for pipe in pipes:
            pipe.send(None)
        answers, shares = zip(*map(_receive, pipes), strict=True)
        return Outcome([*itertools.chain(*answers)], max(shares))

    with contextlib.ExitStack() as stack:
        for first in range(min(processes, len(scripts))):
            ours, theirs = multiprocessing.Pipe()
            pipes.append(stack.enter_context(ours))
            with theirs:
                stack.enter_context(forked(_work, port, scripts[first::processes], theirs))
            _receive(ours)
        yield play
