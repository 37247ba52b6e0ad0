"""A channel that connects to the wrong server says so, and loses nothing in silence."""

import asyncio
import contextlib
import socket
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import zmq

import tokenwire

NO_FIT = "is not a ZeroMQ socket of a pattern that goes with ours"
CURVE_GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"CURVE".ljust(52, b"\0")


@pytest.fixture(params=["tcp", "ipc", "ipc with no link"])
def place(request, endpoint, monkeypatch):
    """An endpoint that nobody has bound."""
    monkeypatch.setenv("TOKENWIRE_LINK", str(int(request.param != "ipc with no link")))
    if request.param != "tcp":
        return endpoint
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def zeromq(place, pattern, *, has_keys=False):
    with zmq.Context() as context, context.socket(pattern) as server:
        server.linger, server.rcvtimeo = 0, 30_000
        if has_keys:
            server.curve_secretkey, server.curve_server = zmq.curve_keypair()[1], True
        server.bind(place)
        yield server


@contextlib.contextmanager
def foreign(place, words, *, hangs_up=False):
    """Says `words` to each client, and gives what it was sent."""
    heard = bytearray()

    def serve():
        with contextlib.suppress(OSError):  # the listener is shut down
            while True:
                with listener.accept()[0] as client, contextlib.suppress(ConnectionError):
                    client.sendall(words)
                    while not hangs_up and (data := client.recv(4096)):
                        heard.extend(data)

    if place.startswith("tcp://"):
        listener = socket.create_server(("127.0.0.1", urlsplit(place).port))
    else:
        with contextlib.suppress(FileNotFoundError):
            Path(place.removeprefix("ipc://")).unlink()
        listener = socket.create_server(place.removeprefix("ipc://"), family=socket.AF_UNIX)
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    with listener:
        try:
            yield heard
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join(30)


SERVERS = {
    "HTTP": (lambda place: foreign(place, b"HTTP/1.1 400 Bad Request\r\n\r\n"), NO_FIT),
    "a banner": (lambda place: foreign(place, b"SSH-2.0-x\r\n"), NO_FIT),
    "a publisher": (lambda place: zeromq(place, zmq.PUB), NO_FIT),
    # libzmq itself may hang up before it has said this much.
    "keys": (lambda place: foreign(place, CURVE_GREETING), "TOKENWIRE_CURVE"),
}
each_server = pytest.mark.parametrize(("server", "cause"), SERVERS.values(), ids=SERVERS)


def send_until_refused(sender, cause):
    """Returns how many messages it took."""
    with pytest.raises(OSError, match=cause):  # noqa: PT012
        for taken in range(3000):  # noqa: B007
            sender.send("secret", 30)
            time.sleep(0.01)
    return taken


@each_server
def test_a_close_that_waits_counts_what_was_queued(place, server, cause):
    sender = tokenwire.connect("push", place, linger=None)
    for _ in range(3):
        sender.send("secret")
    with (
        server(place) as heard,
        pytest.raises(tokenwire.Error, match=f"^3 messages may be lost: {place} .*{cause}"),
    ):
        sender.close()
    assert not isinstance(heard, bytearray) or b"secret" not in heard


@each_server
def test_sends_fail_and_close_counts_the_earlier_ones(place, server, cause):
    sender = tokenwire.connect("push", place)
    sender.send("secret")
    with server(place):
        taken = 1 + send_until_refused(sender, cause)
        with pytest.raises(OSError, match=cause):
            sender.send("secret", 0)
        with pytest.raises(tokenwire.Error, match=f"^{taken} messages? may be lost"):
            sender.close()


@each_server
@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "asyncio"])
@pytest.mark.parametrize("pattern", ["push", "pull"])
def test_a_call_that_waits_ends(place, server, cause, pattern, is_async):
    async def wait_in_a_loop():
        await (channel.async_send(1, 30) if pattern == "push" else channel.async_recv(30))

    def wait():
        channel.send(1, 30) if pattern == "push" else channel.recv(30)

    with (
        contextlib.ExitStack() as later,
        tokenwire.connect(pattern, place, queue_limit=1, linger=0) as channel,
    ):
        if pattern == "push":
            channel.send(0)
        start = threading.Timer(0.1, later.enter_context, [server(place)])
        start.start()
        with pytest.raises(OSError, match=cause):  # noqa: PT012
            for _ in range(2):  # on ipc:// the first message moves on to ZeroMQ's queue
                asyncio.run(wait_in_a_loop()) if is_async else wait()
        start.join()


@each_server
def test_so_does_polling(place, server, cause):
    with server(place), tokenwire.connect("pull", place) as receiver:
        deadline = time.monotonic() + 30
        with pytest.raises(OSError, match=cause):  # noqa: PT012
            while time.monotonic() < deadline:
                with contextlib.suppress(TimeoutError):
                    receiver.recv(0)


@each_server
def test_a_server_that_replaces_the_receiver_costs_only_later_messages(place, server, cause):
    sender = tokenwire.connect("push", place)
    with zeromq(place, zmq.PULL) as receiver:
        for _ in range(5):
            sender.send("secret")
            assert b"secret" in receiver.recv()
    time.sleep(0.1)  # for the sender to find that the receiver has gone
    sender.send("secret")
    with server(place):
        taken = 1 + send_until_refused(sender, cause)
        with pytest.raises(tokenwire.Error, match=f"^{taken} messages? may be lost"):
            sender.close()


@each_server
def test_and_nothing_if_there_are_none(place, server, cause):
    with tokenwire.connect("push", place) as sender:
        with zeromq(place, zmq.PULL) as receiver:
            sender.send("secret")
            assert b"secret" in receiver.recv()
        with server(place):
            time.sleep(0.5)


def test_a_proxy_that_hangs_up_until_its_server_is_there_is_no_refusal(place):
    with tokenwire.connect("push", place) as sender:
        with foreign(place, b"", hangs_up=True):
            for number in range(10):
                sender.send(number)
                time.sleep(0.1)
        with tokenwire.bind("pull", place) as receiver:
            assert [receiver.recv(30) for _ in range(10)] == list(range(10))


def test_close_points_to_the_keys_of_a_real_server_whether_it_hangs_up_or_refuses(place):
    sender = tokenwire.connect("push", place, linger=3)
    sender.send("secret")
    with (
        zeromq(place, zmq.PULL, has_keys=True),
        pytest.raises(tokenwire.Error, match=r"^1 message may .*keys|keys.* took 1 message"),
    ):
        sender.close()


def test_and_to_a_server_that_keeps_hanging_up(place):
    with foreign(place, b"\xff", hangs_up=True):
        sender = tokenwire.connect("push", place, linger=3)
        sender.send("secret")
        with pytest.raises(tokenwire.Error, match=r"keeps hanging up.* took 1 message in 3"):
            sender.close()


def test_an_exit_logs_the_loss(spawn, endpoint):
    with zeromq(endpoint, zmq.PUB):
        script = "sender = tokenwire.connect('push', endpoint); sender.send(1)"
        log = spawn(script, stderr=subprocess.PIPE).communicate(timeout=60)[1]
    assert log.count(NO_FIT) == 1
