"""Several real workers on one frontier in a real Redis."""

import threading
import time
from itertools import count, pairwise
from statistics import median

import pytest

from scrapy_fedfresh.discovery.topic.relevance import Relevance
from scrapy_fedfresh.discovery.traps.stored import Guesses
from scrapy_fedfresh.storage.schema import TOPIC, TRAPS
from tests.harness.federation import CONTINUOUS, enrol, wait_for_agreement
from tests.harness.shop import SHOP, catalogue, links_html, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import (
    SHARDS,
    constants,
    crawl_together,
    items_of,
    lease_ends,
    redis_state,
    share_out,
    shared,
    start_workers,
    worker_of,
)

pytestmark = pytest.mark.crawl

# No worker can lease a whole small shop at once.
NARROW = {"CONCURRENT_REQUESTS": 2, "CONCURRENT_REQUESTS_PER_DOMAIN": 2}


# On shards, several workers fetch from a host only if it is large enough to be split.
SPREAD = constants("storage.placement", SMALL_HOST=2) + SHOP


@pytest.fixture(autouse=True)
def frontier_in_redis(project, redis_server):
    project.settings |= shared(redis_server)


def gaps_s(hits):
    return [later.time_s - earlier.time_s for earlier, later in pairwise(hits)]


def ticks(run):
    return len(run.lines("INFO", r"^Crawled \d+ pages"))


def test_no_page_is_lost_when_a_worker_is_killed_and_redis_goes_away(
    site, project, redis_server, hits
):
    paths = ["/", *(f"/p{number}" for number in range(1, 2000))]
    for number, path in enumerate(paths):
        children = links_html(paths[4 * number + 1 : 4 * number + 5])
        site.page(path, product_html(path, 1, children))
    redis_server.client.config_set("appendfsync", "always")
    quick = constants("storage.redis.store", LEASE_S=4)
    quick += constants("storage.redis.connection", START_PATIENCE_S=1)
    victim, *others = runs = start_workers(project, quick + SHOP)
    victim.wait_until(lambda: len(victim.items) >= 100).kill()
    others[0].wait_until(lambda: len(hits) >= 900)
    last_lease_end = max(lease_ends(redis_server))
    redis_server.kill()
    # The outage outlasts every lease, and the patience of a worker that is only starting.
    for run in others:
        run.wait_until(lambda run=run: run.lines("WARNING", "unreachable"))
    others[0].wait_until(lambda: time.time() > last_lease_end)
    assert len({hit.path for hit in hits}) < len(paths)
    redis_server.start()

    for run in others:
        assert run.wait().stats["finish_reason"] == "finished"
    assert {item["name"] for item in items_of(runs)} == set(paths)
    assert len(hits) - len(paths) < 0.1 * len(paths)


@pytest.mark.core
def test_workers_share_a_host_and_a_second_run_emits_each_change_once(site, project, hits):
    prices = catalogue(60)
    site.shop(prices)
    share_out(site)
    assert items_of(crawl_together(project, SHOP, NARROW, workers=2)) == offers(prices)
    assert sorted(hit.path for hit in hits) == ["/", *prices]
    assert set(map(worker_of, hits)) == {0, 1}

    hits.clear()
    changes = dict.fromkeys(list(prices)[::7], 2) | {"/q": 1}
    site.shop(prices | changes)
    assert items_of(crawl_together(project, SHOP, NARROW, workers=2)) == offers(changes)
    assert sorted(hit.path for hit in hits) == ["/", *prices, "/q"]
    assert not project.state_dir.exists()


def test_a_worker_waits_while_another_may_add_work_and_status_works(site, project, hits):
    released = threading.Event()
    site.shop(catalogue(40))
    share_out(site)
    site.route("/", lambda hit: released.wait(60) and Reply(links_html(catalogue(40))))
    runs = start_workers(project, SHOP, NARROW | {"LOGSTATS_INTERVAL": 0.1}, workers=2)
    runs[0].wait_until(lambda: hits and project.status()["pages"] == 1)
    # Counted in a worker's own ticks, it has had the time to end however busy the machine is.
    for run, enough in [(run, ticks(run) + 15) for run in runs]:
        run.wait_until(lambda run=run, enough=enough: ticks(run) >= enough)
    assert [run.status for run in runs] == [None, None]
    released.set()
    assert items_of([run.wait() for run in runs]) == offers(catalogue(40))
    assert all(run.items for run in runs)
    assert project.status()["pages"] == 41


def test_one_run_of_all_workers_spends_one_budget(site, project, hits):
    site.shop(catalogue(80), delay_s=0.1)
    share_out(site)
    project.settings["FEDFRESH_BUDGET"] = "40/day"
    crawl_together(project, SHOP, NARROW)
    assert len(hits) == 40
    assert len(set(map(worker_of, hits))) > 1
    assert project.crawl(SHOP).hits == []


def test_continuous_workers_keep_to_one_rate(site, project, hits):
    site.shop(catalogue(100))
    settings = {"FEDFRESH_MODE": "continuous", "FEDFRESH_BUDGET": "10/second"}
    runs = start_workers(project, SHOP, settings | NARROW)
    runs[0].wait_until(lambda: len(hits) >= 60)
    for run in runs:
        run.stop()
    # The bucket starts full, and was filling for a moment before the first request arrived.
    assert all(n <= 10 + 10 * (hit.time_s - hits[0].time_s + 0.5) for n, hit in enumerate(hits, 1))
    assert len(set(map(worker_of, hits))) > 1


def test_the_download_delay_holds_across_workers(site, project, hits):
    noting_turns = """
import time
from scrapy_fedfresh.storage.redis.store import RedisStore

def take_turn(*args, take=RedisStore.take_turn, **options):
    asked_s = time.monotonic()
    wait_s = take(*args, **options)
    if not (wait_s or options.get("holding")):
        record("turn", asked_s)
    return wait_s

RedisStore.take_turn = take_turn
"""
    site.shop(catalogue(14))
    runs = crawl_together(project, noting_turns + SPREAD, NARROW | {"DOWNLOAD_DELAY": 0.3})
    turns_s = sorted(at_s for run in runs for at_s in run.events("turn"))
    assert len(hits) == len(turns_s) == 15
    assert len(set(map(worker_of, hits))) > 1
    # The delay counts from sending. A busy machine can hold a request up on its way, which shortens
    # the next gap at the site, so every gap is measured from the turn of the request before.
    assert min(hit.time_s - at_s for at_s, hit in zip(turns_s, hits[1:], strict=False)) >= 0.3
    assert hits[-1].time_s - hits[0].time_s >= 0.3 * 14
    assert median(gaps_s(hits)) >= 0.3


def test_crawl_delay_holds_across_workers(site, project, hits):
    site.shop(catalogue(9))
    site.page("/robots.txt", "User-agent: *\nCrawl-delay: 0.5\n", content_type="text/plain")
    crawl_together(project, SPREAD, NARROW | {"ROBOTSTXT_OBEY": True})
    pages = [hit for hit in hits if hit.path != "/robots.txt"]
    assert len(pages) == 10
    assert len(set(map(worker_of, pages))) > 1
    assert min(gaps_s(pages)) >= 0.5


def test_retry_after_holds_across_workers(site, project, hits):
    prices, refusals = catalogue(90), []

    def refuse_once(hit):
        if not refusals and len({worker_of(hit) for hit in hits}) == 3:
            refusals.append(hit.time_s)
            return Reply(status=429, headers={"Retry-After": "3"})
        return Reply(product_html(hit.path, 1), delay_s=0.2)

    site.links("/", prices)
    for path in prices:
        site.route(path, refuse_once)
    assert items_of(crawl_together(project, SHOP, NARROW)) == offers(prices)
    [refused_s] = refusals
    # The news takes a moment to reach the others.
    assert [hit for hit in hits if 1 < hit.time_s - refused_s < 3] == []
    assert len({worker_of(hit) for hit in hits if hit.time_s > refused_s + 3}) > 1


def test_each_worker_logs_in_before_it_fetches(site, project, hits):
    spider = """
class Shop(Base):
    start_urls = [SITE + "/login"]

    def parse(self, response):
        yield FormRequest(SITE + "/session", self.welcome, formdata={"password": "open-sesame"})

    def welcome(self, response):
        yield from response.follow_all(css="a", callback=self.detail)

    def detail(self, response):
        yield product(response)
"""

    def log_in(hit):
        cookie = {"Set-Cookie": f"worker={worker_of(hit)}"}
        return Reply(links_html(prices), headers=cookie, delay_s=0.3)

    def members_only(hit):
        if hit.headers["Cookie"] != f"worker={worker_of(hit)}":
            return Reply("Log in first", status=403)
        return Reply(product_html(hit.path, prices[hit.path]), delay_s=0.1)

    site.page("/login", "<form></form>")
    site.route("/session", log_in)
    for path in catalogue(40):
        site.route(path, members_only)
    for price in (1, 2):
        hits.clear()
        prices = catalogue(40, price)
        runs = crawl_together(project, spider, NARROW, workers=2)
        assert [hit for hit in hits if hit.status != 200] == []
        assert items_of(runs) == offers(prices)
        assert sorted(worker_of(hit) for hit in hits if hit.path == "/session") == [0, 1]


def test_a_worker_learns_from_the_fetches_of_another(site, project, redis_server, hits):
    # The learner is kept from leasing, so all that it knows comes from the other worker.
    learner = """
from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.leases import Leases

Leases.grant = lambda self, rows, now: self._frontier.release(rows) or []

class Shop(Base):
    def closed(self, reason):
        self.crawler.signals.connect(self.report, scrapy.signals.engine_stopped)

    def report(self):
        record("examples", len(crawl_of(self.crawler).coordinator.model.trainer.examples))
"""
    project.settings["FEDFRESH_SHARDS"] = 1  # on shards it would learn only from its own
    prices = count()
    site.shop(catalogue(30))
    site.route("/p000", lambda hit: Reply(product_html(hit.path, next(prices))))
    project.settings |= {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_INTERVAL": 2}
    idle = project.start(learner)
    idle.wait_until(lambda: "Spider opened" in idle.log)
    busy = project.start(SHOP, {"FEDFRESH_MIN_INTERVAL": 2})
    busy.wait_until(lambda: len(hits) >= 3 * 31).stop()
    with redis_state(redis_server) as store:
        taught = store.observations(1000)["taught"].sum()
    assert idle.stop().fetches == {}
    assert idle.events("examples")[0] == taught >= 40


def test_what_workers_leave_out_and_learn_of_traps_and_the_topic_is_merged(
    site, project, redis_server, hits
):
    def page(hit):
        return Reply(product_html(hit.path, 1, links_html([f"/ad{hit.path}"])), delay_s=0.1)

    site.links("/", [f"/list?page={number}" for number in range(30)])
    site.route("/list", page)
    share_out(site, "/list")
    settings = {"FEDFRESH_RULES": [{"match": "/ad", "block": True}], "FEDFRESH_TOPIC": ["solar"]}
    crawl_together(project, SHOP, NARROW | settings, workers=2)
    assert set(map(worker_of, hits)) == {0, 1}
    assert project.status()["left_out"] == {"blocked": 30}
    with redis_state(redis_server) as store:
        assert len({page for _, page in Guesses.unpack(TRAPS.read(store)).traps.contents}) == 30
        assert sum(Relevance(["solar"], TOPIC.read(store))._topic._pages) == 31


def test_the_workers_of_one_frontier_are_enough_for_a_federation(site, project):
    enrol(project, CONTINUOUS)
    site.shop(catalogue(30))  # on shards, each member needs pages of its own to learn from
    runs = start_workers(project, SHOP)
    agreed, _ = wait_for_agreement(runs)
    for run in runs:
        run.stop()
    assert project.status()["model"]["round"] >= agreed


def test_a_password_and_tls_work(site, project, make_redis_server):
    server = make_redis_server(password="p@ss/word", tls=True)
    project.settings |= shared(server)
    site.shop({"/a": 1})
    run = project.crawl(SHOP)
    assert run.items == [offer("/a", 1)]
    assert "p@ss" not in run.log
    assert "p%40ss" not in run.log
    assert server.client.keys("fedfresh:{shop*:details")
    assert project.status()["pages"] == 2


def test_workers_can_reach_a_cluster_through_any_node(site, project, redis_cluster, hits):
    prices = catalogue(40)
    site.shop(prices, delay_s=0.1)
    runs = [project.start(SHOP, node.settings | NARROW) for node in redis_cluster]
    assert items_of([run.wait() for run in runs]) == offers(prices)
    assert sum(bool(node.client.dbsize()) for node in redis_cluster) == min(SHARDS, 3)

    project.settings |= redis_cluster[0].settings
    site.product("/p003", 2)
    assert project.crawl(SHOP).items == [offer("/p003", 2)]
    project.command("dump", "shop", "-o", "shop.dump")
    project.command("load", "shop", "shop.dump", settings={"FEDFRESH_STATE": "copy"})
    assert project.status(settings={"FEDFRESH_STATE": "copy"})["pages"] == 41
