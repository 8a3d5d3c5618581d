"""Members that run one after another on one shop, and tell each other what they have found."""

import pytest

from scrapy_fedfresh.federation.board import PREFIX
from scrapy_fedfresh.graph.pages import host_id, host_name
from tests.harness.federation import SECRET
from tests.harness.shop import SHOP, catalogue, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import constants

pytestmark = pytest.mark.crawl

SHARING = {"FEDFRESH_FEDERATION": "grocers", "FEDFRESH_SHARE_CHANGES": True}
# A busy machine must not pass for a frozen Redis.
PATIENT = constants("components.notices", SILENCE_S=20)
NAMES_ONLY = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.parse_product)

    def parse_product(self, response):
        yield {"name": product(response)["name"]}
"""
EVERY_PAGE = {"FEDFRESH_MIN_INTERVAL": 0, "FEDFRESH_MAX_INTERVAL": 0}
ONLY_CALLED = {"FEDFRESH_BETA": 1000}


class Pair:
    """The scout checks every page on each day, before the follower runs."""

    def __init__(self, make_project, site, redis_server, settings=None):
        self.prices, self.site, self.spider = catalogue(40), site, SHOP
        self.scout, self.follower = make_project(site), make_project(site)
        shared = SHARING | redis_server.settings | {"FEDFRESH_FEDERATION_SECRET": SECRET}
        self.scout.settings = shared | EVERY_PAGE | (settings or {})
        self.follower.settings = shared | (settings or {})
        site.shop(self.prices)

    def meet(self):
        self.scout.crawl(PATIENT + self.spider)
        self.follower.crawl(PATIENT + SHOP)
        return self

    def scout_on_next_day(self, changes=()):
        self.prices |= dict(changes)
        self.site.shop(self.prices)
        self.scout.days_ahead = self.follower.days_ahead = self.scout.days_ahead + 1
        return self.scout.crawl(PATIENT + self.spider)

    def follow(self, settings=None):
        return self.follower.crawl(PATIENT + SHOP, settings)


@pytest.fixture
def pair(make_project, site, redis_server):
    return Pair(make_project, site, redis_server)


def notices(run, name):
    return run.stats.get(f"fedfresh/notices/{name}", 0)


def feeds(redis_server):
    return list(redis_server.client.scan_iter(f"{PREFIX}notices:*"))


@pytest.mark.core
def test_a_follower_gets_every_change_and_is_spared_most_other_pages(pair):
    pair.meet()
    for changes in ({"/p003": 7, "/p030": 8}, {"/p003": 9, "/p011": 5}):
        assert notices(pair.scout_on_next_day(changes), "sent") == 41
        run = pair.follow()
        assert run.items == offers(changes)
        assert (notices(run, "read"), notices(run, "learned")) == (41, 2)
        assert len(run.paths) <= 20
        assert notices(run, "spared") >= 20


def test_a_follower_may_keep_its_state_in_redis(pair):
    # Such a state goes by the server's clock, so no day can be skipped.
    pair.follower.settings |= {"FEDFRESH_STORE": "redis", "FEDFRESH_MIN_INTERVAL": 0}
    pair.follow()
    pair.scout.crawl(PATIENT + SHOP)
    pair.site.product("/p003", 7)
    pair.scout.crawl(PATIENT + SHOP)
    assert pair.follow(ONLY_CALLED).items == offers({"/p003": 7})


def test_a_roster_gives_its_members_one_key(pair, tmp_path):
    roster = tmp_path / "roster.txt"
    members = (pair.scout, pair.follower)
    for project in members:
        del project.settings["FEDFRESH_FEDERATION_SECRET"]
        project.settings["FEDFRESH_ROSTER"] = str(roster)
        project.write_spider(SHOP)
    roster.write_text("".join(project.command("keygen").stdout for project in members))
    pair.meet().scout_on_next_day({"/p003": 7})
    assert pair.follow(ONLY_CALLED).items == offers({"/p003": 7})


def test_a_member_that_takes_other_fields_still_tells_of_a_change(pair):
    pair.spider = NAMES_ONLY
    assert pair.meet().scout_on_next_day({"/p030": 7}).items == []
    assert pair.follow(ONLY_CALLED).items == offers({"/p030": 7})


def test_a_notice_adds_no_page_and_removes_none(pair, site):
    pair.meet()
    site.route("/p001", lambda hit: Reply(status=410) if is_scout(hit) else product("/p001"))
    pair.scout.settings["USER_AGENT"] = "scout"
    site.product("/extra", 1)
    pair.scout.command("add", "shop", site.url + "/extra")
    for day in (1, 2):
        pair.scout.days_ahead = pair.follower.days_ahead = day
        pair.scout.crawl(PATIENT + SHOP)
    run = pair.follow(ONLY_CALLED)
    assert (sorted(run.paths), run.items) == (["/", "/p001"], [])
    status = pair.follower.status()
    assert (status["pages"], status["gone"]) == (41, 0)


def is_scout(hit):
    return hit.headers["User-Agent"] == "scout"


def product(path):
    return Reply(product_html(path, catalogue(40)[path]))


def test_redis_is_shown_no_url_host_content_or_sender(pair, site, redis_server):
    with redis_server.capture() as commands:
        pair.meet().scout_on_next_day({"/p003": 31337})
        assert notices(pair.follow(), "learned") == 1
    host = host_name(site.url)
    everything = b"\n".join(b" ".join(command) for command in commands)
    for secret in (host, "/p003", "31337", str(host_id(host)), SECRET):
        assert secret.encode() not in everything

    # Rounds name their members, but nothing that they have written recurs with the notices.
    of_notices = [x for x in commands if x[0] == b"RPUSH" and b":notices:" in x[1]]
    frames = [command[2] for command in of_notices]
    assert {len(frame) for frame in frames} == {149, 509}
    names = [x[2] for x in commands if x[0] == b"HSET" and x[1].endswith(b":members")]
    assert len(set(names)) == 2
    assert not any(name in b"".join(command) for name in names for command in of_notices)
    pieces = [frame[at : at + 8] for frame in frames for at in range(1, len(frame) - 7)]
    assert len(set(pieces)) == len(pieces)


@pytest.mark.parametrize(
    "private",
    [
        {"DEFAULT_REQUEST_HEADERS": {"Authorization": "Bearer 1"}},
        {"FEDFRESH_SHARE_CHANGES": ["example.com"]},
    ],
)
def test_nothing_is_posted_of_a_host_with_credentials_or_outside_the_list(
    pair, redis_server, private
):
    pair.follower.crawl(PATIENT + SHOP)
    before = [redis_server.client.lrange(feed, 0, -1) for feed in feeds(redis_server)]
    pair.scout.settings |= private
    pair.scout.crawl(PATIENT + SHOP)
    pair.scout_on_next_day({"/p003": 7})
    assert before == [redis_server.client.lrange(feed, 0, -1) for feed in feeds(redis_server)] != []


@pytest.mark.parametrize("fault", ["freeze", "kill", "wipe"])
def test_a_follower_falls_back_on_its_own_checks_without_redis(pair, redis_server, fault):
    pair.meet().scout_on_next_day({"/p003": 7})
    {
        "freeze": redis_server.freeze,
        "kill": redis_server.kill,
        "wipe": redis_server.client.flushall,
    }[fault]()
    run = pair.follower.crawl(SHOP)
    assert run.stats["finish_reason"] == "finished"
    assert notices(run, "read") == 0
    assert len(run.paths) > 30
