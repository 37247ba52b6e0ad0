"""Each entry of the manifest, when a release of SGLang removes or changes its target."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from dev import manifest
from tests.release import RELEASE
from tokenwire.sglang._attach import _releases
from tokenwire.sglang._attach._manifest import MANIFEST

from .copies import Copy

ENTRIES = [
    (i, e)
    for i, e in enumerate(MANIFEST)
    if max(map(_releases.parse, (e.since, e.part.since))) <= RELEASE
]
REFUSAL = "tokenwire cannot run this release of SGLang: "


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    copy, keys = Copy(tmp_path_factory.mktemp("copy")), tmp_path_factory.mktemp("keys") / "keys"
    subprocess.run([sys.executable, "-m", "tokenwire", "keygen", keys], check=True)
    done = copy.python("-m", "tests.attach.damage", copy.folder, keys)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("index", "entry"), ENTRIES, ids=[e.name for _, e in ENTRIES])
def test_a_changed_target_has_the_outcome_that_its_entry_states(outcomes, index, entry):
    own = [outcome for outcome in outcomes if outcome["entry"] == index]

    assert len(own) == 1 + len(entry.checks) + bool(entry.unit)
    for outcome in own:
        if entry.part.otherwise is None:
            assert outcome["refusal"].startswith(REFUSAL), outcome
            assert outcome["doctor"] == outcome["refusal"]
        else:
            assert "refusal" not in outcome, outcome
            assert f"{entry.part.name} not native ({outcome['doctor']})" in outcome["line"]
            assert (outcome["changes"], outcome["strict"]) == (0, 3)


def test_a_process_refuses_new_logic_in_a_socket_function_and_says_what_to_do(copy):
    copy.replace("managers.io_struct", "def sock_recv(", "@functools.cache\ndef sock_recv(")
    copy.replace("managers.io_struct", "import pickle\n", "import functools, pickle\n")

    done = copy.python("-c", "import sglang.srt.managers.io_struct")

    assert done.stderr.splitlines()[-1].endswith(
        f"{REFUSAL}the code of SGLang's sockets is unknown; run `tokenwire doctor --verify`. "
        "Set TOKENWIRE=off to use SGLang's own msgpack transport."
    )


def test_the_doctor_runs_our_part_of_the_constructors(copy):
    """No check of the source sees this, and a server would fail with a KeyError."""
    copy.replace("managers.tokenizer_manager", "(AbortReq, self._handle_abort_req),", "")

    status, report = copy.report()

    assert status == 1
    assert report["error"].startswith(f"{REFUSAL}its TokenizerManager has changed (KeyError")


def test_the_docs_have_the_manifests_tables():
    assert manifest.tables() in (Path(__file__).parents[2] / "docs/manifest.md").read_text()
