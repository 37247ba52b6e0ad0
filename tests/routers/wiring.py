"""The scenarios' sockets, with links where a test asks for them."""

import zmq

from tests.links import until_linked
from tokenwire._transport._linked_sockets import adopt
from tokenwire.sglang._attach._scenarios import _wiring

SEEDS = range(5)


class Wiring(_wiring.Wiring):
    links = False  # whether `pipe` gives a link, which can carry slots

    def pipe(self, name):
        if not self.links:
            return super().pipe(name)
        receiver = self.socket(zmq.PULL, name, bind=True)
        return self.link(self.socket(zmq.PUSH, name, bind=False), receiver)

    def link(self, sender, receiver):
        """Make the frames between two sockets go by a ring."""
        adopt(sender), adopt(receiver)
        until_linked(lambda: (sender.send(b""), receiver.recv()))
        return sender, receiver
