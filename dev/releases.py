"""Makes the installed release of SGLang a known one, by adding its digests to releases.json.

It does so only if `tokenwire doctor --verify` finds no difference. The new release gets the facts
of the newest one before it. If its routers differ, change or add a fact, and run this again.
"""

import importlib.metadata
import json
import os
import sys

from tokenwire.sglang._attach import _releases, _survey, _verify
from tokenwire.sglang._attach._manifest import PARTS


def main() -> None:
    os.environ["SGLANG_USE_PICKLE_IPC"] = "0"
    report = _verify.verify()
    print(*report.lines(), sep="\n")
    if any(part.refusal for part in report.parts):
        sys.exit("releases.json is unchanged")

    survey, releases = _survey.installed(), dict(_releases.known())
    name = importlib.metadata.version("sglang")
    earlier = [
        its for other, its in releases.items() if _releases.parse(other) <= _releases.parse(name)
    ]
    release = releases.setdefault(name, {"facts": earlier[-1]["facts"]})
    units = [entry.unit for part in PARTS for entry in survey.entries(part) if entry.unit]
    release["digests"] = {unit.name: survey.code(unit).digest for unit in units}
    ordered = {other: releases[other] for other in sorted(releases, key=_releases.parse)}
    _releases.PATH.write_text(json.dumps(ordered, indent=2) + "\n")
    print(f"{_releases.PATH} now has {name}")


if __name__ == "__main__":
    main()
