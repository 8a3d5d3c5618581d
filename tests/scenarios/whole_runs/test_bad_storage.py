"""Stored responses that are damaged, too large or of no more use, and a disk that is full."""

import sqlite3
from contextlib import closing
from random import Random

import pytest

from tests.harness.daily import RESTING, due, requested
from tests.harness.dataset import table
from tests.harness.shop import SHOP, catalogue, offers, product_html
from tests.harness.workers import constants

pytestmark = pytest.mark.crawl


def query(project, statement):
    with closing(sqlite3.connect(project.state_dir / "shop.sqlite3")) as db, db:
        return db.execute(statement).fetchall()


def stored_count(project):
    """Count the responses, all of which must be of pages that the state has."""
    assert not query(project, "SELECT number FROM responses EXCEPT SELECT key FROM pages")
    return len(query(project, "SELECT number FROM responses"))


def serve_bulky(site, prices):
    """Each page packs to no less than 20 kB."""
    site.links("/", prices)
    for path, price in prices.items():
        noise = Random(f"{path} {price}").randbytes(20_000).hex()
        site.page(path, product_html(path, price, f"<!-- {noise} -->"))


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM responses",
        "UPDATE responses SET value = substr(value, 1, length(value) - 3)",
        "UPDATE responses SET value = (SELECT value FROM responses ORDER BY length(value))",
        "DELETE FROM dictionaries",
        "UPDATE dictionaries SET value = CAST(replace(value, '1', '7') AS BLOB)",
    ],
    ids=["missing", "cut", "of-another-page", "no-dictionary", "wrong-dictionary"],
)
def test_a_damaged_response_means_one_fetch_and_no_wrong_item(daily, project, site, damage):
    daily.set_rules(RESTING)
    site.shop(prices := catalogue(14))
    daily.crawl(SHOP)
    query(project, damage)
    run = daily.crawl(SHOP)
    fetched = requested(run, "/p")
    assert (run.items, daily.rows) == ([], table(prices))
    assert len(fetched) == len(prices) - run.stats.get("fedfresh/reused", 0) > 0
    run = daily.crawl(SHOP)
    assert (requested(run, "/p"), run.stats["fedfresh/reused"]) == ([], len(prices))


def test_a_response_that_is_too_large_is_not_stored_and_its_page_is_carried_over(
    daily, project, site
):
    spider = constants("crawl.responses.stored", MOST_BYTES=30_000) + SHOP
    daily.set_rules(RESTING)
    serve_bulky(site, prices := catalogue(2))
    site.product("/p001", 1)
    daily.crawl(spider)
    run = daily.crawl(spider)
    assert (run.stats["fedfresh/carried_over"], run.stats["fedfresh/reused"]) == (1, 1)
    assert (requested(run, "/p"), daily.rows, stored_count(project)) == ([], table(prices), 2)


def test_a_full_disk_stops_the_run_and_the_next_makes_up_for_it(daily, site):
    limited = f"""{SHOP}
    async def start(self):
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
        yield Request(SITE + "/")
"""
    daily.set_rules(due("/"))
    site.shop(catalogue(30))
    daily.crawl(SHOP)
    serve_bulky(site, prices := catalogue(30, price=2))
    full = daily.crawl(limited, fails=True)
    assert (full.status, full.stats["finish_reason"]) == (1, "fedfresh_error")
    assert full.lines("ERROR", "disk is not full")
    assert "Traceback" not in full.log
    emitted = full.items + daily.crawl(SHOP).items
    assert [item for item in offers(prices) if item not in emitted] == []
    assert daily.rows == table(prices)


def test_the_responses_of_forgotten_and_merged_pages_are_deleted(daily, project, site):
    site.shop({"/a": 1, "/a?from=menu": 1, "/b?from=menu": 1, "/c": 1})
    daily.crawl(SHOP)
    assert stored_count(project) == 5
    project.command("forget", "shop", site.url + "/c", "--yes")
    assert stored_count(project) == 4
    site.shop({"/a": 1, "/b": 1})
    daily.crawl(SHOP, {"FEDFRESH_IGNORE_PARAMS": ["from"]})
    assert query(project, "SELECT count(*) FROM pages") == [(3,)]
    assert stored_count(project) >= 2


def test_the_file_does_not_grow_as_pages_come_and_go(daily, project, site):
    sizes = []
    for day in range(8):
        serve_bulky(site, {f"/p{number}": 1 for number in range(4 * day, 4 * day + 12)})
        daily.crawl(SHOP)
        sizes.append((project.state_dir / "shop.sqlite3").stat().st_size)
        assert stored_count(project) == 13
    # Keeping them would have added 400 kB.
    assert sizes[-1] - sizes[2] < 100_000
