"""Times every peer on the same streams of messages, by turns, once it has delivered them intact."""

import collections
import copy
import dataclasses
import gc
import os
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sglang.srt.managers import io_struct

from bench import floors, peers
from bench.harness import TRANSPORTS, ratios, select
from bench.peers import OURS, Peer, map_opaque, opaque_fields
from dev.oracle import describe

MEMCPY, OBJECTS = "memcpy", "objects alone"
LONG_PASS_S = 0.05  # in which a cold start no longer shows

Trip = Callable[[Any], Any]


@dataclasses.dataclass
class Result:
    """For one stream. Each field is keyed by the name of a peer or a floor."""

    times: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """Microseconds for each message, in each round."""
    sizes: dict[str, float] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def speedups(self, peer: str) -> list[float]:
        return ratios(self.times[peer], self.times[OURS])


def _trip(peer: Peer, stream: list[Any]) -> Trip:
    """What the sender and the receiver of such messages do between them."""
    encode, decode, sample = peer.encode, peer.decode, stream[0]
    wrap, unwrap = io_struct.wrap_as_pickle, io_struct.unwrap_from_pickle

    def plain(message: Any) -> Any:
        return decode(encode(message))

    def request(message: Any) -> Any:
        stats = message.time_stats
        message.wrap_pickle_fields()
        frame = encode(message)
        message.time_stats = stats
        received = decode(frame)
        received.unwrap_pickle_fields()
        return received

    def batch(message: Any) -> Any:
        stats = message.time_stats
        message.time_stats = wrap(stats)
        frame = encode(message)
        message.time_stats = stats
        received = decode(frame)
        received.time_stats = unwrap(received.time_stats)
        return received

    def requests(message: Any) -> Any:
        for each in message.batch:
            each.wrap_pickle_fields()
        received = decode(encode(message))
        for each in received.batch:
            each.unwrap_pickle_fields()
        return received

    def any_other(message: Any) -> Any:
        return map_opaque(unwrap, decode(encode(map_opaque(wrap, message))))

    filled = {
        name
        for name in opaque_fields(sample.__class__)
        if any(getattr(message, name) is not None for message in stream)
    }
    if peer.transport is None or not (filled or hasattr(sample, "batch")):
        return plain
    if type(sample) is io_struct.TokenizedGenerateReqInput:
        return request
    if hasattr(sample, "batch") and wrap(sample) is sample:  # so no copy need take the wrappers
        return requests
    return batch if filled == {"time_stats"} and hasattr(sample, "rids") else any_other


def _renew_ids(stream: list[Any]) -> None:
    """Make the stream go on with new requests, so that no cache gains from its repeating."""
    renamed: dict[str, str] = collections.defaultdict(lambda: os.urandom(16).hex())
    if hasattr(stream[0], "completion_tokens"):  # the requests that were running still are
        renamed.update(zip(stream[0].rids, stream[-1].rids, strict=False))
    for message in stream:
        if getattr(message, "rids", None):
            message.rids = [renamed[rid] for rid in message.rids]
        elif getattr(message, "rid", None):
            message.rid = renamed[message.rid]


def _microseconds(trip: Trip, stream: list[Any], seconds: float, renew: bool) -> float:
    """CPU time for each message, over passes that fill `seconds`, after one to warm up."""

    def one_pass() -> float:
        if renew:
            _renew_ids(stream)
        start = time.thread_time()
        for message in stream:
            trip(message)
        return time.thread_time() - start

    end = time.thread_time() + seconds
    first = one_pass()
    passes = [first if first > LONG_PASS_S else one_pass()]
    while time.thread_time() < end:
        passes.append(one_pass())
    return 1e6 * sum(passes) / len(passes) / len(stream)


def _frames(peer: Peer, stream: list[Any]) -> list[Any]:
    """The frames of `stream`. Raises unless every message arrives as pickle would deliver it."""
    frames = []

    def encode(message: Any) -> Any:
        frames.append(peer.encode(message))
        return frames[-1]

    trip = _trip(peer._replace(encode=encode), stream)
    for message in stream:
        expected = describe(pickle.loads(pickle.dumps(message)))
        if describe(trip(message)) != expected:
            raise ValueError("another value arrives")
    return frames


def _turns() -> Iterator[Peer]:
    """Each peer, while its transport is selected."""
    for transport in (*TRANSPORTS, None):
        select(transport or "pickle")
        yield from (peer for peer in peers.load()[0] if peer.transport == transport)


def run(
    streams: Mapping[str, list[Any]], *, rounds: int, seconds: float, with_floors: bool = True
) -> dict[str, Result]:
    """Each stream holds messages of one class, and gets `seconds` of each peer in each round."""
    results = {name: Result() for name in streams}
    entries: dict[str, dict[str, tuple[Trip, list[Any]]]] = collections.defaultdict(dict)
    for peer in _turns():
        for name, original in streams.items():
            stream = [peer.prepare(copy.copy(message)) for message in original]
            try:
                frames = _frames(peer, stream)
            except Exception as error:  # each peer has errors of its own
                if peer.name == OURS:
                    raise RuntimeError(f"tokenwire does not carry: {name}") from error
                results[name].failures[peer.name] = f"{type(error).__name__}: {error}"
                continue
            results[name].sizes[peer.name] = sum(map(peer.size, frames)) / len(frames)
            entries[peer.name][name] = _trip(peer, stream), stream
            if peer.name == OURS and with_floors:
                entries[MEMCPY][name] = floors.memcpy, frames
                entries[OBJECTS][name] = floors.objects(stream)

    def take_turn(entrant: str, renew: bool) -> None:
        for name, (trip, stream) in entries[entrant].items():
            took = _microseconds(trip, stream, seconds, renew)
            results[name].times.setdefault(entrant, []).append(took)

    gc.freeze()  # collections stay on, but do not walk the streams
    for _ in range(rounds):  # by turns, so that a slow moment falls on every peer
        for peer in _turns():
            take_turn(peer.name, renew=True)
        for floor in (OBJECTS, MEMCPY):
            take_turn(floor, renew=False)
    return results
