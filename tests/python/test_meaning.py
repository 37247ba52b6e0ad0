"""Which edits to Python change its meaning. These need no SGLang, and run on every Python."""

import ast
import hashlib
import re

import pytest

from tokenwire.sglang._attach._meaning import meaning_of

CODE = '''
@cached
def route(self, batch: list, *, limit: int = 3) -> dict:
    """Splits the batch."""
    groups: dict = {}  # by worker
    for index, row in enumerate(batch):
        logger.debug(f"row {index} of {len(batch):>{limit}}", extra=self.context)
        try:
            groups.setdefault(row.worker, []).append(lambda late=index: late + OFFSET)
        except KeyError as error:
            logger.warning("no worker: %s " + "at all", self.drop(error))
            raise ValueError(f"row {index!r} is lost") from error
    return {key: [row for row in rows if row] for key, rows in groups.items()}, row
'''


def meaning(code, keywords=()):
    return meaning_of(ast.parse(code).body, keywords).text


def edited(old, new):
    assert old in CODE
    return CODE.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# by worker", "# for each worker"),
        ('    """Splits the batch."""\n', ""),
        ("Splits", "Cuts"),
        ("batch: list", "batch: 'Sequence[Row]'"),
        (" -> dict", ""),
        ("groups: dict = {}", "groups = {\n    }"),
        ("groups: dict = {}", "unused: int; groups = {}"),
        ("groups", "by_worker"),
        ("index", "i"),
        ("batch", "rows_in"),
        ("error", "e"),
        ("late", "bound"),
        ("[row for row in rows if row]", "[r for r in rows if r]"),
        ("row {index} of", "item {index!r}, one of"),
        ('"no worker: %s " + "at all"', '"nobody: %r"'),
    ],
)
def test_spelling_does_not_count(old, new):
    assert meaning(edited(old, new)) == meaning(CODE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("@cached\n", ""),
        ("route", "split"),
        ("= 3", "= 3.0"),
        ("limit", "most"),  # callers must name it
        ("OFFSET", "offset"),
        ("late + OFFSET", "index + OFFSET"),
        ("late=index", "late=row"),
        ("}, row\n", "}, key\n"),  # a global, since the comprehension's `key` is its own
        ("rows if row]", "rows if rows]"),
        ("row.worker", "row.owner"),
        ("is lost", "is gone"),  # the text of an error reaches a client
        ("{index!r}", "{index}"),
        ("{len(batch):", "{batch.pop():"),
        ("self.drop(error)", "self.keep(error)"),
        ("self.drop(error)", "self.drop('error')"),
        (", self.drop(error)", ""),
        ("self.context", "self.reset()"),
        ("logger.debug", "self.debug"),
        ("logger.warning", "logger.setLevel"),
    ],
)
def test_anything_else_counts(old, new):
    assert meaning(edited(old, new)) != meaning(CODE)


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n global a\n a = 1",
        "def f():\n a = 1\n return locals()",
        "def f():\n a = 1\n return eval('1')",
        "def f():\n import a\n return a",
        "def f():\n a = 1\n return f'{a=}'",
        "def f():\n class C:\n  a = 1\n return C",
        "def f(logger):\n logger.info('a')",
        "class C:\n a: int",
    ],
)
def test_a_name_that_can_be_seen_counts(code):
    renamed = "".join("b" if word == "a" else word for word in re.split(r"\b", code))
    assert meaning(renamed) != meaning(code)


def test_a_parameter_that_callers_name_keeps_its_name():
    first, swapped = "def f(a, b): return a - b", "def f(b, a): return b - a"
    assert meaning(first) == meaning(swapped)
    assert meaning(first, {"a", "b"}) != meaning(swapped, {"a", "b"})


def test_a_docstring_may_be_all_that_a_class_has():
    assert meaning("class C: 'Text.'") == meaning("class C: pass")


def test_a_nonlocal_is_the_outer_functions_variable():
    code = "def f():\n a = b = 0\n def g():\n  nonlocal a\n  a = 1\n return g, a, b"
    other = code.replace("nonlocal a\n  a", "nonlocal b\n  b")
    assert meaning(code.replace(" a", " c")) == meaning(code) != meaning(other)


def test_every_python_writes_the_same_text():
    """The digests in releases.json, and those that operators trust, depend on it."""
    assert hashlib.sha256(meaning(CODE).encode()).hexdigest()[:16] == "6cdc4a9de990f423"
