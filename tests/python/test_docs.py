"""The Python examples in the docs run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/python.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(example):
    result = subprocess.run([sys.executable, "-c", example], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")
