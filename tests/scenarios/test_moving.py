"""``scrapy fedfresh dump`` and ``load``, between real crawls."""

import json
import threading

import pytest

from scrapy_fedfresh.storage.dump import Archive
from tests.harness.shop import SHOP, catalogue, links_html, offer, product_html
from tests.harness.site import Reply
from tests.harness.workers import items_of, redis_state, shared, sqlite_state

pytestmark = pytest.mark.crawl


def one_line(run):
    assert run.status == 1
    [line] = run.log.splitlines()
    return line


def test_a_state_moves_to_redis_and_back_with_its_history_model_and_budget(
    site, project, redis_server
):
    in_redis, back = shared(redis_server), {"FEDFRESH_STATE": "back"}
    project.settings["FEDFRESH_BUDGET"] = "14/week"
    site.shop({"/a": 1, "/b": 1}, etag=True)
    project.crawl(SHOP)
    site.product("/a", 2, etag=True)
    project.crawl(SHOP)

    dumped = json.loads(project.command("dump", "shop", "-o", "one.dump", "--json").stdout)
    assert (dumped["pages"], dumped["observations"], dumped["due"]) == (3, 6, 0)
    loaded = project.command("load", "shop", "one.dump", "--json", settings=in_redis)
    assert json.loads(loaded.stdout) == dumped
    with sqlite_state(project) as local, redis_state(redis_server) as remote:
        assert remote.document("model") == local.document("model") is not None
        assert list(remote.changes()) == list(local.changes()) != []
    site.product("/b", 2, etag=True)
    run = project.crawl(SHOP, in_redis)
    assert (run.items, run.visit("/a").status) == ([offer("/b", 2)], 304)

    project.command("dump", "shop", "-o", "two.dump", settings=in_redis)
    assert "3 pages" in project.command("load", "shop", "two.dump", settings=back).stdout
    assert project.status(settings=back)["observations"] == 9
    site.product("/a", 3, etag=True)
    assert project.crawl(SHOP, back).items == [offer("/a", 3)]
    assert len(project.crawl(SHOP, back).hits) == 14 - 12


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_dump_from_mid_crawl_leads_to_every_page(site, project, redis_server, store):
    paths = ["/", *catalogue(400)]
    for number, path in enumerate(paths):
        children = links_html(paths[2 * number + 1 : 2 * number + 3])
        site.page(path, product_html(path, 1, children), etag=True, delay_s=0.01)
    dumped, last = threading.Event(), Reply(product_html(paths[-1], 1))
    site.route(paths[-1], lambda hit: dumped.wait(60) and last)
    project.settings = redis_server.settings | {"FEDFRESH_STORE": store}
    first = project.start(SHOP, {"CONCURRENT_REQUESTS": 1})
    first.wait_until(lambda: len(first.items) >= 20)
    project.command("dump", "shop", "-o", "shop.dump")
    first.kill()
    dumped.set()

    project.settings["FEDFRESH_STATE"] = "restored"
    project.command("load", "shop", "shop.dump")
    second = project.crawl(SHOP)
    assert 0 < len(second.items) < len(paths)
    assert {item["name"] for item in items_of([first, second])} == set(paths)
    assert project.status()["pages"] == len(paths)


def test_what_cannot_be_loaded_is_refused_in_one_line(site, project):
    site.shop({"/a": 1})
    project.crawl(SHOP)
    project.command("dump", "shop", "-o", "shop.dump")
    assert "not empty" in one_line(project.command("load", "shop", "shop.dump", fails=True))

    project.settings["FEDFRESH_STATE"] = "other"
    (project.path / "cut.dump").write_bytes((project.path / "shop.dump").read_bytes()[:-1])
    causes = {"cut.dump": "damaged", "missing": "Cannot read", "scrapy.cfg": "not written by"}
    for name, cause in causes.items():
        assert cause in one_line(project.command("load", "shop", name, fails=True))
    assert "no state" in one_line(project.command("dump", "shop", "-o", "x", fails=True))


def test_half_a_load_is_not_crawled_until_it_is_finished(site, project):
    site.shop({"/a": 1})
    project.crawl(SHOP)
    project.command("dump", "shop", "-o", "shop.dump")
    for path in project.state_dir.iterdir():
        path.unlink()
    with sqlite_state(project, write=True) as store:
        commit = store.commit

        def commit_until_the_last(batch):
            if len(batch.observations):
                raise KeyboardInterrupt
            commit(batch)

        store.commit = commit_until_the_last
        with pytest.raises(KeyboardInterrupt):
            Archive(project.path / "shop.dump").load(store)

    refused = project.crawl(SHOP, fails=True)
    assert ("incomplete" in refused.log, refused.hits) == (True, [])
    assert "incomplete" in one_line(project.command("status", "shop", fails=True))
    project.command("load", "shop", "shop.dump")
    assert project.crawl(SHOP).fetches == {"unchanged": 2}
