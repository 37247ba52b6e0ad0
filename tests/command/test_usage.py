import re

import pytest

from .support import ROOT, STOCK, alone, run

COMMANDS = ["decode", "encode", "audit", "stats", "tap", "replay", "schema", "keygen", "top"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_the_manuals_have_every_option(command):
    text = run(command, "--help").stdout.decode()
    assert f"  {command} " in run("--help").stdout.decode()
    assert f"tokenwire {command}" in text.partition("Examples:")[2]
    for manual in ("command.md", "tokenwire.1"):
        page = (ROOT / "docs" / manual).read_text().replace("\\-", "-")
        assert [option for option in re.findall(r"--\w+", text) if option not in page] == []


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["dance"], 'no command "dance"'),
        (["decode", "--loud"], "no option --loud"),
        (["decode", "--schema"], "--schema needs a value"),
        (["decode", "--schema=9.9"], "neither a built-in schema"),
        (["decode", "--direction=up"], "sent or received"),
        (["decode", "--schema=0.5.18", "--process=scheduler", STOCK], "is no recording"),
        pytest.param(["encode"], "--schema is needed", marks=alone),
        (["top", "--interval=0"], "--interval must be"),
        (["top", "scheduler"], "a PID must be"),
        (["encode", "--transport=json"], "pickle, msgpack or native"),
        (["stats", "--requests=-1"], "whole number"),
        (["tap", "--schema=1.0.1"], "two endpoints"),
        (["replay"], "needs an endpoint"),
        (["schema"], "needs list, show"),
        (["schema", "diff", "1.0.1"], "too few"),
        (["schema", "show", "1.0.1", "Nothing"], 'no type "Nothing"'),
        (["schema", "c", "--prefix=a-b", "1.0.1"], "C identifier"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(args, cause):
    done = run(*args, status=2)
    assert cause in done.stderr
    assert not done.stdout
