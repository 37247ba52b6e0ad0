"""An HTTP client that keeps every byte, and reads only when it is told to."""

import contextlib
import json
import re
import secrets
import socket
from dataclasses import dataclass, field
from typing import Any

HOST = "127.0.0.1"
MODEL_NAME = "model"
API_KEY = secrets.token_hex(8)
"""Every client sends it. SGLang's control routes refuse to work without a key."""

GENERATE, COMPLETIONS = "/generate", "/v1/completions"
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
ROUTES = (GENERATE, COMPLETIONS, CHAT, MESSAGES)

_CLOCKS_AND_RANDOM_IDS = re.compile(
    rb"(?<=\r\ndate: )[^\r]+"
    rb'|"(?:created|\w+_(?:ts|time|latency|throughput))": ?[-+.e\d]+'
    rb"|(?:call_[0-9a-f]{24}|[0-9a-f]{32})\b"
)


def without_clocks(data: bytes) -> bytes:
    """Blanks what differs between two runs of one server: clock readings and random ids."""
    return _CLOCKS_AND_RANDOM_IDS.sub(b"_", data)


def streamed(route: str, prompt: str, max_tokens: int, /, **fields: Any) -> dict[str, Any]:
    """The body of a request for a streamed answer.

    The scheduler sees `max_tokens` as `sampling_params.max_new_tokens`. A stand-in need not obey
    it, so it can tell requests apart, even on the route that lets no client choose an id.
    """
    body: dict[str, Any]
    if route == GENERATE:
        body = {"text": prompt, "sampling_params": {"max_new_tokens": max_tokens}}
    else:
        messages = [{"role": "user", "content": prompt}]
        body = {"prompt": prompt} if route == COMPLETIONS else {"messages": messages}
        body |= {"model": MODEL_NAME, "max_tokens": max_tokens}
    return body | {"stream": True} | fields


@dataclass
class Response:
    head: bytes
    chunks: list[bytes] = field(default_factory=list)
    """Those that have arrived whole. A body that is not in chunks counts as one."""
    is_complete: bool = False

    def events(self) -> list[Any]:
        """The JSON of each server-sent event."""
        return [json.loads(data) for data in re.findall(rb"data: ({.*)\n", b"".join(self.chunks))]


class Client:
    """One connection."""

    def __init__(self, port: int, *, version: str = "1.1") -> None:
        self.socket = socket.create_connection((HOST, port))
        self._version = version
        self.received = bytearray()
        self.has_ended = False
        """Whether the server has closed the connection."""

    def close(self) -> None:
        self.socket.close()

    def request(self, path: str, body: Any = None) -> None:
        """Sends a POST with this JSON, or a GET if there is none."""
        data = b"" if body is None else json.dumps(body).encode()
        lines = [f"{'POST' if data else 'GET'} {path} HTTP/{self._version}"]
        lines += [f"Host: {HOST}", f"Authorization: Bearer {API_KEY}"]
        lines += ["Content-Type: application/json", f"Content-Length: {len(data)}"]
        self.socket.setblocking(True)
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode() + data)

    def read(self) -> None:
        """Takes all that has arrived, without waiting."""
        self.socket.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            with contextlib.suppress(ConnectionResetError):
                while data := self.socket.recv(1 << 16):
                    self.received += data
            self.has_ended = True

    def has_answers(self, count: int = 1) -> bool:
        """Reads, and says whether that many responses are complete, or no more can come."""
        self.read()
        return self.has_ended or sum(each.is_complete for each in self.responses()) >= count

    def responses(self) -> list[Response]:
        """Those whose heads have been read. Raises ValueError if any byte is out of place."""
        data, at = bytes(self.received), 0
        responses: list[Response] = []
        while (end := data.find(b"\r\n\r\n", at)) >= 0:
            response, at = Response(data[at:end]), end + 4
            responses.append(response)
            if not response.head.startswith(b"HTTP/1."):
                raise ValueError(f"a response starts with {response.head[:80]!r}")
            if b"\r\ntransfer-encoding: chunked" in response.head.lower():
                at = _read_chunks(data, at, response)
            elif length := re.search(rb"(?i)\r\ncontent-length: (\d+)", response.head):
                response.chunks, at = [data[at : at + int(length[1])]], at + int(length[1])
                response.is_complete = at <= len(data)
            else:
                response.chunks, response.is_complete = [data[at:]], self.has_ended
                break
            if not response.is_complete:
                break
        return responses


def _read_chunks(data: bytes, at: int, response: Response) -> int:
    """Returns where the last whole chunk ends."""
    while not response.is_complete and (line_end := data.find(b"\r\n", at)) >= 0:
        size = int(data[at:line_end], 16)
        start, end = line_end + 2, line_end + 2 + size
        if end + 2 > len(data):
            break
        if data[at:line_end] != b"%x" % size or data[end : end + 2] != b"\r\n":
            raise ValueError(f"a chunk is badly framed: {data[at : end + 2][:200]!r}")
        response.chunks += [data[start:end]] if size else []
        response.is_complete, at = not size, end + 2
    return at
