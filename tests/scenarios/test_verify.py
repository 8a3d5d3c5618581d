"""``scrapy fedfresh verify``."""

import json

import pytest

from tests.harness.shop import SHOP, catalogue, links_html, product_html
from tests.harness.site import Reply
from tests.harness.workers import shared

pytestmark = pytest.mark.crawl

KINDS = ("missing", "extra", "out_of_date", "unchecked")
# Yields an item for each entry of a list, with the time, and asks for the stock by POST.
LISTS = """
from datetime import datetime

class Shop(Base):
    def parse(self, response):
        print("parsing", response.url)
        yield from response.follow_all(css="a")
        for name in response.css("b::text").getall():
            yield {"name": name, "seen": datetime.now().isoformat()}
        if response.css("form"):
            yield FormRequest(SITE + "/stock", formdata={"of": "all"})
"""


def verify(project, *args, status, **options):
    """Return the report, and in it the paths of the pages that it names."""
    run = project.command("verify", "shop", "--json", *args, fails=bool(status), **options)
    assert run.status == status, run.log
    report = json.loads(run.stdout)
    pages = {kind: report[kind] for kind in KINDS if report[kind]}
    report["named"] = {
        kind: [page["url"].removeprefix(project.site.url) for page in pages[kind]] for kind in pages
    }
    return report | {"run": run}


def entries(names, extra=""):
    return "".join(f"<b>{name}</b>" for name in names) + extra


def stored(state):
    with state() as store:
        rows = [chunk.tobytes() for chunk in store.pages()]
        return rows, dict(store.details()), store.documents(), store.hosts(), store.has_orders()


@pytest.mark.core
def test_it_names_each_kind_of_difference_and_changes_nothing(site, project, state):
    prices = catalogue(6)
    site.shop(prices, etag=True)
    project.settings |= {"FEEDS": {"items.jsonl": {"format": "jsonlines"}}, "JOBDIR": "job"}
    project.crawl(SHOP)
    before = stored(state), project.feed("items.jsonl")
    site.links("/", [*list(prices)[1:], "/new"])
    site.product("/new", 1)
    site.product("/p001", 2, etag=True)
    site.page("/p002", status=404)

    report = verify(project, status=3)
    assert report["named"] == {
        "missing": ["/new"],
        "extra": ["/p000", "/p002"],
        "out_of_date": ["/p001"],
    }
    assert report["out_of_date"][0]["fields"] == ["price"]
    assert "leads to it" in report["extra"][0]["cause"]
    assert "404" in report["extra"][1]["cause"]
    assert f"refresh shop '{site.url}/'" in report["missing"][0]["cure"]
    assert report["true_freshness"] == pytest.approx(3 / 7)
    assert report["estimated_freshness"] == project.status()["estimated_freshness"]
    assert not any(hit.conditional for hit in report["run"].hits)
    assert report["run"].items == []
    assert (stored(state), project.feed("items.jsonl")) == before
    assert not (project.path / "job/requests.seen").exists()


def test_it_agrees_beside_a_running_crawl(site, project):
    site.shop(catalogue(3))
    project.settings.clear()
    project.crawl(SHOP)
    crawl = project.start(SHOP, {"FEDFRESH_MODE": "continuous"})
    crawl.wait_until(lambda: crawl.lines("INFO", "^Spider opened"))
    run = project.command("verify", "shop")
    assert "100.0% true" in run.stdout
    assert "all agree" in run.stdout
    assert run.log == ""
    crawl.stop()


def test_steps_count_and_moves_and_scrape_times_do_not(site, project):
    site.links("/", ["/1", "/2", "/3"])
    site.page("/1", entries("ab"))
    site.page("/2", entries("cd"))
    site.page("/3", "<form></form>")
    site.page("/stock", entries("xy"))
    project.crawl(LISTS)
    site.page("/1", entries("za"))
    site.page("/2", entries("bcd"))
    site.page("/stock", entries("xw"))
    report = verify(project, status=3)
    assert report["named"] == {"missing": ["/1"], "out_of_date": ["/3"]}
    assert report["items_moved"] == 1


def test_pages_that_end_at_one_url_count_once(site, project):
    site.links("/", ["/", "/old", "/older", "/a", "/to-b", "/b"])
    site.redirect("/old", "/moved", 301)
    site.redirect("/older", "/moved")
    site.redirect("/to-b", "/b")
    for path in ("/moved", "/a", "/b"):
        site.product(path, 1)
    project.crawl(SHOP)
    report = verify(project, status=0)
    assert report["true_freshness"] == 1

    site.product("/moved", 2)
    site.redirect("/a", "/b")
    named = verify(project, status=3)["named"]
    assert named.pop("out_of_date") in (["/old"], ["/older"])
    assert named == {"extra": ["/a"]}


def test_pages_beyond_the_limit_or_a_failure_are_not_extra(site, project):
    site.shop(catalogue(8))
    site.links("/list", catalogue(8))
    site.links("/", ["/list"])
    project.crawl(SHOP)
    report = verify(project, "--limit", "4", status=0)
    assert (report["checked"], report["complete"], len(report["run"].hits)) == (4, False, 4)

    site.page("/list", status=503)
    assert verify(project, status=0, errors=True)["named"] == {"unchecked": ["/list"]}

    site.page("/", status=503)
    run = project.command("verify", "shop", fails=True)
    assert run.status == 1
    assert "No page could be checked" in run.log


def test_each_cause_comes_with_its_cure(site, project):
    site.links("/", ["/etag", "/cookie", "/private/1", "/forbidden"])
    site.page("/robots.txt", "User-agent: *\nDisallow: /forbidden", content_type="text/plain")
    for path in ("/cookie", "/private/1", "/forbidden"):
        site.product(path, 1)
    site.route("/etag", lambda hit: Reply(product_html("/etag", len(site.hits)), etag="same"))
    project.settings |= {
        "FEDFRESH_RULES": [{"match": "/private/", "block": True}],
        "ROBOTSTXT_OBEY": True,
    }
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield from response.follow_all(css="a")
            if response.css(".price"):
                yield product(response) | {"tax": "cookie" in response.url and self.settings["TAX"]}
    """
    project.crawl(spider, {"TAX": 1})
    run = project.command("verify", "shop", settings={"TAX": 2}, fails=True)
    assert run.status == 3
    groups = {group.splitlines()[1].split()[0]: group for group in run.stdout.split("\n\n")[:-1]}
    assert len(groups) == 3
    assert "FEDFRESH_VALIDATORS" in groups[f"{site.url}/etag"]
    assert "Crawl again" in groups[f"{site.url}/cookie"]
    assert "FEDFRESH_RULES" in groups[f"{site.url}/private/1"]
    assert "/forbidden" not in run.paths


def test_ignored_parameters_are_ignored_and_text_stands_for_an_incomparable_item(site, project):
    def links(hit):
        return Reply(links_html(f"{path}?qid={len(site.hits)}" for path in ("/a", "/b")))

    site.shop({"/a": 1, "/b": 1})
    site.route("/", links)
    project.settings["FEDFRESH_IGNORE_PARAMS"] = ["qid"]
    spider = SHOP.replace("product(response)", '{"url": response.url, "reader": lambda: 0}')
    project.crawl(spider)
    site.product("/b", 2)
    [named] = verify(project, status=3)["named"].items()
    assert named[0] == "out_of_date"
    assert [path[:2] for path in named[1]] == ["/b"]


def test_each_start_request_is_a_page_and_a_kept_one_passes_when_asked_for(site, project):
    spider = """
    from scrapy_fedfresh import PageGone

    class Shop(Base):
        async def start(self):
            for language in ("de", "fr"):
                yield Request(SITE + "/a", headers={"Accept-Language": language}, dont_filter=True)
            yield FormRequest(SITE + "/search", formdata={"q": "all"})
            yield Request(SITE + "/")

        def parse(self, response):
            if "delisted" in response.text:
                raise PageGone
            yield from response.follow_all(css="a")
            if response.css(".price"):
                yield product(response)
    """
    prices = {"de": 1, "fr": 1}

    def translated(hit):
        language = hit.headers["Accept-Language"]
        return Reply(product_html(language, prices[language]))

    site.route("/a", translated)
    site.product("/search", 1)
    site.shop({"/b": 1, "/old": 1})
    project.settings["FEDFRESH_UNLINKED"] = "keep"
    project.crawl(spider)
    site.links("/", ["/b"])
    assert verify(project, status=3)["named"] == {"extra": ["/old"]}
    project.crawl(spider)

    prices["fr"] = 2
    site.product("/search", 2)
    site.page("/b", "delisted")
    report = verify(project, status=3)
    assert report["named"] == {"extra": ["/b"], "out_of_date": ["/a", "/search"]}
    assert (report["kept"], report["run"].log) == (1, "")


def test_offline_leaves_unchecked_what_is_not_stored_and_what_hangs_from_it(site, project):
    site.links("/", ["/list", "/form", "/old", "/moved", "/gone"])
    site.links("/list", ["/entries"])
    site.page("/entries", entries("ab"))
    site.page("/form", "<form></form>")
    site.page("/stock", entries("xy"))
    site.redirect("/old", "/moved", 301)
    site.page("/moved", entries("c"))
    project.settings["ROBOTSTXT_OBEY"] = True
    project.crawl(LISTS)
    report = verify(project, "--offline", status=0)
    assert (report["named"], report["run"].hits, report["true_freshness"]) == ({}, [], None)

    in_german = """(
            x.replace(headers={"Accept-Language": "de"}) if x.url.endswith("/list") else x
            for x in response.follow_all(css="a")
        )"""
    spider = LISTS.replace('response.follow_all(css="a")', in_german)
    project.write_spider(spider.replace('"all"', '"some"').replace(": name,", ": name * 2,"))
    report = verify(project, "--offline", status=3)
    assert report["named"].pop("out_of_date") in (["/old"], ["/moved"])
    assert (report["named"], report["run"].hits) == ({"unchecked": ["/form", "/list"]}, [])
    assert "no stored response" in report["unchecked"][0]["cause"]


def test_offline_a_date_that_drifts_is_no_difference(site, project):
    spider = SHOP.replace("product(response)", "product(response) | {'posted': ago(3)}") + (
        "\nfrom datetime import date, timedelta\n"
        "def ago(days): return str(date.today() - timedelta(days=days))\n"
    )
    site.shop({"/a": 1})
    project.crawl(spider)
    project.days_ahead = 5
    assert verify(project, "--offline", status=0)["checked"] == 2


UNSTORED = """
from scrapy.dupefilters import RFPDupeFilter

class ByPath(RFPDupeFilter):
    def request_seen(self, request):
        return super().request_seen(request.replace(url=request.url.partition("?")[0]))

class Shop(Base):
    custom_settings = {"DUPEFILTER_CLASS": ByPath}

    async def start(self):
        yield offer("own", self.settings.getint("OWN", 1))
        yield Request(SITE + "/", lambda response: self.parse(response))

    def parse(self, response):
        yield from response.follow_all(css="a", callback=lambda x: [product(x)])
"""


def test_commands_take_requests_that_are_not_stored_as_a_whole_run_does(site, project):
    site.shop({"/a": 1, "/b": 1})
    site.links("/", ["/a", "/a?again", "/b"])
    project.crawl(UNSTORED)
    report = verify(project, status=0)
    assert (report["checked"], sorted(report["run"].paths)) == (3, ["/", "/a", "/b"])
    assert site.url + "/a" in project.command("explain", "shop", site.url + "/a").stdout

    project.command("add", "shop", site.url + "/a")
    project.command("dump", "shop", "-o", "shop.dump")
    project.settings["FEDFRESH_STATE"] = "copy"
    project.command("load", "shop", "shop.dump")
    assert project.crawl(UNSTORED).items == []
    assert verify(project, "--offline", status=0)["checked"] == 3
    site.product("/b", 2)
    named = verify(project, status=3, settings={"OWN": 2})["named"]
    assert named == {"out_of_date": ["Spider.start", "/b"]}


def test_added_pages_and_seeds_are_checked_and_waiting_seeds_are_left(site, project, redis_server):
    spider = """
    from scrapy.core.engine import ExecutionEngine
    from scrapy_redis.spiders import RedisSpider

    ExecutionEngine._SLOT_HEARTBEAT_INTERVAL = 0.2

    class Shop(RedisSpider):
        name = "shop"

        def parse(self, response):
            yield product(response)
    """
    project.settings |= shared(redis_server) | {
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "MAX_IDLE_TIME_BEFORE_CLOSE": 1,
    }
    site.shop({"/seed": 1, "/added": 1, "/waiting": 1})
    client = redis_server.client
    client.rpush("shop:start_urls", json.dumps({"url": f"{site.url}/seed"}))
    project.write_spider(spider)
    project.command("add", "shop", f"{site.url}/added")
    project.crawl(spider)
    client.rpush("shop:start_urls", json.dumps({"url": f"{site.url}/waiting"}))
    keys = set(client.keys())
    site.shop({"/seed": 2, "/added": 2})
    assert verify(project, status=3)["named"] == {"out_of_date": ["/added", "/seed"]}
    assert set(client.keys()) == keys
