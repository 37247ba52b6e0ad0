import contextlib
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from tests.command.support import BINARY, ROOT
from tests.sglang.conftest import use  # noqa: F401
from tokenwire._codec import _export

from .keys import keygen
from .peer import Numbered
from .peers import Peer

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def c_peer(tmp_path_factory):
    """The program, linked to the library that is beside the command, and its schema."""
    folder, build = tmp_path_factory.mktemp("peer"), Path(BINARY).parent
    flags = [f"-I{ROOT}/include", f"-L{build}", f"-Wl,-rpath,{build}", "-ltokenwire", "-lzmq"]
    subprocess.run(["cc", HERE / "peer.c", "-o", folder / "peer", *flags], check=True)
    (folder / "schema.json").write_text(_export.dumps(_export.of_classes("peer", [Numbered])))
    return folder / "peer", folder / "schema.json"


@pytest.fixture
def peer(c_peer, tmp_path):
    """Start a peer, in "c", "python" or "asyncio". An endpoint with @ before it is bound."""
    logs = (tmp_path / f"peer-{n}.log" for n in itertools.count())
    with contextlib.ExitStack() as stack:

        def peer(style, role, endpoint, *, keys=None, limit=0, pause_ms=0, under=()):
            program = c_peer if style == "c" else (sys.executable, HERE / "peer.py", style)
            started = Peer([*under, *program, role, endpoint, limit, pause_ms], next(logs), keys)
            stack.callback(started.kill)
            return started

        yield peer


@pytest.fixture
def keys(tmp_path):
    return keygen(tmp_path / "keys")


@pytest.fixture
def ipc(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('s')}/s"
