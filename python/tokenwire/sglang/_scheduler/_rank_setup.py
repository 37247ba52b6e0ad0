"""Making the links between the ranks of a group: either all of them get links, or none does.

The leader listens on a Unix socket with an *abstract* name, which leaves no file behind and does
not exist on another host. Each follower connects to it. The set-up is a series of actions, and
after each one the ranks tell each other by gloo whether it has failed anywhere.
"""

import contextlib
import os
import secrets
import socket
import struct
from collections.abc import Callable
from typing import NamedTuple

from tokenwire._transport._links import direct
from tokenwire.sglang._scheduler._group import Group
from tokenwire.sglang._scheduler._rank_links import RankLinks

# The frames that a leader may be ahead of a follower. An idle leader broadcasts as fast as it can,
# and a request must not queue behind much of that.
_LEAD = 4
_GREETING_MS = 1000  # for a frame that has been sent already
_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid


class Outcome(NamedTuple):
    """Both are None for ranks that are not meant to have links, such as those on several hosts."""

    links: RankLinks | None = None
    fault: str | None = None


class _OtherHostError(Exception):
    """The leader's name does not exist in this rank's network namespace."""


def connect(group: Group, why_not: str | None) -> Outcome:
    """A collective. `why_not` is the reason, if any, why this rank may not have links."""
    import torch.distributed as dist

    if dist.get_backend(group.handle) != "gloo":  # other backends let ranks come and go
        return Outcome()
    if refusals := group.gather({"fault": f"rank {group.rank}: {why_not}"} if why_not else {}):
        return Outcome(fault=refusals["fault"])

    links = RankLinks(group.handle, followers=dist.get_world_size(group.handle) - 1)
    with contextlib.ExitStack() as sockets:
        name = group.tell(f"\0tokenwire-ranks-{secrets.token_hex(16)}", group.leader)
        setup = _Setup(group, name, links, sockets)
        for action in (setup.listen, setup.call, setup.open_links, setup.check_links):
            if failures := group.gather(_failure_of(action, group.rank)):
                links.close()
                return Outcome(fault=None if "other host" in failures else failures["fault"])
    return Outcome(links)


def _failure_of(action: Callable[[], None], rank: int) -> dict[str, str]:
    try:
        action()
    except _OtherHostError:
        return {"other host": ""}
    except (OSError, MemoryError) as error:
        return {"fault": f"rank {rank} cannot make its links: {error}"}
    return {}


class _Setup:
    """One rank's actions, in their order. None of them waits for another rank."""

    def __init__(
        self, group: Group, name: str, links: RankLinks, sockets: contextlib.ExitStack
    ) -> None:
        self._group, self._name, self._links = group, name, links
        self._keep = sockets.enter_context
        self._socket: socket.socket  # the leader's listener, or a follower's connection
        self._to_leader: socket.socket

    def listen(self) -> None:
        self._socket = self._keep(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._socket.setblocking(False)
        if self._group.leads:
            self._socket.bind(self._name)
            self._socket.listen(socket.SOMAXCONN)

    def call(self) -> None:
        """The connection will carry the broadcasts. A pair of sockets will carry the replies."""
        if self._group.leads:
            return
        try:
            self._socket.connect(self._name)
        except ConnectionRefusedError:
            raise _OtherHostError from None
        if not _is_our_user(self._socket):
            raise PermissionError("the leader belongs to another user")
        self._to_leader, theirs = map(
            self._keep, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        )
        socket.send_fds(self._socket, [b"."], [theirs.fileno()])

    def open_links(self) -> None:
        pairs = self._accept() if self._group.leads else [(self._to_leader, self._socket)]
        for outgoing, incoming in pairs:
            self._links.outgoing.append(direct(outgoing, sends=True, limit=_LEAD))
            self._links.incoming.append(direct(incoming, sends=False))
            self._links.outgoing[-1].send(b"", 0)

    def check_links(self) -> None:
        """A receiver maps its shared memory only with the first frame, and that can fail too."""
        for link in self._links.incoming:
            if link.receive(_GREETING_MS) is None:
                raise TimeoutError("the first frame did not arrive")

    def _accept(self) -> list[tuple[socket.socket, socket.socket]]:
        pairs: list[tuple[socket.socket, socket.socket]] = []
        while len(pairs) < self._links.followers:
            caller = self._keep(self._socket.accept()[0])
            if _is_our_user(caller):
                caller.setblocking(False)
                descriptors = socket.recv_fds(caller, 1, 1)[1]
                if not descriptors:
                    raise OSError("it has no file descriptor to spare")
                pairs.append((caller, self._keep(socket.socket(fileno=descriptors[0]))))
        return pairs


def _is_our_user(peer: socket.socket) -> bool:
    """Any user may bind or call an abstract name."""
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())
