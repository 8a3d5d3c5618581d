"""What status shows and advises."""

import json
import re
import shlex
from itertools import count

import pytest
from scrapy.settings import Settings

from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.settings import Config
from tests.harness.federation import CONTINUOUS, enrol
from tests.harness.shop import SHOP, catalogue, offers, product_html
from tests.harness.site import Reply
from tests.harness.sitemaps import BY_SITEMAP, DatedShop
from tests.harness.workers import shared

pytestmark = pytest.mark.crawl

MIXED = """
class Shop(Base):
    start_urls = [SITE + path for path in ("/item", "/text", "/api", "/quiet")]

    def parse(self, response):
        if response.url.endswith("/item"):
            views = response.css("i::text").get()
            yield product(response) | {"views": views, "seen": views}
"""


DROP_ALL = """
class Drop:
    def process_item(self, item):
        raise scrapy.exceptions.DropItem("No", log_level="DEBUG")

Shop.custom_settings = {"ITEM_PIPELINES": {Drop: 1}}
"""


def table(project):
    return project.command("status", "shop", "--detail").stdout


def advises(status, words):
    return any(words in sentence for sentence in status["advice"])


def test_the_suggested_settings_quiet_restless_pages(state, project, site):
    ticks, prices = count(), [1]

    def noisy(hit):
        noise = f"<i>Viewed {next(ticks)} times\x9b2J\u202e</i><u>{next(ticks)}</u>"
        return Reply(product_html(hit.path, prices[0], noise))

    site.route("/item", noisy)
    site.route("/text", noisy)
    site.route("/api", lambda hit: Reply(f'{{"t": {next(ticks)}}}', content_type="text/json"))
    site.product("/quiet", 1)
    project.settings |= {"FEDFRESH_IGNORE": "u", "FEDFRESH_IGNORE_FIELDS": ["seen"]}
    for _ in range(3):
        project.crawl(MIXED)
    assert project.status()["restless"] == []

    project.crawl(MIXED)
    item, text, api = project.status()["restless"]
    assert (item["url"], item["setting"]) == (
        site.url + "/item",
        "FEDFRESH_IGNORE_FIELDS=seen,views",
    )
    assert text["setting"] == """FEDFRESH_IGNORE='["u", "body > i"]'"""
    assert (api["compared_by"], api["differs"][0]["where"], api["setting"]) == ("json", "t", None)
    shown = table(project)
    assert text["setting"] in shown
    assert "times\\x9b2J\\u202e" in shown
    assert shown.isascii()

    site.page("/api", status=410)
    args = shlex.split(f"-s {item['setting']} -s {text['setting']}")
    project.crawl(MIXED, args=args)
    assert project.status()["restless"] == []
    assert project.crawl(MIXED, args=args).signals("page_changed") == []
    prices[0] = 2
    assert project.crawl(MIXED, args=args).signals("page_changed") == ["/item", "/text"]


def test_the_suggested_pattern_quiets_a_counter_within_a_field(project, site):
    ticks = count()
    site.route("/", lambda hit: Reply(product_html(f"Oak, viewed {next(ticks)} times", 1)))
    for _ in range(4):
        project.crawl(SHOP)
    [page] = project.status()["restless"]
    assert page["pattern_setting"] in table(project)
    args = shlex.split(f"-s {page['pattern_setting']}")
    project.crawl(SHOP, args=args)
    assert project.crawl(SHOP, args=args).items == []


def test_a_small_budget_is_set_against_the_backlog(state, project, site):
    project.settings |= {
        "FEDFRESH_BUDGET": "5/day",
        "FEDFRESH_RULES": [{"match": "p000", "block": True}],
    }
    site.shop(catalogue(20))
    project.crawl(SHOP)
    status = project.status()
    budget, backlog = status["budget"], status["backlog"]
    assert (status["running"], status["mode"]) == (False, "once")
    assert (budget["requests"], budget["spent_last_hour"], budget["spent_last_day"]) == (5, 5, 5)
    assert 0 <= budget["balance"] < 1
    assert (backlog["unfetched"], backlog["due"], backlog["overdue"]) == (15, 0, 5)
    assert backlog["budget_needs_s"] == pytest.approx(4 * 86_400, rel=0.01)
    assert status["left_out"] == {"blocked": 1}
    assert advises(status, "Raise FEDFRESH_BUDGET")
    assert "20 pages, for which the budget needs 4.0d" in table(project)


def test_a_healthy_crawl_gets_no_advice_and_a_refreshed_page_is_due(project, site):
    project.settings = {}
    site.shop(catalogue(3))
    project.crawl(SHOP)
    project.command("refresh", "shop", site.url + "/p001")
    status = project.status()
    assert (status["advice"], status["federation"]) == ([], None)
    assert (status["backlog"]["pages"], status["backlog"]["due"]) == (1, 1)
    assert (status["budget"]["target"], status["budget"]["balance"]) == (0.95, None)


def test_a_running_crawl_is_told_that_its_budget_cannot_hold_its_target(state, project, site):
    project.settings |= CONTINUOUS | {"FEDFRESH_BUDGET": "8/second", "FEDFRESH_TARGET": 0.99}
    site.shop(catalogue(8))
    prices = count()
    for path in catalogue(8):
        site.route(path, lambda hit: Reply(product_html(hit.path, next(prices))))
    run = project.start(SHOP)
    run.wait_until(
        lambda: len(run.hits) > 20 and advises(project.status(), "for the target of 99%")
    )
    assert "running, mode continuous" in table(project).replace("not running", "")
    run.stop()
    assert advises(project.status(), "The continuous crawl stopped")


def test_hosts_show_their_back_off_and_the_trust_in_their_hints_and_validators(project, site):
    host, shop = site.url.removeprefix("http://"), DatedShop(site, 4)
    site.product("/p000", 1, etag="stuck")
    project.crawl(BY_SITEMAP)
    shop.change({"/p000": 2, "/p001": 2, "/p002": 2})
    site.product("/p000", 2, etag="stuck")
    project.crawl(BY_SITEMAP)
    site.page("/p003", status=429, headers={"Retry-After": "3600"})
    project.crawl(BY_SITEMAP)
    status = project.status()
    assert [(x["host"], x["believed"]) for x in status["hints"]["hosts"]] == [(host, True)]
    assert [(x["host"], x["honest"]) for x in status["validators"]["hosts"]] == [(host, False)]
    assert [x["host"] for x in status["backing_off"]["hosts"]] == [host]
    shown = table(project)
    for words in ("Hosts in back-off: 1", "relied on", "they hid a change"):
        assert words in shown


def test_a_federation_shows_that_it_waits_and_then_that_its_board_is_away(project, redis_server):
    run = enrol(project, redis_server.settings | CONTINUOUS).start(SHOP)
    run.wait_until(lambda: run.hits and project.status()["federation"]["members"] == 1)
    assert "grocers, 1 member seen, waiting for 3" in table(project)
    redis_server.stop()
    run.wait_until(lambda: advises(project.status(), "Cannot use the federation's board"))
    federation = project.status()["federation"]
    assert (federation["round"], federation["model_in_use"]) == (0, False)


def explained(project, url):
    return project.command("explain", "shop", url).stdout


def test_a_hold_is_shown_everywhere_and_survives_a_dump(project, site, redis_server):
    site.shop(catalogue(12))
    assert project.crawl(SHOP).status == 0
    for path in catalogue(12):
        site.page(path, status=404)
    run = project.crawl(SHOP)
    assert (run.status, run.stats["fedfresh/held"]) == (4, 12)
    status = project.status()
    [hold] = status["holds"]
    assert (hold["host"], hold["count"], hold["total"]) == (site.url[7:], 12, 12)
    assert run.lines("WARNING") == [f"Held: {hold['text']} {hold['advice']}"]
    assert advises(status, "scrapy fedfresh approve shop")
    assert hold["text"] in table(project)
    assert hold["text"] in " ".join(project.command("status", "shop").stdout.split())
    assert hold["text"] in explained(project, site.url + "/p000")
    assert "It is held" in project.command("verify", "shop", fails=True).stdout
    project.command("report", "shop", "-o", "report.html")
    assert hold["text"] in (project.path / "report.html").read_text()

    project.command("dump", "shop", "-o", "shop.dump")
    project.settings |= shared(redis_server, shards=4)
    project.command("load", "shop", "shop.dump")
    [line] = project.command("status").stdout.splitlines()
    assert re.match(r"shop .* 13 pages .* 12 held", line)
    approval = json.loads(project.command("approve", "shop", "--json").stdout)
    assert approval == {"approved": 1, "holds": [hold], "applied": True}
    assert "Nothing is held" in project.command("approve", "shop").stdout
    run = project.crawl(SHOP)
    assert (run.status, len(run.signals("page_gone"))) == (0, 12)


def test_a_continuous_crawl_tells_when_a_hold_begins_and_ends(project, site):
    site.shop(catalogue(12))
    run = project.start(SHOP, {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_INTERVAL": 1})
    run.wait_until(lambda: len(run.items) == 12)
    for path in catalogue(12):
        site.page(path, status=404)
    run.wait_until(lambda: run.lines("WARNING", "^Held: "))
    assert "Approved 1 hold" in project.command("approve", "shop").stdout
    run.wait_until(lambda: run.lines("INFO", "^This hold has ended"))
    assert run.stop().status == 0


@pytest.mark.parametrize(
    ("fault", "settings"),
    [
        ('product = lambda response: {"name": response.css("h1::text").get(), "price": None}', {}),
        (DROP_ALL, {"FEDFRESH_ITEM_KEY": "name"}),
    ],
    ids=["field", "pipeline"],
)
def test_a_snapshot_that_lacks_held_items_leaves_the_file(project, site, fault, settings):
    project.settings |= {"FEDFRESH_EMIT": "snapshot"} | settings
    site.shop(catalogue(12))
    project.crawl(SHOP, args=["-O", "all.jsonl"])
    run = project.crawl(f"{SHOP}\n{fault}", args=["-O", "all.jsonl"])
    assert run.status == 4
    assert run.lines("WARNING", "lacks items that are held")
    assert project.feed("all.jsonl") == offers(catalogue(12))


def test_a_run_in_which_no_page_answers_exits_with_4(project, site):
    site.page("/", status=403)
    run = project.crawl(SHOP)
    assert run.status == 4
    assert run.lines("WARNING", "No page answered.*1 with status 403")

    site.shop(catalogue(2))
    site.page("/robots.txt", status=503)
    settings = {"ROBOTSTXT_OBEY": True, "RETRY_ENABLED": False, "FEDFRESH_STATE": "polite"}
    assert project.crawl(SHOP, settings).status == 4

    raises = SHOP.replace("yield from", "1 / 0; yield from")
    assert project.crawl(raises, errors=True).status == 0


def test_without_a_spider_every_state_is_listed(project, site):
    site.shop(catalogue(2))
    project.crawl(SHOP, args=["-a", "region=north"])
    (project.state_dir / "broken.sqlite3").write_text("no database" * 100)
    broken, north = json.loads(project.command("status", "--json", fails=True).stdout)
    assert (broken["state"], north["state"][:5], north["pages"]) == ("broken", "shop-", 3)
    assert broken["problem"]


def test_the_states_of_a_cluster_are_found_on_every_node(project, redis_cluster):
    project.settings |= shared(redis_cluster[0], shards=2)
    project.write_spider(SHOP)
    settings = Settings(project.settings)
    for name in "abcd":
        open_store(Config.from_settings(settings), settings, name, write=True, create=True).close()
    assert [line[:2] for line in project.command("status").stdout.splitlines()] == [
        f"{name} " for name in "abcd"
    ]


def test_context_pages_and_start_urls_that_were_dropped_are_counted(project, site):
    spider = """
    class Shop(Base):
        async def start(self):
            yield Request(SITE + "/", meta={"fedfresh_always": True})
            for number in range(3):
                yield Request(f"{SITE}/feed?n={number}&day={self.settings['DAY']}")

        def parse(self, response):
            self.brand = getattr(self, "brand", None) if "/feed" in response.url else "Oak"
            yield from response.follow_all(css="a")
    """
    site.links("/", ["/feed"])
    site.page("/feed", "Today")
    for day in (1, 2):
        project.crawl(spider, {"DAY": day, "FEDFRESH_UNLINKED": "keep"})
    status = project.status()
    assert (status["unlinked"], status["context_pages"]) == (3, 1)
    assert advises(status, "FEDFRESH_UNLINKED=retire")
    assert "it is a context page" in explained(project, site.url + "/")

    project.crawl(spider, {"DAY": 2})
    assert project.status()["unlinked"] == 0
    assert "gone and unlinked" in explained(project, site.url + "/feed?n=0&day=1")
