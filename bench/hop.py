"""A hop between two processes, the scheduler's empty poll, and what an idle link costs.

Two processes send by turns. A hop lasts from just before the send until the receiver has the
message, on the clock that they share. *Spaced* is as in a server: each sleeps for 2 ms before it
sends, so its peer has gone to sleep. *Back to back* has no pause. CPU is that of both processes and
all their threads for each hop, less that of the same pauses with no messages. The routes take turns
for several rounds, and ratios are taken within a round.

Each process stays on a core of its own, as in a server. Left to the kernel, a pair that happens to
start on one core stays there, and its hops then wake no idle core and are several times faster.
"""

import asyncio
import contextlib
import ctypes
import dataclasses
import functools
import gc
import importlib
import mmap
import os
import pickle
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any

import psutil
import uvloop
import zmq
import zmq.asyncio
from sglang.srt.managers import io_struct
from sglang.srt.utils.network import get_zmq_socket

from bench import messages
from bench.harness import (
    COMPARED,
    PEERS_FOLDER,
    TRANSPORTS,
    compare,
    cpu_seconds,
    open_sockets,
    peer,
    print_table,
    ratios,
    select,
    summary,
)

ROUNDS = 5
WARM_UP = 20
PAUSE_S = 0.002
PACES = {"spaced": (PAUSE_S, 160), "back to back": (0.0, 1000)}  # and the number of hops
FRAME = bytes(2048)
POLLS = 2000

_in_hand: list[object] = []  # a message is freed once its hop has been timed


@dataclasses.dataclass
class Ends:
    send: Callable[[int], Awaitable[object] | None]
    receive: Callable[[], Awaitable[object] | None]
    close: Callable[[], object]


Route = Callable[[str, str], Ends]  # from the endpoints to send to and to receive from
Run = Callable[[Coroutine[Any, Any, None]], None]


# Routes


def through_sglang(
    transport: str, stream: list[Any], push_to: str, pull_from: str, *, blocks: bool
) -> Ends:
    select(transport)
    context: Any = zmq.Context() if blocks else zmq.asyncio.Context()
    push = get_zmq_socket(context, zmq.PUSH, push_to, False)
    pull = get_zmq_socket(context, zmq.PULL, pull_from, True)
    stats = [batch.time_stats for batch in stream if hasattr(batch, "time_stats")]

    pickle.dumps(stream)  # or the hops would pay for the pages that a fork has yet to copy

    def wrapped(hop: int) -> Any:
        batch = stream[hop % len(stream)]
        if stats:
            batch.time_stats = io_struct.wrap_as_pickle(stats[hop % len(stream)])
        return batch

    def unwrap(batch: Any) -> None:
        _in_hand.append(batch)
        if stats:
            batch.time_stats = io_struct.unwrap_from_pickle(batch.time_stats)

    async def receive() -> None:
        unwrap(await io_struct.async_sock_recv(pull))

    def close() -> None:
        for batch, own in zip(stream, stats, strict=False):
            batch.time_stats = own
        context.destroy(linger=1000)

    if blocks:
        return Ends(
            lambda hop: io_struct.sock_send(push, wrapped(hop)),
            lambda: unwrap(io_struct.sock_recv(pull)),
            close,
        )
    return Ends(lambda hop: io_struct.async_sock_send(push, wrapped(hop)), receive, close)


def _bare(push_to: str, pull_from: str, *, links: bool) -> Ends:
    select("tokenwire" if links else "pickle")
    push, pull = open_sockets(context := zmq.Context(), push_to, pull_from)
    put, take = (push.link.send, pull.link.receive) if links else (push.send, pull.recv)

    def send(_hop: int) -> None:
        put(FRAME)

    def receive() -> None:
        take()

    def close() -> None:
        push.close(linger=1000)
        pull.close()
        context.term()

    return Ends(send, receive, close)


def _wake_up(push_to: str, pull_from: str) -> Ends:
    """The floor: one byte through a pipe."""
    paths = [endpoint.removeprefix("ipc://") for endpoint in (push_to, pull_from)]
    for path in paths:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path)
    files = [open(path, "r+b", buffering=0) for path in paths]  # noqa: SIM115

    def send(_hop: int) -> None:
        files[0].write(b".")

    def receive() -> None:
        files[1].read(1)

    def close() -> None:
        for file in files:
            file.close()

    return Ends(send, receive, close)


def _iceoryx2(push_to: str, pull_from: str) -> Ends:
    """A sample goes by publish-subscribe, and an event wakes the subscriber."""
    iox = importlib.import_module("iceoryx2")
    iox.set_log_level(iox.LogLevel.Fatal)
    config = iox.config.default()
    config.global_cfg.root_path = iox.Path.new(str(Path(push_to.removeprefix("ipc://")).parent))
    node = iox.NodeBuilder.new().config(config).create(iox.ServiceType.Ipc)

    def services(endpoint: str) -> tuple[Any, Any]:
        name = iox.ServiceName.new(endpoint)
        frames = node.service_builder(name).publish_subscribe(ctypes.c_uint8 * len(FRAME))
        return frames.history_size(1).open_or_create(), node.service_builder(
            name
        ).event().open_or_create()

    outgoing, incoming = services(push_to), services(pull_from)
    publisher, notifier = (
        outgoing[0].publisher_builder().create(),
        outgoing[1].notifier_builder().create(),
    )
    subscriber, listener = (
        incoming[0].subscriber_builder().create(),
        incoming[1].listener_builder().create(),
    )
    time.sleep(0.2)  # until the peer has its ports too

    def send(_hop: int) -> None:
        sample = publisher.loan_uninit()
        ctypes.memmove(sample.payload_ptr, FRAME, len(FRAME))
        sample.assume_init().send()
        notifier.notify()

    def receive() -> None:
        while (sample := subscriber.receive()) is None:
            listener.blocking_wait()
        ctypes.string_at(sample.payload_ptr, len(FRAME))

    return Ends(send, receive, lambda: None)


# Measuring


async def _play(
    route: Route, stamps: "memoryview[float]", pause: float, first: int, *endpoints: str
) -> None:
    """`stamps` gets the start and the end of each hop, and then each side's CPU."""
    ends, clock, cpu = route(*endpoints), time.perf_counter, 0.0
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[first % len(cores)]])  # for this thread, and not for ZeroMQ's
    for hop in range(len(stamps) // 2 - 1):
        if hop == WARM_UP:
            cpu = time.process_time()
        is_sender = hop % 2 == first
        if is_sender and (pause or hop < WARM_UP):
            time.sleep(PAUSE_S)
        if is_sender:
            stamps[2 * hop] = clock()
        if (waiting := ends.send(hop) if is_sender else ends.receive()) is not None:
            await waiting
        if not is_sender:
            stamps[2 * hop + 1] = clock()
            _in_hand.clear()
    stamps[first - 2] = time.process_time() - cpu
    os.sched_setaffinity(0, cores)
    ends.close()


@functools.cache
def _cpu_of_a_pause() -> float:
    start = time.process_time()
    for _ in range(200):
        time.sleep(PAUSE_S)
    return (time.process_time() - start) / 200


def measure(route: Route, run: Run, pause: float, hops: int) -> list[float]:
    """The median, the 99th percentile and the CPU of a hop, in µs."""
    stamps = memoryview(mmap.mmap(-1, 16 * (WARM_UP + hops + 1))).cast("d")

    def follow(there: str, back: str) -> None:
        run(_play(route, stamps, pause, 1, back, there))

    with peer(follow) as endpoints:
        run(_play(route, stamps, pause, 0, *endpoints))
        while not stamps[-1]:
            time.sleep(0.001)
    took = [stamps[2 * hop + 1] - stamps[2 * hop] for hop in range(WARM_UP, WARM_UP + hops)]
    cpu = (stamps[-1] + stamps[-2]) / hops - (_cpu_of_a_pause() if pause else 0)
    return [1e6 * x for x in (statistics.median(took), statistics.quantiles(took, n=100)[98], cpu)]


def _rows(
    label: str,
    routes: Sequence[Route],
    run: Run,
    cells: Callable[[Sequence[Sequence[float]]], list[str]],
) -> list[list[str]]:
    rows = []
    for pace, (pause, hops) in PACES.items():
        rounds = [[measure(route, run, pause, hops) for route in routes] for _ in range(ROUNDS)]
        for index, figure in enumerate(("median", "99th percentile", "CPU")):
            samples = [[each[i][index] for each in rounds] for i in range(len(routes))]
            rows.append([f"{label}{pace}, {figure}", *cells(samples)])
    return rows


def _batches() -> None:
    stream, rows = messages.batches(32, 200), []
    gc.freeze()  # or each fork would copy the heap at its first full collection
    for label, run in (("blocking, ", asyncio.run), ("asyncio, ", uvloop.run)):
        through = functools.partial(through_sglang, blocks=run is asyncio.run)
        routes = [functools.partial(through, name, stream) for name in TRANSPORTS]
        rows += _rows(label, routes, run, compare)
    title = "One hop through SGLang's functions, µs; asyncio is on uvloop, as in SGLang"
    print_table(title, ["token batch, 32 rows", *COMPARED], rows)


def _frames() -> None:
    def cells(samples: Sequence[Sequence[float]]) -> list[str]:
        *others, ours = samples
        return [*map(summary, samples), *(summary(ratios(other, ours), "x") for other in others)]

    sys.path.append(str(PEERS_FOLDER))
    routes: list[Route] = [
        functools.partial(_bare, links=False),
        _iceoryx2,
        _wake_up,
        functools.partial(_bare, links=True),
    ]
    header = [
        "2 KB",
        "ZeroMQ",
        "iceoryx2",
        "a byte in a pipe",
        "link",
        "vs ZeroMQ",
        "vs iceoryx2",
        "vs pipe",
    ]
    print_table(
        "One hop of a bare frame, from Python, µs", header, _rows("", routes, asyncio.run, cells)
    )


def _empty_polls(pull: Any, count: int) -> float:
    """As the scheduler asks for requests at each step."""
    start = time.perf_counter()
    for _ in range(count):
        try:  # noqa: SIM105
            io_struct.sock_recv(pull, zmq.NOBLOCK)
        except zmq.ZMQError:
            pass
    return 1e6 * (time.perf_counter() - start) / count


def _link_bytes() -> int:
    """Of the rings that this process has mapped."""
    maps = psutil.Process().memory_maps()
    return sum(each.size for each in maps if "tokenwire-ring" in each.path)


def _idle() -> None:
    def tokenizer(transport: str, there: str, _back: str) -> None:
        select(transport)
        push = get_zmq_socket(zmq.Context(), zmq.PUSH, there, True)
        for _ in range(WARM_UP):
            io_struct.sock_send(push, io_struct.AbortReq(rid="x" * (1 << 21)))
            time.sleep(10 * PAUSE_S)
        time.sleep(3600)

    polls: dict[str, list[float]] = {name: [] for name in TRANSPORTS}
    with contextlib.ExitStack() as stack:
        theres = [stack.enter_context(peer(functools.partial(tokenizer, n)))[0] for n in polls]
        context = stack.enter_context(zmq.Context())
        pulls = []
        for name, there in zip(polls, theres, strict=True):
            select(name)
            pulls.append(stack.enter_context(get_zmq_socket(context, zmq.PULL, there, False)))
            for _ in range(WARM_UP):
                io_struct.sock_recv(pulls[-1])
        for name, pull in 3 * ROUNDS * [*zip(polls, pulls, strict=True)]:
            select(name)
            polls[name].append(min(_empty_polls(pull, POLLS) for _ in range(3)))

        time.sleep(1.5)  # by when the sender has given back what it no longer needs
        memory, start = _link_bytes(), cpu_seconds(os.getpid())
        pull.rcvtimeo = 1000
        with contextlib.suppress(zmq.Again):
            io_struct.sock_recv(pull)
        cpu = cpu_seconds(os.getpid()) - start
    print_table(
        "The scheduler's empty poll, µs", ["", *COMPARED], [["poll", *compare([*polls.values()])]]
    )
    print(
        f"\nAfter {2 * WARM_UP} MB have passed, an idle link holds {memory / 2**20:.2f} MiB, and a "
        f"receiver that waits on it for a second uses {1e3 * cpu:.2f} ms of CPU."
    )


def main() -> None:
    _batches()
    _frames()
    _idle()
