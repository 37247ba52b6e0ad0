"""Real sockets around a router."""

import contextlib
import time

import zmq

from tests.links import until_linked
from tokenwire._transport._linked_sockets import adopt
from tokenwire.sglang._messages._failures import is_notice

PATIENCE_MS = 30_000


class Wiring(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder = folder
        self.context = zmq.Context()
        self.sinks = {}  # by name
        self.links = False  # whether `pipe` gives a link, which can carry slots
        self._sockets = []

    def __exit__(self, *_):
        self.context.destroy(linger=0)

    def endpoint(self, name):
        return f"ipc://{self.folder}/{name}"

    def socket(self, kind, name, *, bind):
        socket = self.context.socket(kind)
        self._sockets.append(socket)
        socket.sndhwm = socket.rcvhwm = 0
        socket.sndtimeo = socket.rcvtimeo = PATIENCE_MS
        (socket.bind if bind else socket.connect)(name if "://" in name else self.endpoint(name))
        return socket

    def sink(self, name, *, bind=True):
        """Listen where a router will send, and return the endpoint."""
        self.sinks[name] = self.socket(zmq.PULL, name, bind=bind)
        return self.endpoint(name)

    def target(self, name):
        """A socket for a router to send on, with a sink behind it."""
        self.sink(name)
        return self.socket(zmq.PUSH, name, bind=False)

    def pipe(self, name):
        """The end to send on, and the end for a router."""
        endpoint = name if self.links else f"inproc://{name}"
        receiver = self.socket(zmq.PULL, endpoint, bind=True)
        sender = self.socket(zmq.PUSH, endpoint, bind=False)
        return self.link(sender, receiver) if self.links else (sender, receiver)

    def link(self, sender, receiver):
        """Make the frames between two sockets go by a ring."""
        adopt(sender), adopt(receiver)
        until_linked(lambda: (sender.send(b""), receiver.recv()))
        return sender, receiver

    def collect(self, count):
        """The next `count` frames that reach the sinks, in a list for each sink that got any."""
        poller = zmq.Poller()
        names = {socket: name for name, socket in self.sinks.items()}
        for socket in names:
            poller.register(socket, zmq.POLLIN)
        frames = {}
        for _ in range(count):
            ready = poller.poll(PATIENCE_MS)
            assert ready, f"only these arrived: {frames}"
            frames.setdefault(names[ready[0][0]], []).append(ready[0][0].recv())
        return frames


def without_notices(sent):
    """What SGLang's own routers send too."""
    kept = {name: [m for m in some if not is_notice(m)] for name, some in sent.items()}
    return {name: some for name, some in kept.items() if some}


class Driver:
    """Gives a native router one frame at a time, and returns what it sends."""

    def __init__(self, router, wiring, transport):
        self.router = router
        self._wiring = wiring
        self._transport = transport
        self._collected = 0
        self.waits_for_peers = True

    def frames(self, sender, frame):
        expected = self.router.totals.decoded + 1
        sender.send(frame)
        self.run_until(lambda totals: totals.decoded == expected)
        return self.sent()

    def messages(self, sender, message):
        return self.decoded(self.frames(sender, self._transport.encode(message)))

    def run_until(self, condition):
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not condition(self.router.totals):
            assert time.monotonic() < deadline, self.router.totals
            self.router.run(0)

    def sent(self):
        if self.waits_for_peers:
            self.run_until(lambda _: not self.router.holds_frames)
        total = self.router.totals.encoded
        count, self._collected = total - self._collected, total
        return self._wiring.collect(count)

    def decoded(self, frames):
        return {name: list(map(self._transport.decode, some)) for name, some in frames.items()}
