"""Odd requests, bodies and items cost a line in the log, and never a page."""

import pytest

from tests.harness.shop import SHOP, offer, product_html

pytestmark = pytest.mark.crawl

DETAILED = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.old_name)

    def old_name(self, response):
        yield product(response)
"""


def test_pages_outlive_the_renaming_of_their_callback(site, project):
    project.settings["FEDFRESH_UNLINKED"] = "keep"
    site.shop({"/a": 1, "/b": 1})
    project.crawl(DETAILED)
    renamed = DETAILED.replace("old_name", "new_name")

    site.shop({"/a": 2, "/b": 2})
    site.links("/", [])
    unlinked = project.crawl(renamed)
    assert len(unlinked.lines("WARNING", "old_name")) == 1
    assert unlinked.stats["fedfresh/pages"] == 3

    site.links("/", ["/a", "/b"])
    relinked = project.crawl(renamed)
    assert unlinked.items + relinked.items == [offer("/a", 2), offer("/b", 2)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("callback=lambda response: self.old_name(response)", "lambda"),
        ('callback=self.old_name, meta={"selector": response.selector}', "Selector"),
    ],
)
def test_unserialisable_requests_run_from_memory_with_one_warning(site, project, arguments, cause):
    project.settings["FEDFRESH_WHOLE_RUN"] = False  # a whole run need not store them
    spider = DETAILED.replace("callback=self.old_name", arguments)
    site.shop({"/a": 1, "/b": 1})
    run = project.crawl(spider)
    assert run.items == [offer("/a", 1), offer("/b", 1)]
    assert len(run.lines("WARNING", cause)) == 1

    site.product("/a", 2)
    assert project.crawl(spider).items == [offer("/a", 2)]


def test_binary_huge_and_wrongly_encoded_bodies_are_still_compared(site, project):
    spider = """
    import zlib

    class Shop(Base):
        def parse(self, response):
            yield from response.follow_all(css="a", callback=self.measure)

        def measure(self, response):
            yield offer(response.url.removeprefix(SITE), zlib.crc32(response.body))
    """
    paths = ["/binary", "/broken-json", "/huge", "/latin", "/mislabelled"]

    def publish(digit):
        site.page("/binary", bytes(range(256)) + digit, content_type="image/png")
        site.page("/broken-json", b'{"price": ' + digit, content_type="application/json")
        site.page("/huge", b"<p>" + b"word " * 4_000_000 + digit + b"</p>")
        site.page("/latin", b"<p>caf\xe9 \xff " + digit + b"</p>")
        site.page("/mislabelled", b"\x00\x01\x02" * 50 + digit)

    project.settings["FEDFRESH_DETECT"] = "text"
    site.links("/", paths)
    publish(b"1")
    assert len(project.crawl(spider).items) == len(paths)
    assert project.crawl(spider).fetches == {"unchanged": len(paths) + 1}
    publish(b"2")
    run = project.crawl(spider)
    assert run.signals("page_changed") == [item["name"] for item in run.items] == paths


def test_a_body_that_cannot_be_downloaded_fails_alone_and_is_tried_again(site, project):
    project.settings["DOWNLOAD_MAXSIZE"] = 10_000
    site.shop({"/a": 1, "/corrupt": 1, "/oversized": 1})
    site.page("/corrupt", b"not gzip", headers={"Content-Encoding": "gzip"})
    site.page("/oversized", product_html("/oversized", 1, "word " * 10_000))
    run = project.crawl(SHOP, errors=True)
    assert (run.items, run.fetches) == ([offer("/a", 1)], {"new": 2, "failed": 2})

    site.shop({"/a": 1, "/corrupt": 1, "/oversized": 1})
    assert project.crawl(SHOP).items == [offer("/corrupt", 1), offer("/oversized", 1)]


def test_an_item_that_cannot_be_compared_is_always_emitted(site, project):
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield from response.follow_all(css="a", callback=self.detail)

        def detail(self, response):
            yield product(response) | {"handle": object()}
    """
    site.shop({"/a": 1, "/b": 1})
    for _ in range(2):
        run = project.crawl(spider)
        assert sorted(item["name"] for item in run.items) == ["/a", "/b"]
        assert len(run.lines("WARNING", "object|handle")) == 1


def test_a_dupefilter_that_is_slow_to_open_is_waited_for(site, project):
    slow = """
import asyncio
from scrapy.dupefilters import RFPDupeFilter

class Slow(RFPDupeFilter):
    async def open(self):
        await asyncio.sleep(0.5)
"""
    site.shop({"/a": 1})
    spider = slow + SHOP + '\n    custom_settings = {"DUPEFILTER_CLASS": Slow}\n'
    assert project.crawl(spider).items == [offer("/a", 1)]
