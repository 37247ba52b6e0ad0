"""Key folders, what can be wrong with one, and clients that lack the right keys."""

import contextlib

import zmq
import zmq.auth
from zmq.utils.monitor import recv_monitor_message

from tests.command.support import run

PATIENCE_MS = 60_000
STRANGERS = ("no key", "a key that is not allowed", "another server's key")
_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


def keygen(folder):
    run("keygen", folder)
    return folder


def make_client(socket, keys):
    own = zmq.auth.load_certificate(keys / "client.key_secret")
    socket.curve_publickey, socket.curve_secretkey = own
    socket.curve_serverkey = zmq.auth.load_certificate(keys / "server.key")[0]


@contextlib.contextmanager
def client(kind, endpoint, keys, stranger=None, frame=None):
    """Connect and queue `frame`. Gives the socket once its handshake has ended.

    `stranger` says why that must fail: one of STRANGERS, or a reason that lies with the server.
    """
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger = 0
        socket.rcvtimeo = PATIENCE_MS
        if stranger != "no key":
            make_client(socket, keys)
        if stranger == "a key that is not allowed":
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        if stranger == "another server's key":
            socket.curve_serverkey = zmq.curve_keypair()[0]
        events = zmq.EVENT_CONNECTED | _FAILED | zmq.EVENT_HANDSHAKE_SUCCEEDED
        with socket.get_monitor_socket(events) as monitor:
            monitor.rcvtimeo = PATIENCE_MS
            socket.connect(endpoint)
            if frame is not None:
                with contextlib.suppress(zmq.Again):  # it has been refused already
                    socket.send(frame, zmq.NOBLOCK)
            assert recv_monitor_message(monitor)["event"] == zmq.EVENT_CONNECTED
            event = recv_monitor_message(monitor)["event"]
            socket.disable_monitor()
        assert (event == zmq.EVENT_HANDSHAKE_SUCCEEDED) == (stranger is None)
        yield socket


def _edit(change):
    return lambda path: path.write_text(change(path.read_text()))


def _with_key(label, key):
    return _edit(lambda text: f'{text[: text.index(label)]}{label} = "{key}"\n')


def _chmod(mode):
    return lambda path: path.chmod(mode)


_EMPTY = _edit(lambda _: "")
_NO_SECRET = "holds no secret key that fits"

# The file, what happens to it, and what the error then says after its name.
FLAWS = {
    "missing": ("server.key_secret", lambda path: path.unlink(), "No such file"),
    "empty": ("server.key_secret", _EMPTY, "holds no public key"),
    "cut": ("server.key_secret", _edit(lambda text: text[:-9]), _NO_SECRET),
    "altered": ("server.key_secret", _with_key("secret-key", "a" * 40), _NO_SECRET),
    "readable": ("server.key_secret", _chmod(0o644), "is open to other users"),
    "shared": ("client.key_secret", _chmod(0o640), "is open to other users"),
    "no server": ("server.key", lambda path: path.unlink(), "No such file"),
    "not z85": ("server.key", _with_key("public-key", "~" * 40), "holds no public key"),
    "too large": ("server.key", _with_key("public-key", "#" * 40), "holds no public key"),
    "binary": ("server.key", lambda path: path.write_bytes(bytes(range(256))), "holds no public"),
    "no list": ("allowed", lambda path: path.rename(path.with_name("x")), "No such file"),
    "empty list": ("allowed", lambda path: (path / "client.key").unlink(), "has no *.key file"),
    "open list": ("allowed", _chmod(0o777), "can be changed by any user"),
    "bad entry": ("allowed/other.key", lambda path: path.touch(0o600), "holds no public key"),
}


def save_as_on_windows(keys):
    for path in keys.rglob("*.key*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
