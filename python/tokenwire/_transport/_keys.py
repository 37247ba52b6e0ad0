"""A key folder, as in docs/settings.md. src/transport/zmq/keys.c reads it by the same rules."""

import contextlib
import stat
import struct
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

_KEY_SIZE = 32


class Keys:
    """The keys of a program that connects to its own sockets. Any flaw raises ValueError."""

    def __init__(self, folder: str) -> None:
        if not zmq.has("curve"):
            raise ValueError("TOKENWIRE_CURVE: pyzmq's libzmq has no CURVE")
        self.folder = Path(folder).resolve()
        self.server_public, self.server_secret = _read_pair(self.folder / "server.key_secret")
        self.client_public, self.client_secret = _read_pair(self.folder / "client.key_secret")
        if _read_public(self.folder / "server.key") != self.server_public:
            raise _bad(self.folder / "server.key", "is not the key of server.key_secret")
        allowed = [_read_public(path) for path in self._allowed_files()]
        if not allowed:
            raise _bad(self.folder / "allowed", "has no *.key file, so no client could connect")
        if self.client_public not in allowed:
            raise _bad(self.folder / "allowed", "lacks the key of client.key_secret")

    def _allowed_files(self) -> list[Path]:
        _check_mode(self.folder / "allowed")
        return list(self.folder.glob("allowed/[!.]*.key"))

    def allows(self, key: bytes) -> bool:
        """Read the list anew. A file that is wrong allows nobody, and does not hide the others."""
        with contextlib.suppress(ValueError, OSError):
            for path in self._allowed_files():
                with contextlib.suppress(ValueError):
                    if _read_public(path) == z85.encode(key):
                        return True
        return False


def _bad(path: Path, problem: str) -> ValueError:
    return ValueError(f"TOKENWIRE_CURVE: {path} {problem}")


def _unreadable(path: Path, error: OSError) -> ValueError:
    return ValueError(f"TOKENWIRE_CURVE: cannot read {path}: {error.strerror}")


def _check_mode(path: Path, *, is_secret: bool = False) -> None:
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise _unreadable(path, error) from None
    if is_secret and mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise _bad(path, "is open to other users; it needs mode 0600")
    if mode & stat.S_IWOTH:
        raise _bad(path, "can be changed by any user")


def _is_key(text: bytes) -> bool:
    try:
        return len(z85.decode(text)) == _KEY_SIZE
    except (ValueError, KeyError, struct.error):
        return False


def _read(path: Path, *, is_secret: bool) -> tuple[bytes, bytes]:
    _check_mode(path, is_secret=is_secret)
    try:
        public, secret = zmq.auth.load_certificate(path)
    except OSError as error:
        raise _unreadable(path, error) from None
    except (ValueError, IndexError):  # the line is missing, or cut short
        public = secret = b""
    if not _is_key(public):
        raise _bad(path, "holds no public key")
    return public, secret or b""


def _read_public(path: Path) -> bytes:
    return _read(path, is_secret=False)[0]


def _read_pair(path: Path) -> tuple[bytes, bytes]:
    public, secret = _read(path, is_secret=True)
    if not _is_key(secret) or zmq.curve_public(secret) != public:
        raise _bad(path, "holds no secret key that fits its public key")
    return public, secret
