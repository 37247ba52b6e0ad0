"""Sends frames that are not messages to a test server's own ipc sockets."""

import zmq
from zmq.utils.monitor import recv_monitor_message

FRAMES = (
    b"",
    b"\x01",  # valid msgpack, but a bare number
    b"\xc1junk",  # the one byte that msgpack never uses
    b"\x93\xa3cut",  # an array that ends early
    b"\x92\xaaNoSuchType\x01",
    b"\xdd\xff\xff\xff\xff",  # an array that claims four billion items
)
_PATIENCE_MS = 60_000


def send_to_every_receiver(server):
    """Send `FRAMES` to each socket on which the server listens for messages. Return the total."""
    sent = 0
    with zmq.Context() as context:
        for path in filter(lambda path: path.is_socket(), server.temp_dir.iterdir()):
            with context.socket(zmq.PUSH) as socket:
                socket.linger = _PATIENCE_MS
                if _connect_to_receiver(socket, path):
                    for frame in FRAMES:
                        socket.send(frame)
                    sent += len(FRAMES)
    return sent


def _connect_to_receiver(socket, path):
    """False if the server only sends on this socket, in which case ZeroMQ refuses the pairing."""
    outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
    with socket.get_monitor_socket(outcomes) as monitor:
        monitor.rcvtimeo = _PATIENCE_MS
        socket.connect(f"ipc://{path}")
        event = recv_monitor_message(monitor)["event"]
        socket.disable_monitor()
    return event == zmq.EVENT_HANDSHAKE_SUCCEEDED
