"""The broadcast of each step's requests from the first rank to the others, with no pickle.

Ranks on one host broadcast by links, and read one pooled copy of each large tensor. Other ranks
leave it to SGLang's function, which then moves our frames by gloo in place of its pickles. All
ranks must run the same requests, so they agree to leave out any that one of them could not read.
"""

import array
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from tokenwire import _settings, _stats
from tokenwire._transport._links import why_no_link
from tokenwire.sglang._messages import _features
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._scheduler._group import Group
from tokenwire.sglang._scheduler._rank_links import RankLinks
from tokenwire.sglang._scheduler._rank_setup import connect
from tokenwire.sglang._scheduler._steps import STEP, Step, StepCodec


class Ranks:
    def __init__(self, transport: Transport) -> None:
        self.codec = StepCodec(transport)
        self.by_gloo: Any = None
        """A copy of SGLang's `broadcast_pyobj` that has `codec` as its `pickle`."""
        self.with_pickle: Any = None
        """A copy of it that still pickles."""
        self._has_fault = False
        # By process group, and then by leader. The links are None where the ranks have none.
        self._known = weakref.WeakKeyDictionary[Any, dict[int, RankLinks | None]]()

    def broadcast_pyobj(
        self,
        stock: Callable[..., Any],
        data: Any,
        rank: int,
        dist_group: Any = None,
        src: int = 0,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Stands in for SGLang's function. `stock` must have `codec` as its `pickle`."""
        handle = dist_group or sys.modules["torch.distributed"].group.WORLD
        try:
            links = self._known[handle][src]
        except KeyError:
            links = self._connect(Group(handle, rank, src, self.by_gloo))
            self._known.setdefault(handle, {})[src] = links
        if links is not None:
            return self._lead(links, data) if rank == src else self._follow(links, rank)

        if rank == src and data and self.codec.is_step(data):
            data = self.codec.pack(data) or []
        step = stock(data, rank, dist_group, src, *args, **kwargs)
        if not isinstance(step, Step):
            return step
        for frame in step.large_frames():
            stock(frame, rank, dist_group, src, *args, **kwargs)
        for index in step.missing:
            step.read(index, functools.partial(stock, None, rank, dist_group, src, *args, **kwargs))
        unread = Group(handle, rank, src, self.by_gloo).gather(_blame(rank, step.unread))
        return self._without(unread, step, leads=rank == src)

    def broadcast_via_exchange(
        self, _stock: object, recv_reqs: Any, *, exchange: Any, tp_group: Any
    ) -> Any:
        """Stands in for SGLang's opt-in broadcast, whose ranks spin on a word of shared memory.

        That word still says whether there are requests, so an empty step stays as fast as it was.
        """
        if not exchange.allgather([int(bool(recv_reqs))])[0][0]:
            return []
        return self.broadcast_pyobj(
            self.by_gloo, recv_reqs, tp_group.rank, tp_group.cpu_group, tp_group.ranks[0]
        )

    def _connect(self, group: Group) -> RankLinks | None:
        """A collective, made at a group's first broadcast. It reports the part `ranks`."""
        if group.handle.size() == 1:
            return None
        links, fault = connect(group, self._why_no_link())
        if fault:
            self._has_fault = True
            _stats.report("ranks", f"gloo carries the requests: {fault}")
            _features.object_to_pool(_features.FOR_GOOD_S)
        elif not self._has_fault:  # a rank belongs to several groups
            _stats.report("ranks", None)
        return links

    def _why_no_link(self) -> str | None:
        if not _settings.server_uses_link():
            return "TOKENWIRE_RECORD is set" if _settings.record_folder() else "TOKENWIRE_LINK is 0"
        return why_no_link()

    def _without(self, unread: dict[int, str], step: Step, *, leads: bool) -> list[Any]:
        """The messages that every rank has read. The leader fails the others."""
        if leads:
            for index, cause in unread.items():
                self.codec.fail(step[index], cause)
        return [message for index, message in enumerate(step) if index not in unread]

    # On links, an empty list is an empty frame, and any other value but a step is one frame. For a
    # step, the leader sends STEP with the number of requests, and then the frame of each. Every
    # follower replies with what it could not read. If there are several followers, the leader then
    # tells them what any of them could not read.

    def _lead(self, links: RankLinks, data: Any) -> Any:
        if type(data) is list and not data:
            links.send(b"")
            return data
        if not self.codec.is_step(data):
            links.send(self.codec.encode(data, links.outgoing[0]))
            return data
        step = self.codec.pack(data, links.outgoing[0])
        for frame in (STEP + array.array("Q", [len(step)]), *step.frames):
            links.send(frame)
        unread = self._receive_unread(links)
        if links.followers > 1:
            self._send_unread(links, unread)
        return self._without(unread, step, leads=True)

    def _follow(self, links: RankLinks, rank: int) -> Any:
        first = links.receive()
        if not first or first[0] != STEP[0]:
            return self.codec.decode(first) if first else []
        (count,) = memoryview(first)[1:].cast("Q")
        step = self.codec.unpack([links.receive() for _ in range(count)])
        unread = _blame(rank, step.unread)
        self._send_unread(links, unread)
        if links.followers > 1:
            unread = self._receive_unread(links)
        return self._without(unread, step, leads=False)

    def _send_unread(self, links: RankLinks, unread: dict[int, str]) -> None:
        links.send(self.codec.encode(unread) if unread else b"")

    def _receive_unread(self, links: RankLinks) -> dict[int, str]:
        unread: dict[int, str] = {}
        for peer in range(len(links.incoming)):
            if frame := links.receive(peer):
                unread |= self.codec.decode(frame)
        return unread


def _blame(rank: int, unread: dict[int, str]) -> dict[int, str]:
    return {index: f"rank {rank} could not decode it: {why}" for index, why in unread.items()}
