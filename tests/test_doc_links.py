"""Every relative link in the manual leads to a file, and every anchor to one of its headings."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them: a heading that repeats gets a number."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page):
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)", without_code):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `.frames` file?\n## Twice\n## Twice\n```sh\n# comment\n```\n"
        "[a](#the-frames-file) [b](page.md#twice-1) [c](https://example.org) `d[0](e)`\n"
        "[`f`](gone.md) [g](page.md#gone) [h](#comment)\n"
    )
    assert list(broken_links(page)) == ["gone.md", "page.md#gone", "#comment"]
