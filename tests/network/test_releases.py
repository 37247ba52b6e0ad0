"""A peer whose message has another layout."""

import re

import pytest
import zmq

import tokenwire
from tokenwire._codec import _export

from . import peer as ours


def layout(cls):
    (record,) = _export.of_classes("peer", [cls])["types"].values()
    return record["fingerprint"]


@pytest.mark.parametrize("style", ["c", "python"])
def test_the_error_names_the_type_and_both_layouts_and_the_next_message_arrives(peer, style):
    class Numbered(tokenwire.Message):
        number: int
        inserted: str
        body: str

    receiver = peer(style, "receive", "@tcp://127.0.0.1:*")
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger = 0
        socket.connect(receiver.endpoint)
        for message in (Numbered(1, "a", "b"), ours.numbered(2)):
            socket.send(tokenwire.Codec([type(message)]).encode(message))
        receiver.reach(2)

    (error,) = receiver.remarks()
    assert re.search(f"sender's Numbered .*{layout(Numbered)}.*{layout(ours.Numbered)}", error)
    assert receiver.numbers() == [2]
