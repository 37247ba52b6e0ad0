"""The releases of SGLang that tokenwire knows, from releases.json.

For each release that file has the digest of each unit of code, and the facts in which releases
differ. The build gives the facts to C. `python -m dev.releases` adds the installed release.
"""

import functools
import importlib.metadata
import json
import re
from pathlib import Path
from typing import Any

PATH = Path(__file__).with_name("releases.json")

Version = tuple[int, ...]


@functools.cache
def known() -> dict[str, Any]:
    """By the release's number, with the oldest first."""
    releases: dict[str, Any] = json.loads(PATH.read_bytes())
    return releases


def with_digest(unit: str, digest: str) -> str | None:
    """The newest release in which the unit has this digest."""
    matches = (
        name for name, its in reversed(known().items()) if its["digests"].get(unit) == digest
    )
    return next(matches, None)


def parse(release: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", release)[:3]))


def installed() -> Version:
    """A checkout that was built without its tags is 0.0.0, and counts as the newest release."""
    try:
        version = parse(importlib.metadata.version("sglang"))
    except importlib.metadata.PackageNotFoundError:
        version = ()
    return version if any(version) else parse(next(reversed(known())))
