"""A peer whose message has another layout."""

import msgspec
import pytest
import zmq

import tokenwire

from . import peer as ours


@pytest.mark.parametrize("style", ["c", "python"])
def test_an_added_field_is_skipped_and_a_missing_one_is_named(peer, style):
    def numbered(**fields):
        annotations = [(name, type(value)) for name, value in fields.items()]
        return msgspec.defstruct("Numbered", annotations, bases=(tokenwire.Message,))(**fields)

    older = numbered(number=1)
    newer = numbered(number=2, inserted="a", body=ours.numbered(2).body)
    receiver = peer(style, "receive", "@tcp://127.0.0.1:*")
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger = 0
        socket.connect(receiver.endpoint)
        for message in (older, newer, ours.numbered(3)):
            socket.send(tokenwire.Codec([type(message)]).encode(message))
        receiver.reach(3)

    (error,) = receiver.remarks()
    assert "sender's Numbered lacks the required field 'body'" in error
    assert receiver.numbers() == [2, 3]
