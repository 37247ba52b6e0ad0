"""A copy of the installed SGLang that a test may edit, and processes that run on it."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from tokenwire.sglang._attach import _releases
from tokenwire.sglang._attach._source import Source
from tokenwire.sglang._attach._survey import Survey

PACKAGES = ("sglang", "zmq", "uvicorn")


class Copy:
    """Its files are links to the installed ones, until they are written."""

    def __init__(self, folder, *, exists=False):
        self.folder = Path(folder)
        self._originals = {}
        for package in () if exists else PACKAGES:
            original = Source().path(package).parent
            subprocess.run(["cp", "--recursive", "--symbolic-link", original, folder], check=True)

    def source(self):
        return Source(**{package: self.folder / package for package in PACKAGES})

    def survey(self):
        return Survey(self.source(), _releases.installed())

    def write(self, path, text):
        assert self.folder in path.parents
        self._originals.setdefault(path, path.resolve())
        path.unlink()
        path.write_text(text)

    def undo_writes(self):
        while self._originals:
            path, original = self._originals.popitem()
            path.unlink()
            path.symlink_to(original)
            Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)

    def replace(self, module, old, new):
        path = self.source().path(f"sglang.srt.{module}")
        assert old in path.read_text()
        self.write(path, path.read_text().replace(old, new))

    def python(self, *arguments, **settings):
        """Only SGLang is imported from the copy."""
        only = self.folder / "path"
        only.mkdir(exist_ok=True)
        if not (only / "sglang").exists():
            (self.folder / "sglang").rename(only / "sglang")
            (self.folder / "sglang").symlink_to(only / "sglang")
        path = os.pathsep.join([str(only), *filter(None, [os.environ.get("PYTHONPATH")])])
        settings = {"SGLANG_USE_PICKLE_IPC": "0", "SGLANG_USE_CPU_ENGINE": "1"} | settings
        return subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | settings | {"PYTHONPATH": path},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            check=False,
        )

    def doctor(self, *options, **settings):
        return self.python("-m", "tokenwire", "doctor", *options, **settings)

    def report(self, *options, **settings):
        done = self.doctor("--json", *options, **settings)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, json.loads(done.stdout)
