"""A connection that never becomes a peer costs no frame, and hides no loss."""

import contextlib
import socket
import time
from pathlib import Path

import pytest
import zmq

from tests.command.support import encode, join
from tests.server.client import wait_until

from .processes import COUNT, finish, log_of, request, stop

[FRAME] = encode(request("r", input_text="x" * 1000))
IN_KERNEL = 600  # frames, which is more than two connections hold
NOTICE = 0.3  # seconds, in which a router has looked at its peers


@pytest.fixture(params=["0", "1"], ids=["no link", "link"])
def controller(request, route, wiring):
    """A router that has bound the endpoint of its one rank."""
    link = {"TOKENWIRE_LINK": request.param}
    return route("dp", "--to", wiring.endpoint("out"), "--timeout=1", env=link)


@pytest.fixture
def send(wiring):
    sender = wiring.socket(zmq.PUSH, "in", bind=True)

    def send(count):
        for _ in range(count):
            sender.send(FRAME)

    return send


def admitted_rank(wiring):
    """A plain one, whose own queue takes next to nothing."""
    rank = wiring.open(zmq.PULL)
    rank.rcvhwm = 1
    with rank.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED) as admissions:
        rank.connect(wiring.endpoint("out"))
        assert admissions.poll(30_000)
        rank.disable_monitor()
    time.sleep(NOTICE)
    return rank


def read(count, *ranks):
    while count > 0:
        ready, _, _ = zmq.select(list(ranks), [], [], 30)
        assert ready
        for rank in ready:
            rank.recv()
        count -= len(ready)


def stranger(wiring):
    """A connection to the rank's endpoint that stays in its handshake, and reads nothing."""
    connection = socket.socket(socket.AF_UNIX)
    wait_until(lambda: connection.connect_ex(wiring.endpoint("out").removeprefix("ipc://")) == 0)
    assert connection.recv(1, socket.MSG_PEEK)
    connection.settimeout(30)
    return connection


def greeting(mechanism):
    """Of ZMTP 3.0."""
    return b"\xff" + bytes(8) + b"\x7f\x03\x00" + mechanism.ljust(52, b"\0")


def handshake(pattern):
    command = b"\x05READY\x0bSocket-Type" + len(pattern).to_bytes(4, "big") + pattern
    return greeting(b"NULL") + bytes([4, len(command)]) + command


def be_refused(connection, words=b""):
    with contextlib.suppress(ConnectionError):
        connection.sendall(words)
        while connection.recv(64):
            pass


DEEDS = {
    "stays": lambda connection: None,
    "leaves": socket.socket.close,
    "garbles": lambda connection: be_refused(connection, greeting(b"")),
    # libzmq reports no failed handshake for these. They look just like a peer that hangs up.
    "is a PUB": lambda connection: be_refused(connection, handshake(b"PUB")),
    "speaks HTTP": lambda connection: be_refused(connection, b"GET / HTTP/1.1\r\n\r\n"),
}


def do(deed, connection):
    time.sleep(NOTICE)
    DEEDS[deed](connection)
    time.sleep(NOTICE)


@pytest.mark.parametrize("deed", DEEDS)
@pytest.mark.parametrize("is_early", [False, True], ids=["after it", "before it"])
def test_a_stranger_costs_a_rank_nothing(controller, wiring, send, is_early, deed):
    early = is_early and stranger(wiring)
    rank = admitted_rank(wiring)
    send(COUNT)
    with early or stranger(wiring) as connection:
        do(deed, connection)
        read(COUNT, rank)
        assert stop(controller, 0)["sent"] == COUNT


def test_nor_do_several(controller, wiring, send):
    with stranger(wiring), stranger(wiring) as early:
        rank = admitted_rank(wiring)
        send(COUNT)
        with stranger(wiring) as late:
            do("garbles", late)
        do("is a PUB", early)
        read(COUNT, rank)
        assert stop(controller, 0)["sent"] == COUNT


@pytest.mark.parametrize("deed", DEEDS)
def test_nor_does_one_cost_the_rank_that_replaces_another(controller, wiring, send, deed):
    with stranger(wiring) as connection:
        admitted_rank(wiring).close()
        time.sleep(NOTICE)
        rank = admitted_rank(wiring)
        send(COUNT)
        do(deed, connection)
        read(COUNT, rank)
        assert stop(controller, 0)["sent"] == COUNT


@pytest.mark.parametrize("deed", ["leaves", "is a PUB"])
def test_nor_two_ranks_that_share_the_endpoint(controller, wiring, send, deed):
    first = admitted_rank(wiring)
    with stranger(wiring) as connection:
        second = admitted_rank(wiring)
        send(COUNT)
        do(deed, connection)
        send(COUNT)
        read(2 * COUNT, first, second)
        assert stop(controller, 0)["sent"] == 2 * COUNT


@pytest.mark.parametrize("deed", ["leaves", "is a PUB"])
def test_nor_a_reader_whose_queue_at_replay_is_full(command, wiring, deed):
    frames = Path(wiring.folder, "frames")
    frames.write_bytes(join(*[FRAME] * COUNT))
    replay = command("replay", f"@{wiring.endpoint('out')}", frames)
    with stranger(wiring) as connection:
        reader = admitted_rank(wiring)
        do(deed, connection)
        read(COUNT, reader)
        reader.close()
        finish(replay, 0)
    assert f"sent {COUNT}" in log_of(wiring)


def test_an_http_server_is_not_taken_for_a_reader(command, wiring):
    frames = Path(wiring.folder, "frames")
    frames.write_bytes(join(FRAME))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        endpoint = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        replay = command("replay", "--timeout=1", endpoint, frames)
        with server.accept()[0] as connection:
            be_refused(connection, b"HTTP/1.1 400 Bad Request\r\n\r\n")
        finish(replay, 1)
    assert "has read 0 frames; 1 more" in log_of(wiring)
    assert f"{endpoint} is not a ZeroMQ socket" in log_of(wiring)


@pytest.mark.parametrize("is_early", [False, True], ids=["after it", "before it"])
def test_what_a_rank_leaves_beside_a_stranger_is_counted(controller, wiring, send, is_early):
    early = is_early and stranger(wiring)
    rank = admitted_rank(wiring)
    send(COUNT)
    read(1, rank)
    with early or stranger(wiring):
        time.sleep(NOTICE)
        rank.close(linger=0)
        time.sleep(NOTICE)
        assert stop(controller, 1)["dropped"] > COUNT / 2


def test_so_it_is_beside_a_second_rank_whose_later_frames_arrive(controller, wiring, send):
    first = admitted_rank(wiring)
    with stranger(wiring) as connection:
        second = admitted_rank(wiring)
        send(COUNT)
        read(COUNT // 2, second)
        first.close(linger=0)
        time.sleep(NOTICE)
        send(COUNT)
        be_refused(connection)  # for its silence
        read(COUNT, second)
        # The router may find out only as it sends the first of the later frames.
        assert COUNT / 2 <= stop(controller, 1)["dropped"] <= COUNT / 2 + IN_KERNEL


@pytest.mark.parametrize("is_read", [True, False], ids=["has read", "has yet to read"])
def test_the_end_of_a_stalled_rank_spares_what_the_one_beside_it(controller, wiring, send, is_read):
    first, second = admitted_rank(wiring), admitted_rank(wiring)
    send(2 * COUNT)
    read(COUNT if is_read else 0, second)
    time.sleep(NOTICE)
    first.close(linger=0)
    time.sleep(NOTICE)
    read(0 if is_read else COUNT, second)
    assert COUNT <= stop(controller, 1)["dropped"] <= COUNT + IN_KERNEL


def test_and_its_end_beside_a_stalled_one_spares_what_it_read_long_ago(controller, wiring, send):
    first, second = admitted_rank(wiring), admitted_rank(wiring)
    send(4 * COUNT)
    read(COUNT, first)
    time.sleep(NOTICE)
    first.close(linger=0)
    time.sleep(NOTICE)
    read(2 * COUNT, second)
    assert COUNT <= stop(controller, 1)["dropped"] <= COUNT + IN_KERNEL


def test_a_rank_that_read_all_and_left_costs_the_one_beside_it_nothing(controller, wiring, send):
    first, second = admitted_rank(wiring), admitted_rank(wiring)
    send(2 * COUNT)
    read(COUNT, first)
    first.close(linger=0)
    time.sleep(NOTICE)
    read(COUNT, second)
    assert stop(controller, 0)["sent"] == 2 * COUNT


def test_so_is_a_single_frame_that_a_rank_never_reads(controller, wiring, send):
    with stranger(wiring), stranger(wiring) as rank:
        rank.sendall(handshake(b"PULL"))
        wait_until(lambda: b"READY" in rank.recv(4096, socket.MSG_PEEK))
        rank.recv(len(greeting(b"")))  # so that it has about as much unread as a stranger
        time.sleep(NOTICE)
        send(1)
        wait_until(lambda: b"xxx" in rank.recv(4096, socket.MSG_PEEK))
        counters = stop(controller, 1)
        assert (counters["sent"], counters["dropped"]) == (0, 1)
