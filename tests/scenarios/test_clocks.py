"""Revisits go on, and waits keep their length, when the system's clock goes back."""

import time

import numpy as np
import pytest

from scrapy_fedfresh.monitoring.history import History
from scrapy_fedfresh.storage.schema import FRONTIER, host_records
from tests.harness.shop import SHOP, offer

pytestmark = pytest.mark.crawl

YEAR_S = 365 * 86_400

# The clock is off by the number in the file "offset", which a test may change at any time.
SHIFTED = """
import pathlib, sys, time

def shifted(real=time.time):
    return real() + float(pathlib.Path("offset").read_text())

for name, module in list(sys.modules.items()):
    if name.startswith("scrapy_fedfresh") and getattr(module, "time", None) is time.time:
        module.time = shifted
time.time = shifted
"""


def set_clock(project, offset_s):
    (project.path / "draft").write_text(str(offset_s))
    (project.path / "draft").replace(project.path / "offset")


def test_one_run_with_the_clock_a_year_ahead_stops_no_revisits(state, project, site, other_site):
    project.settings |= {"FEDFRESH_BUDGET": "1000/day", "RETRY_ENABLED": False}
    site.shop({"/a": 1, "/b": 1})
    project.crawl(SHOP)
    site.links("/", ["/a", "/b", other_site.url + "/busy"])
    site.page("/b", status=500)
    other_site.page("/busy", status=429, headers={"Retry-After": "600"})
    set_clock(project, YEAR_S)
    assert project.crawl(SHIFTED + SHOP).stats["fedfresh/hosts/retry_after"] == 1
    status = project.status()
    assert status["estimated_freshness"] is None
    assert "365.0d ahead of this clock" in status["advice"][0]

    site.product("/a", 2)
    run = project.crawl(SHOP)
    assert run.items == [offer("/a", 2)]
    assert run.lines("WARNING", "The clock is 36[45] days")
    assert not run.visits("/busy")
    now = time.time()
    with state() as store:
        pages, frontier = np.concatenate([*store.pages()]), FRONTIER.read(store)
        assert max(pages["fetched_at"].max(), *frontier.run_times, frontier.bucket[1]) <= now
        assert pages["exposure_s"].max() < 3600
        assert pages["retry_at"].max() < now + YEAR_S / 2
        assert History.read(store).at <= now
        rest_until = max(host.rest_until for host in host_records(store.hosts()).values())
        assert now + 500 < rest_until < now + 605


def test_a_continuous_crawl_goes_on_when_the_clock_steps_back_an_hour(state, project, site):
    project.settings |= {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_BUDGET": "20/second",
        "FEDFRESH_MIN_INTERVAL": 0.1,
        "FEDFRESH_MAX_INTERVAL": "1d",
        "ROBOTSTXT_OBEY": True,
    }
    site.page("/robots.txt", "User-agent: *\nCrawl-delay: 0.02\n")
    site.shop({"/a": 1})
    set_clock(project, 0)
    run = project.start(SHIFTED + SHOP)
    run.wait_until(lambda: len(run.visits("/a")) >= 2)
    set_clock(project, -3600)
    run.wait_until(lambda: run.lines("WARNING", "The clock is (1:00|0:59)"))
    for price in (2, 3, 4):
        site.product("/a", price)
        run.wait_until(lambda price=price: offer("/a", price) in run.items)
    assert len(run.stop().lines("WARNING", "The clock is")) == 1
    with state() as store:
        assert History.read(store).at < time.time() - 3000
