"""Links between the leader of a gloo group and its other ranks, if they all share a host."""

import contextlib
import dataclasses
import os
import secrets
import socket
import struct
from collections.abc import Callable
from typing import Any, cast

from tokenwire import _core
from tokenwire._transport._links import direct

# An idle leader broadcasts as fast as it can. A request must not queue behind much of that.
_LEAD = 4
_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid


@dataclasses.dataclass(frozen=True)
class RankLinks:
    """The leader has a pair for each follower, and a follower has one pair."""

    outgoing: list[_core.Link]
    incoming: list[_core.Link]
    followers: int

    def send(self, frame: bytes) -> None:
        for link in self.outgoing:
            link.send(frame)

    def receive(self, peer: int = 0) -> bytes:
        return cast(bytes, self.incoming[peer].receive())  # None is only for a timeout


def connect(
    group: Any, can_link: bool, leads: bool, tell: Callable[[Any], Any]
) -> RankLinks | None:
    """A collective, in which `tell` broadcasts from the leader. Either all get links or none."""
    import torch.distributed as dist

    followers = dist.get_world_size(group) - 1
    if followers == 0 or dist.get_backend(group) != "gloo":  # others let ranks come and go
        return None
    with contextlib.ExitStack() as cleanup:
        # An abstract name leaves no file behind, and does not exist on another host.
        address = f"\0tokenwire-ranks-{secrets.token_hex(16)}"
        door = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        if leads:
            door.bind(address)
            door.listen(socket.SOMAXCONN)
        (address,) = tell([address])

        pairs: list[tuple[socket.socket, socket.socket]] = []
        with contextlib.suppress(OSError):
            if can_link and not leads:
                pairs = [_call(door, address, cleanup)]
        if not _all(group, can_link if leads else bool(pairs)):
            return None

        links = RankLinks([], [], followers)
        with contextlib.suppress(OSError):
            for out, back in _answer(door, followers, cleanup) if leads else pairs:
                links.outgoing.append(direct(out, sends=True, limit=_LEAD))
                links.incoming.append(direct(back, sends=False))
        return links if _all(group, len(links.incoming) == (followers if leads else 1)) else None


def _call(door: socket.socket, address: str, cleanup: contextlib.ExitStack) -> Any:
    """The connection carries the broadcasts, and a pair that is passed over it the replies."""
    door.setblocking(False)
    door.connect(address)
    if not _is_ours(door):
        raise PermissionError
    ours, theirs = map(cleanup.enter_context, socket.socketpair(door.family, door.type))
    socket.send_fds(door, [b"."], [theirs.fileno()])
    return ours, door


def _answer(door: socket.socket, count: int, cleanup: contextlib.ExitStack) -> list[Any]:
    """Every follower has called by now, so nothing here waits."""
    door.setblocking(False)
    pairs: list[Any] = []
    while len(pairs) < count:
        caller = cleanup.enter_context(door.accept()[0])
        if _is_ours(caller):
            caller.setblocking(False)
            for descriptor in socket.recv_fds(caller, 1, 1)[1]:
                pairs.append((caller, cleanup.enter_context(socket.socket(fileno=descriptor))))
    return pairs


def _is_ours(peer: socket.socket) -> bool:
    """Any user may bind or call an abstract name."""
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def _all(group: Any, holds: bool) -> bool:
    import torch

    verdict = torch.tensor([int(holds)])
    torch.distributed.all_reduce(verdict, torch.distributed.ReduceOp.MIN, group)
    return bool(verdict)
