"""Run the benchmarks: all of them, or those that are named. The output is Markdown.

`python -m bench gpu` runs only when it is named, and has options of its own.
"""

import argparse
import importlib
import multiprocessing
import sys
import time
import warnings

from bench.harness import OUTPUT, describe_machine

SECTIONS = (
    "codec",
    "others",
    "services",
    "recorded",
    "hop",
    "channels",
    "ranks",
    "counters",
    "tensors",
    "buffers",
    "images",
    "c_library",
    "routers",
    "detokenizer",
    "rows",
    "streams",
    "admission",
    "serving",
    "workloads",
)


def _run(section: str) -> None:
    importlib.import_module(f"bench.{section}").main()


def main() -> None:
    if sys.argv[1:2] == ["gpu"]:
        importlib.import_module("bench.gpu").main(sys.argv[2:])
        return

    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    sections = parser.parse_args().sections or SECTIONS
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")

    print(describe_machine(), flush=True)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    importlib.import_module("bench.messages")  # SGLang is slow to import, so the forks share it
    for section in sections:
        # A process each, so that no section inherits another's heap or transport.
        start = time.monotonic()
        process = multiprocessing.get_context("fork").Process(target=_run, args=(section,))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"the section {section} failed")
        print(f"[{section} took {time.monotonic() - start:.0f} s]", file=sys.stderr)


if __name__ == "__main__":
    main()
