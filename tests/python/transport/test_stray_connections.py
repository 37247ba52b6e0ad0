"""A connection that never becomes a peer costs a channel neither a message nor its link."""

import contextlib
import socket
from urllib.parse import urlsplit

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

import tokenwire

FOREIGN = {
    "HTTP": b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "TLS": b"\x16\x03\x01\x02\x00\x01" + bytes(511),
    "a line": b"hello\n",
}


def of_the_wrong_pattern(endpoint):
    with (
        zmq.Context() as context,
        context.socket(zmq.PUSH) as stray,
        stray.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor,
    ):
        stray.connect(endpoint)
        recv_monitor_message(monitor)
        stray.disable_monitor()


def that_says_nothing(endpoint):
    with socket.socket(socket.AF_UNIX) as stray:
        stray.connect(endpoint.removeprefix("ipc://"))
        stray.shutdown(socket.SHUT_WR)
        while stray.recv(64):
            pass


@pytest.mark.parametrize("stray", [of_the_wrong_pattern, that_says_nothing])
def test_a_sender_that_binds_keeps_its_link(linked, endpoint, stray):
    sender, receiver = linked(sender_binds=True)
    for number in range(20):
        stray(endpoint)
        sender.send(number, 30)
        assert receiver.recv(30) == number
    assert receiver.stats().shared == receiver.stats().messages


@pytest.mark.parametrize("sender_binds", [True, False])
@pytest.mark.parametrize("words", FOREIGN)
def test_a_client_of_another_protocol_neither_takes_nor_gives_a_message(sender_binds, words):
    bound, connected = ("push", "pull") if sender_binds else ("pull", "push")
    with (
        tokenwire.bind(bound, "tcp://127.0.0.1:*") as server,
        tokenwire.connect(connected, server.endpoint) as peer,
        socket.create_connection(("127.0.0.1", urlsplit(server.endpoint).port), 10) as client,
    ):
        sender, receiver = (server, peer) if sender_binds else (peer, server)
        client.sendall(FOREIGN[words])
        with contextlib.suppress(ConnectionResetError):
            while client.recv(64):  # until it is hung up on
                pass
        for number in range(10):
            sender.send(number, 30)
        assert [receiver.recv(30) for _ in range(10)] == list(range(10))
