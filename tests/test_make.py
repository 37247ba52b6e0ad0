"""`make` and `make install` change nothing on the machine that they were not asked to."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("target", ["all", "install"])
def test_what_is_missing_is_named_and_not_installed(tmp_path, target):
    for program in ("sh", "cat", "find", "nproc", "cc", "pkg-config"):
        (tmp_path / program).symlink_to(shutil.which(program))
    for program in ("sudo", "apt-get"):
        (tmp_path / program).write_text(f"#!/bin/sh\n: > {tmp_path}/called\n")
        (tmp_path / program).chmod(0o755)

    done = subprocess.run(
        [shutil.which("make"), "-C", ROOT, target, f"PREFIX={tmp_path}", f"VENV={tmp_path}/none"],
        env={"PATH": str(tmp_path), "PKG_CONFIG_LIBDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.returncode == 2
    assert "apt-get install cmake libzmq3-dev libjansson-dev\n" in done.stderr
    assert not (tmp_path / "called").exists()
