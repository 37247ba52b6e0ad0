"""The package as a user installs it, in new environments outside the checkout.

Each Python is looked for as `python3.X` on PATH. pip must reach a package index.
"""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dev.server import LAUNCH, serve
from tests.server.audit import Audit

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
OLDEST, NEWEST = "3.10", "3.14"
COMPILERS = {"gcc": "GNU", "clang": "Clang"}


def run(*command, cwd, status=0, **settings):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | settings
    done = subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def find_python(version):
    command = [f"python{version}", "-c", "import sys; print(sys.executable, end='')"]
    try:  # pyenv's shim runs only a version that is selected
        return subprocess.check_output(
            command, env=os.environ | {"PYENV_VERSION": version}, text=True
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"there is no python{version} on PATH")


class Environment:
    def __init__(self, python, folder):
        self.folder, self.prefix = folder, folder / "env"
        self.pip_log = ""
        run(python, "-m", "venv", self.prefix, cwd=folder)
        self.python = self.prefix / "bin/python"
        (self.site_packages,) = self.prefix.glob("lib/*/site-packages")

    def run(self, *args, **options):
        return run(self.python, *args, cwd=self.folder, **options)

    def pip(self, *args, **settings):
        # A cached wheel could be another compiler's.
        self.pip_log += self.run("-m", "pip", "--no-cache-dir", "--verbose", *args, **settings)

    def files(self):
        return set(self.prefix.rglob("*"))


def wheel(env, compiler):
    env.pip("wheel", "--no-deps", ROOT, CC=compiler)
    return next(env.folder.glob("tokenwire-*.whl"))


def sdist(env, compiler):
    code = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", code, env.folder, cwd=ROOT)
    return next(env.folder.glob("tokenwire-*.tar.gz"))


def git_url(env, compiler):
    """The last commit, without the changes that are not committed."""
    return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.mark.parametrize(
    ("source", "version", "compiler"),
    [(wheel, NEWEST, "gcc"), (sdist, OLDEST, "gcc"), (git_url, NEWEST, "clang")],
)
def test_it_works_alone_and_uninstalling_leaves_nothing(tmp_path, source, version, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler} on PATH")
    env = Environment(find_python(version), tmp_path)
    before = env.files()
    env.pip("install", source(env, compiler), CC=compiler)

    assert f"The C compiler identification is {COMPILERS[compiler]}" in env.pip_log
    assert not re.search(r"\.[ch]:\d+:\d+: warning", env.pip_log)
    service = shutil.copy(Path(__file__).with_name("service.py"), tmp_path)
    assert env.run(service) == "Request.params[0].top_k: expected int, got float 5.0\n"
    command = env.prefix / "bin/tokenwire"
    frames = ROOT / "tests/fixtures/0.5.18-msgpack-sample.frames"
    assert '"$type":"BatchStrOutput"' in run(
        command, "decode", "--schema=0.5.18", frames, cwd=tmp_path
    )
    run(command, "keygen", "keys", cwd=tmp_path)
    linked = run("ldd", *env.site_packages.glob("tokenwire/*.so"), cwd=tmp_path)
    assert not re.search("libjansson|libzmq", linked)
    report = json.loads(run(command, "doctor", "--json", cwd=tmp_path, status=3))
    assert report["reason"] == "this Python has no SGLang"

    env.pip("uninstall", "--yes", "tokenwire", "msgspec", "pyzmq")
    assert (
        env.files() - {env.prefix / "share", env.prefix / "share/man"} == before
    )  # pip leaves them


def test_an_installed_manylinux_wheel_carries_a_real_servers_traffic(tmp_path, monkeypatch):
    from dev.models import build_llama  # imports torch, which takes seconds

    env = Environment(sys.executable, tmp_path)
    run("make", "wheel", f"PYTHON={env.python}", f"DIST={tmp_path}", cwd=ROOT)
    env.pip("install", *tmp_path.glob("tokenwire-*-manylinux*.whl"))
    # A path in a .pth file comes after the environment's own, and its .pth files are not run.
    borrowed = importlib.metadata.distribution("sglang").locate_file("")
    (env.site_packages / "sglang.pth").write_text(f"{borrowed}\n")

    (tmp_path / "model").mkdir()
    model = build_llama(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    with serve(model, tmp_path / "server", program=[str(env.python), *LAUNCH[1:]]) as server:
        params = {"max_new_tokens": 4, "ignore_eos": True}
        answer = server.post("/generate", {"text": "Hello", "sampling_params": params})
        assert answer["meta_info"]["completion_tokens"] == 4

        audit = Audit(server, "native")
        audit.assert_clean()
        assert sorted(audit.roles().values()) == ["detokenizer", "main", "scheduler"]
        assert not audit.idle_processes()
        for pid in audit.roles():
            mapped = Path(f"/proc/{pid}/maps").read_text().split()
            (extension,) = {Path(path) for path in mapped if "tokenwire/_core" in path}
            assert extension.is_relative_to(env.prefix)
