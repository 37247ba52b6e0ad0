"""The scenarios' sockets, with links where a test asks for them."""

import zmq

from tokenwire._transport._linked_sockets import open_linked
from tokenwire.sglang._attach._scenarios import _wiring

SEEDS = range(5)


class Wiring(_wiring.Wiring):
    links = False  # whether new sockets are linked, and so can carry slots

    def open(self, kind):
        return open_linked(self.context, kind) if self.links else super().open(kind)

    def pipe(self, name):
        if not self.links:
            return super().pipe(name)
        receiver = self.socket(zmq.PULL, name, bind=True)
        return self.socket(zmq.PUSH, name, bind=False), receiver
