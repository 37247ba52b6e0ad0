"""Each row of the table in docs/delivery.md, for a sender with one receiver at a time."""

import concurrent.futures
import os
import signal
import subprocess
import threading
import time
from typing import Any

import numpy as np
import pytest
import zmq

import tokenwire
from tests.links import eventually, is_in_pool

CODEC = tokenwire.Codec(Any)

EITHER_BINDS = pytest.mark.parametrize(
    ("sends_by", "receives_by"), [("connect", "bind"), ("bind", "connect")]
)


def message(number):
    """Every third has an array that goes by the pool."""
    return [number, np.full(1 << 16 if number % 3 == 0 else 4, number % 251, np.uint8)]


def numbers(receiver, count):
    got = [receiver.recv(30) for _ in range(count)]
    assert all((array == number % 251).all() for number, array in got)
    return [number for number, _ in got]


def fill(sender, value):
    """Send until a limit pushes back, and return how many went."""
    for count in range(100):
        try:
            sender.send(value, timeout=0.05)
        except TimeoutError:
            return count
    raise AssertionError("nothing pushed back")


# A receiver goes


@EITHER_BINDS
def test_what_a_receiver_had_not_returned_goes_to_the_next(channel, sends_by, receives_by):
    sender, receiver = channel(sends_by, "push"), channel(receives_by, "pull")
    for number in range(200):
        sender.send(message(number), 30)
    for first in range(0, 200, 20):
        assert numbers(receiver, 20) == list(range(first, first + 20))
        receiver.close()
        receiver = channel(receives_by, "pull")
    assert sender.stats().waiting == 0


def test_receivers_that_close_at_once_cost_no_message(channel):
    sender = channel("connect", "push")
    for number in range(100):
        receiver = channel("bind", "pull")
        sender.send(message(number))
        receiver.close()
    assert numbers(channel("bind", "pull"), 100) == list(range(100))


def test_a_tensor_stays_in_shared_memory_when_it_goes_to_the_next_receiver(linked, channel):
    sender, receiver = linked()
    sender.send(message(0))
    receiver.close()
    assert is_in_pool(channel("bind", "pull").recv(30)[1])


def test_a_plain_receiver_gets_what_a_link_has_left(linked, endpoint):
    sender, receiver = linked()
    for number in range(6):
        sender.send(message(number))
    receiver.close()
    with zmq.Context() as context, context.socket(zmq.PULL) as plain:
        plain.rcvtimeo = 30_000
        plain.bind(endpoint)
        got = [CODEC.decode(plain.recv()) for _ in range(6)]
    assert [(number, array[-1]) for number, array in got] == [(n, n) for n in range(6)]


@EITHER_BINDS
def test_a_killed_receiver_is_missed_though_its_child_lives(channel, spawn, sends_by, receives_by):
    sender = channel(sends_by, "push")
    parent = spawn(f"""
jobs = tokenwire.{receives_by}("pull", endpoint, codec=codec)
jobs.recv()
if os.fork() == 0:
    print("forked")
sys.stdin.read()
""")
    for number in range(7):
        sender.send(message(number), 60)
    assert parent.stdout.readline() == "forked\n"
    parent.kill()
    parent.wait()
    assert numbers(channel(receives_by, "pull"), 6) == [1, 2, 3, 4, 5, 6]


# A sender goes


@pytest.mark.parametrize("how", ["os.kill(os.getpid(), 9)", "os._exit(0)", "1 / 0"])
def test_a_first_message_outlives_its_sender_while_the_receiver_is_stopped(spawn, how):
    receiver = spawn("""
jobs = tokenwire.bind("pull", endpoint, codec=codec)
print("bound")
print(jobs.recv(60), jobs.recv(60).sum())
""")
    receiver.stdout.readline()
    receiver.send_signal(signal.SIGSTOP)
    script = f"""
import numpy as np
out = tokenwire.connect("push", endpoint, codec=codec)
out.send("first"), out.send(np.ones(1 << 17, np.uint8))
{how}
"""
    spawn(script, stderr=subprocess.DEVNULL).wait(60)
    receiver.send_signal(signal.SIGCONT)
    assert receiver.stdout.readline() == f"first {1 << 17}\n"


EXITS = {
    "returns": "out = connect(); send()",
    "forgets the channel": "out = connect(); send(); del out; os._exit(0)",
    "an earlier exit handler": "import atexit; atexit.register(send); out = connect()",
    "a daemon thread holds it": """
import atexit, threading
atexit.register(send)
out, idle = connect(), tokenwire.bind("pull", "ipc://@%d" % os.getpid())
threading.Thread(target=lambda held: idle.recv(), args=[out], daemon=True).start()
""",
    "a forked worker": """
import multiprocessing
def work():
    global out
    out = connect()
    send()
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
""",
}


@pytest.mark.parametrize("scheme", ["ipc", "tcp"])
@pytest.mark.parametrize("case", EXITS)
def test_an_exit_waits_for_a_receiver_that_is_late(spawn, endpoint, case, scheme):
    if scheme == "tcp":
        with tokenwire.bind("pull", "tcp://127.0.0.1:*") as free:
            endpoint = free.endpoint
    script = f"""
def connect():
    return tokenwire.connect("push", {endpoint!r}, codec=codec, linger=60)
def send():
    for number in range(100):
        out.send(number)
    print("sent")
{EXITS[case]}
"""
    child = spawn(script, stderr=subprocess.PIPE)
    assert child.stdout.readline() == "sent\n"
    time.sleep(0.1)
    with tokenwire.bind("pull", endpoint) as receiver:
        assert [receiver.recv(30) for _ in range(100)] == list(range(100))
    assert (child.communicate()[1], child.returncode) == ("", 0)


def test_an_exit_says_how_many_messages_no_receiver_took(spawn, endpoint):
    script = 'out = tokenwire.connect("push", endpoint, linger=0.01); out.send(1); out.send(2)'
    said = spawn(script, stderr=subprocess.PIPE).communicate()[1]
    assert said == f"no receiver took 2 messages in 0.01 s on {endpoint}\n"


def test_a_sender_that_has_left_a_long_queue_starves_no_other(channel):
    receiver = channel("bind", "pull")
    with channel("connect", "push") as flood:
        for _ in range(100_000):
            flood.send(0)
    for _ in range(10):  # more than the receiver looks at without an event
        channel("connect", "push").send(0)
    eventually(lambda: receiver.stats().waiting == 100_010)
    for _ in range(100):
        receiver.recv(30)

    late = channel("connect", "push")
    for _ in range(3):
        late.send(1)
        eventually(
            lambda: (
                receiver.stats().waiting + receiver.stats().messages
                > 100_009 + late.stats().messages
            )
        )
        assert 1 in [receiver.recv(30) for _ in range(100)]


# Limits


@EITHER_BINDS
@pytest.mark.parametrize("value", [0, np.zeros(1 << 20)], ids=["small", "large"])
@pytest.mark.parametrize(("at_sender", "at_receiver"), [(3, 0), (0, 3), (3, 9), (9, 3)])
def test_a_limit_at_either_end_is_exact(
    channel, sends_by, receives_by, at_sender, at_receiver, value
):
    ends = [(sends_by, "push", at_sender), (receives_by, "pull", at_receiver)]
    opened = {end: channel(how, end, queue_limit=limit) for how, end, limit in sorted(ends)}
    sender, receiver = opened["push"], opened["pull"]
    for _ in range(3):
        sender.send(value, 30)
    assert fill(sender, value) == 0

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(sender.send, value, 30)
        receiver.recv(30)
        waiting.result()
    assert (fill(sender, value), sender.stats().waiting) == (0, 3)


def test_a_limit_holds_before_there_is_a_receiver(channel):
    assert fill(channel("connect", "push", queue_limit=2), None) == 2


# Closing


@pytest.mark.parametrize("way", ["link", "zeromq", "tcp"])
def test_a_clean_close_with_a_limit_loses_nothing(endpoint, monkeypatch, way):
    monkeypatch.setenv("TOKENWIRE_LINK", "1" if way == "link" else "0")
    endpoint = "tcp://127.0.0.1:*" if way == "tcp" else endpoint

    def send():
        with tokenwire.connect("push", receiver.endpoint, queue_limit=10, linger=30) as sender:
            for number in range(300):
                sender.send([number, "x" * 1000])

    with (
        tokenwire.bind("pull", endpoint, queue_limit=10) as receiver,
        concurrent.futures.ThreadPoolExecutor(1) as thread,
    ):
        sending = thread.submit(send)
        for number in range(300):
            time.sleep(0.002)
            assert receiver.recv(30)[0] == number
        sending.result()


def test_a_close_waits_for_a_plain_receiver_however_slowly_it_reads(channel, endpoint):
    with zmq.Context() as context, context.socket(zmq.PULL) as slow:
        slow.rcvhwm, slow.rcvtimeo = 1, 30_000
        slow.bind(endpoint)
        sender = channel("connect", "push", linger=0.05)
        for number in range(6):
            sender.send([number, "x" * 500_000])
        assert CODEC.decode(slow.recv())[0] == 0
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            closing = thread.submit(sender.close)
            for number in range(1, 6):
                time.sleep(0.1)
                assert CODEC.decode(slow.recv())[0] == number
            closing.result()


@pytest.mark.parametrize("had_receiver", [False, True])
def test_a_close_with_no_receiver_raises_with_the_count(channel, had_receiver):
    sender = channel("connect", "push", linger=0.05)
    receiver = channel("bind", "pull")
    if not had_receiver:
        receiver.close()
    for number in range(7):
        sender.send(message(number))
    receiver.close()
    with pytest.raises(tokenwire.Error, match=r"no receiver took 7 messages in 0\.05 s on ipc:"):
        sender.close()
    with pytest.raises(ValueError, match="closed"):
        sender.send(None)


def test_a_close_on_tcp_with_no_receiver_raises_with_the_count():
    with tokenwire.bind("pull", "tcp://127.0.0.1:*") as gone:
        pass
    sender = tokenwire.connect("push", gone.endpoint, linger=0.05)
    sender.send(None)
    with pytest.raises(tokenwire.Error, match="no receiver took 1 message in"):
        sender.close()


def test_a_linger_of_0_drops_in_silence(channel, caplog):
    with channel("connect", "push", linger=0) as sender:
        sender.send(None)
    with pytest.raises(TimeoutError):
        channel("bind", "pull").recv(0.05)
    assert not caplog.text


def test_a_close_gives_what_it_took_back_to_a_receiver_that_comes_in_time(linked, channel):
    sender, receiver = linked(linger=30)
    for number in range(1000):
        sender.send(message(number))
    receiver.close()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        closing = thread.submit(sender.close)
        time.sleep(0.1)
        receiver = channel("bind", "pull")
        closing.result()
    assert numbers(receiver, 1000) == list(range(1000))


def test_a_signal_ends_a_close_that_waits(channel):
    sender = channel("connect", "push", linger=None)
    sender.send(None)
    main = threading.main_thread().ident
    threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        sender.close()


# Binding


@pytest.mark.parametrize("first", ["channel", "channel with no link", "plain socket"])
@pytest.mark.parametrize("pattern", ["push", "pull"])
def test_a_second_bind_of_a_live_endpoint_fails(channel, endpoint, monkeypatch, first, pattern):
    with zmq.Context() as context, context.socket(zmq.PULL) as plain:
        if first == "plain socket":
            plain.bind(endpoint)
        else:
            monkeypatch.setenv("TOKENWIRE_LINK", "1" if first == "channel" else "0")
            receiver = channel("bind", "pull")
        inode = os.stat(endpoint[6:]).st_ino
        with pytest.raises(OSError, match=r"cannot bind .*: Address already in use"):
            channel("bind", pattern)

        channel("connect", "push").send("heard")
        got = CODEC.decode(plain.recv()) if first == "plain socket" else receiver.recv(30)
        assert (got, os.stat(endpoint[6:]).st_ino) == ("heard", inode)
