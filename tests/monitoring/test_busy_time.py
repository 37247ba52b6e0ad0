"""The time that is counted for frames is time that the thread has spent on a processor."""

import os
import subprocess
import sys
import time

import pytest

from tokenwire import _stats


def work(microseconds):
    end = time.thread_time_ns() + 1000 * microseconds
    while time.thread_time_ns() < end:
        pass
    return b""


def wait(microseconds):
    time.sleep(microseconds / 1e6)
    return b""


@pytest.fixture(params=["encode", "decode"])
def share_counted(request):
    """Pass frames that are `(function, argument)`. Return the counted time over the thread's."""
    meter, field = getattr(_stats, f"meter_{request.param}"), f"{request.param}_ns"

    def share_counted(frames):
        calls = [meter(lambda _, f=function, x=argument: f(x)) for function, argument in frames]
        before, start = getattr(_stats.own(), field), time.thread_time_ns()
        for call in calls:
            call(b"")
        return (getattr(_stats.own(), field) - before) / (time.thread_time_ns() - start)

    return share_counted


@pytest.fixture
def busy_host():
    """This thread shares one processor with two others that never rest."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    rivals = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(2)]
    yield
    os.sched_setaffinity(0, allowed)
    for rival in rivals:
        rival.kill()
        rival.wait()


@pytest.mark.parametrize("microseconds", [10, 200, 5000])
def test_other_threads_turns_are_not_counted(share_counted, busy_host, microseconds):
    assert 0.5 < share_counted([(work, microseconds)] * (50_000 // microseconds)) < 1.1


@pytest.mark.parametrize("quick_frames", [0, 7, 3000])
def test_waiting_is_not_counted(share_counted, quick_frames):
    """Nor when it comes as a surprise, after a run of frames that were hardly timed."""
    assert share_counted(([(bytes, 0)] * quick_frames + [(wait, 2000)]) * 40) < 1.1


def test_a_long_frame_among_quick_ones_is_counted_once(share_counted):
    frames = [(bytes, 0)] * 2000 + ([(bytes, 0)] * 20 + [(work, 2000)]) * 40
    assert share_counted(frames) < 1.1
    assert share_counted(frames[2000:]) > 0.5


def test_a_large_frame_is_timed_however_rare():
    decode = _stats.meter_decode(lambda frame: work(5000) if frame else None)
    for _ in range(3000):
        decode(b"")
    before = _stats.own().decode_ns
    decode(bytes(1 << 20))
    assert _stats.own().decode_ns - before > 4_000_000
