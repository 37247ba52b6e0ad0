"""`tokenwire route`, between peers that use SGLang's own socket functions."""

import contextlib
import copy
import importlib.metadata
import json
import os
import pickle
import random
import subprocess
import zlib
from pathlib import Path

import pytest
import torch
import zmq

import tokenwire.sglang
from tests.command.support import run
from tokenwire.sglang._attach._scenarios._compare import plain
from tokenwire.sglang._attach._scenarios._traffic import batch, request, rows_of
from tokenwire.sglang._attach._scenarios._wiring import PATIENCE_MS

COMMAND = Path(__file__).parents[2] / "build" / "tokenwire"
RELEASE = importlib.metadata.version("sglang")
TRANSPORTS = {
    "pickle": {"SGLANG_USE_PICKLE_IPC": "1"},
    "stock": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "off"},
    "native": {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "native"},
}


@pytest.fixture(params=TRANSPORTS)
def io(request, sglang):
    """SGLang's messages and socket functions. The command inherits their transport."""
    with pytest.MonkeyPatch.context() as patch:
        for setting in TRANSPORTS[request.param].items():
            patch.setenv(*setting)
        tokenwire.sglang.install()
        yield sglang.io
    tokenwire.sglang.install()
    sglang.transport = sglang.io._tokenwire


@pytest.fixture
def start(wiring):
    """Starts a router. Options other than `to` take their values as they are."""
    with contextlib.ExitStack() as stack:

        def start(kind, to=(), **options):
            options |= {"schema": RELEASE, "from": wiring.endpoint("in")}
            words = [f"--{name}={value}" for name, value in options.items()]
            words += [f"--to={wiring.endpoint(name)}" for name in to]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            router = stack.enter_context(
                subprocess.Popen([COMMAND, "route", kind, *words], **pipes)
            )
            stack.callback(router.kill)
            return router

        yield start


def stop(router, status=0):
    router.terminate()
    counters, log = router.communicate(timeout=PATIENCE_MS / 1000)
    assert router.returncode == status, log
    return json.loads(counters), log


def generate(sglang, rid, **fields):
    sampling = sglang.io.SamplingParams(max_new_tokens=4)
    sampling.normalize(None)
    flags = {
        "return_logprob": False,
        "stream": False,
        "logprob_start_len": 0,
        "top_logprobs_num": 0,
    }
    cls = sglang.io.TokenizedGenerateReqInput
    return request(cls, rid, sampling_params=sampling, **flags, **fields)


def received(io, wiring, sink, count):
    return [io.sock_recv(wiring.sinks[sink]) for _ in range(count)]


@pytest.fixture
def ranks(wiring):
    """The socket of the tokenizer, which binds, before two ranks, which connect."""
    for name in ("rank0", "rank1"):
        wiring.sink(name, bind=False)
    return wiring.socket(zmq.PUSH, "in", bind=True)


def test_dp_deals_out_requests_in_order_and_survives_junk(sglang, io, wiring, ranks, start):
    router = start("dp", ["rank0", "rank1"], method="round_robin")
    requests = [generate(sglang, f"r{i}") for i in range(6)]
    io.sock_send(ranks, requests[0])
    for junk in (b"", b"\x01", b"\xc1", b"\x80\x05junk", pickle.dumps(os.getpid)):
        ranks.send(junk)
    io.sock_send(ranks, io.BatchTokenizedGenerateReqInput(batch=requests[1:]))
    io.sock_send(ranks, io.FlushCacheReqInput())

    for rank in range(2):
        expected = [*requests[rank::2], io.FlushCacheReqInput()]
        assert plain(received(io, wiring, f"rank{rank}", 4)) == plain(expected)
    counters, log = stop(router, status=1)
    assert [counters[name] for name in ("received", "sent", "dropped")] == [8, 8, 5]
    assert log.count("error: dropped a frame") == 5


def test_dp_forwards_the_very_bytes_even_to_a_rank_that_connects_late(sglang, io, wiring, start):
    sender, tap = wiring.pipe("tap")
    io.sock_send(sender, generate(sglang, "r"))
    frame = tap.recv()
    wiring.sink("rank1", bind=False)
    start("dp", ["rank0", "rank1"])
    tokenizer = wiring.socket(zmq.PUSH, "in", bind=True)
    tokenizer.send(frame)
    tokenizer.send(frame)

    assert wiring.sinks["rank1"].recv() == frame
    wiring.sink("rank0", bind=False)
    assert wiring.sinks["rank0"].recv() == frame


@pytest.mark.parametrize("way_back", ["route", "option"])
def test_dp_aborts_a_request_for_a_dead_rank(sglang, io, wiring, ranks, start, way_back):
    client = wiring.sink("client")
    router = start("dp", ["rank0", "rank1"], **({"aborts": client} if way_back == "option" else {}))
    route = client if way_back == "route" else None
    io.sock_send(ranks, io.ActiveRanksOutput(status=[True, False]))
    io.sock_send(ranks, generate(sglang, "lost", routed_dp_rank=2, http_worker_ipc=route))
    io.sock_send(ranks, generate(sglang, "a"))
    io.sock_send(ranks, generate(sglang, "b"))

    text = "tokenwire: data-parallel rank 2 is not active"
    reason = {"type": "abort", "status_code": 500, "err_type": "TransportError", "message": text}
    reason["lost"] = "TokenizedGenerateReqInput"
    abort = io.AbortReq(
        rid="lost", http_worker_ipc=route, abort_message=text, finished_reason=reason
    )
    assert received(io, wiring, "client", 1) == [abort]
    assert [message.rid for message in received(io, wiring, "rank0", 2)] == ["a", "b"]
    assert stop(router, status=1)[0]["unrouted"] == 1


def test_dp_follows_the_loads_file(sglang, io, wiring, ranks, start):
    path = f"{wiring.folder}/loads"
    with contextlib.closing(sglang.loads.ShmLoadSnapshotWriter(path, 2, 0)) as writer:
        writer.write(sglang.loads.LoadSnapshot(timestamp=1.0, num_waiting_reqs=2))
    start("dp", ["rank0", "rank1"], method="total_requests", loads=path)
    for i in range(3):
        io.sock_send(ranks, generate(sglang, f"r{i}"))

    assert [message.rid for message in received(io, wiring, "rank0", 1)] == ["r2"]


def test_dp_delivers_a_large_tensor(sglang, io, wiring, ranks, start):
    start("dp", ["rank0", "rank1"])
    image = torch.arange(2.0**20)
    io.sock_send(ranks, generate(sglang, "r", time_stats=io.wrap_as_pickle(image)))

    [message] = received(io, wiring, "rank0", 1)
    assert torch.equal(io.unwrap_from_pickle(message.time_stats), image)


def test_dp_deals_out_a_batch_that_shares_a_prompt(sglang, io, wiring, ranks, start):
    router = start("dp", ["rank0", "rank1"])
    count, prompt = 256, "x" * 100_000
    items = [generate(sglang, f"r{i}", input_text=prompt) for i in range(count)]
    ranks.send(pickle.dumps(io.BatchTokenizedGenerateReqInput(batch=items)))

    for rank in range(2):
        got = received(io, wiring, f"rank{rank}", count // 2)
        assert [(m.rid, m.input_text) for m in got] == [(m.rid, prompt) for m in items[rank::2]]
    assert stop(router)[0]["sent"] == count


def test_requests_are_relayed_and_a_pause_is_announced(sglang, io, wiring, start):
    start("requests", ["scheduler"])
    wiring.sink("scheduler", bind=False)
    worker = wiring.socket(zmq.PUSH, "in", bind=False)
    relayed = [generate(sglang, "r"), io.PauseGenerationReqInput(mode="in_place")]
    io.sock_send(worker, io.TokenizerWorkerRegistrationReq(worker_ipc_name=wiring.sink("worker")))
    for message in relayed:
        io.sock_send(worker, message)

    assert plain(received(io, wiring, "scheduler", 2)) == plain(relayed)
    assert received(io, wiring, "worker", 1) == [io.PauseContinueBroadcastReq(is_pause=True)]


def wrapped(io, message, how):
    """A copy with `wrap_as_pickle` or its reverse applied to the fields that SGLang wraps."""
    message = copy.copy(message)
    for name in ("time_stats", "customized_info"):
        if hasattr(message, name):
            setattr(message, name, getattr(io, how)(getattr(message, name)))
    return message


def assert_split(io, wiring, sender, message, sink_of_row):
    """Each sink gets, in one message, the rows that a receiver of the whole batch would see."""
    if hasattr(message, "spec_verify_ct"):
        message.spec_verify_ct = []
    near, far = wiring.pipe(f"whole-{message.rids}")
    for socket in (near, sender):
        io.sock_send(socket, wrapped(io, message, "wrap_as_pickle"))
    rows = rows_of(wrapped(io, io.sock_recv(far), "unwrap_from_pickle"))

    for sink in {sink_of_row(row) for row in rows}:
        [part] = received(io, wiring, sink, 1)
        own = [row for row in rows if sink_of_row(row) == sink]
        assert rows_of(wrapped(io, part, "unwrap_from_pickle")) == own


def test_outputs_go_to_the_worker_of_each_row(sglang, io, wiring, start):
    start("outputs")
    sender = wiring.socket(zmq.PUSH, "in", bind=False)
    routes = [wiring.sink(f"worker{i}") for i in range(3)]
    rng = random.Random(0)
    for cls in [io.BatchStrOutput, io.BatchEmbeddingOutput] * 5:
        message = batch(cls, rng.choices(routes, k=7), rng)
        assert_split(io, wiring, sender, message, lambda r: Path(r["http_worker_ipcs"]).name)


def test_a_request_keeps_its_detokenizer(sglang, io, wiring, start):
    names = [Path(wiring.sink(f"detokenizer{i}")).name for i in range(3)]
    start("detokenizers", names)
    sender = wiring.socket(zmq.PUSH, "in", bind=False)
    key = "rids" if sglang.newer else "http_worker_ipcs"
    rng = random.Random(0)
    for _ in range(10):
        message = batch(io.BatchTokenIDOutput, [f"ipc://{i}" for i in range(7)], rng)
        assert_split(io, wiring, sender, message, lambda r: names[zlib.crc32(r[key].encode()) % 3])


def test_sigterm_delivers_what_has_arrived(sglang, io, wiring, start):
    router = start("outputs")
    route = wiring.sink("worker")
    with zmq.Context() as context, context.socket(zmq.PUSH) as sender:  # which flushes as it ends
        sender.sndhwm = 0
        sender.connect(wiring.endpoint("in"))
        for i in range(5000):
            io.sock_send(sender, io.AbortReq(rid=str(i), http_worker_ipc=route))

    counters, _ = stop(router)

    assert (counters["received"], counters["sent"]) == (5000, 5000)
    assert [int(m.rid) for m in received(io, wiring, "worker", 5000)] == list(range(5000))


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("", 2, "name a router"),
        ("outputs --from ipc://a", 2, "--schema is needed"),
        ("outputs --schema", 2, "--schema needs a value"),
        ("outputs --schema S --from ipc://a --from ipc://b", 2, "--from is given twice"),
        ("outputs --schema S --from ipc://a --to ipc://b", 2, "outputs takes no --to"),
        ("outputs --schema S --from ipc://a --method x", 2, "only dp takes --method"),
        ("dp --schema S --from ipc://a", 2, "--to is missing"),
        ("dp --schema S --from ipc://a --to ipc://b --method x", 2, "must be round_robin, "),
        ("dp --fast", 2, "there is no option --fast"),
        ("outputs --schema nothing.json --from ipc://a", 1, "nothing.json"),
        ("outputs --schema S --from nowhere", 1, "cannot bind nowhere"),
    ],
)
def test_a_mistake_is_named(tmp_path, words, status, reason):
    words = [RELEASE if word == "S" else word for word in words.split()]
    result = run("route", *words, status=status, cwd=tmp_path)

    assert result.stdout == b""
    assert reason in result.stderr
