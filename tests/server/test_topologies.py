"""Servers without routers. test_routers.py has the others."""

import pytest

from . import images
from .answers import ROUNDING
from .topology import METRICS, Topology


class TestPlain(Topology):
    pass


class TestTwoRanks(Topology):
    roles = ("main", "scheduler_TP0", "scheduler_TP1", "detokenizer")
    args = ("--tp-size=2",)
    tolerance = ROUNDING

    def test_an_image_reaches_the_second_rank_by_the_link_and_the_pool(self, server, audit):
        def leader():
            return next(process for process in audit.stats() if process.name == "scheduler_TP0")

        before = leader()
        images.ask(server, "large_image")
        assert leader().pooled_bytes > before.pooled_bytes


@pytest.mark.slow
class TestCompat(Topology):
    args = (METRICS,)
    mode = "compat"
