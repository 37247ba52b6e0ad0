"""Servers without routers. test_routers.py has the others."""

import pytest

from .answers import ROUNDING
from .topology import METRICS, Topology


class TestPlain(Topology):
    pass


class TestTwoRanks(Topology):
    roles = ("main", "scheduler_TP0", "scheduler_TP1", "detokenizer")
    args = ("--tp-size=2",)
    tolerance = ROUNDING


@pytest.mark.slow
class TestCompat(Topology):
    args = (METRICS,)
    mode = "compat"
