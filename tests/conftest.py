import os
import signal

import hypothesis
import pytest
import zmq
import zmq.asyncio

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# The developer's own settings must not reach the tests or the processes that they start.
for name in list(os.environ):
    if name.startswith(("TOKENWIRE", "SGLANG_USE_PICKLE_IPC", "SGLANG_LOG_PICKLE_IPC")):
        del os.environ[name]

# A shell's background job ignores interrupts, and so would every process that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def connect(tmp_path_factory):
    """Make a connected pair of sockets, the sender first. Either can be an asyncio one."""
    context = zmq.Context()
    sockets = []

    def connect(sender=zmq.PUSH, receiver=zmq.PULL, *, tcp=False, asynchronous=False):
        cls = zmq.asyncio.Socket if asynchronous else zmq.Socket
        pair = cls(context, sender), cls(context, receiver)
        sockets.extend(pair)
        pair[1].rcvtimeo = 20_000  # a lost message fails its test rather than hanging it
        pair[1].bind("tcp://127.0.0.1:*" if tcp else f"ipc://{tmp_path_factory.mktemp('s')}/s")
        pair[0].connect(pair[1].last_endpoint.decode())
        return pair

    yield connect
    for socket in sockets:
        socket.close(linger=0)
    context.term()
