"""The CPU time of each router's process, sockets included: SGLang's loops and the native ones.

Each router runs its real loop in a fork, over ipc sockets, and gets its traffic as one burst.
"""

import asyncio
import contextlib
import copy
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import zmq
import zmq.asyncio
from sglang.srt.managers import data_parallel_controller, io_struct, multi_tokenizer_mixin
from sglang.srt.utils.network import get_zmq_socket

from bench import messages
from bench.harness import COMPARED, TRANSPORTS, compare, cpu_seconds, print_table, select

WORKERS = 8
ROUNDS = 7
ROUND_S = 0.2
SETTLE_S = 1.5  # in which a router gives back the memory that a burst took
IDLE_S = 3
LAST = "end-of-the-burst"


# SGLang's routers, built without the processes that they would launch


def _bare(cls: Any, **attributes: Any) -> Any:
    router = object.__new__(cls)
    vars(router).update(attributes)
    return router


def _controller(source: str, sinks: list[str]) -> None:
    module, context = data_parallel_controller, zmq.Context(1 + WORKERS)
    module.get_device = lambda: SimpleNamespace(soft_watchdog_timeout=None)
    module.get_exec = lambda: SimpleNamespace(moe=SimpleNamespace(elastic_ep_backend=None))
    router = _bare(
        module.DataParallelController,
        recv_from_tokenizer=get_zmq_socket(context, zmq.PULL, source, True),
        workers=[get_zmq_socket(context, zmq.PUSH, sink, False) for sink in sinks],
        port_args=SimpleNamespace(tokenizer_ipc_name=sinks[0]),
        load_balance_method=module.LoadBalanceMethod.ROUND_ROBIN,
        refresh_load_budget_on_dispatch=False,
        launch_dp_size=WORKERS,
        control_message_step=1,
        round_robin_counter=0,
        status=[True] * WORKERS,
        soft_watchdog=SimpleNamespace(feed=lambda: None),
        _active_workers=list(range(WORKERS)),
        _draining_slots=set(),
    )
    router.dispatching = router.round_robin_scheduler
    router.init_dispatcher()
    router.event_loop()


def _tokenizer_router(source: str, sinks: list[str]) -> None:
    module, context = multi_tokenizer_mixin, zmq.asyncio.Context(3)
    module.zmq_reader_owner = lambda caller: False
    router = _bare(
        module.MultiTokenizerRouter,
        recv_from_detokenizer=get_zmq_socket(context, zmq.PULL, source, True),
        receive_from_worker=get_zmq_socket(context, zmq.PULL, f"{source}-requests", True),
        send_to_scheduler=get_zmq_socket(context, zmq.PUSH, f"{source}-scheduler", True),
        socket_mapping=module.SocketMapping(),
        pending_aborts=getattr(module, "PendingAbortTable", dict)(),
    )
    asyncio.run(router.handle_loop())


def _detokenizer_router(source: str, sinks: list[str]) -> None:
    ports = SimpleNamespace(detokenizer_ipc_name=source, tokenizer_ipc_name=f"{source}-notices")
    multi_tokenizer_mixin.MultiDetokenizerRouter(sinks, ports).event_loop()


# Traffic


def _requests(sinks: list[str]) -> list[Any]:
    return messages.requests(128, 64)


def _batches(rows: int, text: bool) -> Callable[[list[str]], list[Any]]:
    def make(sinks: list[str]) -> list[Any]:
        stream = messages.batches(rows, 4, text=text)
        for batch in stream:
            batch.http_worker_ipcs = [sinks[int(rid, 16) % WORKERS] for rid in batch.rids]
        return stream

    return make


def _frames(stream: list[Any]) -> list[bytes]:
    """As the selected transport puts them on a socket."""
    with (
        zmq.Context() as context,
        context.socket(zmq.PUSH) as push,
        context.socket(zmq.PULL) as pull,
    ):
        pull.bind("inproc://frames")
        push.connect("inproc://frames")
        for message in map(copy.copy, stream):
            if hasattr(message, "time_stats"):
                message.time_stats = io_struct.wrap_as_pickle(message.time_stats)
            io_struct.sock_send(push, message)
        return [pull.recv() for _ in stream]


class Case(NamedTuple):
    name: str
    serve: Callable[[str, list[str]], None]
    traffic: Callable[[list[str]], list[Any]]
    units: int  # rows or requests in each message


CASES = [
    Case("data parallel, per request of 128 tokens", _controller, _requests, 1),
    Case("to tokenizers, per row of 256", _tokenizer_router, _batches(256, True), 256),
    Case("to tokenizers, per row of 2,560", _tokenizer_router, _batches(2560, True), 2560),
    Case("to detokenizers, per row of 256", _detokenizer_router, _batches(256, False), 256),
    Case("to detokenizers, per row of 2,560", _detokenizer_router, _batches(2560, False), 2560),
]


# Measuring


class Rig:
    """A router's process, with a sender before it and the workers behind it."""

    def __init__(self, case: Case, context: Any, source: str, sinks: list[str], pid: int) -> None:
        self._pid = pid
        self._push = get_zmq_socket(context, zmq.PUSH, source, False)
        self._pulls = [get_zmq_socket(context, zmq.PULL, sink, True) for sink in sinks]
        self._frames = itertools.cycle(_frames(case.traffic(sinks)))
        if case.serve is _tokenizer_router:
            ends = [io_struct.AbortReq(rid=LAST, http_worker_ipc=sink) for sink in sinks]
        else:
            ends = [io_struct.FreezeGCReq(rid=LAST)]
        self._ends = _frames(ends)

    def cpu_s(self) -> float:
        return cpu_seconds(self._pid)

    def burst(self, count: int) -> float:
        """The CPU seconds that the router takes for each of `count` messages."""
        start = self.cpu_s()
        for frame in (*itertools.islice(self._frames, count), *self._ends):
            self._push.send(frame, copy=False)
        for pull in self._pulls:
            pull.rcvtimeo = 300_000
            while LAST.encode() not in pull.recv():
                pass
        return (self.cpu_s() - start) / count

    def idle_share(self) -> float:
        time.sleep(SETTLE_S)
        start = self.cpu_s()
        time.sleep(IDLE_S)
        return (self.cpu_s() - start) / IDLE_S


@contextlib.contextmanager
def _rig(case: Case) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder:
        source, *sinks = (f"ipc://{folder}/{i}" for i in range(1 + WORKERS))
        router = multiprocessing.get_context("fork").Process(
            target=case.serve, args=(source, sinks)
        )
        router.start()
        context = zmq.Context()
        try:
            yield Rig(case, context, source, sinks, cast(int, router.pid))
        finally:
            router.kill()
            router.join()
            context.destroy(linger=0)


def _measure(case: Case, with_idle: bool) -> tuple[list[float], float]:
    """Each round's microseconds for a unit, and the share of a core that is taken when idle."""
    with _rig(case) as rig:
        rig.burst(1)
        count = max(1, int(ROUND_S / rig.burst(max(1, 1000 // case.units))))
        rounds = [rig.burst(count) / case.units * 1e6 for _ in range(ROUNDS)]
        return rounds, rig.idle_share() if with_idle else 0


def main() -> None:
    busy, idle = [], []
    for case in CASES:
        with_idle = case.units <= 256
        results = []
        for transport in TRANSPORTS:
            select(transport)
            results.append(_measure(case, with_idle))
        busy.append([case.name, *compare([rounds for rounds, _ in results])])
        if with_idle:
            idle.append([case.name.partition(",")[0], *(f"{share:.2%}" for _, share in results)])

    print_table(
        f"Routers with {WORKERS} workers: CPU microseconds, sockets included",
        ["Router", *COMPARED],
        busy,
    )
    print_table("Routers when idle: share of a core", ["Router", *TRANSPORTS], idle)
