"""route, tap and replay as processes: what they lose, they count, report and end."""

import json
import os
import re
import resource
import time
from pathlib import Path

import msgspec
import pytest
import zmq

from tests.command.support import SCHEMA, abort, encode, join, run, split
from tests.server.client import wait_until

from .processes import COUNT, finish, log_of, request, stop

[TEMPLATE] = map(msgspec.msgpack.decode, encode(abort("")))


def reply(rid, route=None, size=1000):
    """A stock frame that every flow passes on."""
    fields = ["AbortReq", str(rid), route, False, None, "x" * size]
    return msgspec.msgpack.encode(fields + TEMPLATE[len(fields) :])


def notice_in(frame):
    _, rid, _, _, reason, *_ = msgspec.msgpack.decode(frame)
    assert (reason["err_type"], reason["status_code"]) == ("TransportError", 500)
    return rid, reason["message"]


def slow_reader(wiring):
    """Its own queue takes next to nothing."""
    reader = wiring.socket(zmq.PULL, "inproc://unused", bind=False)
    reader.rcvhwm = 1
    reader.bind(wiring.endpoint("out"))
    return reader


@pytest.fixture(params=["route", "tap"])
def backed_up(request, command, route, wiring):
    """A process that has been given COUNT frames, and a reader that has read one."""

    def backed_up(timeout):
        reader, out = slow_reader(wiring), wiring.endpoint("out")
        if request.param == "route":
            process = route("outputs", timeout)
        else:
            quiet = "--type=Nothing"
            process = command("tap", *SCHEMA, timeout, quiet, f"@{wiring.endpoint('in')}", out)
        sender = wiring.socket(zmq.PUSH, "in", bind=False)
        for i in range(COUNT):
            sender.send(reply(i, out))
        assert reader.recv() == reply(0, out)
        return process, reader

    return backed_up


def test_a_slow_reader_gets_everything_after_sigterm(backed_up, wiring):
    process, reader = backed_up("--timeout=60")
    process.terminate()
    for i in range(1, COUNT):
        time.sleep(0.2 * (i % 1000 == 1 or i == COUNT - 50))
        assert reader.recv() == reply(i, wiring.endpoint("out"))
    finish(process, 0)


def test_what_a_stalled_reader_leaves_is_counted(backed_up, wiring):
    process, _ = backed_up("--timeout=1")
    if counters := stop(process, 1):
        assert counters["sent"] < 50
        assert counters["sent"] + counters["dropped"] == counters["received"] == COUNT
    else:
        read, lost = map(int, re.search(r"read (\d+) frames; (\d+) more", log_of(wiring)).groups())
        assert read < 50
        assert read + lost == COUNT


@pytest.mark.parametrize("pause", [0, 0.3], ids=["while frames come", "in a quiet time"])
def test_so_is_what_a_reader_leaves_as_it_dies(backed_up, wiring, pause):
    process, reader = backed_up("--timeout=1")
    time.sleep(pause)
    reader.close(linger=0)
    time.sleep(pause)
    counters = stop(process, 1)
    assert counters["dropped"] > COUNT / 2 if counters else "may be lost" in log_of(wiring)


@pytest.mark.parametrize("count", [100, 500, COUNT])
def test_replay_to_a_peer_that_never_reads_fails(wiring, count):
    reader = slow_reader(wiring)
    stream = join(*map(reply, range(count)))
    done = run("replay", "--timeout=1", reader.last_endpoint.decode(), stdin=stream, status=1)
    assert "may be lost" in done.stderr
    assert f"sent {count}" not in done.stderr


def test_replay_waits_for_a_peer_that_reads_slowly(wiring, command):
    reader = slow_reader(wiring)
    Path(wiring.folder, "frames").write_bytes(join(*map(reply, range(300))))
    process = command("replay", wiring.endpoint("out"), Path(wiring.folder, "frames"))
    for i in range(300):
        time.sleep(0.001)
        assert reader.recv() == reply(i)
    finish(process, 0)


def test_the_requests_of_an_absent_rank_end_and_the_others_flow(route, wiring):
    ranks = [f"--to={wiring.endpoint(name)}" for name in ("up", "down")]
    router = route("dp", *ranks, "--timeout=2", "--aborts", wiring.sink("back"))
    wiring.sink("up", bind=False)
    tokenizer = wiring.socket(zmq.PUSH, "in", bind=True)
    frames = encode(*(request(f"r{i}") for i in range(4)))
    for frame in frames:
        tokenizer.send(frame)

    got = wiring.collect(4)
    cause = "tokenwire: data-parallel rank 1 is not connected"
    assert got["up"] == frames[::2]
    assert list(map(notice_in, got["back"])) == [("r1", cause), ("r3", cause)]
    assert stop(router, 1)["dropped"] == 2
    assert "rank 1 is not connected; its frames wait" in log_of(wiring)


def test_what_is_held_for_a_worker_that_never_binds_is_bounded(route, wiring):
    router = route("outputs", "--timeout=600", env={"TOKENWIRE_MAX_FRAME": "2000000"})
    sender, live = wiring.socket(zmq.PUSH, "in", bind=False), wiring.sink("live")
    for i in range(300):
        sender.send(reply(i, wiring.endpoint("never"), 2**20))
        sender.send(reply(i, live))
        wiring.collect(1)
    status = Path(f"/proc/{router.pid}/status").read_text()
    assert (
        "COMMAND_UNDER_TEST" in os.environ or int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 150e3
    )
    assert stop(router, 1)["failed"] == 300
    assert "too much waits for it" in log_of(wiring)


def test_workers_come_and_go_without_using_up_the_descriptors(route, wiring):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    def descriptors():
        return len(os.listdir(f"/proc/{router.pid}/fd"))

    router = route("outputs", "--timeout=1", preexec_fn=limit)
    sender = wiring.socket(zmq.PUSH, "in", bind=False)
    sender.send(reply("first", wiring.sink("first")))
    wiring.collect(1)
    few = descriptors()
    for i in range(1100):
        sender.send(reply(i, wiring.endpoint(f"gone{i}")))
    wait_until(lambda: "is not connected" in log_of(wiring))
    wait_until(lambda: descriptors() <= few)
    assert descriptors() <= few
    sender.send(frame := reply("last", wiring.sink("last")))
    assert wiring.collect(1) == {"last": [frame]}
    assert stop(router, 1)["failed"] == 1100


def test_more_workers_than_sockets_are_all_served_among_those_that_have_gone(route, wiring):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    route("outputs", "--timeout=60", preexec_fn=limit)
    sender = wiring.socket(zmq.PUSH, "in", bind=False)
    routes = [wiring.sink(f"w{i}") for i in range(40)]
    for rid in range(2):
        for i, worker in enumerate(routes):
            sender.send(reply(rid, wiring.endpoint(f"gone{i}")))
            sender.send(reply(rid, worker))
    expected = {Path(worker).name: [reply(0, worker), reply(1, worker)] for worker in routes}
    assert wiring.collect(80) == expected


@pytest.mark.parametrize("kind", ["dp", "requests", "outputs", "detokenizers"])
@pytest.mark.parametrize("fault", ["cut", "TOKENWIRE_MAX_FRAME", "TOKENWIRE_MAX_DEPTH"])
def test_a_frame_that_cannot_be_read_ends_its_request(route, wiring, kind, fault):
    targets = [] if kind == "outputs" else ["--to", wiring.endpoint("next")]
    limits = {"TOKENWIRE_MAX_FRAME": "2000", "TOKENWIRE_MAX_DEPTH": "8"}
    router = route(kind, *targets, env={fault: limits.get(fault, "")})
    worker = wiring.sink("worker")
    deep = json.loads("[" * 20 + "1" + "]" * 20)
    message = request("r", http_worker_ipc=worker, input_text="x" * 3000, mm_inputs=deep)
    [frame] = encode(message, transport="pickle")
    wiring.socket(zmq.PUSH, "in", bind=kind == "dp").send(frame[:-9] if fault == "cut" else frame)

    rid, text = notice_in(wiring.sinks["worker"].recv())
    assert rid == "r"
    assert limits.get(fault, "cut short") in text
    assert stop(router, 1)["dropped"] == 1


def test_tap_and_replay_honour_the_frame_limit(command, wiring, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_MAX_FRAME", "1000")
    out = wiring.sink("out")
    assert "1000" in run("replay", out, stdin=join(reply("r")), status=1).stderr

    tap = command("tap", *SCHEMA, f"@{wiring.endpoint('in')}", out)
    wiring.socket(zmq.PUSH, "in", bind=False).send(reply("forwarded"))
    assert wiring.collect(1) == {"out": [reply("forwarded")]}
    stop(tap, 1)
    assert "over the limit of 1000" in log_of(wiring)


def test_an_id_that_is_used_again_after_an_abort_is_not_aborted(command, wiring):
    def stock(*messages):
        stream = "".join(json.dumps(message) + "\n" for message in messages).encode()
        return split(run("encode", *newer, "--transport=msgpack", stdin=stream).stdout)

    newer = ("--schema", "1.0.1")
    ends = ("--from", wiring.endpoint("in"), "--to", wiring.endpoint("scheduler"))
    command("route", "requests", *newer, *ends)
    wiring.sink("scheduler", bind=False)
    worker = wiring.socket(zmq.PUSH, "in", bind=False)
    again = {"$type": "TokenizedEmbeddingReqInput", "rid": "r", "sampling_params": {}}
    again |= dict.fromkeys(("input_text", "input_ids", "mm_inputs", "token_type_ids"))
    frames = stock(again, abort("r", from_non_owner=True), again, abort("last"))
    for frame in frames:
        worker.send(frame)
    assert wiring.collect(4) == {"scheduler": frames}


@pytest.mark.parametrize("name", ["route", "tap"])
def test_junk_cannot_flood_the_log(command, route, wiring, name):
    out, source = wiring.sink("out"), f"@{wiring.endpoint('in')}"
    process = (
        route("outputs") if name == "route" else command("tap", *SCHEMA, "--rid=-", source, out)
    )
    sender = wiring.socket(zmq.PUSH, "in", bind=False)
    for _ in range(20_000):
        sender.send(b"\xc1")
    sender.send(last := reply("last", out))
    while wiring.sinks["out"].recv() != last:
        pass
    stop(process, 1)
    assert len(log_of(wiring).splitlines()) < 100
    assert re.search(r"\d{4} more", log_of(wiring))


@pytest.mark.parametrize("make", [lambda path: path.write_text("mine"), os.mkfifo])
def test_no_bind_deletes_a_file(wiring, make):
    make(path := Path(wiring.folder, "notes"))
    before, other = path.stat(), wiring.endpoint("other")
    for words in (
        ["outputs", "--from", f"ipc://{path}"],
        ["dp", "--from", other, "--to", f"ipc://{path}"],
    ):
        assert "would delete a file" in run("route", *words, *SCHEMA, status=1).stderr
    assert path.stat() == before
