"""docs/debugging.md, command by command, against real servers."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dev.server import serve

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
LAUNCH = 'python -m sglang.launch_server --model-path "$MODEL"'


def launch(block, model, folder):
    """The page's server, with what it takes to run on a CPU."""
    settings, _, args = block.partition(LAUNCH)
    env = dict(setting.split("=") for setting in shlex.split(settings))
    env["TOKENWIRE_RECORD"] = str(folder / env["TOKENWIRE_RECORD"])
    transport = "native" if env.get("SGLANG_USE_PICKLE_IPC") == "0" else "pickle"
    args = ["--dtype=float32", *shlex.split(args)]
    return serve(model, folder / f"{transport}-server", transport=transport, args=args, env=env)


def run(block, url, folder):
    """With the command that pip has installed. `top` is kept to this test's own servers."""
    path = Path(sys.executable).parent
    block = block.replace("tokenwire top", f"tokenwire top {os.getpid()}")
    done = subprocess.run(
        ["bash", "-e", "-c", block],
        cwd=folder,
        env=os.environ | {"URL": url, "PATH": f"{path}:{os.environ['PATH']}", "no_proxy": "*"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, f"{block}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def printed(llama, tmp_path_factory):
    """What the commands under each heading print."""
    folder = tmp_path_factory.mktemp("page")
    printed, server = {}, None
    with contextlib.ExitStack() as running:
        for section in (ROOT / "docs/debugging.md").read_text().split("\n## ")[1:]:
            outputs = printed[section.splitlines()[0]] = []
            for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL):
                if LAUNCH in block:
                    running.close()
                    server = running.enter_context(launch(block, llama, folder))
                else:
                    outputs.append(run(block, server.url, folder))
    return printed


def answer_in(output):
    return json.JSONDecoder().raw_decode(output)[0]


def test_each_process_records_itself(printed):
    names = re.findall(r"([a-z_]+)-\d+\.twr", printed["Record"][0])
    assert sorted(names) == ["detokenizer", "launch_server", "scheduler"]


def test_a_request_is_found_by_its_id(printed):
    request = json.loads(printed["Find a request"][0])
    assert request["input_text"] == "Good morning"
    assert (
        len(request["input_ids"]) == answer_in(printed["Record"][0])["meta_info"]["prompt_tokens"]
    )


def test_a_timeline_follows_the_request_through_every_process(printed):
    rows = [line.split() for line in printed["Find a request"][1].splitlines()]
    assert [(row[1], row[3], row[4]) for row in rows if row[:1] == ["hello"]] == [
        ("launch_server", "sent", "TokenizedGenerateReqInput"),
        ("scheduler", "received", "TokenizedGenerateReqInput"),
        ("scheduler", "sent", "BatchTokenIDOutput"),
        ("detokenizer", "received", "BatchTokenIDOutput"),
        ("detokenizer", "sent", "BatchStrOutput"),
        ("launch_server", "received", "BatchStrOutput"),
    ]


def test_default_traffic_has_pickles_and_native_traffic_has_none(printed):
    (pickled,), (native,) = printed["Audit the pickle traffic"], printed["Audit the native traffic"]
    assert "sampling_params.SamplingParams" in pickled
    assert "\nnative: yes\n" in pickled
    assert pickled.endswith("verdict: pickles\nexit status 3\n")
    assert re.search(r"frames: [1-9]\d*\s+verdict: clean\n$", native)


def test_top_shows_each_process(printed):
    names = re.findall(r"^ *\d+  (\w+) +\d", printed["Watch it"][0], re.M)
    assert {*names} == {"detokenizer", "launch_server", "scheduler", "tokenizer_worker"}


def test_a_replayed_request_gets_the_same_answer(printed):
    original = answer_in(printed["Audit the native traffic"][0])["text"]
    assert original
    assert printed["Replay to the scheduler"][1] == original
