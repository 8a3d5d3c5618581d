"""What a process pays for loading the add-on."""

import gc
import json
import os
import subprocess
import sys
from types import ModuleType

import pytest

from scrapy_fedfresh.loading import importing

SPIN = "OPENBLAS_THREAD_TIMEOUT"
# The harness forks its crawls from a process that has imported much, so this one starts afresh.
CRAWL = """
import json, sys
from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess

class Shop(Spider):
    name = "shop"
    start_urls = [sys.argv[1]]

    def parse(self, response):
        yield {"name": "table"}

process = AsyncCrawlerProcess(json.loads(sys.argv[2]))
crawler = process.create_crawler(Shop)
process.crawl(crawler)
process.start()
print(json.dumps([crawler.stats.get_value("item_scraped_count"), list(sys.modules)]))
"""
OPTIONAL = {
    *("jinja2", "onnx", "prometheus_client", "pypdf", "redis", "rich", "sqlalchemy"),
    *("sqlalchemy.dialects.mysql", "sqlalchemy.dialects.postgresql"),
    *(f"scrapy_fedfresh.{x}" for x in ("cluster.shards", "federation", "lab", "storage.redis")),
}
MIRROR = {"FEDFRESH_ITEM_KEY": ["name"], "FEDFRESH_MIRROR": "sqlite:///shop.db"}


@pytest.mark.crawl
@pytest.mark.parametrize(("settings", "needed"), [({}, set()), (MIRROR, {"sqlalchemy"})])
def test_a_crawl_imports_only_the_heavy_modules_that_it_needs(site, tmp_path, settings, needed):
    site.shop({})
    (tmp_path / "scrapy.cfg").touch()
    common = {
        "ADDONS": {"scrapy_fedfresh.Addon": 300},
        "COOKIES_ENABLED": False,
        "HTTPPROXY_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
    }
    command = [sys.executable, "-c", CRAWL, site.url + "/", json.dumps(common | settings)]
    items, modules = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=120))
    assert items == 1
    assert OPTIONAL.intersection(modules) == needed


@pytest.mark.parametrize("spin", [None, "7"])
def test_the_environment_and_the_collector_come_back_after_an_error(monkeypatch, spin):
    monkeypatch.setenv(SPIN, spin) if spin else monkeypatch.delenv(SPIN, raising=False)
    during = []

    @importing()
    def fail():
        during.extend([os.environ[SPIN], gc.isenabled()])
        raise ImportError

    with pytest.raises(ImportError):
        fail()
    assert during == [spin or "20", False]
    assert (os.environ.get(SPIN), gc.isenabled()) == (spin, True)


def test_an_application_keeps_its_collector_off():
    gc.disable()
    try:
        with importing():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_an_application_keeps_its_heap_frozen(monkeypatch):
    gc.freeze()
    try:
        with importing():
            monkeypatch.setitem(sys.modules, "just_imported", ModuleType("just_imported"))
        assert gc.get_freeze_count() > 10_000
    finally:
        gc.unfreeze()
