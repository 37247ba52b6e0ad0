"""Bytes that wait in a link are filed under their receiver once, whichever end can report them."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from tests.command.support import report
from tests.links import eventually

# Each line of its input is a statement.
PROCESS = """
import sys, time, typing, tokenwire
from tokenwire import _stats
from tokenwire.sglang._monitoring import _metrics

_, sys.argv[0], endpoint = sys.argv
codec = tokenwire.Codec(typing.Any)
_stats.PERIOD_S = 0.01
_stats.start("native", "")
_stats.observe(_metrics.export)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""
FRAMES, SIZE = 50, 10_000
FLOOD = f"for _ in range({FRAMES}): out.send(bytes({SIZE}))"


def tell(process, statement):
    print(statement, file=process.stdin, flush=True)
    assert process.stdout.readline() == "\n"


@pytest.fixture
def pair(tmp_path_factory):
    """A linked sender and receiver that show no counters yet, and their metrics' folder."""
    folder = tmp_path_factory.mktemp("m")
    env = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(folder)}
    with contextlib.ExitStack() as stack:

        def spawn(name):
            command = [sys.executable, "-c", PROCESS, name, f"ipc://{folder}/s"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, env=env, **pipes))
            stack.callback(process.kill)
            return process

        sender, receiver = spawn("sender"), spawn("receiver")
        tell(receiver, "source = tokenwire.bind('pull', endpoint, codec=codec)")
        tell(sender, "out = tokenwire.connect('push', endpoint, codec=codec)")
        print("while source.recv(): pass", file=receiver.stdin, flush=True)
        tell(sender, "while not _stats.own().linked: out.send(1); time.sleep(0.002)")
        tell(sender, "out.send(0)")
        assert receiver.stdout.readline() == "\n"
        yield sender, receiver, folder


def in_metrics(folder):
    """The whole frames that wait for each process."""
    from prometheus_client.multiprocess import MultiProcessCollector

    return {
        sample.labels["process"]: sample.value // SIZE
        for metric in MultiProcessCollector(None, str(folder)).collect()
        for sample in metric.samples
        if sample.name == "tokenwire_queued_bytes"
    }


def in_top(process):
    (row,) = report("top", "--interval=0.01", process.pid)["processes"]
    return row["queued"] // SIZE


def test_the_sender_reports_for_a_receiver_that_is_stopped(pair):
    sender, receiver, folder = pair
    tell(sender, "_stats.publish()")
    tell(receiver, "_stats.publish()")
    eventually(lambda: in_metrics(folder) == {"sender": 0, "receiver": 0})
    receiver.send_signal(signal.SIGSTOP)
    tell(sender, FLOOD)
    eventually(lambda: in_metrics(folder) == {"sender": 0, "receiver": FRAMES})
    assert (in_top(sender), in_top(receiver)) == (0, FRAMES)

    receiver.send_signal(signal.SIGCONT)
    tell(receiver, "for _ in range(20): source.recv()")
    tell(receiver, "_stats._measure_levels()")
    eventually(lambda: in_metrics(folder)["receiver"] == in_top(receiver) == FRAMES - 20)


def test_the_receiver_reports_while_its_sender_does_not(pair):
    sender, receiver, folder = pair
    tell(receiver, "_stats.publish()")
    tell(sender, FLOOD)
    eventually(lambda: in_metrics(folder) == {"receiver": FRAMES})

    tell(sender, "_stats.publish()")
    eventually(lambda: in_metrics(folder) == {"sender": 0, "receiver": FRAMES})
    tell(sender, "out.close(); _stats._measure_levels()")
    eventually(lambda: in_top(receiver) == FRAMES)


def test_a_receiver_that_keeps_no_record_is_called_other(pair):
    sender, _, folder = pair
    tell(sender, "_stats.publish()")
    tell(sender, FLOOD)
    eventually(lambda: in_metrics(folder) == {"sender": 0, "other": FRAMES})
