"""Links whose parameters change while their pages do not."""

import json
from itertools import count
from urllib.parse import urlsplit

import pytest

from tests.harness.shop import SHOP, links_html, offer, product_html
from tests.harness.site import Reply
from tests.harness.web import rows_of

pytestmark = pytest.mark.crawl

IGNORE = {"FEDFRESH_IGNORE_PARAMS": ["qid"]}
WITH_URL = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css(".price"):
            yield product(response) | {"url": response.url}
"""


def serve(site, prices, query):
    """Serve a list whose links end in ``query()``, and products whose prices may change."""

    def product(hit):
        path = urlsplit(hit.path).path
        return Reply(product_html(path, prices[path]), etag=True)

    site.route("/", lambda hit: Reply(links_html([f"{path}?{query()}" for path in prices])))
    for path in prices:
        site.route(path, product)


def counter():
    numbers = count()
    return lambda: f"qid={next(numbers)}&lang=en"


def names(run):
    return [item["name"] for item in run.items]


def test_an_ignored_parameter_causes_no_repeat_and_no_second_fetch(site, project):
    prices = {"/a": 1, "/b": 1, "/c": 1}
    serve(site, prices, counter())
    project.settings |= IGNORE
    assert names(project.crawl(WITH_URL)) == ["/a", "/b", "/c"]
    prices["/b"] = 2
    run = project.crawl(WITH_URL)
    assert (names(run), run.fetches) == (["/b"], {"changed": 1, "unchanged": 3})
    refreshed = project.command("refresh", "shop", f"{site.url}/a?lang=en&qid=77", "--json")
    assert json.loads(refreshed.stdout)["urls"] == [f"{site.url}/a?qid=3&lang=en"]
    assert "known already" in project.command("add", "shop", f"{site.url}/a?lang=en").stdout


def test_a_later_setting_merges_the_stored_pages_and_can_be_undone(site, project, state):
    prices = {"/a": 1, "/b": 1, "/c": 1}
    serve(site, prices, counter())
    project.crawl(WITH_URL)
    project.crawl(WITH_URL)
    assert len(rows_of(state, site)) == 7
    assert any('FEDFRESH_IGNORE_PARAMS = ["qid"]' in line for line in project.status()["advice"])

    prices["/b"] = 2
    run = project.crawl(WITH_URL, IGNORE | {"FEDFRESH_UNLINKED": "retire"})
    assert (names(run), len(run.hits), run.signals("page_gone")) == (["/b"], 4, [])
    rows = rows_of(state, site)
    home = rows.pop("/")["key"]
    assert [row["parent"] for row in rows.values()] == [home] * 3

    site.links("/", rows)
    run = project.crawl(WITH_URL)
    assert (len(run.hits), len(rows_of(state, site))) == (4, 4)
    assert "new" not in run.fetches


def test_a_signature_that_expires_is_learned_and_its_copies_are_dropped(site, project):
    prices = {"/a": 1, "/b": 1, "/c": 1}
    for day in range(4):
        signed = {f"{path}?sig=signed-on-day-{day}": path for path in prices}
        prices["/b"] += day >= 2

        def product(hit, signed=signed):
            path = signed.get(hit.path)
            return Reply(product_html(path, prices[path])) if path else Reply(status=403)

        site.links("/", signed)
        for path in prices:
            site.route(path, product)
        run = project.crawl(SHOP)
        assert day < 2 or names(run) == ["/b"]
        assert not run.signals("page_gone")
    assert (run.stats["fedfresh/pages"], set(run.fetches)) == (4, {"changed", "unchanged"})


@pytest.mark.parametrize("expired", [Reply(status=404), Reply("Expired")], ids=["404", "200"])
def test_a_page_whose_url_is_known_to_rotate_is_fetched_at_the_latest(site, project, expired):
    project.settings |= IGNORE
    for day in range(4):

        def product(hit, day=day):
            return Reply(product_html("/a", day)) if hit.path == f"/a?qid={day}" else expired

        site.links("/", [f"/a?qid={day}"])
        site.route("/a", product)
        run = project.crawl(SHOP)
        assert not run.signals("page_gone")
        assert day < 2 or (run.paths, run.items) == (["/", f"/a?qid={day}"], [offer("/a", day)])
