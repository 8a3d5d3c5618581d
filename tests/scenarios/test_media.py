"""An item reaches the media pipelines again when one of its files has failed or expired."""

import os
import threading
import time
from io import BytesIO

import pytest
from PIL import Image

from scrapy_fedfresh.crawl.output.media import MOST_FAILURES
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

GALLERY = """
from scrapy.pipelines.images import ImagesPipeline

class Copying:
    def process_item(self, item):
        return dict(item)

class Pictures(ImagesPipeline):
    pass

class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a")
        for tag, field in (("embed", "file_urls"), ("img", "image_urls")):
            for url in response.css(f"{tag}::attr(src)").getall():
                yield {"name": url.rpartition("/")[2], field: [response.urljoin(url)]}
"""


@pytest.fixture(autouse=True)
def pipelines(project):
    project.settings |= {
        "ITEM_PIPELINES": {
            "shop_spider.Copying": 1,
            "scrapy.pipelines.files.FilesPipeline": 2,
            "shop_spider.Pictures": 3,
        },
        "FILES_STORE": "files",
        "IMAGES_STORE": "images",
        "IMAGES_MIN_WIDTH": 5,
        "RETRY_ENABLED": False,
    }


def crawl(project, settings=None):
    """Return a run, and the status of each emitted item's file, or None if it has none."""
    run = project.crawl(GALLERY, settings, errors=True)
    stored = {item["name"]: item["files"] + item["images"] for item in run.items}
    return run, {name: files[0]["status"] if files else None for name, files in stored.items()}


def picture(width):
    file = BytesIO()
    Image.new("RGB", (width, width)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.core
def test_a_failed_download_is_made_later_and_a_missing_file_repeats_nothing(site, project):
    site.links("/", ["/failing", "/missing"])
    site.page("/failing", '<embed src="/a.txt">', etag=True)
    site.page("/missing", '<embed src="/no.txt"><img src="/small.png"><img src="/bad.png">')
    site.page("/a.txt", "down", status=500)
    site.page("/small.png", picture(1))
    site.page("/bad.png", "no image")
    run, emitted = crawl(project)
    assert emitted == dict.fromkeys(["a.txt", "no.txt", "small.png", "bad.png"])
    assert run.lines("WARNING", "media download failed.*a.txt")

    site.page("/a.txt", "text")
    assert crawl(project)[1] == {"a.txt": "downloaded"}
    run, emitted = crawl(project)
    assert (emitted, run.visit("/failing").status) == ({}, 304)


def test_items_whose_files_a_resting_host_kept_back_are_not_delivered(site, other_site, project):
    names = ["a.txt", "b.txt"]
    site.links("/", ["/a"])
    site.page("/a", f'<embed src="{other_site.url}/a.txt"><a href="/b">b</a>', etag=True)
    refused = threading.Event()
    late = Reply(f'<embed src="{other_site.url}/b.txt">', etag=True, delay_s=0.3)
    site.route("/b", lambda hit: refused.wait(60) and late)
    refusal = Reply(status=429, headers={"Retry-After": "3600"})
    other_site.route("/a.txt", lambda hit: refused.set() or refusal)
    other_site.page("/b.txt", "text")
    run, emitted = crawl(project)
    assert (emitted, run.visits("/b.txt")) == (dict.fromkeys(names), [])
    assert project.status()["undelivered"] == 2


def test_a_file_that_keeps_failing_ends_up_repeating_only_its_own_item(site, project):
    site.page("/", '<embed src="/a.txt"><embed src="/b.txt">', etag=True)
    site.page("/a.txt", "down", status=500)
    site.page("/b.txt", "text")
    for _ in range(MOST_FAILURES + 1):
        assert list(crawl(project)[1]) == ["a.txt", "b.txt"]
    site.page("/a.txt", "text")
    assert crawl(project)[1] == {"a.txt": "downloaded"}


def test_only_the_item_whose_file_has_expired_is_emitted_again(site, project):
    site.page("/", '<embed src="/a.txt"><embed src="/b.txt"><img src="/c.png">', etag=True)
    site.page("/a.txt", "a")
    site.page("/b.txt", "b")
    site.page("/c.png", picture(9))
    run, _ = crawl(project)
    [path] = [item["files"][0]["path"] for item in run.items if item["name"] == "a.txt"]
    os.utime(project.path / "files" / path, (0, time.time() - 91 * 86_400))
    run, emitted = crawl(project)
    assert (emitted, run.signals("page_changed")) == ({"a.txt": "downloaded"}, [])
    assert crawl(project, {"IMAGES_EXPIRES": 0})[1] == {"c.png": "downloaded"}


def test_a_continuous_crawl_tries_a_failed_download_again(site, project):
    site.page("/", '<embed src="/a.txt">', etag=True)
    site.page("/a.txt", "down", status=500)
    run = project.start(GALLERY, {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_INTERVAL": 0.2})
    run.wait_until(lambda: run.items)
    site.page("/a.txt", "text")
    run.wait_until(lambda: any(item["files"] for item in run.items))
    run.stop(errors=True)
    assert [hit.status for hit in run.visits("/a.txt")][-1] == 200
