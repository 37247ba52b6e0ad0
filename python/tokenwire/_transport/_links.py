"""This process's links."""

import socket
import sys
import weakref

import zmq

from tokenwire import _core, _settings, _stats

# Not so for a pyzmq that has a libzmq built in, and hides it.
HAS_LIBZMQ = _core.use_libzmq(sys.modules[zmq.backend.Socket.__module__].__file__ or "")

AnyFrame = bytes | _core.Frame  # the latter if it is large, or has slots

FOREVER = -1

# What a link's close raises if it found no receiver, and if it was refused.
LOSSES = TimeoutError, ConnectionError

_links: "weakref.WeakSet[_core.Link]" = weakref.WeakSet()


def track(link: _core.Link) -> _core.Link:
    _links.add(link)
    return link


def _unread() -> list[tuple[int, int]]:
    return [link.unread for ref in _links.data.copy() if (link := ref())]  # type: ignore[attr-defined]


_stats.watch_queues(_unread)


def direct(connection: socket.socket, *, sends: bool, limit: int = 0) -> _core.Link:
    """A link in one direction that takes over a connected AF_UNIX, SOCK_SEQPACKET socket.

    A send waits while `limit` frames are unread, unless that is 0. Once the peer has gone, and its
    frames have been received, calls raise ConnectionError.
    """
    return track(_core.direct_link(connection.detach(), sends, limit))


def why_no_link() -> str | None:
    if not _settings.uses_link():
        return "TOKENWIRE_LINK is 0"
    if not HAS_LIBZMQ:
        return "this pyzmq hides its libzmq"
    try:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            direct(ours, sends=True).close()
    except OSError as error:
        return str(error)
    return None
