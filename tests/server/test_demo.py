"""`python -m dev.demo`, run as a user runs it, on a day when the hub has nothing to give."""

import contextlib
import http.server
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from dev.demo import DEFAULT_MODEL
from dev.server import launch


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)


@contextlib.contextmanager
def hub(kind):
    """The port of a hub that is "closed", "silent" or "refusing"."""
    if kind == "refusing":
        with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield server.server_port
            server.shutdown()
        return
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if kind == "silent":
            port.listen()
        yield port.getsockname()[1]


@pytest.fixture
def start_demo(tmp_path):
    with contextlib.ExitStack() as stack:

        def start_demo(model=None, hub_is="closed"):
            endpoint = f"http://127.0.0.1:{stack.enter_context(hub(hub_is))}"
            env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
            env |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "hub"), "no_proxy": "*"}
            demo = subprocess.Popen(
                [sys.executable, "-m", "dev.demo", *([f"--model={model}"] if model else [])],
                cwd=Path(__file__).parents[2],
                env=env | {"TMPDIR": stack.enter_context(tempfile.TemporaryDirectory())},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(demo)
            stack.callback(demo.terminate)
            return demo

        yield start_demo


@pytest.mark.parametrize(
    ("name", "hub_is", "cause"),
    [
        ("not a/model/name", "closed", "the name of a model"),
        ("{empty_folder}", "closed", "config.json"),
        (DEFAULT_MODEL, "closed", "Connection refused"),
        ("some/model", "refusing", "403"),
        pytest.param("some/model", "silent", "timed out", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_cannot_be_had_gets_one_line(start_demo, tmp_path, name, hub_is, cause):
    model = name.format(empty_folder=tmp_path)
    demo = start_demo(model, hub_is)
    _, errors = demo.communicate()

    assert demo.returncode == 1
    assert errors.startswith(f"error: {model!r} is not a ")
    assert cause in errors
    assert errors.count("\n") == 1


def test_without_the_default_model_the_demo_says_so_and_goes_on(start_demo):
    demo = start_demo()
    fetching, notice, starting = (demo.stdout.readline() for _ in range(3))

    assert fetching == f"[1/3] Fetching {DEFAULT_MODEL}\n"
    assert re.search(rf"{DEFAULT_MODEL}.*Connection refused.*its words are random\.$", notice)
    assert starting.startswith("[2/3] Starting SGLang")


@pytest.mark.slow
def test_a_model_that_was_fetched_before_needs_no_hub(start_demo, llama, tmp_path):
    cached = tmp_path / f"hub/hub/models--{DEFAULT_MODEL.replace('/', '--')}"
    shutil.copytree(llama, cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    demo = start_demo()

    assert [demo.stdout.readline()[:5] for _ in range(2)] == ["[1/3]", "[2/3]"]


def test_an_interrupt_just_as_the_server_starts_stops_it(monkeypatch, tmp_path):
    started = []

    def start_and_interrupt(*args, start=subprocess.Popen, **options):
        started.append(start(*args, **options))
        signal.raise_signal(signal.SIGINT)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    waits = (sys.executable, "-c", "import time; time.sleep(60)")
    with pytest.raises(KeyboardInterrupt), launch("none", tmp_path, (), {}, program=waits):
        pass

    assert started[0].returncode == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_interrupting_the_demo_stops_its_server(start_demo, llama, stop):
    demo = start_demo(llama)
    next(line for line in demo.stdout if "processes" in line)  # the first progress report
    started = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(stop)
    demo.communicate()

    assert demo.returncode == 130
    assert started
    assert psutil.wait_procs(started, timeout=60)[1] == []


@pytest.mark.slow
def test_the_demo_reports_traffic_without_pickles_for_each_process(start_demo):
    demo = start_demo()
    output, errors = demo.communicate()

    assert (demo.returncode, errors) == (0, "")
    assert output.replace("\n", "").isprintable()
    in_c, in_all = re.search(r"wrote (\d+) of the (\d+) streamed steps from C", output).groups()
    assert int(in_c) > int(in_all) / 2
    for process in ("tokenizer", "scheduler", "detokenizer"):
        assert re.search(rf"^{process}( +[1-9][\d,]*){{4}} +[\d.]+ +0$", output, re.M), output
