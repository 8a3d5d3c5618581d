"""A page that is not worth a fetch is answered from its stored response."""

import json
import time
from random import Random

import pytest

from tests.harness.daily import RESTING, due, requested
from tests.harness.dataset import table
from tests.harness.probe import DAY_S
from tests.harness.project import ALWAYS_DUE
from tests.harness.shop import SHOP, catalogue, links_html, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import shared

pytestmark = pytest.mark.crawl

PRICES = catalogue(4)
WATCHING = """
class Shop(Base):
    def parse(self, response):
        seen = {
            "reused": "reused" in response.flags,
            "fetched_at": response.meta.get("fedfresh_fetched_at"),
            "class": type(response).__name__,
            "status": response.status,
            "headers": dict(response.headers.to_unicode_dict()),
            "text": response.text,
        }
        record("response", [response.url.removeprefix(SITE), seen])
        yield from response.follow_all(css="a")
        if response.css(".price"):
            yield product(response)
"""


def responses(run):
    return dict(run.events("response"))


def reused(run):
    return sorted(path for path, seen in run.events("response") if seen["reused"])


@pytest.fixture(autouse=True)
def _shop(daily, site):
    daily.set_rules(RESTING)
    site.shop(PRICES)


@pytest.mark.core
def test_a_reused_response_is_the_fetched_one_with_a_flag_and_its_time(daily, site):
    body = product_html("/p000", "1 €").encode("cp1252")
    site.page("/p000", body, content_type="text/html; charset=cp1252", headers={"X-Shelf": "7"})
    began_at = time.time() + DAY_S
    first = daily.crawl(WATCHING)
    ended_at = time.time() + DAY_S
    daily.crawl(WATCHING)
    run = daily.crawl(WATCHING)
    assert (reused(first), reused(run)) == ([], list(PRICES))
    assert (run.stats["fedfresh/reused"], requested(run, "/p"), run.items) == (4, [], [])
    fetched, again = responses(first)["/p000"], responses(run)["/p000"]
    assert began_at - 1 <= again["fetched_at"] <= ended_at + 1
    assert (again["class"], again["status"]) == ("HtmlResponse", 200)
    assert (again["text"], again["headers"]["X-Shelf"]) == (fetched["text"], "7")


def test_a_304_passes_the_stored_body_to_the_spider(daily, site):
    daily.set_rules(due("/p000"), RESTING)
    site.shop(PRICES, etag=True)
    daily.crawl(WATCHING)
    run = daily.crawl(WATCHING)
    assert (run.visit("/p000").status, run.items) == (304, [])
    assert "/p000" in responses(run)
    seen = responses(run)["/p000"]
    assert (seen["status"], seen["text"]) == (200, product_html("/p000", 1))


DOWNLOADS = """
def from_crawler(cls, crawler):
    spider = scrapy.Spider.from_crawler.__func__(cls, crawler)
    crawler.signals.connect(note, scrapy.signals.request_reached_downloader)
    crawler.signals.connect(note, scrapy.signals.response_downloaded)  # as AutoThrottle does
    return spider

def note(request):
    record("downloader", request.url.removeprefix(SITE))

Base.from_crawler = classmethod(from_crawler)
"""


@pytest.mark.parametrize(
    "limit",
    [
        {"DOWNLOAD_DELAY": 100},
        {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 100},
        {"CLOSESPIDER_PAGECOUNT": 2},
        {"FEDFRESH_BUDGET": "2/week"},
    ],
    ids=lambda limit: next(iter(limit)),
)
def test_reuse_is_free_of_the_limits_on_downloads(daily, project, limit):
    project.settings["FEDFRESH_AUTO_HINTS"] = False  # trying a source would be a second download
    daily.crawl(WATCHING)
    # The second run shows that the first has left the budget its other request.
    for _ in range(2 if "FEDFRESH_BUDGET" in limit else 1):
        run = daily.crawl(DOWNLOADS + WATCHING, limit)
        assert (reused(run), run.stats["finish_reason"]) == (list(PRICES), "finished")
        assert run.events("downloader") == ["/", "/"]


PROXIED = f"""
class Rotation:
    def process_request(self, request):
        record("proxied", request.url.removeprefix(SITE))
        request.meta["proxy"] = SITE

    def process_response(self, request, response):
        record("judged", request.url.removeprefix(SITE))
        return response
{WATCHING}
    custom_settings = {{"DOWNLOADER_MIDDLEWARES": {{Rotation: 610}}}}
"""


def test_a_middleware_that_rotates_proxies_does_not_see_reused_pages(daily, project, site):
    project.settings["FEDFRESH_AUTO_HINTS"] = False
    site.links(site.url + "/", PRICES)  # the site is its own proxy
    for path in PRICES:
        site.page(site.url + path, product_html(path, 1))
    assert daily.crawl(PROXIED).items == offers(PRICES)
    run = daily.crawl(PROXIED)
    assert reused(run) == list(PRICES)
    assert (run.events("proxied"), run.events("judged"), run.paths) == (
        ["/"],
        ["/"],
        [site.url + "/"],
    )


WITH_CREDENTIALS = f"""{WATCHING}
        for link in response.css("link"):
            yield response.follow(
                link,
                headers={{"Authorization": "Bearer hush-header"}},
                cookies={{"user": "hush-cookie"}},
                meta={{"api_key": "hush-meta"}},
            )

    async def start(self):
        yield Request(SITE + "/", headers={{"Authorization": "Bearer hush-start"}})
"""


def test_no_credentials_or_cookies_are_stored(daily, project, site):
    cookie = {"Set-Cookie": "visit=hush-set-cookie"}
    site.page("/", "".join(f'<link href="{path}">' for path in PRICES), headers=cookie)
    for path in PRICES:
        site.product(path, 1, headers=cookie)
    first = daily.crawl(WITH_CREDENTIALS)
    assert first.visit("/p000").headers["Authorization"] == "Bearer hush-header"
    files = [path for path in project.state_dir.rglob("*") if path.is_file()]
    assert files
    assert [path.name for path in files if b"hush-" in path.read_bytes()] == []

    # A stored response is packed, so a search of the files would not find its headers.
    run = daily.crawl(WITH_CREDENTIALS)
    assert reused(run) == list(PRICES)
    assert "hush-" not in json.dumps([responses(run)[path] for path in PRICES])


def test_a_page_that_opens_a_session_is_fetched(daily, project, site):
    def session():
        return f"session={project.days_ahead}"

    def members_only(hit):
        is_member = hit.headers["Cookie"] == session()
        return Reply(product_html("/p000", project.days_ahead)) if is_member else Reply(status=403)

    daily.set_rules(due("/p000"), RESTING, {"match": "/enter", "min_interval": "30d"})
    site.links("/", ["/enter"])
    site.route("/enter", lambda hit: Reply(links_html(PRICES), headers={"Set-Cookie": session()}))
    site.route("/p000", members_only)
    daily.crawl(WATCHING)
    run = daily.crawl(WATCHING)
    assert (run.visit("/enter").status, run.items) == (200, [offer("/p000", 2)])
    assert reused(run) == list(PRICES)[1:]


WITH_STEP = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css(".price"):
            item = product(response)
            arguments = {"formdata": {"of": item["name"]}, "cb_kwargs": {"item": item}}
            yield FormRequest(SITE + "/stock", self.parse_stock, **arguments)

    def parse_stock(self, response, item):
        record("step", [item["name"], response.text, "reused" in response.flags])
        yield item | {"stock": response.text}
"""


def test_a_page_and_its_steps_are_fetched_together_or_reused_together(daily, project, site):
    daily.set_rules(due("/p000"), RESTING)
    site.shop(catalogue(3), etag=True)
    site.route("/stock", lambda hit: Reply(f"{hit.body[-1:].decode()} on day {project.days_ahead}"))
    daily.crawl(WITH_STEP)
    run = daily.crawl(WITH_STEP)
    assert sorted(run.events("step")) == [
        ["/p000", "0 on day 2", False],
        ["/p001", "1 on day 1", True],
        ["/p002", "2 on day 1", True],
    ]
    assert (requested(run, "/p"), requested(run, "/stock")) == (["/p000"], ["/stock"])
    assert run.items == [offer("/p000", 1) | {"stock": "0 on day 2"}]


RENDERED = """
class Rendered(scrapy.http.HtmlResponse):
    def __init__(self, *arguments, browser, **options):
        super().__init__(*arguments, **options)
        self.browser = browser

class Renderer:
    def process_response(self, request, response):
        return Rendered(response.url, body=response.body, browser=lambda: "rendered")

class Shop(Base):
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {Renderer: 950}}

    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css(".price"):
            yield product(response) | {"by": response.browser()}
"""


def test_a_response_that_cannot_be_rebuilt_leaves_its_items_standing(daily):
    daily.crawl(RENDERED)
    run = daily.crawl(RENDERED)
    assert daily.rows == {name: offer(name, 1) | {"by": "rendered"} for name in PRICES}
    assert (run.items, requested(run, "/p")) == ([], [])


@pytest.mark.parametrize(
    ("store", "settings", "is_whole"),
    [
        ("sqlite", {"FEDFRESH_WHOLE_RUN": False}, False),
        ("redis", {}, False),
        ("redis", {"FEDFRESH_WHOLE_RUN": True}, True),
        ("redis", {"FEDFRESH_EMIT": "snapshot"}, True),
    ],
    ids=["sqlite-off", "redis-default", "redis-on", "redis-snapshot"],
)
def test_pages_are_reused_in_a_whole_run_and_else_carried_over(
    request, daily, project, site, store, settings, is_whole
):
    project.settings |= ALWAYS_DUE | settings  # a Redis server's clock cannot be put ahead
    if store == "redis":
        project.settings |= shared(request.getfixturevalue("redis_server"))
    project.crawl(WATCHING)
    site.links("/", list(PRICES)[1:])
    run = project.crawl(WATCHING)
    kept = list(PRICES)[1:]
    assert sorted(responses(run)) == ["/", *kept * is_whole]
    assert (run.stats.get("fedfresh/reused", 0), requested(run, "/p")) == (3 * is_whole, [])
    assert daily.rows == table(dict.fromkeys(kept, 1))


def test_a_continuous_crawl_begins_with_a_whole_run(daily, site):
    daily.set_rules({"match": "/p000", "max_interval": 0.2}, RESTING)
    daily.crawl(WATCHING)
    run = daily.start(WATCHING, {"FEDFRESH_MODE": "continuous"})
    run.wait_until(lambda: len(run.visits("/p000")) >= 4).stop()
    assert reused(run) == list(PRICES)[1:]


def test_a_dump_takes_the_responses_to_redis_and_back(daily, project, redis_server):
    project.settings = ALWAYS_DUE | {"FEDFRESH_RULES": [RESTING]}
    project.crawl(WATCHING)
    source = {}
    for number, target in enumerate([shared(redis_server), {"FEDFRESH_STATE": "back"}]):
        project.command("dump", "shop", "-o", f"{number}.dump", settings=source)
        project.command("load", "shop", f"{number}.dump", settings=target)
        source = target
    run = project.crawl(WATCHING, source)
    assert (reused(run), requested(run, "/p"), run.items) == (list(PRICES), [], [])


def test_the_response_of_a_page_that_has_gone_is_deleted(daily, project, site):
    def dumped_bytes(name):
        project.command("dump", "shop", "-o", name)
        return (project.path / name).stat().st_size

    noise = Random(0).randbytes(100_000).hex()  # which packs to no less than 100 kB
    site.page("/p000", product_html("/p000", 1, f"<!-- {noise} -->"))
    daily.crawl(SHOP)
    before = dumped_bytes("before.dump")
    site.page("/p000", status=410)
    site.links("/", list(PRICES)[1:])
    daily.settle(SHOP, days=2)
    assert dumped_bytes("after.dump") < before - 80_000


def test_verify_offline_shows_what_new_code_would_change_and_touches_nothing(daily, project, site):
    def written():
        databases = [*project.state_dir.glob("*.sqlite3"), project.path / "mirror.db"]
        return [path.read_bytes() for path in databases]

    daily.crawl(SHOP)
    before = written()
    site.shop(catalogue(4, price=2))
    same = project.command("verify", "shop", "--offline")
    project.write_spider(
        SHOP.replace("product(response)", "product(response) | {'price': response.url[-1]}")
    )
    run = project.command("verify", "shop", "--offline", "--json", fails=True)
    changed = {page["url"]: page["fields"] for page in json.loads(run.stdout)["out_of_date"]}
    assert changed == {site.url + path: ["price"] for path in ("/p000", "/p002", "/p003")}
    assert (run.status, same.hits, run.hits, run.items) == (3, [], [], [])
    assert written() == before
