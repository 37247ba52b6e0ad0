"""A channel takes descriptors, memory and processor time only while it needs them."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.links import eventually, mapped_bytes
from tests.resources import UNDER_ASAN

MIB = 1 << 20


@pytest.mark.parametrize("address", ["endpoint", "'tcp://127.0.0.1:*'"])
def test_with_few_descriptors_a_channel_opens_or_says_why_not(spawn, address):
    child = spawn(f"""
import resource
jobs = tokenwire.bind("pull", {address})
os.dup2(0, 99)
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
taken = []
while len(os.listdir("/proc/self/fd")) < 99:
    taken.append(os.dup(0))
if (pid := os.fork()) == 0:  # which has yet to start the watcher and ZeroMQ
    while len(os.listdir("/proc/self/fd")) < 100:
        taken.append(os.dup(0))
    while True:
        try:
            with tokenwire.connect("push", jobs.endpoint, linger=30) as out:
                out.send("at last")
            os._exit(0)
        except OSError as error:
            assert "Too many open files" in str(error), error
            os.close(taken.pop())
for descriptor in taken:
    os.close(descriptor)
assert jobs.recv(30) == "at last"
sys.exit(os.waitpid(pid, 0)[1])
""")
    assert child.wait(60) == 0


@pytest.mark.parametrize("senders", [182, 400])
def test_a_receiver_hears_more_senders_than_it_has_descriptors(channel, spawn, senders):
    receiver = spawn(f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
jobs = tokenwire.bind("pull", endpoint, codec=codec)
print("bound")
expected = [0] * {senders}
for _ in range({3 * senders}):
    sender, number = jobs.recv(60)
    assert number == expected[sender]
    expected[sender] += 1
open(os.devnull).close()
""")
    receiver.stdout.readline()
    child = spawn(f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
outs = [tokenwire.connect("push", endpoint, codec=codec) for _ in range({senders})]
for number in range(3):
    for sender, out in enumerate(outs):
        out.send([sender, number])
sys.stdin.read()
os._exit(0)
""")
    assert receiver.wait(120) == 0
    child.communicate()


@pytest.mark.parametrize("receiver_is", ["asleep", "stopped"])
def test_queued_arrays_leave_their_user_room_to_pass_descriptors(spawn, receiver_is, monkeypatch):
    if os.geteuid():
        pytest.skip("it needs root, to become a user that nobody else is")
    monkeypatch.setenv("TOKENWIRE_POOL_SIZE", str(100 * MIB))
    become_user = """
import resource, socket, numpy as np
endpoint = "ipc://@" + endpoint[-40:]
codec.decode(codec.encode(np.ones(1)))
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
os.setuid(4322)
import ctypes; ctypes.CDLL(None).prctl(4, 1)
"""
    receiver = spawn(f"""{become_user}
jobs = tokenwire.bind("pull", endpoint, codec=codec)
print("bound")
sys.stdin.readline()
print(sum(int(jobs.recv(60)[-1]) for _ in range(1350)))
""")
    receiver.stdout.readline()
    if receiver_is == "stopped":
        receiver.send_signal(signal.SIGSTOP)
    senders = spawn(f"""{become_user}
for _ in range(9):
    if (pid := os.fork()) == 0:
        with tokenwire.connect("push", endpoint, codec=codec) as out:
            for _ in range(150):
                out.send(np.ones(1 << 16, np.uint8))
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
ours, theirs = socket.socketpair()
socket.send_fds(ours, [b"."], [0])
""")
    assert senders.wait(120) == 0
    receiver.send_signal(signal.SIGCONT)
    assert receiver.communicate("\n", 120)[0] == "1350\n"


def test_senders_that_have_gone_keep_only_their_unread_messages(channel):
    receiver, before = channel("bind", "pull"), mapped_bytes("ring")
    descriptors = len(os.listdir("/proc/self/fd"))
    for number in range(500):
        with channel("connect", "push") as sender:
            sender.send(number)
    eventually(lambda: receiver.stats().waiting == 500)
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors)
    assert mapped_bytes("ring") - before <= 10 * MIB

    assert sorted(receiver.recv(30) for _ in range(500)) == list(range(500))
    assert mapped_bytes("ring") <= before


@pytest.mark.parametrize("size", [1000, 2 * MIB])
@pytest.mark.parametrize("receiver_is_late", [False, True])
def test_the_memory_of_a_backlog_goes_back_once_it_is_read(channel, spawn, size, receiver_is_late):
    """It must do so with no further call at either end, and without punching holes."""
    count, before = 100 * MIB // size, mapped_bytes("ring")
    receiver = None if receiver_is_late else channel("bind", "pull")
    sender = spawn(f"""
out = tokenwire.connect("push", endpoint, codec=codec)
codec.encode(bytes({size}))
print(open("/proc/self/statm").read().split()[1])
for _ in range({count}):
    out.send(bytes({size}))
print("sent")
sys.stdin.read()
""")

    def growth():
        pages = int(Path(f"/proc/{sender.pid}/statm").read_text().split()[1])
        return (pages - pages_at_first) * os.sysconf("SC_PAGESIZE")

    pages_at_first = int(sender.stdout.readline())
    sender.stdout.readline()
    assert growth() > 90 * MIB
    receiver = receiver or channel("bind", "pull")
    for _ in range(count):
        assert len(receiver.recv(30)) == size
    eventually(lambda: mapped_bytes("ring") - before <= 2 * MIB)
    eventually(lambda: mapped_bytes("ring", sender.pid) <= 2 * MIB)
    if not UNDER_ASAN:
        eventually(lambda: growth() < 16 * MIB)


def test_an_idle_process_is_never_woken(spawn):
    child = spawn("""
import numpy as np
jobs = tokenwire.bind("push", endpoint, codec=codec)
workers = [tokenwire.connect("pull", endpoint, codec=codec) for _ in range(3)]
unheard = tokenwire.connect("push", endpoint + "-absent")
for worker in workers:
    jobs.send([np.ones(1 << 17), bytes(1 << 21)]), worker.recv()
print("idle")
workers[0].recv()
""")
    child.stdout.readline()

    def switches():
        statuses = Path(f"/proc/{child.pid}/task").glob("*/status")
        return subprocess.run(["grep", "ctxt", *statuses], capture_output=True, check=False).stdout

    def stays_asleep():
        before = switches()
        time.sleep(1.2)
        return switches() == before

    eventually(stays_asleep)
