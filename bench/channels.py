"""Channels as a service uses them: a pool of workers, many idle peers, and short connections.

The routes take turns for several rounds, and ratios are taken within a round.
"""

import asyncio
import contextlib
import functools
import itertools
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import zmq

import tokenwire
from bench.harness import forked, print_table, ratios, summary

ROUNDS = 7
WORKERS = 3
JOBS = 20_000
IDLE = 1000
TRIPS = 2000
CONNECTIONS = 200

Put = Callable[[Any], object]
Get = Callable[[], Any]
Measure = Callable[[], float]


class Job(tokenwire.Message):
    number: int
    prompt: str


@contextlib.contextmanager
def _endpoints() -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        yield f"ipc://{folder}/there", f"ipc://{folder}/back"


def _row(name: str, theirs: Measure, ours: Measure) -> list[str]:
    theirs(), ours()
    first, second = zip(*((theirs(), ours()) for _ in range(ROUNDS)), strict=True)
    return [name, summary(first), summary(second), summary(ratios(first, second), "x")]


# A pool of workers


def _work(get: Get, put: Put) -> None:
    while True:
        job = get()
        deadline = time.perf_counter() + float(job.prompt) if job.prompt else 0
        while deadline and time.perf_counter() < deadline:
            pass
        put(job.number)


def _work_on_channels(there: str, back: str) -> None:
    _work(tokenwire.connect("pull", there).recv, tokenwire.connect("push", back).send)


def _time_jobs(put: Put, get: Get, count: int, ahead: int, prompt: str) -> float:
    """The µs for each job, with up to `ahead` of them unanswered."""
    start, total = time.perf_counter(), 0
    for number in range(count + ahead):
        if number >= ahead:
            total += get()
        if number < count:
            put(Job(number, prompt))
    if total != sum(range(count)):
        raise SystemExit("a job was lost or doubled")
    return 1e6 * (time.perf_counter() - start) / count


def _workers() -> None:
    fork = multiprocessing.get_context("fork")
    queues: Sequence[Any] = fork.Queue(), fork.Queue()
    with contextlib.ExitStack() as stack:
        there, back = stack.enter_context(_endpoints())
        for _ in range(WORKERS):
            stack.enter_context(forked(_work, queues[0].get, queues[1].put))
            stack.enter_context(forked(_work_on_channels, there, back))
        jobs = stack.enter_context(tokenwire.bind("push", there))
        answers = stack.enter_context(tokenwire.bind("pull", back))
        rows = [
            _row(
                name,
                functools.partial(_time_jobs, queues[0].put, queues[1].get, *case),
                functools.partial(_time_jobs, jobs.send, answers.recv, *case),
            )
            for name, case in {
                "all sent at once": (JOBS, JOBS, ""),
                "64 unanswered": (JOBS, 64, ""),
                "one unanswered": (JOBS // 10, 1, ""),
                "200 µs of work each": (JOBS // 20, 64, "0.0002"),
            }.items()
        ]
    header = ["jobs", "multiprocessing.Queue", "channels", "vs Queue"]
    print_table(f"Small jobs to {WORKERS} workers and their answers, µs for each", header, rows)


# Many that wait


def _echo_among_idle(there: str, back: str, idle: int) -> None:
    senders = [tokenwire.connect("push", back) for _ in range(1 + idle)]
    for sender in senders:
        sender.send(None)
    trips = tokenwire.connect("pull", there)
    while True:
        senders[0].send(trips.recv())


def _cpu_with_idle_senders(idle: int) -> float:
    with (
        _endpoints() as (there, back),
        forked(_echo_among_idle, there, back, idle),
        tokenwire.bind("push", there) as out,
        tokenwire.bind("pull", back) as answers,
    ):
        for _ in range(1 + idle):
            answers.recv()
        start = time.process_time()
        for number in range(TRIPS):
            out.send(number)
            answers.recv()
        return 1e6 * (time.process_time() - start) / TRIPS


async def _cpu_with_waiting_tasks(out: Any, answers: Any, count: int) -> float:
    done = asyncio.Event()

    async def serve() -> None:
        while (number := await answers.async_recv()) < TRIPS:
            out.send(number + 1)
        done.set()

    tasks = [asyncio.create_task(serve()) for _ in range(count)]
    await asyncio.sleep(0.01)
    start = time.process_time()
    out.send(1)
    await done.wait()
    took = time.process_time() - start
    for task in tasks:
        task.cancel()
    return 1e6 * took / TRIPS


def _cpu_with_tasks(count: int) -> float:
    with (
        _endpoints() as (there, back),
        forked(_echo_among_idle, there, back, 0),
        tokenwire.bind("push", there) as out,
        tokenwire.bind("pull", back) as answers,
    ):
        answers.recv()
        return asyncio.run(_cpu_with_waiting_tasks(out, answers, count))


def _crowds() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rows = [
        _row(name, functools.partial(measure, IDLE), functools.partial(measure, 1))
        for name, measure in {
            "idle senders": _cpu_with_idle_senders,
            "waiting tasks": _cpu_with_tasks,
        }.items()
    ]
    header = ["", f"with {IDLE:,}", "with one", "ratio"]
    print_table("The CPU that a receiver spends on a message and its reply, µs", header, rows)


# Short connections


def _tell_of_bursts(get: Get, tell: Put) -> None:
    for count in itertools.count(1):
        if count % get().number == 0:
            tell(None)


def _listen_by_channel(endpoint: str, tell: Put) -> None:
    _tell_of_bursts(tokenwire.bind("pull", endpoint).recv, tell)


def _listen_by_pyzmq(endpoint: str, tell: Put) -> None:
    jobs = zmq.Context().socket(zmq.PULL)
    jobs.bind(endpoint)
    _tell_of_bursts(jobs.recv_pyobj, tell)


def _time_connections(once: Put, hear: Get, burst: int) -> float:
    """Each message has the size of its burst, and the receiver says when it has had them all."""
    start = time.perf_counter()
    for _ in range(CONNECTIONS // burst):
        for _ in range(burst):
            once(Job(burst, "hello"))
        hear()
    return 1e6 * (time.perf_counter() - start) / CONNECTIONS


def _connections() -> None:
    ours, theirs = multiprocessing.Pipe()
    with (
        _endpoints() as (plain, linked),
        forked(_listen_by_pyzmq, plain, theirs.send),
        forked(_listen_by_channel, linked, theirs.send),
        zmq.Context() as context,
    ):

        def by_pyzmq(job: Job) -> None:
            with context.socket(zmq.PUSH) as push:
                push.connect(plain)
                push.send_pyobj(job)

        def by_channel(job: Job) -> None:
            with tokenwire.connect("push", linked) as out:
                out.send(job)

        rows = [
            _row(
                name,
                functools.partial(_time_connections, by_pyzmq, ours.recv, burst),
                functools.partial(_time_connections, by_channel, ours.recv, burst),
            )
            for name, burst in {"one at a time": 1, "in bursts of 20": 20}.items()
        ]
    header = ["connections", "pyzmq, one context", "channel", "vs pyzmq"]
    print_table("Connect, send one message and close, until it is received, µs", header, rows)


def main() -> None:
    _workers()
    _crowds()
    _connections()
