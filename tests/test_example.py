import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from localnews.server import Newsroom
from localshop.catalogue import NEVER, stock
from localshop.server import Shop
from tests.harness.redis_failures import wait_for

PROJECT = Path(__file__).parents[1] / "example_project"
TIMEOUT_S = 90


class Copy:
    """A copy of the example project, in which commands run as its README gives them."""

    def __init__(self, path):
        self.path = path
        self.environment = os.environ | {"no_proxy": "*", "FEDFRESH_FEDERATION_SECRET": ""}
        self.processes = []
        shutil.copy(PROJECT / "scrapy.cfg", path)
        shutil.copytree(PROJECT / "pricewatch", path / "pricewatch")

    def start(self, profile, *arguments):
        with (self.path / f"{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "scrapy", "crawl", *arguments],
                cwd=self.path,
                env=self.environment | {"SCRAPY_PROJECT": profile},
                stderr=log,
            )
        self.processes.append(process)
        return process

    def crawl(self, profile, *arguments):
        assert self.start(profile, *arguments).wait(TIMEOUT_S) == 0, self.logs()[-1]

    def wait_until(self, condition):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition():
            running = all(process.poll() is None for process in self.processes)
            assert running, self.logs()
            assert time.monotonic() < deadline_s, self.logs()
            time.sleep(0.1)

    def stop(self):
        for process in self.processes:
            process.terminate()
        assert not any(process.wait(TIMEOUT_S) for process in self.processes), self.logs()
        assert not any("] ERROR: " in log for log in self.logs()), self.logs()

    def logs(self):
        return [path.read_text() for path in sorted(self.path.glob("*.log"))]

    def feeds(self, pattern):
        """Return the items of each file, less a line that is still being written."""
        paths = sorted(self.path.glob(pattern))
        return [list(map(json.loads, path.read_text().split("\n")[:-1])) for path in paths]

    def items(self, pattern):
        return [item for feed in self.feeds(pattern) for item in feed]


@pytest.fixture
def copy(tmp_path):
    copy = Copy(tmp_path)
    yield copy
    for process in copy.processes:
        process.kill()
        process.wait()


@pytest.fixture
def shop():
    """Four products that keep changing, and four that never do."""
    with Shop(stock({0.5: 4, NEVER: 4}, seed=0)) as shop:
        yield shop


@pytest.fixture
def newsroom():
    with Newsroom(articles=6) as newsroom:
        yield newsroom


def news(newsroom):
    return "news", "-a", f"sitemap={newsroom.url}sitemap.xml"


def seed(copy, redis_server, shop):
    copy.environment["REDIS_URL"] = redis_server.url
    redis_server.client.lpush("worker:start_urls", json.dumps({"url": shop.url}))


@pytest.mark.crawl
def test_a_later_cron_run_writes_only_new_and_updated_articles_to_a_file_of_its_own(copy, newsroom):
    copy.crawl("cron", *news(newsroom))
    [feed] = copy.path.glob("output/news/*.jsonl")
    # A feed's name has the time in whole seconds.
    wait_for(lambda: int(time.time()) > feed.stat().st_mtime, "the next second")
    newsroom.update(2)
    newsroom.publish()
    copy.crawl("cron", *news(newsroom), "-s", "FEDFRESH_MIN_INTERVAL=0")

    first, second = copy.feeds("output/news/*.jsonl")
    assert len(first) == 6
    assert {item["url"]: len(item["paragraphs"]) for item in second} == {
        f"{newsroom.url}article/2": 2,
        f"{newsroom.url}article/6": 1,
    }
    assert "'fedfresh/hints/entries': 7" in copy.logs()[1]
    assert "fedfresh/hints/problems" not in copy.logs()[1]


@pytest.mark.crawl
def test_a_continuous_crawl_emits_each_product_and_then_its_changes(copy, shop):
    copy.start("continuous", "shop", "-a", f"url={shop.url}")
    copy.wait_until(lambda: len(copy.items("output/shop.jsonl")) >= 12)
    copy.wait_until(lambda: "Price drop" in copy.logs()[0])
    copy.stop()

    drops = re.findall(r"is down \d+%, from ([\d.]+) to ([\d.]+)\. ", copy.logs()[0])
    assert drops
    assert all(float(new) < 0.9001 * float(old) for old, new in drops)
    versions = [(item["url"], item["sold"]) for item in copy.items("output/shop.jsonl")]
    assert len(dict(versions)) == 8
    assert len(set(versions)) == len(versions)


@pytest.mark.crawl
def test_shared_workers_take_a_seed_and_emit_no_version_twice(copy, shop, redis_server):
    seed(copy, redis_server, shop)
    copy.start("shared", "worker")
    copy.start("shared", "worker")
    copy.wait_until(lambda: sum(map(bool, copy.feeds("output/worker/*.jsonl"))) == 2)
    copy.wait_until(lambda: redis_server.client.llen("worker:items") >= 12)
    copy.stop()

    piped = map(json.loads, redis_server.client.lrange("worker:items", 0, -1))
    versions = [(item["url"], item["sold"]) for item in piped]
    assert len(dict(versions)) == 8
    assert len(set(versions)) == len(versions) == len(copy.items("output/worker/*.jsonl"))
    assert not list(copy.path.rglob("*.sqlite3"))


@pytest.mark.crawl
def test_a_worker_with_the_default_settings_ends_by_itself(copy, shop, redis_server):
    seed(copy, redis_server, shop)
    copy.crawl("default", "worker")

    assert redis_server.client.llen("worker:items") == 8


@pytest.mark.crawl
def test_the_three_spiders_agree_on_a_model_as_a_federation(copy, shop, newsroom, redis_server):
    seed(copy, redis_server, shop)
    copy.environment["FEDFRESH_FEDERATION_SECRET"] = "correct horse battery staple"
    for spider in [("shop", "-a", f"url={shop.url}"), news(newsroom), ("worker",)]:
        copy.start("federated", *spider)

    def agreed():
        newsroom.update(0)
        pattern = r"agreed on the model of round \d+ \((\w+)\)"
        return set.intersection(*(set(re.findall(pattern, log)) for log in copy.logs()))

    copy.wait_until(agreed)
    copy.stop()
    assert len(list(copy.path.rglob("*.sqlite3"))) == 3


def test_the_federated_settings_have_no_default_secret(copy, shop, redis_server):
    copy.environment["REDIS_URL"] = redis_server.url

    assert copy.start("federated", "shop", "-a", f"url={shop.url}").wait(TIMEOUT_S) == 1
    assert "Set FEDFRESH_FEDERATION_SECRET" in copy.logs()[0]


def test_the_news_site_serves_its_sitemap_from_the_command_line():
    command = [sys.executable, "-m", "localnews", "--port", "0"]
    with subprocess.Popen(command, cwd=PROJECT, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with build_opener(ProxyHandler({})).open(url, timeout=TIMEOUT_S) as response:
                assert response.read().count(b"<lastmod>") >= 40
        finally:
            server.kill()


def demo(*arguments):
    command = [sys.executable, "-m", "localshop.demo", *arguments]
    return subprocess.run(
        command, cwd=PROJECT, capture_output=True, text=True, timeout=150, check=False
    )


def row(output, name):
    return [float(cell) for cell in re.search(rf"{name} +(\d+) +(\d+) +([\d.]+)%", output).groups()]


@pytest.mark.crawl
def test_the_demo_catches_changes_and_compares_at_the_same_number_of_fetches():
    result = demo("--seconds", "16")

    assert result.returncode == 0, result.stderr
    fetches, caught, freshness = row(result.stdout, "scrapy-fedfresh")
    assert row(result.stdout, "round robin")[0] == fetches
    assert 0 < caught < fetches
    assert 0 < freshness < 100
    in_all, items = re.search(r"made (\d+) fetches and emitted (\d+)", result.stdout).groups()
    assert 60 + caught <= int(items) < int(in_all)
    assert re.search(r"\w+ \w+ +\d+\.\d\d +\d+\.\d\d", result.stdout)
    assert re.search(r"\w+ \w+ +\d+\.\d\d +removed", result.stdout)


def test_the_demo_refuses_a_run_too_short_to_measure():
    result = demo("--seconds", "1")

    assert result.returncode == 2
    assert "--seconds must be 16 or more" in result.stderr
