"""The messages of bench/services.py in protobuf, and the code that a service writes around it."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.harness import PEERS_FOLDER

_FIELDS = {
    "Array": "string dtype, repeated int64 shape, bytes data",
    "Reward": "string name, double value",
    "Sampling": "double temperature, double top_p, int64 max_tokens, repeated string stop",
    "Turn": "string role, string content",
    "Ack": "string id, int64 step, bool ok",
    "Job": "string id, string model, int64 step, Sampling sampling, repeated Turn turns",
    "Score": "string id, double reward, int64 length, int32 stop",
    "Scores": "int64 step, repeated Score scores",
    "Rollout": "string id, Array tokens, Array logprobs, int32 stop, repeated Reward rewards",
}


@functools.cache
def _classes() -> dict[str, Any]:
    """As protoc would generate them. Each has a `priority` too, which stays at its default."""
    sys.path.append(str(PEERS_FOLDER))
    descriptor_pb2, descriptor_pool, message_factory = (
        importlib.import_module(f"google.protobuf.{name}")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptor_pb2.FileDescriptorProto(name="service.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, declared in enumerate([*fields.split(", "), "int64 priority"], 1):
            *repeated, kind, field = declared.split()
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            of = {"type_name": kind} if kind in _FIELDS else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, label=label, **of)
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        n: message_factory.GetMessageClass(d) for n, d in described.message_types_by_name.items()
    }


def converters(service: Any, name: str) -> tuple[Callable[[Any], Any], Callable[[Any], Any], Any]:
    """To protobuf's object, from it, and its class."""
    cls, stops = _classes()[name], {member.value: member for member in service.Stop}

    def to_ack(ack: Any) -> Any:
        return cls(id=ack.id, step=ack.step, ok=ack.ok, priority=ack.priority)

    def from_ack(ack: Any) -> Any:
        return service.Ack(ack.id, ack.step, ack.ok, ack.priority)

    def to_job(job: Any) -> Any:
        out, given = cls(id=job.id, model=job.model, step=job.step), job.sampling
        out.sampling.temperature, out.sampling.top_p = given.temperature, given.top_p
        out.sampling.max_tokens = given.max_tokens
        out.sampling.stop.extend(given.stop)
        for turn in job.turns:
            out.turns.add(role=turn.role, content=turn.content)
        return out

    def from_job(job: Any) -> Any:
        s = job.sampling
        sampling = service.Sampling(s.temperature, s.top_p, s.max_tokens, s.stop[:])
        turns = [service.Turn(turn.role, turn.content) for turn in job.turns]
        return service.Job(job.id, job.model, job.step, sampling, turns)

    def to_scores(batch: Any) -> Any:
        out = cls(step=batch.step)
        for s in batch.scores:
            out.scores.add(id=s.id, reward=s.reward, length=s.length, stop=s.stop._value_)
        return out

    def from_scores(batch: Any) -> Any:
        scores = [service.Score(s.id, s.reward, s.length, stops[s.stop]) for s in batch.scores]
        return service.Scores(batch.step, scores)

    def to_rollout(rollout: Any) -> Any:
        out = cls(id=rollout.id, stop=rollout.stop._value_)
        for field, array in ((out.tokens, rollout.tokens), (out.logprobs, rollout.logprobs)):
            field.dtype, field.data = array.dtype.str, array.tobytes()
            field.shape.extend(array.shape)
        for reward, value in rollout.rewards.items():
            out.rewards.add(name=reward, value=value)
        return out

    def from_rollout(r: Any) -> Any:
        arrays = (
            np.ndarray(a.shape[:], a.dtype, bytearray(a.data)) for a in (r.tokens, r.logprobs)
        )
        rewards = {reward.name: reward.value for reward in r.rewards}
        return service.Rollout(r.id, *arrays, stops[r.stop], rewards)

    pairs = {
        "Ack": (to_ack, from_ack),
        "Job": (to_job, from_job),
        "Scores": (to_scores, from_scores),
        "Rollout": (to_rollout, from_rollout),
    }
    return *pairs[name], cls
