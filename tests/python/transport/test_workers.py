"""Several receivers behind one sender."""

import asyncio
import concurrent.futures
import os
import signal
import socket
import time
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import zmq

import tokenwire
from tests.links import eventually, is_in_pool

CODEC = tokenwire.Codec(Any)

WORKER = """
jobs = tokenwire.connect("pull", endpoint, codec=codec)
done = tokenwire.connect("push", endpoint + "-done", codec=codec)
while (job := jobs.recv()) is not None:
    if job == "crash":
        os.kill(os.getpid(), 9)
    done.send([os.getpid(), job])
    if job == "hang":
        sys.stdin.readline()
"""


@pytest.fixture
def done(endpoint):
    with tokenwire.bind("pull", f"{endpoint}-done", codec=CODEC) as done:
        yield done


def receivers_of(sender, channel, count):
    """They are known to the sender once each has had a message."""
    receivers = [channel("connect", "pull") for _ in range(count)]
    for receiver in receivers:
        sender.send(None, 30)
        receiver.recv(30)
    return receivers


def test_a_worker_that_crashes_loses_only_its_job(channel, spawn, done):
    jobs = channel("bind", "push")
    workers = [spawn(WORKER) for _ in range(3)]
    for job in ["crash", *range(29), None, None]:
        jobs.send(job, 60)
    assert sorted(done.recv(60)[1] for _ in range(29)) == list(range(29))
    assert sorted(worker.wait(60) for worker in workers) == [-9, 0, 0]


def test_workers_that_start_one_after_another_each_get_their_none(channel, spawn, done):
    jobs, first = channel("bind", "push"), spawn(WORKER)
    for job in ["hang", *range(10), None, None, None]:
        jobs.send(job, 60)
    assert done.recv(60) == [first.pid, "hang"]

    second = spawn(WORKER)
    assert [done.recv(60) for _ in range(10)] == [[second.pid, job] for job in range(10)]
    assert (second.wait(60), spawn(WORKER).wait(60)) == (0, 0)
    first.communicate("\n", 60)
    assert first.returncode == 0


def test_a_worker_that_is_stopped_while_it_asks_holds_up_no_other(channel, spawn, done):
    jobs, stopped = channel("bind", "push"), spawn(WORKER)
    jobs.send("first", 60)
    done.recv(60)
    time.sleep(0.05)
    stopped.send_signal(signal.SIGSTOP)
    (other,) = receivers_of(jobs, channel, 1)
    for job in range(100):
        jobs.send(job)
    assert [other.recv(30) for _ in range(100)] == list(range(100))

    stopped.send_signal(signal.SIGCONT)
    jobs.send("last")
    assert done.recv(60) == [stopped.pid, "last"]


def test_a_worker_that_was_quick_keeps_nothing_while_it_is_busy(channel, spawn, done):
    jobs = channel("bind", "push")
    (other,) = receivers_of(jobs, channel, 1)
    spawn(WORKER)
    for job in [*range(5000), "hang", *range(300)]:
        jobs.send(job)
    assert [done.recv(60)[1] for _ in range(5001)] == [*range(5000), "hang"]
    assert [other.recv(30) for _ in range(300)] == list(range(300))


def test_every_worker_gets_shared_memory(channel):
    jobs = channel("bind", "push")
    receivers = receivers_of(jobs, channel, 3)
    for fill in range(9):
        jobs.send(np.full(1 << 17, fill, np.uint8))
    got = [receivers[fill % 3].recv(30) for fill in range(9)]
    assert [(array[-1], is_in_pool(array)) for array in got] == [(i, True) for i in range(9)]


def test_workers_that_only_poll_get_everything(channel):
    jobs = channel("bind", "push")
    receivers, got = receivers_of(jobs, channel, 2), []
    for job in range(5):
        jobs.send(job)

    def poll_each():
        for receiver in receivers:
            time.sleep(0.005)  # longer than a turn is at first
            if tokenwire.wait([receiver], 0):
                got.append(receiver.recv(30))
        return len(got) == 5

    eventually(poll_each)
    assert got == list(range(5))


def test_an_event_loop_with_no_task_waiting_asks_for_nothing(channel):
    jobs = channel("bind", "push")
    idle, other = receivers_of(jobs, channel, 2)

    async def main():
        asyncio.get_running_loop().call_soon(jobs.send, "first")
        assert await idle.async_recv(30) == "first"
        for job in range(20):
            jobs.send(job)
            await asyncio.sleep(0.001)
            assert idle.stats().waiting == 0
        return [await other.async_recv(30) for _ in range(20)]

    with pytest.raises(TimeoutError):  # so that its last request is used up
        other.recv(0.01)
    jobs.send(None)
    other.recv(30)
    assert asyncio.run(main()) == list(range(20))


def test_a_limit_counts_the_messages_of_all_workers(channel):
    jobs = channel("bind", "push", queue_limit=4)
    receivers = receivers_of(jobs, channel, 2)
    for job in range(4):
        jobs.send(job, 30)
    with pytest.raises(TimeoutError):
        jobs.send(4, 0.05)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        sending = thread.submit(lambda: [jobs.send(job, 30) for job in range(4, 100)])
        assert [receivers[job % 2].recv(30) for job in range(100)] == list(range(100))
        sending.result()


@pytest.mark.parametrize("leaves", ["jobs.close()", "pass"])
def test_a_close_or_an_exit_waits_until_slow_workers_have_taken_all(channel, spawn, leaves):
    receivers = [channel("connect", "pull") for _ in range(2)]
    sender = spawn(f"""
jobs = tokenwire.bind("push", endpoint, codec=codec, linger=0.01)
jobs.send(None), sys.stdin.readline(), jobs.send(None), sys.stdin.readline()
for job in range(6):
    jobs.send(job)
{leaves}
""")
    for receiver in receivers:
        receiver.recv(60)
        sender.stdin.write("\n")
        sender.stdin.flush()
    for job in range(6):
        time.sleep(0.05)
        assert sender.poll() is None
        assert receivers[job % 2].recv(30) == job
    assert sender.wait(60) == 0


def test_an_exit_does_not_wait_for_ever_on_receivers_of_its_own(spawn):
    child = spawn("""
jobs = tokenwire.bind("push", endpoint, linger=0.01)
receivers = [tokenwire.connect("pull", endpoint) for _ in range(2)]
for receiver in receivers:
    jobs.send(None), receiver.recv()
jobs.send("unread")
""")
    assert child.wait(60) == 0


def test_a_plain_worker_gets_its_share_beside_linked_ones(channel, endpoint):
    jobs = channel("bind", "push")
    (linked,) = receivers_of(jobs, channel, 1)
    with zmq.Context() as context, context.socket(zmq.PULL) as plain:
        plain.connect(endpoint)
        got, sent = {plain: [], linked: []}, 0

        def deal_one():
            nonlocal sent
            jobs.send(sent)
            sent += 1
            while sum(map(len, got.values())) < sent:
                if tokenwire.wait([linked], 0.001):
                    got[linked].append(linked.recv(30))
                if plain.poll(0):
                    got[plain].append(CODEC.decode(plain.recv()))
            return min(map(len, got.values())) > 20

        eventually(deal_one)
    assert sorted(got[plain] + got[linked]) == list(range(sent))
    assert all(each == sorted(each) for each in got.values())


class Spy:
    """A receiver that speaks the link's protocol by hand, and keeps the files that it is given."""

    def __init__(self, endpoint):
        file = os.stat(endpoint[6:])
        name = f"@tokenwire.2.2.{file.st_dev:x}.{file.st_ino:x}."
        lines = Path("/proc/net/unix").read_text().splitlines()
        address = next(line.split()[-1] for line in lines if name in line)
        self.connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.connection.connect(address.replace("@", "\0"))
        self.connection.send(bytes(8))
        self.files = [socket.recv_fds(self.connection, 100, 1)[1][0] for _ in range(3)]
        self.state, _, self.segment = self.files

    def sees(self, text):
        return text.encode() in os.pread(self.segment, 1 << 20, 0)

    def leave(self):
        self.connection.close()
        for file in self.files:
            os.close(file)


def test_a_receiver_cannot_read_what_goes_to_another(channel, endpoint):
    jobs = channel("bind", "push")
    (honest,) = receivers_of(jobs, channel, 1)
    spy = Spy(endpoint)
    for _ in range(200):
        jobs.send("a secret")
        assert honest.recv(30) == "a secret"
    assert not spy.sees("a secret")
    spy.leave()


def test_a_receiver_cannot_spoil_what_goes_to_another_after_it(channel, endpoint):
    jobs = channel("bind", "push")
    spy = Spy(endpoint)
    for number in range(50):
        jobs.send(f"job {number}", 30)
    assert spy.sees("job 49")
    with pytest.raises(PermissionError):
        os.pwrite(spy.segment, b"rubbish", 20)

    released = 136  # the offset of the count of frames whose room the sender may use again
    os.pwrite(spy.state, (2**40).to_bytes(8, "little"), released)
    for number in range(50, 5000):
        jobs.send(f"job {number}")
    spy.leave()
    honest = channel("connect", "pull")
    assert [honest.recv(30) for _ in range(5000)] == [f"job {number}" for number in range(5000)]
