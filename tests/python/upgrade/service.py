"""One process of a service that exists in two versions: `service.py old|new send|receive ...`."""

import dataclasses
import enum
import json
import sys
from typing import NamedTuple

import numpy as np
import zmq

import tokenwire

VERSION, ROLE, COUNT, *ENDPOINTS = sys.argv[1:]

if VERSION == "old":
    Finish = enum.Enum("Finish", "EOS ABORT")
    Tools = enum.Flag("Tools", "SEARCH CODE")

    class Span(NamedTuple):
        start: int
        end: int

    @dataclasses.dataclass
    class Step:
        reward: float
        span: Span

    class Rollout(tokenwire.Message, kw_only=True):
        sender: str
        number: int
        finish: Finish
        tools: Tools
        steps: list[Step]
        tokens: np.ndarray
        legacy: str = "default"

    OWN = {"legacy": "sent"}
else:
    Finish = enum.Enum("Finish", "LENGTH ABORT EOS")
    Tools = enum.Flag("Tools", "CODE BROWSE SEARCH")

    class Span(NamedTuple):
        end: int
        start: int

    @dataclasses.dataclass
    class Step:
        span: Span
        reward: float | None
        tags: list[str] = dataclasses.field(default_factory=list)

    class Rollout(tokenwire.Message, kw_only=True):
        policy: str = "default"
        tokens: np.ndarray
        steps: list[Step]
        tools: Tools
        finish: Finish
        number: int | None
        sender: str

    OWN = {"policy": "sent"}


def rollout(number):
    return Rollout(
        sender=VERSION,
        number=number,
        finish=Finish.ABORT if number % 3 else Finish.EOS,
        tools=Tools.SEARCH if number % 2 else Tools.SEARCH | Tools.CODE,
        steps=[Step(reward=number / 2, span=Span(start=number, end=number + 1))],
        tokens=np.arange(number),
        **OWN,
    )


def report(got):
    """Who sent it, whether all that both versions have is as it was meant, and our own field."""
    meant = rollout(got.number)
    is_right = np.array_equal(got.tokens, meant.tokens) and all(
        getattr(got, name) == getattr(meant, name) for name in ("finish", "tools", "steps")
    )
    return [got.sender, got.number, is_right, *(getattr(got, name) for name in OWN)]


with zmq.Context() as context:
    sockets = [context.socket(zmq.PUSH if ROLE == "send" else zmq.PULL) for _ in ENDPOINTS]
    for socket, endpoint in zip(sockets, ENDPOINTS, strict=True):
        socket.linger = socket.rcvtimeo = 60_000
        (socket.connect if ROLE == "send" else socket.bind)(endpoint)
    if ROLE == "receive":
        print(json.dumps([report(tokenwire.sock_recv(sockets[0])) for _ in range(int(COUNT))]))
    for number in range(int(COUNT) if ROLE == "send" else 0):
        for socket in sockets:
            tokenwire.sock_send(socket, rollout(number))
    for socket in sockets:
        socket.close()
