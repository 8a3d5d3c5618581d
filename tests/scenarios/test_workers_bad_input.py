"""A Redis that is absent, refuses, is full, forgets, or holds requests that must not be run."""

import re
import threading

import msgpack
import numpy as np
import pytest

from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.redis.connection import RIGHTS
from tests.harness.shop import SHOP, catalogue, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import SHARDS, constants, redis_state, shared

pytestmark = pytest.mark.crawl

PASSWORD = "open-sesame"
PRICES = catalogue(60)


@pytest.fixture
def server(project, make_redis_server):
    server = make_redis_server(password=PASSWORD)
    project.settings |= shared(server)
    return server


@pytest.fixture
def interrupt(site, project):
    """Start a crawl, and call a function while the site keeps its last pages waiting."""

    def start(trouble, spider=SHOP):
        released = threading.Event()
        site.shop(PRICES)
        for path in list(PRICES)[20:]:
            site.route(path, lambda hit: released.wait(60) and Reply(product_html(hit.path, 1)))
        run = project.start(spider)
        run.wait_until(lambda: run.items)
        trouble()
        released.set()
        return run

    return start


def assert_explained(run, cause):
    assert run.status == 1
    assert cause in run.log
    assert PASSWORD not in run.log
    assert "Traceback" not in run.log
    assert "'finished'" not in run.log


def test_redis_is_waited_for_at_start_but_not_for_ever(site, project, server):
    site.shop({"/a": 1})
    server.stop()
    run = project.crawl(
        constants("storage.redis.connection", START_PATIENCE_S=0.5) + SHOP, fails=True
    )
    assert_explained(run, f"{server.port} is unreachable")
    assert run.hits == []

    run = project.start(SHOP)
    run.wait_until(lambda: "unreachable" in run.log)
    server.start()
    assert run.wait().items == [offer("/a", 1)]


@pytest.mark.parametrize("login", [f":not-{PASSWORD}@", ""], ids=["wrong", "missing"])
def test_a_bad_password_is_not_waited_for(project, server, login):
    project.settings["REDIS_URL"] = f"redis://{login}127.0.0.1:{server.port}"
    for run in (project.crawl(SHOP, fails=True), project.command("status", "shop", fails=True)):
        assert_explained(run, "refused the password")
        assert "Waiting" not in run.log
        assert run.hits == []


def test_full_memory_is_waited_out(server, interrupt):
    run = interrupt(lambda: server.client.config_set("maxmemory", 1))
    run.wait_until(lambda: run.lines("WARNING", "out of memory"))
    server.client.config_set("maxmemory", 0)
    assert run.wait().items == offers(PRICES)


def test_a_read_only_replica_is_waited_out(server, make_redis_server, interrupt):
    # A primary that wants another password cannot replace the replica's data.
    primary = make_redis_server()
    primary.client.config_set("requirepass", "not for replicas")
    run = interrupt(lambda: server.client.replicaof("127.0.0.1", primary.port))
    run.wait_until(lambda: run.lines("WARNING", "read-only replica"))
    server.client.replicaof("no", "one")
    assert run.wait().items == offers(PRICES)


def test_a_redis_that_stays_away_fails_the_run_and_the_next_makes_up(project, server, interrupt):
    spider = (
        constants("storage.redis.connection", PATIENCE_S=1)
        + constants("storage.redis.store", LEASE_S=2)
        + SHOP
    )
    run = interrupt(server.stop, spider).wait(fails=True)
    assert_explained(run, "unreachable")
    assert run.stats["finish_reason"] == "fedfresh_error"
    server.start()
    assert {item["name"] for item in run.items + project.crawl(spider).items} == set(PRICES)


@pytest.mark.parametrize("loss", ["flush", "restart"])
def test_a_frontier_that_vanishes_is_never_called_finished(server, interrupt, loss):
    forget = server.client.flushall if loss == "flush" else lambda: server.restart(keep_data=False)
    run = interrupt(forget).wait(fails=True)
    assert_explained(run, "has vanished")
    assert run.stats["finish_reason"] == "fedfresh_error"


def test_a_frontier_that_is_rolled_back_is_never_called_finished(project, server, interrupt):
    with redis_state(server, write=True):
        snapshot = {key: server.client.dump(key) for key in server.client.scan_iter()}

    def roll_back():
        with server.client.pipeline() as transaction:
            transaction.flushall()
            for key, value in snapshot.items():
                transaction.restore(key, 0, value)
            transaction.execute()

    run = interrupt(roll_back).wait(fails=SHARDS == 1)
    if SHARDS > 1:  # a worker on shards repeats what was lost, as after a failover
        assert {item["name"] for item in run.items} == PRICES.keys()
        assert project.status()["pages"] == 1 + len(PRICES)
        return
    assert_explained(run, "lost recent writes")
    assert run.stats["finish_reason"] == "fedfresh_error"


def test_only_a_redis_that_may_forget_gets_warnings(site, project, server):
    site.shop({"/a": 1})
    assert project.crawl(SHOP).lines("WARNING", "Redis") == []
    server.client.config_set(
        "appendonly", "no", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru"
    )
    run = project.crawl(SHOP)
    assert run.lines("WARNING", "may evict")
    assert run.lines("WARNING", "nothing on disk")


def test_bad_stored_requests_are_set_aside_and_counted(site, project, server, tmp_path):
    spider = """
    import subprocess

    class Shop(Base):
        def parse(self, response):
            record("parsed", response.url)
            yield from response.follow_all(css="a")
    """
    (secret := tmp_path / "secret.html").write_text("Not a page")
    url = site.url + "/planted"
    bad_requests = [
        b"\xc1 not a request",
        msgpack.packb([1, url, *[None] * 6, {"ballast": "x" * 1_100_000}]),
        msgpack.packb([1, url, *[None] * 16, ["subprocess.Popen", {}, {}]]),
        msgpack.packb([1, url, "close"]),
        msgpack.packb([1, url, "__init__"]),
        msgpack.packb([1, secret.as_uri()]),
    ]
    site.shop({"/a": 1, "/good": 1})
    site.links("/", ["/a"])
    project.crawl(spider)
    requests = dict(enumerate([*bad_requests, msgpack.packb([1, site.url + "/good"])], 100))
    with redis_state(server, write=True) as store:
        like = next(store.pages())[0]
        rows = np.zeros(len(requests), like.dtype)
        rows["key"], rows["host"] = list(requests), like["host"]
        store.commit(Batch(rows, {key: (url, data) for key, data in requests.items()}))

    run = project.crawl(spider)
    assert run.stats["fedfresh/requests/set_aside"] == len(bad_requests)
    assert sorted(run.paths) == run.signals("parsed") == ["/", "/a", "/good"]
    assert run.lines("WARNING", "stored request cannot be made")


def test_a_lost_key_is_named_and_the_cures_work(site, project, server):
    site.shop({"/a": 1})
    project.crawl(SHOP)
    project.command("dump", "shop", "-o", "shop.dump")
    [key] = server.client.keys("fedfresh:*:details")
    server.client.delete(key)
    for run in (
        project.crawl(SHOP, fails=True),
        project.command("dump", "shop", "-o", "other.dump", fails=True),
    ):
        assert_explained(run, f"has lost its key {key.decode()}")
        [pattern] = set(re.findall(r"Delete all the keys (fedfresh:\S*\*)", run.log))
    server.client.delete(*server.client.keys(pattern))
    project.command("load", "shop", "shop.dump")
    assert project.crawl(SHOP, {"FEDFRESH_FULL": True}).items == [offer("/a", 1)]


def test_an_acl_needs_no_right_to_script_and_a_full_redis_explains(site, project, server):
    site.shop({"/a": 1})
    server.client.execute_command("ACL", "SETUSER", "crawler", "on", f">{PASSWORD}", "~*", "+@read")
    project.settings["REDIS_URL"] = server.url.replace("//:", "//crawler:")
    assert_explained(project.crawl(SHOP, fails=True), f"`ACL SETUSER NAME {RIGHTS}`")
    server.client.execute_command("ACL", "SETUSER", "crawler", "resetkeys", *RIGHTS.split())
    assert project.crawl(SHOP).items == [offer("/a", 1)]

    server.client.config_set("maxmemory", 1)
    assert site.url + "/a" in project.command("explain", "shop", site.url + "/a").stdout
    assert project.status()["pages"] == 2
