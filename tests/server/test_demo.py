"""`python -m dev.demo`, run as a user runs it."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest


def start_demo(model):
    return subprocess.Popen(
        [sys.executable, "-m", "dev.demo", f"--model={model}"],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize("name", ["not a/model/name", "{empty_folder}"])
def test_a_bad_model_gets_a_one_line_error(name, tmp_path):
    model = name.format(empty_folder=tmp_path)
    demo = start_demo(model)
    _, errors = demo.communicate()

    assert demo.returncode == 1
    assert errors.startswith(f"error: {model!r} is not a ")
    assert errors.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_interrupting_the_demo_stops_its_server(llama, stop):
    demo = start_demo(llama)
    next(line for line in demo.stdout if "processes" in line)  # the first progress report
    started = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(stop)
    demo.communicate()

    assert demo.returncode == 130
    assert started
    assert psutil.wait_procs(started, timeout=60)[1] == []


@pytest.mark.slow
def test_the_demo_reports_traffic_without_pickles_for_each_process(llama):
    demo = start_demo(llama)
    output, errors = demo.communicate()

    assert demo.returncode == 0, errors
    for process in ("tokenizer", "scheduler", "detokenizer"):
        assert re.search(rf"^{process}( +[1-9][\d,]*){{4}} +[\d.]+ +0$", output, re.M), output
