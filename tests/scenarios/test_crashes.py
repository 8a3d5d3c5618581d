"""What consumers were told ends up true, wherever a process dies or stalls."""

import threading

import pytest

from tests.harness.shop import SHOP, catalogue, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import constants, shared

pytestmark = pytest.mark.crawl

#: Dies in a handler of the signal that the setting DIE_ON names.
MORTAL = (
    SHOP
    + """
    async def start(self):
        if name := self.settings["DIE_ON"]:
            self.crawler.signals.connect(self.die, scrapy.utils.misc.load_object(name))
        async for request in super().start():
            yield request

    def die(self):
        import os, signal

        os.kill(os.getpid(), signal.SIGKILL)
"""
)


def test_a_page_that_returns_after_a_crash_in_page_gone_is_emitted_again(site, project):
    site.shop({"/a": 1, "/b": 1}, etag=True)
    project.crawl(MORTAL)
    site.page("/a", status=410)
    killed = project.crawl(MORTAL, {"DIE_ON": "scrapy_fedfresh.signals.page_gone"}, fails=True)
    assert killed.signals("page_gone") == ["/a"]

    site.product("/a", 1, etag=True)
    assert offer("/a", 1) in project.crawl(MORTAL).items


def test_a_new_page_that_goes_after_a_crash_in_its_delivery_is_reported_gone(site, project):
    site.shop({"/a": 1}, etag=True)
    project.crawl(MORTAL)
    site.shop({"/a": 1, "/b": 1}, etag=True)
    killed = project.crawl(MORTAL, {"DIE_ON": "scrapy.signals.item_scraped"}, fails=True)
    assert killed.items == [offer("/b", 1)]

    site.links("/", ["/a"])
    site.page("/b", status=410)
    assert project.crawl(MORTAL).signals("page_gone") == ["/b"]


def test_a_worker_that_was_paused_past_its_lease_emits_no_older_version(
    site, project, redis_server
):
    spider = constants("storage.redis.store", LEASE_S=2) + SHOP
    project.settings |= shared(redis_server) | {"CONCURRENT_REQUESTS_PER_DOMAIN": 16}
    site.shop(catalogue(8), etag=True)
    project.crawl(spider)

    held, released = [], threading.Event()

    def hold(hit):
        held.append(hit)
        released.wait(60)
        return Reply(product_html(hit.path, 2), etag=True)

    for path in catalogue(8):
        site.route(path, hold)
    paused = project.start(spider)
    paused.wait_until(lambda: len(held) == 8).pause()
    released.set()

    site.shop(catalogue(8, 3), etag=True)
    assert project.crawl(spider).items == offers(catalogue(8, 3))
    assert paused.resume().wait().items == []
    assert project.crawl(spider).items == []
