"""The routers between several tokenizer workers, the schedulers and several detokenizers."""

import random
from types import SimpleNamespace
from typing import Any

from sglang.srt.managers import io_struct, multi_tokenizer_mixin

from tokenwire.sglang._attach._scenarios import _stand_ins
from tokenwire.sglang._attach._scenarios._compare import expect_same, plain
from tokenwire.sglang._attach._scenarios._traffic import batch, request, rows_of
from tokenwire.sglang._attach._scenarios._wiring import (
    Driver,
    Recorder,
    Sent,
    Wiring,
    without_notices,
)
from tokenwire.sglang._routers import _loops

WORKERS = [f"worker{i}" for i in range(3)]
DETOKENIZERS = [f"detokenizer{i}" for i in range(3)]

# The releases without this helper forget these fields of an embedding as they split its batch.
_FORGOTTEN = (
    ()
    if hasattr(multi_tokenizer_mixin, "_extract_pooled_hidden_states_by_index")
    else ("retraction_counts", "cached_tokens_details", "time_stats", "pooled_hidden_states")
)


def native_tokenizer_router(wiring: Wiring, ranks: int = 1) -> SimpleNamespace:
    """It sends to the sinks named `scheduler` and WORKERS."""
    requests, from_workers = wiring.pipe("requests")
    outputs, from_detokenizer = wiring.pipe("outputs")
    owner = _stand_ins.tokenizer_router(
        ranks,
        receive_from_worker=from_workers,
        recv_from_detokenizer=from_detokenizer,
        send_to_scheduler=wiring.target("scheduler"),
    )
    with _stand_ins.server_options():
        driver = Driver(_loops.for_tokenizers(io_struct._tokenwire, owner), wiring)
    routes = list(map(wiring.sink, WORKERS))
    return SimpleNamespace(
        driver=driver, owner=owner, requests=requests, outputs=outputs, routes=routes
    )


def native_split(wiring: Wiring, output: Any) -> Sent:
    """What each tokenizer worker gets when a Python detokenizer hands over `output`."""
    driver = Driver(_loops.for_split(io_struct._tokenwire, None), wiring)
    driver.router.route_output(io_struct.msgpack_encode(output))
    return driver.decoded(driver.sent())


def tokenizer_router(seed: int) -> None:
    rng = random.Random(seed)
    ranks = 1 + seed % 2
    with Wiring() as wiring, Recorder(multi_tokenizer_mixin) as recorder:
        ours = native_tokenizer_router(wiring, ranks)
        sockets = {"receive_from_worker": None, "recv_from_detokenizer": None}
        theirs = _stand_ins.tokenizer_router(ranks, send_to_scheduler="scheduler", **sockets)
        for _ in range(150):
            if rng.random() < 0.7:
                message = _input(rng, ours.routes)
                got = plain(ours.driver.messages(ours.requests, message))
                expected = plain(recorder.run(theirs.router_worker_obj, message))
            else:
                message = _output(rng, ours.routes)
                got = _rows(without_notices(ours.driver.messages(ours.outputs, message)))
                expected = _rows(recorder.run(theirs.handle_loop, message))
            expect_same(got, expected, f"a {type(message).__name__}")

    expect_same(ours.driver.router.totals.dropped, 0, "the count of dropped frames")
    for rank in range(ranks if hasattr(theirs, "pushed_to_ranks") else 0):
        counts = ours.owner.pushed_to_ranks.get(rank), theirs.pushed_to_ranks.get(rank)
        expect_same(*counts, f"the counts of what went to rank {rank}")


def detokenizer_router(seed: int) -> None:
    rng = random.Random(seed)
    routes = [f"ipc:///tokenizer-{i}" for i in range(5)]  # only keys: nothing is sent to them
    with Wiring() as wiring, Recorder(multi_tokenizer_mixin) as recorder:
        sender, receiver = wiring.pipe("outputs")
        theirs = _stand_ins.detokenizer_router(list(map(wiring.sink, DETOKENIZERS)), receiver)
        driver = Driver(_loops.for_detokenizers(io_struct._tokenwire, theirs), wiring)
        for step in range(60):
            single = {"rid": f"r{step}", "http_worker_ipc": rng.choice(routes)}
            message = rng.choice(
                [
                    *[_batch(rng, routes, "BatchTokenIDOutput")] * 3,
                    _batch(rng, routes, "BatchEmbeddingOutput"),
                    batch(io_struct.BatchTokenIDOutput, [], rng),
                    io_struct.FreezeGCReq(),
                    io_struct.ConfigureLoggingReq(**single),
                    io_struct.AbortReq(**single),
                ]
            )
            got = _rows(driver.messages(sender, message))
            expected = _rows(recorder.run(theirs.event_loop, message))
            expect_same(got, expected, f"a {type(message).__name__}")


def output_split(seed: int) -> None:
    rng = random.Random(seed)
    theirs = multi_tokenizer_mixin.MultiHttpWorkerDetokenizerMixin()
    vars(theirs).update(
        soft_watchdog=_stand_ins.WATCHDOG,
        recv_from_scheduler=None,
        _request_dispatcher=lambda message: message,
    )
    with Wiring() as wiring, Recorder(multi_tokenizer_mixin) as recorder:
        routes = list(map(wiring.sink, WORKERS))
        for _ in range(10):
            message = _batch(rng, routes, "BatchStrOutput")
            got = _rows(native_split(wiring, message))
            expected = _rows(recorder.run(theirs.multi_http_worker_event_loop, message))
            expect_same(got, expected, "a batch of text")


def _rows(sent: Sent) -> Sent:
    """Each receiver's rows, however they were grouped, without what SGLang does not keep."""

    def kept(row: Any) -> Any:
        if not isinstance(row, dict):
            return row
        lost = ("http_worker_ipcs", *(_FORGOTTEN if row["type"] == "BatchEmbeddingOutput" else ()))
        return {name: value for name, value in row.items() if name not in lost}

    return {name: [kept(r) for m in some for r in rows_of(m)] for name, some in sent.items()}


def _batch(rng: random.Random, routes: list[Any], *names: str) -> Any:
    cls = getattr(io_struct, rng.choice(names))
    return batch(cls, rng.choices(routes, k=rng.choice([1, 2, 5, 20])), rng)


def _with(cls: Any, **fields: Any) -> Any:
    """A message with those of these fields that this release has."""
    return cls(**{name: value for name, value in fields.items() if name in cls.__struct_fields__})


def _input(rng: random.Random, routes: list[str]) -> Any:
    rids = [f"request-{i:x}" for i in range(8)]
    control_id, from_non_owner = rng.choice([None, "c1"]), rng.random() < 0.7
    requests = [
        request(
            io_struct.TokenizedGenerateReqInput,
            rng.choice(rids),
            rng.randrange(9),
            routed_dp_rank=rng.choice([None, 0, 1, 2, -1]),
        )
        for _ in range(3)
    ]
    mode = rng.choice(["abort", "retract", "in_place"])
    return rng.choice(
        [
            requests[0],
            io_struct.BatchTokenizedGenerateReqInput(batch=requests),
            _with(io_struct.AbortReq, rid=rng.choice(rids), from_non_owner=from_non_owner),
            _with(io_struct.AbortReq, rid=rng.choice(rids), from_non_owner=from_non_owner),
            io_struct.TokenizerWorkerRegistrationReq(worker_ipc_name=rng.choice(routes)),
            _with(io_struct.PauseGenerationReqInput, mode=mode, control_id=control_id),
            _with(io_struct.ContinueGenerationReqInput, control_id=control_id),
            io_struct.FlushCacheReqInput(http_worker_ipc=rng.choice(routes)),
        ]
    )


def _output(rng: random.Random, routes: list[str]) -> Any:
    rid = f"request-{rng.randrange(8):x}"
    if rng.random() < 0.3:
        return io_struct.AbortReq(rid=rid, http_worker_ipc=rng.choice([*routes, None]))
    names = ("BatchStrOutput", "BatchTokenIDOutput", "BatchEmbeddingOutput")
    message = _batch(rng, [*routes, *routes, None], *names)
    message.rids[-1] = rid
    return message
