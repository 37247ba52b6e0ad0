"""Nothing is lost, doubled or reordered, and a process that is killed leaves nothing behind."""

import contextlib
import os
import random
import time
from pathlib import Path

import pytest

from tests.links import eventually, mapped_files, shared_files

ROUNDS = 5
SENDER = """
me, count = {}, {}
if me == 0:
    plain = zmq.Context().socket(zmq.PUSH)
    plain.sndhwm = 0
    plain.connect(endpoint)
    send = lambda message: plain.send(codec.encode(message))
else:
    send = tokenwire.connect("push", endpoint, codec=codec, linger=60).send
numbers = itertools.count()
for _ in range({}):
    sys.stdin.readline()
    for i in range(count):
        send([me, next(numbers)])
        if i % 200 == 0 and i < 4000:
            time.sleep(0.02)
print(tokenwire._stats.own().linked)
if me == 0:
    plain.context.destroy()
"""


@pytest.mark.parametrize("total", [80_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
def test_four_senders_reach_a_receiver_that_is_late_stalls_and_restarts(channel, spawn, total):
    """The first sender is plain ZeroMQ. Each exits straight after its last send."""
    count = total // 4 // ROUNDS
    senders = [spawn(SENDER.format(me, count, ROUNDS)) for me in range(4)]
    expected, receiver = [0] * 4, None
    for turn in range(ROUNDS):
        if turn == 2:
            receiver.close()
            time.sleep(0.5)  # ZeroMQ loses what is sent before it has noticed
        for sender in senders:
            sender.stdin.write("\n")
            sender.stdin.flush()
        if turn in (0, 2):
            time.sleep(0.2)
            receiver = channel("bind", "pull")
        if turn == 3:
            time.sleep(0.5)
        if turn == 4:
            assert [sender.wait(120) for sender in senders] == [0] * 4
        for _ in range(4 * count):
            me, number = receiver.recv(60)
            assert number == expected[me]
            expected[me] += 1

    with pytest.raises(TimeoutError):
        receiver.recv(0.05)
    assert [int(sender.stdout.read()) > 0 for sender in senders] == [False, True, True, True]


def resources(endpoint):
    files = (shared_files(kind).keys() | mapped_files(kind) for kind in ("ring", "slot"))
    return set().union(
        *files, Path(endpoint[6:]).parent.iterdir(), Path("/dev/shm").glob("*tokenwire*")
    )


KILLS = pytest.mark.parametrize("kills", [3, pytest.param(100, marks=pytest.mark.slow)])
FLOOD = """
import numpy as np
out = tokenwire.connect("push", endpoint, codec=codec)
for i in itertools.count():
    size = (10, 5000, 1 << 17, 1 << 21)[i % 4]
    out.send([i, np.full(size, i % 251, np.uint8) if i % 8 < 4 else bytes([i % 251]) * size])
    os.write(1, b".")
"""


@KILLS
def test_a_killed_sender_loses_nothing_that_it_has_sent(channel, spawn, endpoint, kills):
    receiver, rng = channel("bind", "pull"), random.Random(kills)
    before, descriptors = resources(endpoint), []
    for _ in range(kills):
        child = spawn(FLOOD)
        message = receiver.recv(60)
        time.sleep(rng.random() / 50)
        child.kill()
        sent, received = len(child.communicate()[0]), 0
        with contextlib.suppress(TimeoutError):
            while True:
                assert (message[0], bytes(message[1]).strip(bytes([received % 251]))) == (
                    received,
                    b"",
                )
                received, message = received + 1, None
                message = receiver.recv(0.1)
        assert received in (sent, sent + 1)
        eventually(lambda: resources(endpoint) <= before)
        descriptors.append(len(os.listdir("/proc/self/fd")))
    assert descriptors[-1] <= max(descriptors[:2])


READER = """
jobs = tokenwire.bind("pull", endpoint, codec=codec)
while True:
    os.write(1, b"%d " % jobs.recv())
"""


@KILLS
def test_a_killed_receiver_loses_only_the_message_in_its_hands(channel, spawn, endpoint, kills):
    sender, rng = channel("connect", "push"), random.Random(kills)
    got, sent, rings = [], 0, mapped_files("ring")
    for turn in range(kills + 1):
        child = spawn(READER)
        eventually(lambda: sender._link.takes_slots, 60)
        for number in range(sent, sent := sent + rng.randrange(1, 1000)):
            sender.send(number)
        if turn == kills:
            words = ""
            while not words.endswith(f" {sent - 1} "):
                words += os.read(child.stdout.fileno(), 1 << 16).decode()
            got += words.split()
        child.kill()
        got += child.communicate()[0].split()
        eventually(lambda: not sender._link.takes_slots)

    got = list(map(int, got))
    assert got == sorted({*got})
    assert sent - kills <= len(got)
    sender.close()
    assert mapped_files("ring") <= rings
