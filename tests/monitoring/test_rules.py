"""The files in monitoring/ ask only for metrics that exist, and promtool accepts them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .promtool import (
    ALERTS,
    DASHBOARD,
    ROOT,
    alert_names,
    dashboard_queries,
    needs_promtool,
    promtool,
)

SCRAPE = """
from tokenwire import _stats
from tokenwire.sglang._monitoring import _metrics

_stats.report("link", None)
_stats.report("pool", "no memory")
_stats.report("ranks", _stats.NOT_NEEDED)
_stats.report("routers", "it is not yet known that there are none")
_metrics.export(_stats.own())
_stats.report("routers", _stats.NOT_NEEDED)
_stats._set("queued_bytes", 5)
_stats.count("failed_encode", 2)
_metrics.export(_stats.own())

from prometheus_client import CollectorRegistry, generate_latest, multiprocess

registry = CollectorRegistry()
multiprocess.MultiProcessCollector(registry)
print(generate_latest(registry).decode(), end="")
"""


def scrape(folder):
    env = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-c", SCRAPE], env=env, text=True)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return scrape(tmp_path_factory.mktemp("metrics"))


def metrics_in(text):
    return set(re.findall(r"\btokenwire_[a-z_]+", text))


@pytest.mark.parametrize("path", [ALERTS, DASHBOARD], ids=["alerts", "dashboard"])
def test_every_metric_that_is_asked_for_exists(page, path):
    assert set() < metrics_in(path.read_text()) <= metrics_in(page)


def test_a_process_that_has_gone_leaves_its_counts_but_not_its_levels(tmp_path):
    scrape(tmp_path)
    page = scrape(tmp_path)
    assert 'tokenwire_failed_requests_total{cause="encode",process=""} 4.0' in page
    assert 'tokenwire_queued_bytes{process=""} 5.0' in page


def test_only_a_part_that_is_needed_and_not_native_shows_as_0(page):
    shown = dict(re.findall(r'tokenwire_native{part="(\w+)"} (\d)', page))
    assert shown == {"link": "1", "pool": "0", "routers": "1"}


def test_each_alert_has_a_real_fault_among_the_tests_and_a_row_in_the_docs():
    from tests.server.test_alerts import CASES

    documented = re.findall(
        r"^\| `(Tokenwire\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M
    )
    assert alert_names() == {case[0] for case in CASES} == set(documented)


def test_the_docs_list_every_metric(page):
    assert metrics_in((ROOT / "docs/monitoring.md").read_text()) == metrics_in(page)


@pytest.mark.slow
@needs_promtool
def test_the_alerts_pass_over_a_blip_and_end_with_their_fault():
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


@pytest.mark.slow
@needs_promtool
def test_the_metrics_follow_prometheus_conventions(page):
    promtool("check", "metrics", input=page)


@pytest.mark.slow
@needs_promtool
def test_the_dashboards_queries_are_promql(tmp_path):
    rules = [{"record": "r", "expr": query} for _, query in dashboard_queries()]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")
