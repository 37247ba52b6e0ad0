"""The native tokenizer and detokenizer routers deliver what SGLang's deliver."""

import contextlib
import pickle
import random
import typing
from types import SimpleNamespace

import msgspec
import pytest
import torch

from tests.release import RELEASE
from tokenwire.sglang._routers import _loops

from . import stock
from .traffic import SEEDS, batch, plain, request, rows_of
from .wiring import Driver, without_notices

WORKERS = [f"worker{i}" for i in range(3)]
DETOKENIZERS = [f"detokenizer{i}" for i in range(3)]
LOST_BY_0_5 = ("retraction_counts", "cached_tokens_details", "time_stats", "pooled_hidden_states")


def comparable(sglang, sent):
    """Each receiver's rows, without the fields that SGLang does not keep."""

    def kept(row):
        if not isinstance(row, dict):
            return row
        lost = LOST_BY_0_5 if row["type"] == "BatchEmbeddingOutput" and RELEASE < (0, 5, 23) else ()
        return {k: v for k, v in row.items() if k not in ("http_worker_ipcs", *lost)}

    return {name: [kept(r) for m in some for r in rows_of(m)] for name, some in sent.items()}


def random_batch(sglang, rng, routes, names):
    cls = getattr(sglang.io, rng.choice(names))
    return batch(sglang, cls, rng.choices(routes, k=rng.choice([1, 2, 5, 20])), rng)


def tokenizer_router(sglang, ranks, **sockets):
    self = object.__new__(sglang.workers.MultiTokenizerRouter)
    vars(self).update(sockets, all_worker_ipcs=set(), socket_mapping=sglang.workers.SocketMapping())
    if sglang.newer:
        self.pending_aborts = sglang.workers.PendingAbortTable()
        self.pushed_to_ranks = sglang.workers.PushedToRanks(ranks)
    return self


@pytest.fixture
def tokenizers(sglang, wiring, monkeypatch):
    monkeypatch.setattr(sglang.workers, "zmq_reader_owner", lambda caller: False)

    def make(ranks=1):
        requests, from_workers = wiring.pipe("requests")
        outputs, from_detokenizer = wiring.pipe("outputs")
        owner = tokenizer_router(
            sglang,
            ranks,
            receive_from_worker=from_workers,
            recv_from_detokenizer=from_detokenizer,
            send_to_scheduler=wiring.target("scheduler"),
        )
        driver = Driver(_loops.for_tokenizers(sglang.transport, owner), wiring, sglang.transport)
        routes = list(map(wiring.sink, WORKERS))
        return SimpleNamespace(
            driver=driver, owner=owner, requests=requests, outputs=outputs, routes=routes
        )

    return make


def random_input(sglang, rng, routes):
    io = sglang.io
    rids = [f"request-{i:x}" for i in range(8)]
    control = {"control_id": rng.choice([None, "c1"])} if sglang.newer else {}
    abort = {"from_non_owner": rng.random() < 0.7} if sglang.newer else {}
    requests = [
        request(
            io.TokenizedGenerateReqInput,
            rng.choice(rids),
            rng.randrange(9),
            routed_dp_rank=rng.choice([None, 0, 1, 2, -1]),
        )
        for _ in range(3)
    ]
    return rng.choice(
        [
            requests[0],
            io.BatchTokenizedGenerateReqInput(batch=requests),
            io.AbortReq(rid=rng.choice(rids), **abort),
            io.AbortReq(rid=rng.choice(rids), **abort),
            io.TokenizerWorkerRegistrationReq(worker_ipc_name=rng.choice(routes)),
            io.PauseGenerationReqInput(
                mode=rng.choice(["abort", "retract", "in_place"]), **control
            ),
            io.ContinueGenerationReqInput(**control),
            io.FlushCacheReqInput(http_worker_ipc=rng.choice(routes)),
        ]
    )


def random_output(sglang, rng, routes):
    rid = f"request-{rng.randrange(8):x}"
    if rng.random() < 0.3:
        return sglang.io.AbortReq(rid=rid, http_worker_ipc=rng.choice([*routes, None]))
    names = ["BatchStrOutput", "BatchTokenIDOutput", "BatchEmbeddingOutput"]
    message = random_batch(sglang, rng, [*routes, *routes, None], names)
    message.rids[-1] = rid
    return message


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tokenizer_router_delivers_what_sglangs_does(sglang, tokenizers, monkeypatch, seed):
    rng = random.Random(seed)
    ranks = 1 + seed % 2
    ours = tokenizers(ranks)
    recorder = stock.Recorder(sglang.workers, monkeypatch)
    sockets = {"receive_from_worker": None, "recv_from_detokenizer": None}
    theirs = tokenizer_router(sglang, ranks, send_to_scheduler="scheduler", **sockets)

    for step in range(150):
        if rng.random() < 0.7:
            message = random_input(sglang, rng, ours.routes)
            got = ours.driver.messages(ours.requests, message)
            assert plain(got) == plain(recorder.run(theirs.router_worker_obj, message)), step
        else:
            message = random_output(sglang, rng, ours.routes)
            got = comparable(sglang, without_notices(ours.driver.messages(ours.outputs, message)))
            assert got == comparable(sglang, recorder.run(theirs.handle_loop, message)), step

    assert ours.driver.router.totals.dropped == 0
    for rank in range(ranks if sglang.newer else 0):
        assert ours.owner.pushed_to_ranks.get(rank) == theirs.pushed_to_ranks.get(rank) != (0, 0)


def detokenizer_router(sglang, endpoints, receiver):
    self = object.__new__(sglang.workers.MultiDetokenizerRouter)
    vars(self).update(
        ipc_name_list=endpoints,
        num_workers=len(endpoints),
        socket_mapping=sglang.workers.SocketMapping(),
        recv_from_scheduler=receiver,
    )
    return self


@pytest.mark.parametrize("seed", SEEDS)
def test_the_detokenizer_router_delivers_what_sglangs_does(sglang, wiring, monkeypatch, seed):
    rng = random.Random(seed)
    io = sglang.io
    sender, receiver = wiring.pipe("outputs")
    theirs = detokenizer_router(sglang, list(map(wiring.sink, DETOKENIZERS)), receiver)
    driver = Driver(_loops.for_detokenizers(sglang.transport, theirs), wiring, sglang.transport)
    recorder = stock.Recorder(sglang.workers, monkeypatch)
    routes = [f"ipc:///tmp/tokenizer-{i}" for i in range(5)]

    for step in range(60):
        single = {"rid": f"r{step}", "http_worker_ipc": rng.choice(routes)}
        message = rng.choice(
            [
                *[random_batch(sglang, rng, routes, ["BatchTokenIDOutput"])] * 3,
                random_batch(sglang, rng, routes, ["BatchEmbeddingOutput"]),
                batch(sglang, io.BatchTokenIDOutput, [], rng),
                io.FreezeGCReq(),
                io.ConfigureLoggingReq(**single),
                io.AbortReq(**single),
            ]
        )
        got = driver.messages(sender, message)
        expected = recorder.run(theirs.event_loop, message)
        assert comparable(sglang, got) == comparable(sglang, expected), step


@pytest.fixture
def split(sglang, wiring):
    """Sends an output as a detokenizer does, and returns what each tokenizer worker gets."""

    def split(message):
        driver = Driver(_loops.for_split(sglang.transport, None), wiring, sglang.transport)
        driver.router.route_output(sglang.transport.encode(message))
        return driver.decoded(driver.sent())

    split.routes = list(map(wiring.sink, WORKERS))
    return split


@pytest.mark.parametrize("seed", SEEDS)
def test_the_detokenizers_split_delivers_what_sglangs_does(sglang, split, monkeypatch, seed):
    rng = random.Random(seed)
    recorder = stock.Recorder(sglang.workers, monkeypatch)
    detokenizer = sglang.workers.MultiHttpWorkerDetokenizerMixin()
    vars(detokenizer).update(
        soft_watchdog=SimpleNamespace(disable=contextlib.nullcontext, feed=lambda: None),
        recv_from_scheduler=None,
        _request_dispatcher=lambda message: message,
    )
    for _ in range(10):
        message = random_batch(sglang, rng, split.routes, ["BatchStrOutput"])
        expected = recorder.run(detokenizer.multi_http_worker_event_loop, message)
        assert comparable(sglang, split(message)) == comparable(sglang, expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["BatchStrOutput", "BatchTokenIDOutput", "BatchEmbeddingOutput"])
def test_each_worker_gets_one_message_with_every_field_of_its_rows(sglang, split, name, seed):
    rng = random.Random(seed)
    routes = [split.routes[0], *rng.choices(split.routes[1:], k=12)]
    message = batch(sglang, getattr(sglang.io, name), routes, rng)
    message.placeholder_tokens_idx = [[i] for i in range(len(routes))]
    if hasattr(message, "spec_verify_ct"):
        message.spec_verify_ct = []

    for worker, [part] in split(message).items():
        own = [row for row in rows_of(message) if row["http_worker_ipcs"].endswith(worker)]
        assert rows_of(part) == own


def test_a_column_that_breaks_its_annotation_keeps_its_type(sglang, split):
    message = batch(sglang, sglang.io.BatchStrOutput, split.routes * 2, random.Random(0))
    message.spec_verify_ct = None
    message.output_strs = tuple("abcdef")
    message.completion_tokens = torch.arange(6)

    [part] = split(message)["worker1"]

    assert plain([part.output_strs, part.completion_tokens]) == plain(
        [("b", "e"), torch.tensor([1, 4])]
    )


def test_rows_go_one_by_one_if_sglang_is_told_not_to_group_them(sglang, split, monkeypatch):
    if RELEASE < (0, 5, 23):
        pytest.skip("this release has no such setting")
    monkeypatch.setenv("SGLANG_BATCH_TOKENIZER_OUTPUTS", "0")
    message = batch(sglang, sglang.io.BatchEmbeddingOutput, split.routes[:1] * 3, random.Random(0))

    assert [part.rids for part in split(message)["worker0"]] == [[rid] for rid in message.rids]


def test_a_stock_batch_has_its_pickled_column_sliced(sglang, tokenizers):
    ours = tokenizers()
    message = batch(sglang, sglang.io.BatchStrOutput, ours.routes[:2], random.Random(0))
    for field in msgspec.structs.fields(message):
        if not field.name.startswith(("rids", "http_", "output_ids_")):
            setattr(message, field.name, [] if typing.get_origin(field.type) is list else None)
    message.customized_info = sglang.io.PickleWrapper(pickle.dumps({"k": [[(1,)], [(2,)]]}))

    frames = ours.driver.frames(ours.outputs, sglang.io._msgpack_encoder.encode(message))

    assert ours.driver.decoded(frames)["worker1"][0].customized_info == {"k": [[(2,)]]}


def test_a_pooled_batch_reaches_several_workers(sglang, wiring, tokenizers):
    wiring.links = True
    ours = tokenizers()
    message = batch(sglang, sglang.io.BatchEmbeddingOutput, ours.routes[:2], random.Random(0))
    stack = torch.arange(2.0**20).reshape(2, -1)
    message.pooled_hidden_states = [stack]
    frame = sglang.transport.encode(message, ours.outputs.link)
    assert len(frame) < stack.numel()

    sent = ours.driver.decoded(ours.driver.frames(ours.outputs, frame))

    assert torch.equal(sent["worker1"][0].pooled_hidden_states[0], stack[1])


def test_a_row_with_a_bad_route_does_not_cost_the_others_theirs(sglang, split, caplog):
    routes = ["nonsense", split.routes[0], None]
    message = batch(sglang, sglang.io.BatchStrOutput, routes, random.Random(0))

    *notices, part = split(message)["worker0"]
    assert part.rids == message.rids[1:2]
    assert [notice.rid for notice in notices] == message.rids[::2]
    assert caplog.text.count("cannot route BatchStrOutput") == 2
