"""A service's own messages, through a `Codec` and through what else a service would use.

A trip is an encode and a decode in one process, in CPU time. Every codec must first deliver each
message intact. Each round times them all by turns, and a ratio is the median of the rounds'. A
stream has 64 different messages. pickle and msgspec carry the same objects as tokenwire does, and
msgspec has the shortest hooks with which arrays arrive writable, as they do from the others.
protobuf is timed twice: from and to the service's objects, and from and to its own lazy ones, which
are made beforehand and of which nothing is read.

"Without a layout" is the same codec with frames that have only a fingerprint, as inside SGLang. A
mapped decode reads frames whose every class has lost a field, gained one and reordered the rest,
and whose enum has been renumbered.
"""

import dataclasses
import enum
import pickle
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

import tokenwire
from bench import service_protobuf
from bench.harness import figure, print_table, ratios, summary
from dev.oracle import describe
from tokenwire._codec._callbacks import Callbacks
from tokenwire._codec._registry import Catalog

ROUNDS, SECONDS, STREAM = 15, 0.01, 64
OURS, BARE, PLAIN, MAPPED = "tokenwire", "without a layout", "plain decode", "mapped decode"
PEERS = ("pickle", "msgspec", "protobuf, lazy", "protobuf")

Timed = tuple[Callable[[Any], Any], list[Any]]


def _list_of(cls: Any) -> Any:
    return list[cls]


class Service:
    """One version of the classes, and messages made of them."""

    def __init__(self, *, dataclass: bool = False, is_old: bool = False) -> None:
        self._dataclass, self._is_old = dataclass, is_old
        members = ["LENGTH", "EOS", "ABORT"]
        self.Stop: Any = self._publish(enum.Enum("Stop", members[::-1] if is_old else members))
        self.Sampling = self._record(
            "Sampling", temperature=float, top_p=float, max_tokens=int, stop=list[str]
        )
        self.Turn = self._record("Turn", role=str, content=str)
        self.Ack = self._record("Ack", id=str, step=int, ok=bool)
        self.Job = self._record(
            "Job", id=str, model=str, step=int, sampling=self.Sampling, turns=_list_of(self.Turn)
        )
        self.Score = self._record("Score", id=str, reward=float, length=int, stop=self.Stop)
        self.Scores = self._record("Scores", step=int, scores=_list_of(self.Score))
        self.Rollout = self._record(
            "Rollout",
            id=str,
            tokens=np.ndarray,
            logprobs=np.ndarray,
            stop=self.Stop,
            rewards=dict[str, float],
        )
        self.messages = [self.Ack, self.Job, self.Scores, self.Rollout]

    def _publish(self, cls: Any) -> Any:
        """Where pickle will look for it."""
        cls.__module__ = __name__
        if not self._is_old:
            globals()[cls.__name__] = cls
        return cls

    def _record(self, name: str, /, **types: Any) -> Any:
        fields: list[Any] = list(types.items())
        if self._is_old:
            fields = [*fields[::-1], ("retired", int, 0)]
        else:
            fields.append(("priority", int, 0))
        if self._dataclass:
            return self._publish(dataclasses.make_dataclass(name, fields))
        return self._publish(msgspec.defstruct(name, fields, bases=(tokenwire.Message,)))

    def ack(self, numbers: random.Random) -> Any:
        return self.Ack(id=numbers.randbytes(16).hex(), step=numbers.randrange(10**5), ok=True)

    def job(self, numbers: random.Random) -> Any:
        roles = ["system", "user", "assistant", "user"]
        return self.Job(
            id=numbers.randbytes(16).hex(),
            model="policy-7b",
            step=numbers.randrange(10**5),
            sampling=self.Sampling(temperature=0.7, top_p=0.95, max_tokens=1024, stop=["</s>"]),
            turns=[self.Turn(role=r, content=numbers.randbytes(60).hex()) for r in roles],
        )

    def scores(self, numbers: random.Random) -> Any:
        scores = [
            self.Score(
                id=numbers.randbytes(16).hex(),
                reward=numbers.random(),
                length=numbers.randrange(4096),
                stop=self.Stop[numbers.choice(["LENGTH", "EOS"])],
            )
            for _ in range(32)
        ]
        return self.Scores(step=numbers.randrange(10**5), scores=scores)

    def rollout(self, numbers: random.Random, length: int) -> Any:
        arrays = np.random.default_rng(numbers.getrandbits(32))
        return self.Rollout(
            id=numbers.randbytes(16).hex(),
            tokens=arrays.integers(0, 150_000, length, np.int32),
            logprobs=-arrays.random(length, np.float32),
            stop=self.Stop.EOS,
            rewards={"format": 1.0, "answer": numbers.random()},
        )


STREAMS: dict[str, tuple[bool, Callable[[Service, random.Random], Any]]] = {
    "an acknowledgement, 4 fields": (False, Service.ack),
    "a job, 6 nested Structs": (False, Service.job),
    "a job, 6 nested dataclasses": (True, Service.job),
    "32 scores with an enum": (False, Service.scores),
    "a rollout, 2 arrays of 512": (False, lambda service, numbers: service.rollout(numbers, 512)),
    "a rollout, 2 arrays of 32k": (False, lambda service, numbers: service.rollout(numbers, 2**15)),
}


def _msgspec(cls: type) -> tuple[Any, Any]:
    def enc_hook(array: Any) -> Any:
        return array.dtype.str, array.shape, array.data

    def dec_hook(_: type, parts: Any) -> Any:
        return np.ndarray(parts[1], parts[0], bytearray(parts[2]))

    decoder: Any = msgspec.msgpack.Decoder(cls, dec_hook=dec_hook)
    return msgspec.msgpack.Encoder(enc_hook=enc_hook).encode, decoder.decode


def _trip(encode: Any, decode: Any, stream: list[Any]) -> Timed:
    def trip(message: Any) -> Any:
        return decode(encode(message))

    return trip, stream


def _entrants(dataclass: bool, make: Callable[[Service, random.Random], Any]) -> dict[str, Timed]:
    old, new = Service(dataclass=dataclass, is_old=True), Service(dataclass=dataclass)
    old_stream, stream = ([make(s, random.Random(i)) for i in range(STREAM)] for s in (old, new))
    cls = type(stream[0])
    codec, sender = tokenwire.Codec(new.messages), tokenwire.Codec(old.messages)
    bare = Callbacks(Catalog(new.messages), strict=True, describes=False).core
    to_proto, from_proto, proto = service_protobuf.converters(new, cls.__name__)

    entrants: dict[str, Timed] = {
        OURS: _trip(codec.encode, codec.decode, stream),
        BARE: _trip(bare.encode, bare.decode, stream),
        "pickle": _trip(lambda message: pickle.dumps(message, 5), pickle.loads, stream),
        "msgspec": _trip(*_msgspec(cls), stream),
        "protobuf": (
            lambda m: from_proto(proto.FromString(to_proto(m).SerializeToString())),
            stream,
        ),
        PLAIN: (codec.decode, [*map(codec.encode, stream)]),
        MAPPED: (codec.decode, [*map(sender.encode, old_stream)]),
    }
    for name, (action, inputs) in entrants.items():
        if [describe(action(each)) for each in inputs] != [*map(describe, stream)]:
            raise RuntimeError(f"{name} delivers another value")
    lazy = _trip(proto.SerializeToString, proto.FromString, [*map(to_proto, stream)])
    return entrants | {"protobuf, lazy": lazy}


def _microseconds(action: Callable[[Any], Any], inputs: list[Any]) -> float:
    for each in inputs:  # so that none finds the caches warmer than another does
        action(each)
    passes, start = 0, time.thread_time()
    while (took := time.thread_time() - start) < SECONDS:
        for each in inputs:
            action(each)
        passes += 1
    return 1e6 * took / passes / len(inputs)


def main() -> None:
    beside_peers, of_layouts = [], []
    for title, (dataclass, make) in STREAMS.items():
        entrants = _entrants(dataclass, make)
        rounds = [{n: _microseconds(*e) for n, e in entrants.items()} for _ in range(ROUNDS)]
        times = {name: [each[name] for each in rounds] for name in entrants}
        speedups = (summary(ratios(times[peer], times[OURS]), "x") for peer in PEERS)
        beside_peers.append([title, summary(times[OURS]), *speedups])

        share = 1 - statistics.median(ratios(times[BARE], times[OURS]))
        frame = entrants[PLAIN][1][0]
        layout = msgspec.msgpack.decode(frame, type=list[msgspec.Raw])[1]
        mapped = summary(ratios(times[MAPPED], times[PLAIN]), "x")
        plain = figure(statistics.median(times[PLAIN]))
        of_layouts.append(
            [title, f"{len(frame):,}", str(len(layout)), f"{share:.0%}", plain, mapped]
        )

    title = "A service's messages: time as a multiple of tokenwire's"
    print_table(title, ["message", "tokenwire, µs", *PEERS], beside_peers)
    header = ["message", "bytes", "of which layout", "its share of a trip", "decode, µs", "mapped"]
    print_table("What a layout costs", header, of_layouts)


if __name__ == "__main__":
    main()
