"""The programs of the old docs, as they stood."""

import re
import subprocess
import sys

import pytest

from tests.command.support import ROOT

from . import FIXTURES, VERSIONS


def programs(language, *pages):
    """Each version's programs on these pages, with the output that is shown after them, if any."""
    found = []
    for version in VERSIONS:
        text = (FIXTURES / version / "examples.md").read_text()
        sections = dict(re.findall(r"## (\S+)\n(.*?)(?=\n## |\Z)", text, re.S))
        text = "".join(sections.get(page, "") for page in pages)
        blocks = re.findall(rf"```{language}\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.S)
        assert blocks
        found += [pytest.param(*block, id=f"{version}-{i}") for i, block in enumerate(blocks)]
    return pytest.mark.parametrize(("program", "output"), found)


def run(*command, cwd=None):
    return subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=120, check=False
    )


@programs("python", "docs/python.md")
def test_a_program_of_the_python_page_runs(tmp_path, program, output):
    (tmp_path / "example.py").write_text(program)
    done = run(sys.executable, "example.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert not output or done.stdout == output


@programs("python", "README.md")
def test_the_readme_program_ends_with_the_error_in_its_last_comment(program, output):
    error = program.rpartition("# ")[2]
    assert run(sys.executable, "-c", program).stderr.endswith(error)


@programs("python", "docs/schemas.md")
def test_the_fastapi_route_takes_and_returns_a_message(program, output):
    program = f"""
from typing import Annotated
from fastapi import Body, FastAPI
from fastapi.testclient import TestClient
import tokenwire
app = FastAPI()
{program}
print(TestClient(app).post("/jobs", json={{"data": "AQI="}}).text)
"""
    done = run(sys.executable, "-c", program)
    assert done.stdout == '{"data":"AQI=","retries":3}\n', done.stderr


@programs("c", "docs/c-guide.md", "docs/detokenizer.md")
def test_a_program_of_the_c_guide_prints_what_the_guide_said(tmp_path, program, output):
    (tmp_path / "main.c").write_text(program)
    build = ROOT / "build"
    flags = [f"-I{ROOT}/include", f"-I{build}/generated", f"-L{build}", f"-Wl,-rpath,{build}"]
    flags += ["-std=c11", "-Wall", "-Werror", "-ltokenwire"]
    subprocess.run(["cc", tmp_path / "main.c", *flags, "-o", tmp_path / "main"], check=True)

    done = run(tmp_path / "main")
    assert (done.returncode, done.stdout) == (0, output), done.stderr
