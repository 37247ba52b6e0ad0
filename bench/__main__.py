"""Run the benchmarks: all of them, or those that are named."""

import argparse
import subprocess
import sys

SECTIONS = ("codec", "hop", "tensors", "c_library", "routers")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    sections = parser.parse_args().sections or SECTIONS
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    for section in sections:
        # A process each, so that no section inherits another's heap or transport.
        code = f"import bench.{section} as section; section.main()"
        subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


if __name__ == "__main__":
    main()
