"""Seeds and runs the targets that the `fuzz` preset has built. It stops at the first finding."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz import seeds
from tokenwire._codec import _export

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build/fuzz"
TARGETS = [
    "msgpack",
    "pickle",
    "schema",
    "recording",
    "json",
    "split",
    "text",
    "link",
    "python",
    "differential",
]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, help=" ".join(TARGETS))
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seconds", type=int, help="go on from the corpus for this long")
    length.add_argument("--runs", type=int, help="start from the seeds, with fixed random numbers")
    parser.add_argument("--corpus", type=Path, default=BUILD / "corpus", help="for --seconds")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    return arguments


def _environment(work: Path) -> dict[str, str]:
    """Puts our schema in `work`, and a package whose extension is the instrumented one."""
    (work / "schema.json").write_text(_export.dumps(seeds.own_schema()))
    shutil.copytree(ROOT / "python/tokenwire", work / "tokenwire")
    for extension in BUILD.glob("python/_core.*"):
        shutil.copy(extension, work / "tokenwire")
    # With TOKENWIRE_TRUST_PICKLE, random bytes would be run.
    inherited = {name: v for name, v in os.environ.items() if not name.startswith("TOKENWIRE")}
    return inherited | {
        "FUZZ_SCHEMA": str(work / "schema.json"),
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": os.pathsep.join([str(work), str(ROOT), *sys.path]),
        "PYTHONMALLOC": "malloc",
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }


def _run(target: str, options: list[str], environment: dict[str, str]) -> None:
    if target in ("python", "differential"):  # the interpreter never frees what it imports
        environment = environment | {"ASAN_OPTIONS": "detect_leaks=0"}
    command = [
        str(BUILD / f"fuzz/fuzz_{target}"),
        *("-max_len=4096", "-timeout=60", "-malloc_limit_mb=1024"),
        f"-close_fd_mask={3 if target == 'recording' else 0}",
        f"-artifact_prefix={BUILD}/{target}-",
        *options,
    ]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace", check=False
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    lines = done.stderr.splitlines()
    if done.returncode != 0:
        sys.exit("\n".join(line for line in lines if "exec/s" not in line))
    summary = next(line for line in reversed(lines) if "DONE" in line)
    print(f"{target:10} {seconds:4.0f} CPU-s  {' '.join(summary.split())}", flush=True)


def main() -> None:
    arguments = _parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        environment = _environment(work)
        inputs = seeds.make(BUILD / "tokenwire", work / "schema.json")
        for target in arguments.targets:
            if arguments.seconds:
                corpus, options = arguments.corpus, [f"-max_total_time={arguments.seconds}"]
            else:
                corpus, options = work / "corpus", ["-seed=1", f"-runs={arguments.runs}"]
            (corpus / target).mkdir(parents=True, exist_ok=True)
            for number, seed in enumerate(inputs[target]):
                (corpus / target / f"seed-{number}").write_bytes(seed)
            _run(target, [*options, str(corpus / target)], environment)


if __name__ == "__main__":
    main()
