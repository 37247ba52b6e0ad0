"""Seeds the targets that the `fuzz` preset has built, and runs them side by side.

A target stops at its first finding, and the others go on. The input is kept in build/fuzz.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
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
    "stream",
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
    parser.add_argument(
        "--jobs",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="how many targets run at once; by default one for each core",
    )
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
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


def _run(target: str, options: list[str], environment: dict[str, str]) -> bool:
    """Prints the target's summary or its finding, and returns whether it found nothing."""
    if target in ("python", "differential"):  # the interpreter never frees what it imports
        environment = environment | {"ASAN_OPTIONS": "detect_leaks=0"}
    command = [
        str(BUILD / f"fuzz/fuzz_{target}"),
        *("-max_len=4096", "-timeout=60", "-malloc_limit_mb=1024"),
        f"-close_fd_mask={3 if target == 'recording' else 0}",
        f"-artifact_prefix={BUILD}/{target}-",
        *options,
    ]
    start = time.monotonic()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as fuzzer:
        assert fuzzer.stderr
        lines = fuzzer.stderr.read().decode(errors="replace").splitlines()
        _, status, usage = os.wait4(fuzzer.pid, 0)
    times = f"{time.monotonic() - start:4.0f} s {usage.ru_utime + usage.ru_stime:4.0f} s of CPU"
    if status != 0:
        report = [f"{target} has a finding:", *(line for line in lines if "exec/s" not in line)]
        sys.stderr.write("\n".join(report) + "\n")
        return False
    summary = next(line for line in reversed(lines) if "DONE" in line)
    print(f"{target:12} {times}  {' '.join(summary.split())}\n", end="", flush=True)
    return True


def main() -> None:
    arguments = _parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        environment = _environment(work)
        inputs = seeds.make(BUILD / "tokenwire", work / "schema.json")

        def fuzz(target: str) -> bool:
            if arguments.seconds:
                corpus, options = arguments.corpus, [f"-max_total_time={arguments.seconds}"]
            else:
                corpus, options = work / "corpus", ["-seed=1", f"-runs={arguments.runs}"]
            (corpus / target).mkdir(parents=True, exist_ok=True)
            for number, seed in enumerate(inputs[target]):
                (corpus / target / f"seed-{number}").write_bytes(seed)
            return _run(target, [*options, str(corpus / target)], environment)

        with ThreadPoolExecutor(arguments.jobs) as pool:
            outcomes = dict(zip(arguments.targets, pool.map(fuzz, arguments.targets), strict=True))
    if failed := [target for target, is_quiet in outcomes.items() if not is_quiet]:
        sys.exit(f"findings in: {' '.join(failed)}")


if __name__ == "__main__":
    main()
