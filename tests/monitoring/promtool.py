"""Prometheus's own engine, run on the files in monitoring/ and on scraped samples."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ALERTS, DASHBOARD = ROOT / "monitoring/alerts.yml", ROOT / "monitoring/grafana-dashboard.json"
PROMTOOL = ROOT / "build/promtool"

needs_promtool = pytest.mark.skipif(not PROMTOOL.exists(), reason="needs `make build/promtool`")


def promtool(*args, **options):
    done = subprocess.run([PROMTOOL, *args], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def alert_names():
    return set(re.findall(r"^ *- alert: (\w+)", ALERTS.read_text(), re.M))


def dashboard_queries():
    """By the title of their panel, with Grafana's variables filled in."""
    return [
        (
            panel["title"],
            target["expr"].replace("$__rate_interval", "4m").replace("$instance", ".*"),
        )
        for panel in json.loads(DASHBOARD.read_text())["panels"]
        for target in panel["targets"]
    ]


def samples_in(page):
    """The value of each of our series on a /metrics page."""
    return {series: float(n) for series, n in re.findall(r"^(tokenwire_\S+) (\S+)$", page, re.M)}


def assert_query(scrapes, query, *expected):
    """Replay the scrapes, one a minute, through the alert rules, and then make the query.

    Its result must be the series with the `expected` labels, each with the value 1.
    """
    inputs = [
        {
            "series": series.replace("{", '{job="sglang",instance="server",', 1),
            "values": " ".join(str(scrape.get(series, "_")) for scrape in scrapes),
        }
        for series in set().union(*scrapes)
    ]
    check = {
        "expr": query,
        "eval_time": f"{len(scrapes) - 1}m",
        "exp_samples": [{"labels": labels, "value": 1} for labels in expected],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
        json.dump({"rule_files": [str(ALERTS)], "evaluation_interval": "1m", "tests": [test]}, file)
        file.flush()
        promtool("test", "rules", file.name)
