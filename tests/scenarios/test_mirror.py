"""A real crawl confirms the mirror's rows, and a lost state does not cost them."""

import shutil

import pytest

from scrapy_fedfresh.storage.holds import HoldBook
from tests.harness.dataset import KEY, LISTS, serve_list, table
from tests.harness.sitemaps import BY_SITEMAP, DatedShop
from tests.harness.targets import execute, mirrored
from tests.harness.workers import sqlite_state

pytestmark = pytest.mark.crawl

PRICES = {f"e{number:02}": 1 for number in range(20)}


@pytest.fixture
def file(site, project):
    project.settings |= KEY | {"FEDFRESH_MIRROR": "sqlite:///shop.db"}
    serve_list(site, PRICES)
    project.crawl(LISTS)
    return f"sqlite:///{project.path}/shop.db"


def holds(project):
    with sqlite_state(project) as store:
        return [(x.gate, x.count, x.total) for x in HoldBook(store).in_force]


def test_a_fetch_confirms_rows_and_moves_them_to_their_pages(site, project, file):
    serve_list(site, {"new": 1} | PRICES)
    site.page("/list/3", status=503)
    project.crawl(LISTS, {"RETRY_ENABLED": False}, fails=None, errors=True)
    rows = dict(execute(file, "SELECT _key, _url FROM shop WHERE _checked_at > _changed_at"))
    assert rows == {
        name: site.url + (f"/list/{number // 5}" if number > 4 else "/")
        for number, name in enumerate(list(PRICES)[:14], 1)
    }


def test_a_trusted_sitemap_confirms_rows_without_their_fetch(site, project):
    project.settings = KEY | {"FEDFRESH_MIRROR": "sqlite:///shop.db"}
    DatedShop(site, 20)
    project.crawl(BY_SITEMAP)
    project.days_ahead = 1
    assert len(project.crawl(BY_SITEMAP).paths) < 20
    query = "SELECT count(*) FROM shop WHERE julianday(_checked_at) > julianday(_changed_at) + 0.9"
    assert execute(f"sqlite:///{project.path}/shop.db", query) == [(20,)]


def test_the_rows_of_a_lost_state_are_held(site, project, file):
    shutil.rmtree(project.state_dir)
    site.page("/", status=503)
    project.crawl(LISTS, {"RETRY_ENABLED": False}, fails=None, errors=True)
    assert (mirrored(file), holds(project)) == (table(PRICES), [("mirror", 20, 20)])

    few = dict(list(PRICES.items())[:3])
    serve_list(site, few)
    project.days_ahead = 1
    assert project.crawl(LISTS, fails=None).lines("WARNING", "keeps 17 of the 20 rows.*approve")
    assert (mirrored(file), holds(project)) == (table(PRICES), [("mirror", 17, 20)])

    project.days_ahead = 3
    project.crawl(LISTS, {"FEDFRESH_HOLD_FOR": "2d"})
    assert (mirrored(file), holds(project)) == (table(few), [])
    assert execute(file, "SELECT count(*) FROM shop_history WHERE _op = 'remove'") == [(17,)]
