"""Items that no page yields belong to the run."""

import pytest

from tests.harness.dataset import KEY, replayed, signalled, stored_events, stored_items, table
from tests.harness.shop import SHOP, offer, offers
from tests.harness.workers import crawl_together, items_of, redis_state, shared

pytestmark = pytest.mark.crawl

STARTING = f"""
import asyncio, os
from scrapy.exceptions import CloseSpider, DropItem

class Pipeline:
    def process_item(self, item):
        if item["name"] == "c" and os.path.exists("dropping"):
            raise DropItem("The back end is down")
        if item["name"] == "c" and os.path.exists("raising"):
            raise ValueError("The back end is down")
        return item
{SHOP}
    custom_settings = {{"ITEM_PIPELINES": {{Pipeline: 1}}}}

    async def start(self):
        async for request in super().start():
            yield request
        for name, price in self.settings.getdict("OWN").items():
            yield offer(name, price)
        if self.settings.getbool("STEP"):
            yield Request(SITE + "/step", meta={{"fedfresh": False}})
        if self.settings.getbool("STOP"):
            yield Request(SITE + "/", self.stop, dont_filter=True, meta={{"fedfresh": False}})
        await asyncio.sleep(self.settings.getint("SLEEP"))

    def stop(self, response):
        raise CloseSpider("enough")
"""
FIRST, NEXT = {"a": 1, "b": 1, "c": 1}, {"a": 1, "c": 2}


@pytest.fixture(autouse=True)
def _empty_shop(site):
    site.links("/", [])


def test_a_run_that_is_cut_short_removes_none_and_a_snapshot_has_them_all(daily):
    daily.crawl(STARTING, {"OWN": FIRST})
    run = daily.crawl(STARTING, {"OWN": NEXT, "STOP": True})
    assert (run.items, daily.rows) == ([offer("c", 2)], table(FIRST | NEXT))
    run = daily.crawl(STARTING, {"OWN": NEXT})
    assert (run.items, signalled(run), run.stats["fedfresh/pages"]) == ([], [("remove", "b")], 1)
    assert daily.crawl(STARTING, {"OWN": NEXT, "FEDFRESH_EMIT": "snapshot"}).items == offers(NEXT)
    daily.crawl(STARTING)
    assert daily.rows == {}


def test_a_start_request_that_is_a_step_keeps_its_items_while_it_fails(daily, site):
    site.product("/step", 1)
    daily.crawl(STARTING, {"STEP": True})
    site.page("/step", status=503)
    daily.crawl(STARTING, {"STEP": True, "RETRY_ENABLED": False}, errors=True)
    assert daily.rows == table({"/step": 1})
    site.product("/step", 1)
    assert daily.crawl(STARTING, {"STEP": True}).items == []


@pytest.mark.parametrize("fault", ["dropping", "raising"])
def test_an_item_that_a_pipeline_did_not_take_is_offered_again(daily, project, fault):
    (project.path / fault).touch()
    daily.crawl(STARTING, {"OWN": FIRST}, errors=True)
    (project.path / fault).unlink()
    assert offer("c", 1) in daily.crawl(STARTING, {"OWN": FIRST}).items
    assert (daily.crawl(STARTING, {"OWN": FIRST}).items, daily.rows) == ([], table(FIRST))


def test_a_change_that_is_undone_after_a_kill_is_emitted_without_a_key(project):
    project.crawl(STARTING, {"OWN": FIRST})
    run = project.start(STARTING, {"OWN": NEXT, "SLEEP": 100})
    run.wait_until(lambda: run.items).kill()
    assert offer("c", 1) in project.crawl(STARTING, {"OWN": FIRST}).items
    assert project.crawl(STARTING, {"OWN": FIRST}).items == []


def test_a_continuous_crawl_commits_them_when_the_start_is_over(daily):
    daily.crawl(STARTING, {"OWN": FIRST})
    run = daily.start(STARTING, {"OWN": NEXT, "FEDFRESH_MODE": "continuous"})
    run.wait_until(lambda: signalled(run) == [("change", "c"), ("remove", "b")]).stop()
    assert (run.items, daily.crawl(STARTING, {"OWN": NEXT}).items) == ([offer("c", 2)], [])


@pytest.mark.parametrize("shards", [1, 3])
def test_workers_that_yield_the_same_items_make_each_event_once(project, redis_server, shards):
    project.settings |= KEY | shared(redis_server, shards)

    def crawl(prices):
        return items_of(crawl_together(project, STARTING, {"OWN": prices}, workers=2))

    def state():
        return redis_state(redis_server)

    crawl(FIRST)
    assert crawl(NEXT) in ([offer("c", 2)], [offer("c", 2)] * 2)
    events = stored_events(state)
    assert (len(events), replayed(events), stored_items(state)) == (5, table(NEXT), table(NEXT))
    assert crawl(NEXT) == []
