"""What earlier versions wrote still opens, and the programs in their docs still run.

The files are in tests/fixtures/VERSION, and are never written again. Version 0.1.0 is commit
2cf3ad8, and 0.2.0 is e5a9eec. tests/c/compat reads the same files in C.
"""

from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSIONS = ("0.1.0", "0.2.0")
