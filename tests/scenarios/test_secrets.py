"""Credentials reach neither the state of a whole run nor what is printed or sent."""

import json

import pytest

from scrapy_fedfresh.storage.base import Table
from scrapy_fedfresh.storage.responses import zstd
from tests.harness.dataset import KEY
from tests.harness.site import Reply
from tests.harness.targets import Receiver, mirrored
from tests.harness.workers import sqlite_state

pytestmark = pytest.mark.crawl

WITH_CREDENTIALS = """
class Shop(Base):
    def parse(self, response):
        proxy = SITE.replace("//", "//me:hush-proxy@")
        for number, options in enumerate([
            {"headers": {"Authorization": "Bearer hush-header"}},
            {"cookies": {"user": "hush-cookie"}},
            {"meta": {"proxy": proxy}},
            {"meta": {"http_user": "me", "http_pass": "hush-basic"}},
            {"meta": {"browser": {"context": {"password": "hush-nested"}}}},
            {"cb_kwargs": {"via": proxy}},
        ]):
            yield response.follow(f"/p?n={number}", self.item, **options)

    def item(self, response, via=None):
        yield {"name": response.url}
"""


@pytest.mark.parametrize("unlinked", ["retire", "keep"])
def test_a_whole_run_stores_no_credentials(site, project, unlinked):
    for path in ("/", "/p", f"{site.url}/p"):
        site.page(path, "Hello", headers={"Set-Cookie": "visit=hush-set"})
    assert len(project.crawl(WITH_CREDENTIALS, {"FEDFRESH_UNLINKED": unlinked}).items) == 6
    stored = b"".join(path.read_bytes() for path in project.state_dir.iterdir())
    with sqlite_state(project) as store:
        cells = [x for cells in store.scan(Table.RESPONSES) for x in cells.values()]
    assert cells
    stored += b"".join(zstd.decompress(cell[8:]) for cell in cells)
    assert b"hush-" not in stored
    assert b"bWU6aHVzaC" not in stored  # "me:hush" in Base64


WITH_SECRET_URLS = """
from scrapy_fedfresh import signals

class Shop(Base):
    start_urls = [SITE.replace("//", "//me:hush-password@") + "/?api_key=hush-key"]

    def parse(self, response):
        self.crawler.signals.connect(self.added, signals.item_added)
        yield from [{"name": "Teapot"}, {"nameless": True}]

    def added(self, url):
        record("added", url)
"""


def test_credentials_in_a_url_are_masked(site, other_site, project):
    site.route("/", lambda hit: Reply("Hello"))
    receiver, database = Receiver(other_site), f"sqlite:///{project.path}/shop.db"
    project.settings |= KEY | receiver.settings | {"FEDFRESH_MIRROR": database}
    run = project.crawl(WITH_SECRET_URLS)
    url = site.url.replace("//", "//me:***@") + "/?api_key=***"
    assert run.events("added") == [event["url"] for event in receiver.events] == [url]
    assert url in run.lines("WARNING", "lacks its key")[0]
    page = url.replace("me:***", "me:hush-password").replace("***", "hush-key")
    commands = [
        ("changes", "shop"),
        ("explain", "shop", page),
        ("explain", "shop", page, "--json"),
        ("history", "shop", "Teapot", "--json"),
    ]
    shown = [project.command(*command).stdout for command in commands]
    assert all(url in text for text in shown)
    shown.append(project.command("report", "shop", "--json", "-o", "report.html").stdout)
    shown += [(project.path / "report.html").read_text(), json.dumps(project.status())]
    assert "hush" not in f"{shown} {run.log} {mirrored(database)}"
