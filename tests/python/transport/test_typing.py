"""What a type checker knows of a codec and a channel."""

import re
import subprocess
import sys

import pytest

PROGRAM = """
import typing
from typing_extensions import assert_type
import tokenwire

class Job(tokenwire.Message):
    name: str

class Stop(tokenwire.Message):
    pass

codec = tokenwire.Codec(Job)
assert_type(codec.decode(b""), Job)
assert_type(codec.decode(b"", type=Stop), Stop)
assert_type(tokenwire.Codec([Job, Stop]).decode(b""), typing.Any)
assert_type(tokenwire.Codec(Job, strict=False).decode(b""), typing.Any)

jobs = tokenwire.bind("pull", "ipc://jobs", codec=codec)
assert_type(jobs, tokenwire.Channel[Job])
assert_type(jobs.recv(), Job)
assert_type(tokenwire.wait([jobs])[0].recv(), Job)
assert_type(tokenwire.connect("pull", "ipc://jobs").recv(), typing.Any)

either: tokenwire.Codec[Job | Stop] = tokenwire.Codec(Job | Stop)
out: tokenwire.Channel[Job | None] = tokenwire.connect("push", "ipc://jobs")
out.send(None)
out.send(Stop())  # wrong
codec.encode("job")  # wrong

async def work() -> None:
    async with tokenwire.connect("pull", "ipc://jobs", codec=either) as both:
        assert_type(await both.async_recv(), Job | Stop)
        await both.async_send(3)  # wrong
"""


def test_mypy_knows_what_recv_returns_and_what_send_takes(tmp_path, pytestconfig):
    pytest.importorskip("mypy")
    (tmp_path / "service.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "service.py"]
    said = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False
    ).stdout

    wrong = [n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert list(map(int, re.findall(r"service\.py:(\d+): error", said))) == wrong, said
