"""Streaming load on a real server: clients that each ask again as soon as they have an answer."""

import asyncio
import json
import random
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import aiohttp

from dev.server import Server, Transport, serve

CLIENTS = 32
_WORDS = ("the", "scheduler", "batches", "requests", "and", "turns", "tokens", "into", "text")


def server(
    model: Path, folder: Path, transport: Transport, env: Mapping[str, str]
) -> AbstractContextManager[Server]:
    """Without tokenwire's counters, whose cost only one transport would bear."""
    return serve(model, folder, transport=transport, env={"TOKENWIRE_STATS": "", **env})


def _bodies(count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Lengths differ, so requests join and leave the batch at different steps."""
    rng = random.Random(seed)
    for _ in range(count):
        yield {
            "text": " ".join(rng.choices(_WORDS, k=rng.randrange(8, 48))),
            "sampling_params": {
                "max_new_tokens": rng.randrange(16, 48),
                "temperature": 0.7,
                "ignore_eos": True,
            },
            "stream": True,
        }


async def _ask(session: aiohttp.ClientSession, body: dict[str, Any]) -> int:
    async with session.post("/generate", json=body) as response:
        *_, last, _done, _ = (await response.read()).split(b"\n\n")
    tokens: int = json.loads(last.removeprefix(b"data:"))["meta_info"]["completion_tokens"]
    if tokens != body["sampling_params"]["max_new_tokens"]:
        raise SystemExit(f"the server cut an answer short: {last!r}")
    return tokens


async def _stream(url: str, bodies: Iterator[dict[str, Any]]) -> int:
    async def client() -> int:
        return sum([await _ask(session, body) for body in bodies])

    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        return sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))


def stream(url: str, requests: int, *, seed: int = 0) -> int:
    """Make the requests that `seed` stands for, and return the number of tokens generated."""
    return asyncio.run(_stream(url, _bodies(requests, seed)))
