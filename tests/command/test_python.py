"""What the command asks of Python, and the same command as the package installs it."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .support import BINARY, PICKLES, ROOT, SCHEMA, STOCK, abort, alone, decode, lines, run

WITH_PYTHON = {"path": str(Path(sys.executable).parent)}
RELEASE = importlib.metadata.version("sglang")


def packaged(*args, stdin=b""):
    command = [Path(sys.executable).with_name("tokenwire"), *map(str, args)]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def test_the_schema_is_by_default_that_of_the_installed_sglang(tmp_path):
    (tmp_path / "importlib.py").write_text("raise SystemExit('imported from the folder')")
    options = WITH_PYTHON | {"cwd": tmp_path}
    frames = run("encode", "--transport=native", stdin=lines(abort("a")), **options).stdout

    assert decode(stdin=frames, **options) == decode("--schema", RELEASE, stdin=frames)


@alone
def test_a_release_that_is_not_built_in_is_exported(tmp_path):
    """By a stand-in for the package, since the real export takes seconds."""
    (tmp_path / "sglang-9.9.dist-info").mkdir()
    (tmp_path / "sglang-9.9.dist-info/METADATA").write_text("Name: sglang\nVersion: 9.9\n")
    (tmp_path / "python3").write_text(
        f'#!/bin/sh\n[ "$3" = export ] && exec /bin/cat {ROOT}/schemas/0.5.18.json\n'
        f'PYTHONPATH={tmp_path} exec {sys.executable} "$@"\n'
    )
    (tmp_path / "python3").chmod(0o755)

    done = run("decode", STOCK, path=str(tmp_path))
    assert "SGLang 9.9 is not built in" in done.stderr
    assert done.stdout == run("decode", *SCHEMA, STOCK).stdout


def test_doctor_and_export_are_subcommands(tmp_path):
    (tmp_path / "mine.py").write_text("import tokenwire\nclass Job(tokenwire.Message):\n  n: int\n")
    schema = json.loads(run("export", "mine", cwd=tmp_path, **WITH_PYTHON).stdout)
    assert list(schema["types"]) == ["mine.Job"]
    assert RELEASE in run("doctor", status=3, **WITH_PYTHON).stdout.decode()


def test_they_need_neither_numpy_nor_torch_until_sglang_is_imported():
    modules = "tokenwire.sglang._attach._doctor, tokenwire.sglang._messages._schema"
    imports = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", imports], text=True).split()
    assert {"numpy", "torch"}.isdisjoint(imported)


@alone
def test_with_no_python_they_say_so():
    assert "doctor needs python3" in run("doctor", status=1).stderr


@pytest.mark.parametrize(
    "args",
    [
        ("decode", *SCHEMA, STOCK, PICKLES),
        ("audit", *SCHEMA, PICKLES),
        ("stats", "--json", ROOT / "tests/fixtures/0.1.0/scheduler.twr"),
        ("schema", "openapi", "1.0.1"),
        ("schema", "diff", "0.5.18", "1.0.1"),
        ("schema", "c", "0.5.18", "1.0.1"),
    ],
    ids=lambda args: "-".join(map(str, args[:2])),
)
def test_the_packages_command_prints_what_the_librarys_does(args):
    """`make test-full` runs all of these tests with each."""
    theirs = subprocess.run([BINARY, *args], capture_output=True, check=False)
    ours = packaged(*args)
    assert theirs.stdout
    assert (ours.returncode, ours.stderr) == (theirs.returncode, theirs.stderr)
    assert ours.stdout.lower() == theirs.stdout.lower()  # as \u001F and \u001f are


def test_the_packages_command_writes_the_same_frames():
    text = run("decode", *SCHEMA, STOCK).stdout
    args = ("encode", *SCHEMA, "--transport=native")
    assert packaged(*args, stdin=text).stdout == run(*args, stdin=text).stdout


@pytest.mark.parametrize(
    "value",
    ["NaN", "1e999", str(2**63), r'"\ud800"', '{"a": 1, "a": 2}', r'{"\u0000": 1}', "[" * 10**5],
    ids=lambda value: value[:12],
)
def test_both_refuse_the_same_json(value):
    text = f'{{"$type": "", "$value": {value}}}'.encode()
    done = packaged("encode", *SCHEMA, stdin=text)
    assert (done.returncode, done.stdout) == (
        1,
        run("encode", *SCHEMA, stdin=text, status=1).stdout,
    )
    assert done.stderr.startswith(b"tokenwire: standard input: line 1: ")


def test_the_packages_command_has_libzmq(tmp_path):
    assert packaged("keygen", tmp_path / "keys").returncode == 0
    assert os.listdir(tmp_path / "keys")
