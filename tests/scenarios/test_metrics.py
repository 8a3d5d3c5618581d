"""Prometheus metrics, from ``status`` and from a running crawl."""

import re
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scrapy_fedfresh.commands.status import metrics
from scrapy_fedfresh.errors import FedfreshError
from tests.harness.dataset import KEY, LISTS, serve_list
from tests.harness.redis_server import free_port

MANUAL = Path(__file__).parents[2] / "docs/reference/running.md"


def samples(text):
    """Return each value by its name and its labels' values, less the prefix and the state."""
    found = {}
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            assert labels.pop("state") == "shop"
            assert name.endswith("_total") == (family.type == "counter")
            found[" ".join([name.removeprefix("fedfresh_"), *labels.values()])] = value
    return found


def scrape(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        return samples(connection.getresponse().read().decode())


@pytest.mark.crawl
def test_a_crawl_serves_what_status_prints_and_its_counters(site, project, make_project, state):
    port = free_port()
    project.settings |= KEY | {"FEDFRESH_METRICS_PORT": port}
    project.settings |= {"FEDFRESH_MIN_INTERVAL": "1h", "FEDFRESH_MAX_INTERVAL": "1d"}
    serve_list(site, dict.fromkeys("abcdefg", 1))
    run = project.start(LISTS, {"FEDFRESH_MODE": "continuous", "FEDFRESH_BUDGET": "3600/hour"})
    run.wait_until(lambda: run.lines("INFO", f"Serving metrics on port {port} of 127.0.0.1"))
    run.wait_until(lambda: scrape(port)["item_events_total add"] == 7)
    served = scrape(port)
    expected = {
        "running": 1,
        "state_readable": 1,
        "dataset_items": 7,
        "budget_requests_per_second": 1,
        "fetches_total new": 2,
        "fetches_total gone": 0,
        "responses_total 2xx": 2,
        "items_emitted_total": 7,
    }
    assert {name: served[name] for name in expected} == expected

    other = make_project(site)
    refused = other.crawl(LISTS, {"FEDFRESH_METRICS_PORT": port}, fails=True)
    assert refused.lines("ERROR", "own FEDFRESH_METRICS_PORT")
    assert "Traceback" not in refused.log
    assert not other.state_dir.exists()

    run.stop()
    printed = samples(project.command("status", "shop", "--prometheus").stdout)
    assert (printed["running"], printed["pages"], printed["dataset_items"]) == (0, 2, 7)
    assert 0 < printed["freshness_ratio"] <= 1
    section = MANUAL.read_text().split("## Metrics")[1].split("\n## ")[0]
    assert {name.split()[0] for name in served | printed} <= set(re.findall(r"`(\w+)`", section))


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(FedfreshError, match=re.escape("scrapy-fedfresh[metrics]")):
        metrics.print_metrics({"state": "shop"})
