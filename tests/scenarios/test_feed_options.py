"""Feeds with filters, and feeds whose storage cannot append."""

import pytest

from tests.harness.shop import SHOP, offer

pytestmark = pytest.mark.crawl

FEEDING = (
    SHOP
    + """
from pathlib import Path
from scrapy.extensions.feedexport import BlockingFeedStorage, ItemFilter

class OnePerPrice(ItemFilter):
    def __init__(self, options):
        self.seen = set()

    def accepts(self, item):
        is_new = item["price"] not in self.seen
        self.seen.add(item["price"])
        return is_new

class Bucket(BlockingFeedStorage):
    def __init__(self, uri, *, feed_options=None):
        pass

    def _store_in_thread(self, file):
        file.seek(0)
        Path("bucket.jsonl").write_bytes(file.read())
        file.close()
"""
)


def test_a_filter_is_asked_once_for_each_item(site, project):
    site.shop({"/a": 1, "/b": 1, "/c": 2})
    options = {"format": "jsonl", "item_filter": "shop_spider.OnePerPrice"}
    project.settings["FEED_STORAGES"] = {"bucket": "shop_spider.Bucket"}
    project.settings["FEEDS"] = {"items.jsonl": options, "bucket://a/b": options}
    project.crawl(FEEDING)
    for name in ("items.jsonl", "bucket.jsonl"):
        assert sorted(item["price"] for item in project.feed(name)) == ["1", "2"]
    assert project.crawl(FEEDING).items == []


@pytest.mark.parametrize(
    "feed",
    [
        {"FEEDS": {"s3://shop/items.jsonl": {"format": "jsonl", "overwrite": False}}},
        {"FEED_URI": "gs://shop/items.jsonl", "FEED_FORMAT": "jsonl"},
    ],
)
def test_a_storage_that_cannot_append_is_not_given_a_delta(site, project, feed):
    site.shop({"/a": 1})
    project.settings |= feed | {"FEED_STORAGES": dict.fromkeys(["s3", "gs"], "shop_spider.Bucket")}
    project.crawl(FEEDING)
    refused = project.crawl(FEEDING, fails=True)
    assert (refused.paths, project.feed("bucket.jsonl")) == ([], [offer("/a", 1)])
    assert "FEDFRESH_FULL" in refused.log
