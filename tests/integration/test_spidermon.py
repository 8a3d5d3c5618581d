"""The real Spidermon."""

import pytest

from tests.harness.project import only_due
from tests.harness.shop import SHOP, catalogue

pytestmark = pytest.mark.crawl

MONITORED = f"""
from spidermon import MonitorSuite
from spidermon.contrib.scrapy.monitors import (
    FieldCoverageMonitor, FinishReasonMonitor, ItemCountMonitor, UnwantedHTTPCodesMonitor
)

class Suite(MonitorSuite):
    monitors = [
        ItemCountMonitor, FieldCoverageMonitor, FinishReasonMonitor, UnwantedHTTPCodesMonitor
    ]

    def on_monitors_finished(self, result):
        record("passed", len(result.monitors_passed_results))
        for each in result.monitors_failed_results:
            record("failed", type(each.monitor).__name__)
{SHOP}
"""


def test_item_counts_pass_on_a_snapshot_that_fetches_little(site, project):
    project.settings = only_due("/p000") | {
        "FEDFRESH_EMIT": "snapshot",
        "EXTENSIONS_BASE": {
            "scrapy.extensions.corestats.CoreStats": 0,
            "spidermon.contrib.scrapy.extensions.Spidermon": 500,
        },
        "SPIDERMON_ENABLED": True,
        "SPIDERMON_SPIDER_CLOSE_MONITORS": ["shop_spider.Suite"],
        "SPIDERMON_MIN_ITEMS": 12,
        "SPIDERMON_ADD_FIELD_COVERAGE": True,
        "SPIDERMON_FIELD_COVERAGE_RULES": {"dict/price": 1.0},
    }
    site.shop(catalogue(12), etag=True)
    stock = project.stock(MONITORED)
    project.crawl(MONITORED)
    run = project.crawl(MONITORED)
    assert run.paths == ["/", "/p000"]
    assert (run.events("passed"), run.events("failed")) == (stock.events("passed"), []) == ([4], [])
    count = "spidermon_item_scraped_count/dict/price"
    assert run.stats[count] == stock.stats[count] == 12

    changed_only = project.crawl(MONITORED, {"FEDFRESH_EMIT": "changed"}, errors=True)
    assert "ItemCountMonitor" in changed_only.events("failed")
    site.page("/p000", status=410)
    assert project.crawl(MONITORED, errors=True).events("failed") == ["ItemCountMonitor"]
