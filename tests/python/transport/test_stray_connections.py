"""A connection that never becomes a peer does not cost a sender the link to its real one."""

import socket

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message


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
