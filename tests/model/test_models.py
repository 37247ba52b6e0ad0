"""spin explores every interleaving of each model."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

FAULTS = [
    ("ring", "NO_SECOND_LOOK", "invalid end state"),
    ("ring", "LATE_COLLECT", "invalid end state"),
    ("ring", "NOTES_FIRST", "assertion violated"),
    ("ring", "PLAIN_CLAIM", "assertion violated"),
    ("ring", "EARLY_REUSE", "assertion violated"),
    ("turns", "NO_SECOND_LOOK", "assertion violated"),
    ("turns", "NO_ALARM", "assertion violated"),
    ("turns", "PLAIN_REVOKE", "assertion violated"),
]


def check(folder, model, *definitions):
    shutil.copy(Path(__file__).with_name(f"{model}.pml"), folder)
    build = ["cc", "-O1", "-DSAFETY", "-w", "pan.c"]
    for command in (["spin", *definitions, "-a", f"{model}.pml"], build):
        subprocess.run(command, cwd=folder, check=True)
    return subprocess.run(
        ["./a.out", "-m100000"], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize("model", ["ring", "turns"])
def test_no_interleaving_loses_doubles_or_reorders_a_frame(tmp_path, model):
    report = check(tmp_path, model)
    assert "errors: 0" in report
    assert not re.search("not completed|too small", report)
    unreached = re.findall(r'\.pml:\d+, state \d+, "(.*)"', report)
    assert set(unreached) <= {"-end-", "(0)"}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "fault", "finding"), FAULTS)
def test_each_model_can_fail(tmp_path, model, fault, finding):
    assert finding in check(tmp_path, model, f"-D{fault}").partition("\n\n")[0]
