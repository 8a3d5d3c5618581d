"""Each item reaches the pipelines and feeds, whatever they drop, buffer or stop."""

import threading

import pytest

from tests.harness.daily import RESTING, due, requested
from tests.harness.dataset import serve_rows, signalled, table
from tests.harness.shop import SHOP, catalogue, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.web import ONE_AT_A_TIME

pytestmark = pytest.mark.crawl


def with_pipeline(body):
    return f"""
from pathlib import Path
from scrapy.exceptions import DropItem

class Warehouse:
{body}
{SHOP}
    custom_settings = {{"ITEM_PIPELINES": {{Warehouse: 1}}}}
"""


UNTIL_OLD = """
from scrapy.exceptions import CloseSpider

class Shop(Base):
    def parse(self, response):
        for row in response.css("tr"):
            name, price = row.css("td::text").getall()
            if name == "old":
                raise CloseSpider("reached old posts")
            yield offer(name, price)
"""


def test_close_spider_at_the_first_old_post_is_no_failure(daily, site):
    names = [f"e{number}" for number in range(9)]
    serve_rows(site, "/", [(name, 1) for name in [*names, "old"]])
    assert len(daily.crawl(UNTIL_OLD).items) == 9
    serve_rows(site, "/", [(name, 1) for name in ["a", "b", *names, "old"]])
    run = daily.crawl(UNTIL_OLD)
    assert run.items == offers({"a": 1, "b": 1})
    assert "failed" not in run.fetches
    assert sorted(daily.rows) == ["a", "b", *names]


def test_items_of_spider_start_are_compared_and_keyed(daily, site):
    def crawl(prices):
        return daily.crawl(f"""{SHOP}
    async def start(self):
        for name, price in {prices}.items():
            yield offer(name, price)
        yield Request(SITE + "/")
""")

    site.shop({"/a": 1})
    crawl({"same": 1, "changed": 1, "removed": 1})
    run = crawl({"same": 1, "changed": 2})
    assert run.items == [offer("changed", 2)]
    assert signalled(run) == [("change", "changed"), ("remove", "removed")]
    assert daily.rows == table({"/a": 1, "same": 1, "changed": 2})


SOMETIMES_DOWN = with_pipeline("""
    def process_item(self, item):
        if Path("down").exists():
            raise DropItem("The back end is down")
        return item
""")


def test_items_that_a_pipeline_dropped_for_one_run_arrive_in_the_next(daily, project, site):
    site.shop(catalogue(3))
    daily.crawl(SOMETIMES_DOWN)
    site.shop(catalogue(6))
    (project.path / "down").touch()
    assert daily.crawl(SOMETIMES_DOWN).items == []
    (project.path / "down").unlink()
    assert daily.crawl(SOMETIMES_DOWN).items == offers(catalogue(6))[3:]
    assert daily.rows == table(catalogue(6))


ONCE_EACH = with_pipeline("""
    seen = set()

    def process_item(self, item):
        if item["name"] in self.seen:
            record("dropped", item["name"])
            raise DropItem("A duplicate")
        self.seen.add(item["name"])
        return item
""")


def test_changes_that_a_continuous_crawl_drops_as_duplicates_arrive_in_the_next_run(daily, site):
    prices, repriced = catalogue(12), catalogue(5, price=2)
    site.shop(prices)
    run = daily.start(ONCE_EACH, {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_INTERVAL": 0.5})
    run.wait_until(lambda: len(run.items) == len(prices))
    site.shop(prices | repriced)
    run.wait_until(lambda: set(run.events("dropped")) >= repriced.keys()).stop()
    daily.crawl(ONCE_EACH)
    assert daily.rows == table(prices | repriced)
    assert run.lines("WARNING", "Warehouse")


def test_a_change_to_a_pipelines_code_passes_every_item_through_once_more(daily, site):
    def crawl(unit):
        body = f"    def process_item(self, item):\n        return item | {{'unit': '{unit}'}}"
        return daily.crawl(with_pipeline(body))

    daily.set_rules(RESTING)
    site.shop(catalogue(3))
    crawl("lb")
    run = crawl("kg")
    assert run.items == [item | {"unit": "kg"} for item in offers(catalogue(3))]
    assert (sorted(daily.rows.values(), key=str), requested(run, "/p")) == (run.items, [])
    assert crawl("kg").items == []


BUFFERING = with_pipeline("""
    def open_spider(self):
        self.file = open("names", "a", buffering=1_000_000)

    def process_item(self, item):
        print(item["name"], file=self.file)
        return item

    def close_spider(self):
        self.file.close()
""")


def test_what_a_pipeline_had_buffered_at_a_kill_is_emitted_again(daily, project, site):
    prices, killed = catalogue(200), threading.Event()
    site.shop(prices)
    site.route("/p100", lambda hit: killed.wait(60) and Reply(product_html("/p100", 1)))
    run = daily.start(BUFFERING)
    run.wait_until(lambda: len(run.events("item_signal")) >= 100).kill()
    killed.set()
    committed = {key for _, key in signalled(run)}
    daily.set_rules(RESTING)
    run = daily.crawl(BUFFERING)
    assert set((project.path / "names").read_text().split()) == prices.keys()
    assert committed.isdisjoint(run.paths)
    assert daily.crawl(BUFFERING).items == []


@pytest.mark.parametrize("stop", ["page count", "Ctrl-C"])
def test_a_stopped_snapshot_leaves_a_whole_file(daily, project, site, stop):
    project.settings["FEDFRESH_EMIT"] = "snapshot"
    daily.set_rules(due("/p"))
    prices, overwrite = catalogue(60), ["-O", "all.jl"]
    site.shop(prices)
    daily.crawl(SHOP, args=overwrite)
    site.shop(prices, delay_s=0.05)
    if stop == "Ctrl-C":
        run = daily.start(SHOP, ONE_AT_A_TIME, overwrite)
        run.wait_until(lambda: len(run.hits) >= 8).interrupt()
    else:
        run = daily.crawl(SHOP, ONE_AT_A_TIME | {"CLOSESPIDER_PAGECOUNT": 8}, overwrite)
    assert len(run.hits) < 60
    assert project.feed("all.jl") == offers(prices)
