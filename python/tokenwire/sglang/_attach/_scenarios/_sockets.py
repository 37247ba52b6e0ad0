"""The socket functions of `io_struct`: SGLang's in each of its two modes, and ours."""

import asyncio
import contextlib
import copy
import pickle
import random
from collections.abc import Callable
from typing import Any

import msgspec
import torch
import zmq
import zmq.asyncio
from sglang.srt.managers import io_struct
from sglang.srt.observability import req_time_stats

from tokenwire.sglang._attach._scenarios import _traffic
from tokenwire.sglang._attach._scenarios._compare import expect_same, plain
from tokenwire.sglang._attach._scenarios._wiring import Socket, Wiring, in_mode

_TRIES = 8  # for each class, since a random value may be one that the class refuses


def sockets(seed: int) -> None:
    rng = random.Random(seed)
    classes = [cls for cls in io_struct._all_types if issubclass(cls, msgspec.Struct)]
    messages = [message for cls in classes for message in _example(cls, rng)]
    with in_mode("native"):
        ours = _observe(messages)
    for mode in ("pickle", "off"):
        with in_mode(mode):
            expect_same(ours, _observe(messages), "the socket functions")


def _example(cls: type, rng: random.Random) -> list[Any]:
    """A message with nothing wrapped, which msgspec and pickle both carry unchanged, or none."""
    for _ in range(_TRIES):
        with contextlib.suppress(Exception):
            message = _traffic.value_of(cls, rng)
            by_msgspec = io_struct._msgpack_decoder.decode(
                io_struct._msgpack_encoder.encode(message)
            )
            by_pickle = pickle.loads(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            is_carried = plain(by_msgspec) == plain(by_pickle) == plain(message)
            if is_carried and "PickleWrapper" not in repr(message):
                return [message]
    return []


def _observe(messages: list[Any]) -> dict[str, Any]:
    """All that a caller could notice: results, changes to its message, and the module's state."""
    before = _variables()
    with Wiring() as wiring:
        sender, receiver = wiring.pipe("plain")
        trips: dict[str, Callable[[Any], Any]] = {
            "sock_send": lambda message: _trip(sender, receiver, message),
            "async_sock_send": lambda message: asyncio.run(_async_trip(sender, receiver, message)),
            "msgpack_encode": lambda m: io_struct.msgpack_decode(io_struct.msgpack_encode(m)),
            "wrap_as_pickle": lambda m: io_struct.unwrap_from_pickle(io_struct.wrap_as_pickle(m)),
        }
        seen: dict[str, Any] = {}
        for name, trip in trips.items():
            for message in copy.deepcopy(messages):
                seen[f"{name} of a {type(message).__name__}"] = plain([trip(message), message])
        seen["wrapped fields"] = plain(_wrapped_fields())
        seen["None, wrapped"] = trips["wrap_as_pickle"](None)
        seen["frames left over"] = receiver.poll(0)

        alone = wiring.socket(zmq.PUSH, "inproc://alone", bind=True)
        seen["a send with NOBLOCK"] = _error(io_struct.sock_send, alone, messages[0], zmq.NOBLOCK)
        seen["a receive with NOBLOCK"] = _error(io_struct.sock_recv, receiver, zmq.NOBLOCK)
    seen["changed variables"] = [n for n, now in _variables().items() if now != before.get(n)]
    return seen


def _variables() -> dict[str, str]:
    kinds = (int, float, str, bytes, list, tuple, set, dict, type(None))
    variables = vars(io_struct).items()
    return {n: repr(v) for n, v in variables if isinstance(v, kinds) and not n.startswith("__")}


def _trip(sender: Socket, receiver: Socket, message: Any) -> Any:
    return io_struct.sock_send(sender, message), io_struct.sock_recv(receiver)


async def _async_trip(sender: Socket, receiver: Socket, message: Any) -> Any:
    result = await io_struct.async_sock_send(zmq.asyncio.Socket.from_socket(sender), message)
    return result, await io_struct.async_sock_recv(zmq.asyncio.Socket.from_socket(receiver))


def _wrapped_fields() -> Any:
    """What a scheduler unwraps of the fields that the tokenizer has wrapped."""
    embeds = io_struct.PositionalEmbeds(embeds=torch.ones(2, 3), positions=[4, 5])
    stats = req_time_stats.APIServerReqTimeStats()
    cls = io_struct.TokenizedGenerateReqInput
    request = _traffic.request(cls, "r", time_stats=stats, positional_embed_overrides=embeds)
    request.wrap_pickle_fields()
    request.unwrap_pickle_fields()
    return type(request.time_stats).__name__, request.positional_embed_overrides


def _error(function: Callable[..., Any], *args: Any) -> type | None:
    try:
        function(*args)
    except zmq.Again:
        return zmq.Again
    return None
