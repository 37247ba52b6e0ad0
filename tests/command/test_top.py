"""`top`, on processes that keep the record as SGLang's do."""

import contextlib
import os
import pty
import signal
import struct
import subprocess
import sys

import pytest

from tokenwire import _stats
from tokenwire.sglang._attach import _parts

from .support import CONTROLS, is_printable, objects, report, run, start

# Each line of its input is a statement.
PROCESS = """
import os, sys

vars(os).pop("memfd_create", None)  # as in conda-forge's builds of Python
from tokenwire import _stats

_stats.start("native", sys.argv[1])
encode, decode = _stats.meter_encode(bytes), _stats.meter_decode(len)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""
QUICK = ("top", "--interval", 0.01)


@pytest.fixture
def spawn():
    with contextlib.ExitStack() as stack:

        def spawn(*statements, folder=""):
            command = [sys.executable, "-c", PROCESS, folder]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            for statement in statements:
                tell(process, statement)
            return process

        yield spawn


def tell(process, statement):
    print(statement, file=process.stdin, flush=True)
    assert process.stdout.readline() == "\n"


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_counters_are_seen_from_outside_by_process_and_cause(spawn, tmp_path, in_a_folder):
    process = spawn(
        "_stats.watch('queued_bytes', lambda: 70); _stats.watch('queued_bytes', lambda: 7)",
        "_stats.report('pool', 'no memory'); _stats.report('link', None)",
        "_stats.report('ranks', _stats.NOT_NEEDED)",
        "encode(5); encode(6); decode(b'abc')",
        "_stats.count('failed_encode', 4); _stats.count('dropped_delivery', 9)",
        "while not _stats.own().queued_bytes: os.sched_yield()",
        folder=tmp_path if in_a_folder else "",
    )
    seen = report(*QUICK, process.pid)

    who = {"pid": process.pid, "process": "c"}
    idle = {"msg_per_s": 0, "mb_per_s": 0, "busy": 0, "pool": 0}
    counts = {"received": 1, "sent": 2, "queued": 77, "failed": 4, "dropped": 9}
    assert seen == {
        "processes": [who | idle | counts],
        "losses": [
            who | {"cause": "encode", "failed": 4, "dropped": 0},
            who | {"cause": "delivery", "failed": 0, "dropped": 9},
        ],
        "parts": [
            who | {"part": "link", "state": "native"},
            who | {"part": "pool", "state": "no memory"},
            who | {"part": "ranks", "state": "not needed"},
        ],
        "cpu": [],
        "servers": [],
    }


def test_the_record_has_room_for_every_part_that_the_log_line_can_name(spawn):
    names = {part.name for part in (*_parts.MAIN, *_parts.MINOR) if part is not _parts.LOG_LINE}
    process = spawn(*(f"_stats.report({name!r}, 'a reason')" for name in names), "encode(1)")
    assert {row["part"] for row in report(*QUICK, process.pid)["parts"]} == names


def test_rates_are_over_the_last_interval(spawn):
    process = spawn("encode(10**6)")
    with start("top", "--json", "--interval=0.2", "--count=1000", process.pid) as top:
        reports = (objects(line)[0]["processes"][0] for line in top.stdout)
        assert next(reports)["mb_per_s"] == 0
        tell(process, "encode(10**6)")
        busy = next(row for row in reports if row["mb_per_s"])
        assert 0 < busy["mb_per_s"] <= 5
        assert (next(reports)["mb_per_s"], next(reports)["sent"]) == (0, 2)
        top.terminate()


def test_descendants_are_shown_and_a_fork_counts_for_itself(spawn):
    process = spawn("encode(1); r, w = os.pipe()")
    tell(
        process,
        "os.fork() or (os.close(w), decode(b''), print(flush=True), os.read(r, 1), os._exit(0))",
    )
    assert process.stdout.readline() == "\n"  # of whichever was the slower

    rows = report(*QUICK, process.pid)["processes"]
    counts = {row["pid"] == process.pid: (row["sent"], row["received"]) for row in rows}
    assert counts == {True: (1, 0), False: (0, 1)}


def test_a_process_that_has_had_no_frame_is_not_shown(spawn):
    done = run(*QUICK, spawn("pass").pid, status=1)
    assert "no such process, or descendant of one, runs SGLang" in done.stderr
    assert not done.stdout


def test_a_killed_process_leaves_a_file_only_if_asked(spawn, tmp_path):
    unasked, asked = spawn("encode(3)"), spawn("encode(3)", folder=tmp_path)
    with open(f"/proc/{unasked.pid}/maps") as maps:
        (record,) = (line.split(maxsplit=5)[5] for line in maps if ".counters" in line)
    for process in (unasked, asked):
        process.kill()
        process.wait()

    assert record == "/memfd:tokenwire.counters (deleted)\n"
    (kept,) = _stats.read_stats(tmp_path)
    assert (kept.pid, kept.mode, kept.encoded, kept.encoded_bytes) == (asked.pid, "native", 1, 3)


def test_a_reason_cannot_give_orders_to_the_terminal(spawn):
    process = spawn(f"_stats.report('link', {CONTROLS + 'é' * 300!a}); encode(1)")
    text = run(*QUICK, process.pid).stdout.decode()
    assert r"\u001b[2J" in text
    assert is_printable(text)


def test_a_terminal_is_redrawn_until_an_interrupt(spawn):
    process = spawn("encode(1)")
    terminal, device = pty.openpty()
    with start(*QUICK, process.pid, stdout=device) as top:
        shown = b""
        while shown.count(b"\x1b[H\x1b[J") < 3:
            shown += os.read(terminal, 4096)
        top.send_signal(signal.SIGINT)
    assert top.returncode == -signal.SIGINT
    assert b"RECEIVED" in shown
    os.close(terminal)
    os.close(device)


def test_the_counters_in_a_file_of_release_0_2_are_still_read(tmp_path):
    head = struct.pack("20Q8s16s64s", 7, *[0] * 18, 123, b"twstats1", b"native", b"scheduler")
    (tmp_path / "123.counters").write_bytes(head + struct.pack("256s" * 4, *[b"native"] * 4))
    (kept,) = _stats.read_stats(tmp_path)
    assert (kept.encoded, kept.pid, kept.name) == (7, 123, "scheduler")
