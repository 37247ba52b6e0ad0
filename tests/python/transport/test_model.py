"""Real senders and receivers that start, stall, fork, close and are killed at random.

Each process logs what its calls have returned. Afterwards the logs are held against the table in
docs/delivery.md. The seed fixes what is done to the processes, and the scheduler does the rest.
"""

import asyncio
import collections
import contextlib
import dataclasses
import math
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import tokenwire
from tests.links import eventually, mapped_files, threads

FORK = multiprocessing.get_context("fork")
SIZES = [0] * 12 + [3000, 40_000, 70_000, 300_000]  # the last two go by the pool
STEPS = 40


# The processes


def resources():
    descriptors = sorted(os.listdir("/proc/self/fd"))
    return descriptors, threads(), mapped_files("ring"), mapped_files("slot")


def obey(command):
    """What both kinds of process can be told."""
    if command == "stall":
        time.sleep(0.03)
    elif command == "fork" and os.fork() == 0:
        time.sleep(600)  # until its process group is killed


def send_as_told(channel, name, commands, log):
    number = 0
    while (command := commands.recv()) != "close":
        obey(command)
        for _ in range(command if isinstance(command, int) else 0):
            start, array = time.monotonic(), np.full(SIZES[number % 16], number % 251, np.uint8)
            try:
                channel.send([name, number, array], timeout=0.05)
            except TimeoutError:
                break
            log(number, start)
            number += 1


def receive_as_told(channel, name, commands, log):
    loop = asyncio.new_event_loop()
    ways = [
        lambda: channel.recv(0.01),
        lambda: loop.run_until_complete(channel.async_recv(0.01)),
        lambda: channel.recv(0 if tokenwire.wait([channel, commands], 1) else 0.01),
    ]

    def take():
        """A frame of its own, since asyncio keeps those that a timeout has passed through."""
        sender, number, array = ways[name % 3]()
        log(sender, number)
        assert np.array_equal(array, np.full(SIZES[number % 16], number % 251))

    with contextlib.closing(loop):
        while (command := commands.recv() if commands.poll() else None) != "close":
            obey(command)
            with contextlib.suppress(TimeoutError):
                take()
                time.sleep(0.001 * (name % 2))


def run(actor, open_channel, commands):
    os.setpgid(0, 0)
    file = os.open(actor.log, os.O_WRONLY | os.O_APPEND)
    before = resources()
    channel = open_channel()
    commands.send("open")
    work = send_as_told if actor.sends else receive_as_told
    work(channel, actor.name, commands, lambda *row: os.write(file, b"%r %r\n" % row))
    try:
        channel.close()
        commands.send("closed")
    except tokenwire.Error:
        commands.send("gave up")
    with contextlib.suppress(AssertionError):
        eventually(lambda: resources() == before)
    assert resources() == before


@dataclasses.dataclass
class Actor:
    """The times bracket its life: it was surely there from `ready` until `told` to go."""

    name: int
    sends: bool
    log: Path
    started: float = dataclasses.field(default_factory=time.monotonic)
    ready: float = math.inf
    told: float = math.inf
    gone: float = math.inf
    ending: str | None = None

    def rows(self):
        return [tuple(map(float, line.split())) for line in self.log.read_text().splitlines()]

    def start(self, open_channel):
        self.log.touch()
        self.commands, theirs = FORK.Pipe()
        self.process = FORK.Process(target=run, args=(self, open_channel, theirs))
        self.process.start()
        theirs.close()
        assert self.commands.recv() == "open"
        self.ready = time.monotonic()

    def signal(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        self.told = min(self.told, time.monotonic())
        self.signal(signal.SIGKILL)
        eventually(lambda: self.process.exitcode is not None)  # its child keeps `join` waiting
        self.gone, self.ending = time.monotonic(), "killed"

    def close(self):
        self.told = time.monotonic()
        self.signal(signal.SIGCONT)
        self.commands.send("close")

    def is_there(self):
        if not self.ending and self.commands.poll():
            self.ending, self.gone = self.commands.recv(), time.monotonic()
        return not self.ending


# The play


class Play:
    def __init__(self, seed, endpoint, folder):
        self.random, self.endpoint, self.folder = random.Random(seed), endpoint, folder
        self.sender_binds = seed % 2 == 1
        self.actors = []

    def there(self, sends):
        return [actor for actor in self.actors if actor.sends == sends and actor.is_there()]

    def start(self, sends):
        binds = sends == self.sender_binds
        if len(self.there(sends)) < (1 if binds else 3):
            limit = self.random.choice([0, 0, 0, 5])
            actor = Actor(len(self.actors), sends, self.folder / f"{len(self.actors)}.log")
            self.actors.append(actor)
            how, pattern = (tokenwire.bind if binds else tokenwire.connect), ("pull", "push")[sends]
            actor.start(lambda: how(pattern, self.endpoint, queue_limit=limit, linger=0.2))

    def step(self):
        sends = self.random.random() < 0.5
        weights = {"start": 5, "send": 9, "stall": 1, "stop": 1, "go on": 2, "fork": 1}
        weights |= {"close": 2, "kill": 2}
        (action,) = self.random.choices([*weights], [*weights.values()])
        among, which = self.there(sends or action == "send"), self.random.random()
        actor = among[int(which * len(among))] if among else None
        if action == "start" or not actor:
            self.start(sends)
        elif action == "kill":
            actor.kill()
        elif actor.told < math.inf:
            pass
        elif action == "close":
            actor.close()
        elif action in ("stop", "go on"):
            actor.signal(signal.SIGSTOP if action == "stop" else signal.SIGCONT)
        else:
            actor.commands.send(self.random.choice([1, 10, 100]) if action == "send" else action)
        time.sleep(self.random.choice([0, 0, 0.001, 0.02]))

    def finish(self):
        """Lets every sender close, with a receiver there that then reads all that is left."""
        for actor in self.there(True) + self.there(False):
            actor.signal(signal.SIGCONT)
        eventually(lambda: all(actor.told == math.inf for actor in self.there(False)))
        self.start(False)
        survivors = self.there(False)
        for sender in self.there(True):
            if sender.told == math.inf:
                sender.close()
        eventually(lambda: not self.there(True), 120)
        return survivors


# The verdict


def may_lose_its_last(sender, receivers, survivors):
    """Whether the table lets this sender's last messages be lost."""
    if sender.ending == "gave up":
        return not any(r.ready < sender.told and r.told > sender.gone for r in receivers)
    if sender.ending == "closed":  # a sole receiver held them, and then went
        sent = sender.rows()
        since = sent[0][1] if sent else 0
        return any(
            r.gone > since and r.started < sender.gone for r in receivers if r not in survivors
        )

    # It was killed. They are safe if it had found its one receiver, which stayed.
    starts = dict(sender.rows())
    for receiver in survivors:
        others = [r for r in receivers if r is not receiver and r.started < sender.gone]
        alone_since = max([receiver.ready, *(other.gone for other in others)])
        if any(
            starts.get(n, 0) > alone_since for name, n in receiver.rows() if name == sender.name
        ):
            return False
    return True


def lost_in_hand(sender, receivers, survivors):
    """Checks that none came twice or out of order, and returns those missing with no excuse."""
    got = collections.Counter()
    for receiver in receivers:
        numbers = [int(number) for name, number in receiver.rows() if name == sender.name]
        assert numbers == sorted(numbers), f"{receiver} got those of {sender} out of order"
        got.update(numbers)
    sent = len(sender.rows())
    assert max(got.values(), default=1) == 1, f"a message of {sender} came twice"
    assert max(got, default=0) <= sent - (sender.ending != "killed" and sent > 0)
    if may_lose_its_last(sender, receivers, survivors):
        sent = min(sent, max(got, default=0))
    return [(sender.name, number) for number in range(sent) if number not in got]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 60))]
)
def test_each_message_is_returned_once_and_in_order(seed, endpoint, tmp_path):
    tokenwire.Codec(np.ndarray).encode(np.ones(1))  # so that no fork has to import anything
    play = Play(seed, endpoint, tmp_path)
    try:
        for _ in range(STEPS):
            play.step()
        survivors = play.finish()
        senders = [actor for actor in play.actors if actor.sends]
        receivers = [actor for actor in play.actors if not actor.sends]
        kills = sum(receiver.ending == "killed" for receiver in receivers)

        def lost():
            return [each for s in senders for each in lost_in_hand(s, receivers, survivors)]

        with contextlib.suppress(AssertionError):
            eventually(lambda: len(lost()) <= kills)
        for receiver in survivors:
            receiver.close()
        eventually(lambda: not play.there(False))
        assert len(lost()) <= kills, play.actors

        eventually(lambda: all(actor.process.exitcode is not None for actor in play.actors), 60)
        assert {a.process.exitcode for a in play.actors if a.ending != "killed"} == {0}
    finally:
        for actor in play.actors:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(actor.process.pid, signal.SIGKILL)
