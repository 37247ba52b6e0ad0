"""Prints the tables of docs/manifest.md, from the manifest."""

from tokenwire.sglang._attach._entries import Entry, Part
from tokenwire.sglang._attach._manifest import MANIFEST, PARTS


def _checks(entry: Entry) -> str:
    checks = [check.describe() for check in entry.checks]
    checks += [f"the digest `{entry.unit.name}`"] if entry.unit else []
    return "; ".join(checks) or "it is there"


def _row(entry: Entry) -> str:
    module = entry.modules[0].removeprefix("sglang.srt.")
    since = f" (from {entry.since})" if entry.since != "0" else ""
    return f"| `{entry.name}` in `{module}`{since} | {entry.purpose} | {_checks(entry)} |"


def _section(part: Part) -> str:
    outcome = part.otherwise or "the server does not start"
    rows = (_row(entry) for entry in MANIFEST if entry.part is part)
    head = (f"### {part.name}", "", f"If a check fails, {outcome}.", "")
    columns = ("| Target | What it does now | What is checked |", "|---|---|---|")
    return "\n".join([*head, *columns, *rows])


def tables() -> str:
    return "\n\n".join(map(_section, PARTS)) + "\n"


if __name__ == "__main__":
    print(tables(), end="")
