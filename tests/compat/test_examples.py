"""The programs of the old docs, as they stood."""

import re
import subprocess
import sys

import pytest

from tests.command.support import ROOT

from . import STORED

PAGES = dict(re.findall(r"## (\S+)\n(.*?)(?=\n## |\Z)", (STORED / "examples.md").read_text(), re.S))
C_PROGRAMS = re.findall(r"```c\n(.*?)```\n\n```text\n(.*?)```", PAGES["docs/c-guide.md"], re.S)


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", PAGES[page], re.S)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("number", range(3))
def test_a_program_of_the_python_page_runs(number):
    done = run(sys.executable, "-c", python_blocks("docs/python.md")[number])
    assert (done.returncode, done.stderr) == (0, "")


def test_the_readme_program_ends_with_the_error_in_its_last_comment():
    (program,) = python_blocks("README.md")
    error = program.rpartition("# ")[2]
    assert run(sys.executable, "-c", program).stderr.endswith(error)


def test_the_fastapi_route_takes_and_returns_a_message():
    (route,) = python_blocks("docs/schemas.md")
    program = f"""
from typing import Annotated
from fastapi import Body, FastAPI
from fastapi.testclient import TestClient
import tokenwire
app = FastAPI()
{route}
print(TestClient(app).post("/jobs", json={{"data": "AQI="}}).text)
"""
    done = run(sys.executable, "-c", program)
    assert done.stdout == '{"data":"AQI=","retries":3}\n', done.stderr


@pytest.mark.parametrize("number", range(3))
def test_a_program_of_the_c_guide_prints_what_the_guide_said(tmp_path, number):
    source, output = C_PROGRAMS[number]
    (tmp_path / "main.c").write_text(source)
    build = ROOT / "build"
    flags = [f"-I{ROOT}/include", f"-I{build}/generated", f"-L{build}", f"-Wl,-rpath,{build}"]
    flags += ["-std=c11", "-Wall", "-Werror", "-ltokenwire"]
    subprocess.run(["cc", tmp_path / "main.c", *flags, "-o", tmp_path / "main"], check=True)

    done = run(tmp_path / "main")
    assert (done.returncode, done.stdout) == (0, output), done.stderr
