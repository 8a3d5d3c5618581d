"""Lists are read on every run, so additions and removals arrive in that run."""

import json
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.harness.daily import by_name, due, requested
from tests.harness.dataset import LISTS, serve_list, serve_rows, table
from tests.harness.shop import SHOP, catalogue, links_html, offer, product_html
from tests.harness.site import Reply
from tests.harness.sitemaps import BY_SITEMAP, serve

pytestmark = pytest.mark.crawl

CATEGORIES = ["/list/a", "/list/a?page=2", "/list/b"]


def serve_categories(site):
    """Serve 24 products, each of which links to two others."""
    paths = list(catalogue(24))
    site.links("/", ["/list/a", "/list/b"], etag=True)
    site.links("/list/a", [*paths[:8], "/list/a?page=2"], etag=True)
    site.links("/list/a?page=2", paths[8:16], etag=True)
    site.links("/list/b", paths[16:], etag=True)
    for number, path in enumerate(paths):
        related = links_html([paths[number - 1], paths[number - 2]])
        site.page(path, product_html(path, 1, related), etag=True)


def test_every_list_is_read_on_every_run_and_a_product_with_a_few_links_is_none(daily, site):
    serve_categories(site)
    for _ in range(5):
        run = daily.crawl(SHOP)
        assert (len(run.visits("/")), requested(run, "/list")) == (1, CATEGORIES)
    assert len(requested(run, "/p")) < 16


def test_a_minimum_interval_or_a_budget_spares_a_list_and_keeps_its_items(daily, site):
    serve_categories(site)
    daily.set_rules({"match": "/list/a", "min_interval": "30d"})
    daily.crawl(SHOP)
    assert requested(daily.crawl(SHOP), "/list") == ["/list/b"]
    daily.set_rules()
    assert len(daily.crawl(SHOP, {"FEDFRESH_BUDGET": "1/day"}).hits) == 1
    assert daily.rows == table(catalogue(24))


def test_an_entry_that_is_filed_on_page_six_arrives_in_that_run(daily, site):
    entries = {f"e{number:02}": 1 for number in range(28)}
    serve_list(site, entries, etag=True)
    daily.settle(LISTS, days=4)
    serve_list(site, entries | {"late": 1}, etag=True)
    assert daily.crawl(LISTS).items == [offer("late", 1)]


def test_an_undated_child_sitemap_that_was_quiet_is_followed_at_once(daily, site):
    def publish(path, root, entry, paths):
        entries = "".join(f"<{entry}><loc>{site.url}{path}</loc></{entry}>" for path in paths)
        namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
        serve(site, path, f'<{root} xmlns="{namespace}">{entries}</{root}>')

    site.shop(catalogue(7))
    paths = list(catalogue(7))
    publish("/sitemap.xml", "sitemapindex", "sitemap", ["/child.xml"])
    publish("/child.xml", "urlset", "url", paths[:-1])
    daily.settle(BY_SITEMAP, days=4)
    publish("/child.xml", "urlset", "url", paths[1:])
    daily.crawl(BY_SITEMAP)
    assert sorted(daily.rows) == paths[1:]


API = """
class Shop(Base):
    start_urls = [SITE + "/api"]

    def parse(self, response):
        yield from response.json()["entries"]
        if following := response.json()["next"]:
            yield response.follow(following)
"""


def test_cursors_that_shift_with_each_insert_cost_stocks_requests(daily, project, site):
    names = [f"e{number}" for number in range(34)]

    def answer(hit):
        [first] = parse_qs(urlsplit(hit.path).query).get("from", names[:1])
        rest = names[names.index(first) :]
        page = {"entries": [offer(x, 1) for x in rest[:3]], "next": None}
        if rest[3:]:
            page["next"] = f"/api?from={rest[3]}"
        return Reply(json.dumps(page), content_type="application/json")

    site.route("/api", answer)
    daily.crawl(API)
    for name in ("new", "newer"):
        names.insert(0, name)
        run = daily.crawl(API)
        assert run.items == [offer(name, 1)]
    stock = project.stock(API)
    assert (len(stock.hits), daily.rows) == (12, by_name(stock.items))
    assert requested(run, "/api") == requested(stock, "/api")


@pytest.mark.parametrize("is_linked", [False, True], ids=["unlinked", "still-requested"])
def test_the_post_on_an_apis_last_page_is_removed_when_that_answers_400(daily, site, is_linked):
    def serve_page(path, names, following):
        page = {"entries": [offer(name, 1) for name in names], "next": following}
        site.page(path, json.dumps(page), content_type="application/json")

    serve_page("/api", "ab", "/api?page=2")
    serve_page("/api?page=2", "cd", "/api?page=3")
    serve_page("/api?page=3", "e", None)
    daily.crawl(API)
    serve_page("/api?page=2", "cd", "/api?page=3" if is_linked else None)
    site.page("/api?page=3", status=400)
    daily.crawl(API)
    for _ in range(2 * is_linked):  # a page that fails has a week
        daily.crawl(API, days_later=4)
    assert sorted(daily.rows) == list("abcd")


def test_a_start_url_with_the_date_keeps_all_rows_for_one_request_a_run(daily, project, site):
    spider = f"""from datetime import date\n{LISTS}
    start_urls = [f"{{SITE}}/since?day={{date.today()}}"]
"""
    project.settings["FEDFRESH_UNLINKED"] = "keep"
    names = []
    for day in range(5):
        names += [f"a{day}", f"b{day}"]
        path = f"/since?day={daily.today + timedelta(days=1)}"
        serve_rows(site, path, [(name, 1) for name in names[-2:]])
        run = daily.crawl(spider)
        assert requested(run, "/since") == [path]
    assert daily.rows == table(dict.fromkeys(names, 1))


def test_a_page_whose_301_is_taken_back_returns_at_its_next_fetch(daily, site):
    daily.set_rules(due("/old|/new"))
    site.links("/", ["/old"])
    site.redirect("/old", "/new", status=301)
    site.product("/new", 1)
    daily.settle(SHOP, days=2)
    site.product("/old", 2)
    assert daily.crawl(SHOP).items == [offer("/old", 2)]
    assert daily.rows == table({"/old": 2})
