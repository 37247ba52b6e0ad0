"""What version 0.1.0 (commit 2cf3ad8) wrote still opens, and the programs in its docs still run.

The files are in tests/fixtures/0.1.0, and are never written again. tests/c/compat reads them in C.
"""

from pathlib import Path

STORED = Path(__file__).parents[1] / "fixtures/0.1.0"
