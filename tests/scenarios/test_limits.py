"""A run that is cut short, or that cannot deliver or store something, says so."""

import re
import shutil
import sqlite3
import threading

import pytest

from tests.harness.shop import SHOP, catalogue, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import constants
from tests.scenarios.test_clocks import SHIFTED, set_clock

pytestmark = pytest.mark.crawl

DAY_S = 86_400
CHAIN = """
class Shop(Base):
    start_urls = [SITE + "/", SITE + "/a"]

    def parse(self, response, number=0):
        if response.css(".price"):
            yield product(response)
        elif number == self.settings.getint("LENGTH"):
            yield offer("end", number)
        else:
            kwargs = {"number": number + 1}
            yield Request(f"{SITE}/step?{number}", dont_filter=True, cb_kwargs=kwargs)
"""


def advice_of(status):
    return " ".join(status["advice"])


@pytest.fixture
def chain(project, site):
    site.page("/", "first")
    site.page("/step", "next")
    site.product("/a", 1)
    project.settings["FEDFRESH_BUDGET"] = "20/day"


def test_an_endless_chain_of_steps_is_cut_at_the_limit_of_the_overdraft(chain, state, project):
    run = project.crawl(CHAIN, {"LENGTH": -1})
    assert 115 <= len(run.hits) <= 125
    assert run.lines("WARNING", "may overdraw FEDFRESH_BUDGET by at most 100 requests")
    assert "1 page had steps cut" in run.summary
    status = project.status()
    assert status["not_delivered"]["overdraft"] == {"pages": 1, "urls": [project.site.url + "/"]}
    assert "has no end, give it one" in advice_of(status)


def test_a_long_chain_leaves_room_for_other_pages_and_gets_to_its_end(chain, project, site):
    spider = SHIFTED + constants("crawl.requests.overdraft", LEAST_LIMIT=0) + CHAIN
    project.settings["LENGTH"] = 60

    def on_day(day):
        set_clock(project, day * DAY_S)
        return project.crawl(spider)

    assert on_day(0).items == [offer("/a", 1)]
    site.product("/a", 2)
    waiting = on_day(2)
    assert (waiting.items, len(waiting.hits)) == ([offer("/a", 2)], 12)
    last = on_day(4)
    assert last.items == [offer("end", 60)]
    assert "Not delivered" not in last.summary
    assert project.status()["not_delivered"]["overdraft"]["pages"] == 0


def test_a_continuous_crawl_cuts_the_steps_of_a_start_request_that_is_no_page(chain, project):
    spider = """
    class Shop(Base):
        async def start(self):
            yield Request(SITE + "/", meta={"fedfresh": False})

        def parse(self, response):
            if response.url == SITE + "/":
                yield from (FormRequest(SITE + "/step", formdata={"n": str(n)}) for n in range(300))
    """
    run = project.start(spider, {"FEDFRESH_MODE": "continuous"})
    run.wait_until(lambda: run.lines("WARNING", "Steps are being cut")).stop()
    assert 115 <= len(run.hits) <= 125
    assert "1 page had steps cut" in run.summary
    [url] = project.status()["not_delivered"]["overdraft"]["urls"]
    assert url == project.site.url + "/step"


def test_steps_that_a_resting_host_cuts_are_counted(chain, project, site):
    site.page("/step", status=429, headers={"Retry-After": "600"})
    summary = project.crawl(CHAIN + "    start_urls = [SITE + '/']\n", {"LENGTH": 3}).summary
    assert "1 page had steps cut while a host was resting" in summary


def assert_failed(run, cause):
    assert (run.status, run.stats["finish_reason"]) == (1, "fedfresh_error")
    assert run.lines("ERROR", cause)
    assert not re.search(r"\bfinished\b|Traceback", run.log)
    assert run.lines("INFO", r"Spider closed \(fedfresh_error\)")
    assert "ended with an error" in run.summary


def test_a_state_that_is_deleted_in_mid_run_is_an_error(project, site):
    deleted = threading.Event()
    site.shop({"/a": 1})
    site.route("/a", lambda hit: deleted.wait(60) and Reply(product_html("/a", 1)))
    run = project.start(SHOP)
    run.wait_until(lambda: run.visits("/a"))
    shutil.rmtree(project.state_dir)
    deleted.set()
    assert_failed(run.wait(fails=True), "shop.sqlite3 was deleted")
    run = project.crawl(SHOP)
    assert run.items == [offer("/a", 1)]
    assert run.lines("INFO", r"\(finished\)") == [
        "Closing spider (finished)",
        "Spider closed (finished)",
    ]


def test_a_run_whose_last_commit_fails_has_not_finished(project, site):
    spider = """
    import pathlib, resource

    class Shop(Base):
        def parse(self, response):
            yield product(response)

        def closed(self, reason):
            size = max(path.stat().st_size for path in pathlib.Path(".scrapy").rglob("*-wal"))
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    """
    site.product("/", 1)
    assert_failed(project.crawl(spider, fails=True), "Cannot use the state")


FAULTY = """
class Pipeline:
    def process_item(self, item):
        if item == offer("/p001", 1):
            raise ValueError("The database is away")
        return item

class Shop(Base):
    custom_settings = {"ITEM_PIPELINES": {Pipeline: 1}}

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.detail)

    def detail(self, response):
        if product(response) == offer("/p000", 1):
            raise ValueError("The layout is new")
        yield product(response)
"""


def test_pages_whose_items_were_lost_are_named_until_they_are_delivered(state, project, site):
    site.shop(catalogue(3))
    assert "Not delivered: 2 pages lost items" in project.crawl(FAULTY, errors=True).summary
    status = project.status()
    assert status["undelivered"] == 2
    assert status["not_delivered"]["undelivered"]["urls"] == [
        site.url + "/p000",
        site.url + "/p001",
    ]
    assert "2 pages may not have been delivered" in advice_of(status)

    site.shop(catalogue(3, price=2))
    run = project.crawl(FAULTY)
    assert run.items == offers(catalogue(3, price=2))
    assert "Not delivered" not in run.summary
    status = project.status()
    assert (status["undelivered"], status["not_delivered"]["undelivered"]["pages"]) == (0, 0)


def test_pages_whose_feed_could_not_be_stored_are_counted(project, site):
    spider = """
from scrapy.extensions.feedexport import BlockingFeedStorage

class Away(BlockingFeedStorage):
    def __init__(self, uri, *, feed_options=None):
        pass

    def _store_in_thread(self, file):
        raise OSError("The bucket is away")
"""
    site.shop(catalogue(2))
    feeds = {"FEED_STORAGES": {"away": "shop_spider.Away"}}
    run = project.crawl(spider + SHOP, feeds, args=["-o", "away://bucket/a.jsonl"], fails=True)
    assert "Not delivered: 2 pages lost items" in run.summary
    assert project.status()["undelivered"] == 2


def test_a_page_whose_file_could_not_be_downloaded_is_counted(project, site):
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield {"file_urls": [SITE + "/manual.pdf"]}
    """
    site.page("/", "A manual")
    site.page("/manual.pdf", status=500)
    pipelines = {"scrapy.pipelines.files.FilesPipeline": 1}
    run = project.crawl(spider, {"ITEM_PIPELINES": pipelines, "FILES_STORE": "files"}, errors=True)
    assert "Not delivered: 1 page lost items" in run.summary
    assert project.status()["undelivered"] == 1


def test_a_request_that_is_set_aside_is_named(project, site):
    project.settings["FEDFRESH_UNLINKED"] = "keep"
    site.shop({"/a": 1})
    project.crawl(SHOP)
    site.links("/", [])
    with sqlite3.connect(project.state_dir / "shop.sqlite3") as database:
        database.execute("UPDATE details SET request = x'c1' WHERE url LIKE '%/a'")
    database.close()
    assert "1 page had a stored request that cannot be made" in project.crawl(SHOP).summary
    shown = project.command("status", "shop", "--detail").stdout
    assert f"cannot be made\n    {site.url}/a\n" in shown
    assert "scrapy fedfresh forget" in shown


def test_two_runs_close_together_give_no_advice(project, site):
    project.settings = {}
    site.shop(catalogue(10))
    for offset_s in (-1220, -1200):
        set_clock(project, offset_s)
        project.crawl(SHIFTED + SHOP, {"FEDFRESH_MIN_INTERVAL": 0})
    assert project.status()["observations"] > 11
    shown = project.command("status", "shop", "--detail").stdout
    assert "Advice" not in shown
    assert "out of reach" not in shown


def test_a_killed_dump_leaves_no_file(project, site, tmp_path):
    # A command imports the spiders, so this holds up the dump once it has begun to write.
    stalling = """
import time
from scrapy_fedfresh.storage.sqlite import SqliteStore

SqliteStore.details = lambda self: record("writing", 1) or time.sleep(60)
"""
    site.shop({"/a": 1})
    project.crawl(SHOP)
    project.write_spider(stalling + SHOP)
    (backups := tmp_path / "backups").mkdir()
    run = project.scrapy("fedfresh", "dump", "shop", "-o", str(backups / "shop.dump"))
    run.wait_until(lambda: run.events("writing")).kill()
    assert list(backups.iterdir()) == []
