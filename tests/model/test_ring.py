"""spin explores every interleaving of ring.pml."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

FAULTS = {
    "NO_SECOND_LOOK": "invalid end state",
    "LATE_COLLECT": "invalid end state",
    "RING_FIRST": "assertion violated",
    "EARLY_RETURN": "assertion violated",
}


def check(folder, *definitions):
    shutil.copy(Path(__file__).with_name("ring.pml"), folder)
    for command in (["spin", *definitions, "-a", "ring.pml"], ["cc", "-DSAFETY", "-w", "pan.c"]):
        subprocess.run(command, cwd=folder, check=True)
    return subprocess.run(
        ["./a.out"], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def test_no_interleaving_loses_a_wake_up_or_reorders_frames(tmp_path):
    report = check(tmp_path)
    assert "errors: 0" in report
    assert not re.search("not completed|too small", report)
    assert len(re.findall(r"\(0 of \d+ states\)", report)) == 2  # each statement was reached


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_the_model_can_fail(tmp_path, fault):
    assert FAULTS[fault] in check(tmp_path, f"-D{fault}").partition("\n\n")[0]
