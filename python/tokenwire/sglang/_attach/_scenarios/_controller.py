"""The data-parallel controller: which ranks get each request and each control message."""

import copy
import random
import time
from typing import Any

import msgspec
import numpy as np
from sglang.srt.managers import data_parallel_controller, io_struct, load_snapshot

from tokenwire.sglang._attach._scenarios import _stand_ins
from tokenwire.sglang._attach._scenarios._compare import expect_same, plain
from tokenwire.sglang._attach._scenarios._traffic import request
from tokenwire.sglang._attach._scenarios._wiring import Driver, Recorder, Sent, Socket, Wiring
from tokenwire.sglang._routers import _loops

METHODS = ("round_robin", "follow_bootstrap_room", "total_requests", "total_tokens")

_STEPS = 400
_LOADS_INTERVAL_S = 0.021  # a controller reads the ranks' loads at most once in 20 ms
_CAN_SHRINK = hasattr(io_struct, "ElasticDrainClearReq")


def native_controller(
    wiring: Wiring, method: str, workers: list[Socket], **options: Any
) -> tuple[Driver, Socket]:
    """A driver, and the socket to send to it on. Aborts go to the sink named `back`."""
    sender, receiver = wiring.pipe("requests")
    options |= {"recv_from_tokenizer": receiver, "send_to_tokenizer": wiring.target("back")}
    owner = _stand_ins.controller(method, workers, **options)
    return Driver(_loops.for_controller(io_struct._tokenwire, owner), wiring), sender


def controller(seed: int) -> None:
    for method in METHODS:
        with (
            _stand_ins.server_options(elastic=seed % 2 == 1),
            Wiring() as wiring,
            Recorder(data_parallel_controller) as recorder,
        ):
            _compare(method, random.Random(f"{method} {seed}"), wiring, recorder)


def _compare(method: str, rng: random.Random, wiring: Wiring, recorder: Recorder) -> None:
    slots = rng.randrange(2, 7)
    launched = rng.randrange(2, slots + 1)
    path = f"{wiring.folder}/loads"
    options = {"launched": launched, "step": rng.choice([1, 2]), "loads_path": path}
    names = [f"rank{i}" for i in range(slots)]
    writers = [load_snapshot.ShmLoadSnapshotWriter(path, launched, i) for i in range(launched)]
    for writer in writers:
        wiring.callback(writer.close)
    driver, sender = native_controller(wiring, method, list(map(wiring.target, names)), **options)
    theirs = _python_controller(wiring, recorder, method, names, options)

    for step in range(_STEPS):
        if step % 50 == 10:
            for writer in rng.sample(writers, 2):
                writer.write(_load(rng, writer.dp_rank))
            time.sleep(_LOADS_INTERVAL_S)  # so that both read it at their next request
        message = _message(rng, method, slots)
        if "HEALTH_CHECK" in repr(message) and _checks_ranks_that_are_down(theirs):
            continue
        ours = _decisions(driver.messages(sender, message))
        expected = _decisions(_python_decisions(theirs, recorder, copy.deepcopy(message)))
        expect_same(ours, expected, f"a {type(message).__name__} under {method}")


def _python_controller(
    wiring: Wiring, recorder: Recorder, method: str, names: list[str], options: dict[str, Any]
) -> Any:
    """Where SGLang raises for a request, and would stop, this aborts it as the native loop does."""
    sender, readable = wiring.pipe("always readable")
    sender.send(b"")
    self = _stand_ins.controller(
        method, names, recv_from_tokenizer=readable, send_to_tokenizer="back", **options
    )
    dispatch = self.dispatching_with_trace
    survived = getattr(data_parallel_controller, "DPRoutingUnavailable", ())

    def dispatch_or_abort(req: Any, **keywords: Any) -> None:
        try:
            dispatch(req, **keywords)
        except (RuntimeError, ValueError, AssertionError) as error:
            if isinstance(error, survived):
                raise
            recorder.send("back", req)

    self.dispatching_with_trace = dispatch_or_abort
    self.init_dispatcher()
    return self


def _python_decisions(controller: Any, recorder: Recorder, message: Any) -> Sent:
    if len(getattr(message, "status", controller.status)) != len(controller.status):
        recorder.send(
            "back", io_struct.AbortReq()
        )  # SGLang ignores it, and the native loop says so
    return recorder.run(controller.event_loop, message)


def _decisions(sent: Sent) -> dict[str, Any]:
    """The controller's own time statistics are only for tracing, which keeps SGLang's loop."""

    def kept(message: Any) -> Any:
        has_stats = hasattr(message, "time_stats")
        return plain(msgspec.structs.replace(message, time_stats=None) if has_stats else message)

    return {
        name: [message.rid if name == "back" else kept(message) for message in messages]
        for name, messages in sent.items()
    }


def _checks_ranks_that_are_down(controller: Any) -> bool:
    """Some releases send a health check to such a rank, where it waits for ever. We do not."""
    any_down = not all(controller.status[rank] for rank in controller._active_workers)
    return any_down and hasattr(controller, "dispatch_health_check")


def _load(rng: random.Random, rank: int) -> Any:
    counts = ("num_running_reqs", "num_waiting_reqs", "num_total_tokens")
    return load_snapshot.LoadSnapshot(
        timestamp=float(rng.randrange(1, 4)),  # so that some are stale
        dp_rank=rank,
        **{name: rng.randrange(200 if "tokens" in name else 6) for name in counts},
    )


def _message(rng: random.Random, method: str, slots: int) -> Any:
    # SGLang stops at an embedding request under this method, since those have no room.
    embedding = method != "follow_bootstrap_room" and rng.random() < 0.2
    kind = rng.choices(["request", "batch", "control"], [6, 1, 2])[0]
    if kind == "request":
        return _request(rng, slots, embedding)
    if kind == "control":
        return _control(rng, slots)
    cls = getattr(io_struct, f"BatchTokenized{'Embedding' if embedding else 'Generate'}ReqInput")
    return cls(batch=[_request(rng, slots, embedding) for _ in range(3)])


def _request(rng: random.Random, slots: int, embedding: bool) -> Any:
    rid = f"{rng.choice(['request'] * 5 + ['HEALTH_CHECK'])}-{rng.getrandbits(64)}"
    fields: dict[str, Any] = {
        "routed_dp_rank": rng.randrange(-1, slots + 1) if rng.random() < 0.15 else None
    }
    if embedding:
        return request(io_struct.TokenizedEmbeddingReqInput, rid, rng.randrange(50), **fields)
    room = rng.getrandbits(rng.choice([4, 63, 64, 100]))
    fields["bootstrap_room"] = rng.choice([None, room, room, -room, np.int64(room % 1000)])
    if rng.random() < 0.2:
        fields["input_ids"] = list(range(rng.randrange(50)))
    elif _CAN_SHRINK and rng.random() < 0.2:  # the releases before that need the ids
        fields |= {"input_ids": None, "input_embeds": [[0.5]] * rng.randrange(50)}
    return request(io_struct.TokenizedGenerateReqInput, rid, rng.randrange(50), **fields)


def _control(rng: random.Random, slots: int) -> Any:
    first = rng.randrange(slots)
    scaled: dict[str, Any] = {"slot_offset": first, "slot_count": rng.randrange(slots - first + 1)}
    if _CAN_SHRINK:
        scaled["direction"] = rng.choice(["grow", "grow", "shrink"])
    return rng.choice(
        [
            io_struct.AbortReq(rid="request"),
            io_struct.FlushCacheReqInput(),
            io_struct.BlockReqInput(req_type=io_struct.BlockReqType.BLOCK),
            io_struct.ActiveRanksOutput(status=[rng.random() < 0.8 for _ in range(slots)]),
            io_struct.ActiveRanksOutput(status=[False] * (slots + 1)),
            io_struct.ElasticScaleUpdateReq(success=True, effective_ep_size=slots, **scaled),
            io_struct.ScaleElasticEPReqInput(new_ep_size=rng.randrange(slots + 1)),
            io_struct.ElasticDrainClearReq() if _CAN_SHRINK else io_struct.FreezeGCReq(),
        ]
    )
