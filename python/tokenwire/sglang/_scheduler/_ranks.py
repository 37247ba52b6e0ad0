"""Requests from one scheduler rank to the others, with no pickle.

Ranks on one host broadcast by links, and read one pooled copy of each large buffer. Otherwise
SGLang's functions move the bytes, with a `Ranks` as their `pickle`. Each request of a step has a
frame of its own, which no limit binds, so a request that was admitted always fits. The ranks must
run the same requests, so they agree to leave out any that one of them could not read.
"""

import array
import functools
import hashlib
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from tokenwire import _settings, _stats
from tokenwire._errors import DecodeError, EncodeError
from tokenwire._transport._links import why_no_link
from tokenwire.sglang._messages._failures import requests_in
from tokenwire.sglang._messages._transport import Transport
from tokenwire.sglang._patches import Patches, clone
from tokenwire.sglang._scheduler._rank_links import RankLinks, connect

_PROCESS_GROUP = ("sglang.srt.utils.common", "sglang.srt.utils.process_group")  # one or the other
_RECEIVER = "sglang.srt.managers.scheduler_components.request_receiver"
# It broadcasts objects of its own, which are no part of a request, and so keeps its pickles.
_CACHE = "sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller"

_STEP = b"\xc1"  # opens a step; msgpack never uses it
_SIZE = "Q"


class _Step(list[Any]):
    """The messages of one broadcast. Its sender has their frames, and a receiver its failures."""

    def __init__(self) -> None:
        super().__init__()
        self.frames: list[bytes] = []
        self.unread: dict[int, str] = {}


class _Group(NamedTuple):
    handle: Any
    rank: int
    leader: int


class Ranks:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._messages = transport.io_struct.BaseReq, transport.io_struct.BaseBatchReq
        self.plain_broadcast: Any = None  # SGLang's, with this as its pickle
        # By process group and leader. None where the ranks have no links.
        self._links = weakref.WeakKeyDictionary[Any, dict[int, RankLinks | None]]()

    @functools.cached_property
    def _encode(self) -> Callable[..., bytes]:
        return _stats.meter_encode(self._transport.unlimited.core.encode)

    @functools.cached_property
    def _decode(self) -> Callable[[Any], Any]:
        return _stats.meter_decode(self._transport.unlimited.core.decode)

    def _is_step(self, data: object) -> bool:
        return type(data) is list and all(isinstance(item, self._messages) for item in data)

    def _pack(self, messages: list[Any], destination: object = None) -> _Step:
        step = _Step()
        for message in messages:
            try:
                step.frames.append(self._encode(message, destination))
            except EncodeError as error:
                self._fail(
                    message, f"the request could not be encoded for the other ranks: {error}"
                )
            else:
                step.append(message)
        return step

    def _unpack(self, frames: Iterable[Any]) -> _Step:
        step = _Step()
        for index, frame in enumerate(frames):
            try:
                step.append(self._decode(frame))
            except DecodeError as error:
                step.append(None)
                step.unread[index] = str(error)
        return step

    def _fail(self, message: Any, cause: str) -> None:
        failures, name = self._transport.failures, type(message).__name__
        failures.send_back(failures.notices(name, requests_in(message), cause))

    def _without(self, unread: dict[int, str], step: _Step, group: _Group) -> list[Any]:
        if group.rank == group.leader:
            for index, cause in unread.items():
                self._fail(step[index], cause)
        return [message for index, message in enumerate(step) if index not in unread]

    def broadcast(self, send: Callable[[Any], Any], data: Any, group: _Group) -> Any:
        links = self._links_of(group)
        if links is None:
            return self._by_sglang(send, data, group)
        if group.rank == group.leader:
            return self._lead(links, data, group)
        return self._follow(links, group)

    # By links. A step is its count and its frames; each follower answers with what it could not
    # read, and if there are several, each is told the whole. An empty frame is an empty list.

    def _links_of(self, group: _Group) -> RankLinks | None:
        handle = group.handle or sys.modules["torch.distributed"].group.WORLD
        try:
            return self._links[handle][group.leader]
        except KeyError:
            links = connect(
                handle,
                self._transport.links and why_no_link() is None,
                group.rank == group.leader,
                lambda data: self.plain_broadcast(data, group.rank, handle, group.leader),
            )
            return self._links.setdefault(handle, {}).setdefault(group.leader, links)

    def _lead(self, links: RankLinks, data: Any, group: _Group) -> Any:
        if type(data) is list and not data:
            links.send(b"")
            return data
        if not self._is_step(data):
            links.send(self._encode(data, links.outgoing[0]))
            return data
        step = self._pack(data, links.outgoing[0])
        for frame in (_STEP + array.array(_SIZE, [len(step)]), *step.frames):
            links.send(frame)
        unread = self._hear(links)
        if links.followers > 1:
            self._tell(links, unread)
        return self._without(unread, step, group)

    def _follow(self, links: RankLinks, group: _Group) -> Any:
        first = links.receive()
        if not first.startswith(_STEP):
            return self._decode(first) if first else []
        (count,) = array.array(_SIZE, first[1:])
        step = self._unpack([links.receive() for _ in range(count)])
        unread = _blame(group.rank, step.unread)
        self._tell(links, unread)
        return self._without(self._hear(links) if links.followers > 1 else unread, step, group)

    def _tell(self, links: RankLinks, unread: dict[int, str]) -> None:
        links.send(self._encode(unread) if unread else b"")

    def _hear(self, links: RankLinks) -> dict[int, str]:
        unread: dict[int, str] = {}
        for peer in range(len(links.incoming)):
            if frame := links.receive(peer):
                unread |= self._decode(frame)
        return unread

    # By SGLang's functions. A step is one string: its count, its frames' sizes and its frames.

    def dumps(self, data: Any) -> bytes:
        if isinstance(data, _Step):
            frames = data.frames
        elif self._is_step(data):
            frames = list(map(self._encode, data))
        else:
            return self._encode(data)
        return b"".join([_STEP, array.array(_SIZE, [len(frames), *map(len, frames)]), *frames])

    def loads(self, data: bytes) -> Any:
        view = memoryview(data)
        if not data.startswith(_STEP):
            return self._decode(view)
        width = array.array(_SIZE).itemsize
        (count,) = view[1 : 1 + width].cast("Q")
        start = 1 + width * (1 + count)
        ends = itertools.accumulate(view[1 + width : start].cast("Q"), initial=start)
        return self._unpack(view[first:end] for first, end in itertools.pairwise(ends))

    def relay(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """To the next pipeline stage. It cannot leave out what the stage before has queued."""
        result = stock(*args, **kwargs)
        if isinstance(result, _Step) and result.unread:
            raise DecodeError(f"the pipeline's stages disagree: {min(result.unread.values())}")
        return list(result) if isinstance(result, _Step) else result

    def _by_sglang(self, send: Callable[[Any], Any], data: Any, group: _Group) -> Any:
        if group.rank == group.leader and data and self._is_step(data):
            data = self._pack(data) or []
        step = send(data)
        if not isinstance(step, _Step):
            return step
        return self._without(self._gather_failures(step.unread, group), step, group)

    def _gather_failures(self, own: dict[int, str], group: _Group) -> dict[int, str]:
        """What any rank could not read. It takes one small collective when that is nothing."""
        import torch

        unread: dict[int, str] = {}
        while True:
            last = torch.tensor([-1 if own.keys() <= unread.keys() else group.rank])
            torch.distributed.all_reduce(last, torch.distributed.ReduceOp.MAX, group.handle)
            if (rank := int(last)) < 0:
                return unread
            (theirs,) = self.plain_broadcast([own], group.rank, group.handle, rank)
            unread |= _blame(rank, theirs)


def _blame(rank: int, unread: dict[int, str]) -> dict[int, str]:
    return {index: f"rank {rank} could not decode it: {why}" for index, why in unread.items()}


def check_stages_agree(transport: Transport, group: Any) -> None:
    """Refuse to start unless each pipeline stage can read whatever the one before it relays."""
    import torch

    registry = transport.callbacks.registry
    layouts = {
        registry.bind_class(cls).fingerprint for cls in transport.callbacks.catalog.messages()
    }
    rules = repr((sorted(layouts), sorted(_settings.allowed_classes()), _settings.max_depth()))
    digest = int.from_bytes(hashlib.sha256(rules.encode()).digest()[:7], "little")
    extremes = torch.tensor([digest, -digest])
    torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX, group)
    if int(extremes.sum()):
        raise RuntimeError(
            "tokenwire: the pipeline's stages differ in their release of SGLang, "
            "in TOKENWIRE_ALLOW or in TOKENWIRE_MAX_DEPTH"
        )


def replace(transport: Transport, patches: Patches) -> None:
    ranks = Ranks(transport)
    with_pickle = SimpleNamespace()

    def take(module: ModuleType, name: str, body: Callable[..., Any]) -> Any:
        """Give `body` the calls of a function, and that function as its first argument."""
        function = vars(module).get(name)
        if not inspect.isfunction(function) or function.__module__ != module.__name__:
            return None
        setattr(with_pickle, name, clone(function))
        patches.redirect(module, function, "pickle", ranks)
        return patches.wrap(module, function, body)

    def broadcast(
        stock: Any,
        data: Any,
        rank: int,
        dist_group: Any = None,
        src: int = 0,
        *rest: Any,
        **more: Any,
    ) -> Any:
        def send(step: Any) -> Any:
            return stock(step, rank, dist_group, src, *rest, **more)

        return ranks.broadcast(send, data, _Group(dist_group, rank, src))

    def via_exchange(_: Any, recv_reqs: Any, *, exchange: Any, tp_group: Any) -> Any:
        """SGLang's opt-in exchange spins, so it still tells whether there is anything to say."""
        if not exchange.allgather([int(bool(recv_reqs))])[0][0]:
            return []
        leader = tp_group.ranks[0]
        return broadcast(
            ranks.plain_broadcast, recv_reqs, tp_group.rank, tp_group.cpu_group, leader
        )

    def process_group(module: ModuleType) -> None:
        ranks.plain_broadcast = take(module, "broadcast_pyobj", broadcast) or ranks.plain_broadcast
        take(module, "point_to_point_pyobj", ranks.relay)

    def cache(module: ModuleType) -> None:
        if "broadcast_pyobj" in vars(module):
            patches.set(module, "broadcast_pyobj", with_pickle.broadcast_pyobj)

    for name in _PROCESS_GROUP:
        patches.when_imported(name, process_group)
    patches.when_imported(_RECEIVER, lambda m: take(m, "_broadcast_via_exchange", via_exchange))
    patches.when_imported(_CACHE, cache)
