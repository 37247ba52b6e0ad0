"""examples/frontend.c takes over from the tokenizer manager of a real server."""

import importlib.metadata
import os
import subprocess
from pathlib import Path

import pytest

FRONTEND = Path(__file__).parents[2] / "build/examples/frontend"
PLUGIN_DIR = Path(__file__).parent / "handover"
PROMPT = [1, 17, 300, 42, 99, 256]
GREEDY = {"temperature": 0, "max_new_tokens": 12, "ignore_eos": True}

PICKLE = {"SGLANG_USE_PICKLE_IPC": "1"}
STOCK = {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": ""}
NATIVE = {"SGLANG_USE_PICKLE_IPC": "0", "TOKENWIRE": "native"}


def run_frontend(handed, settings):
    release = importlib.metadata.version("sglang")
    arguments = [FRONTEND, release, *handed["endpoints"], handed["vocab_size"], *PROMPT]
    done = subprocess.run(
        list(map(str, arguments)),
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(
    ("transport", "frontends"),
    [
        pytest.param("pickle", [PICKLE], id="pickle"),
        pytest.param("off", [STOCK], id="stock", marks=pytest.mark.slow),
        pytest.param("native", [NATIVE, STOCK], id="native"),
    ],
)
def test_a_c_frontend_streams_aborts_and_flushes(launch, llama, transport, frontends):
    with launch(f"c-{transport}", llama, transport, env={"PYTHONPATH": PLUGIN_DIR}) as server:
        answer = server.post("/generate", {"input_ids": PROMPT, "sampling_params": GREEDY})
        ids = answer["output_ids"]
        expected = [*(f"short token {token}" for token in ids), "short finished length"]
        expected += [f"stopped token {ids[0]}", "stopped finished stop"]
        handed = server.post("/hand_over", None)

        for settings in frontends:
            lines = run_frontend(handed, settings)

            assert lines[: len(expected)] == expected
            assert lines[len(expected)].startswith("long token")
            assert lines[-2:] == ["long finished abort", "cache flushed yes"]
