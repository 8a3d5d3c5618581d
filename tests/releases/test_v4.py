"""States of stored format 4, seen only through crawls, commands and what the targets receive.

Stored times recede, so nothing here depends on how old a state is.
"""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.harness.shop import offer
from tests.releases.checks import (
    assert_kept,
    assert_same_model,
    assert_same_pages,
    assert_same_status,
    like,
    new_events,
)
from tests.releases.release import SHOP
from tests.releases.v4.market import HOOK, PRICES, UNLINKED, item, serve_market

pytestmark = pytest.mark.crawl

FOLDER = "v4"
DATASET = ["key", "items", "cursor", "stale", "unfilled_pages", "removals_waiting"]
DUMP = ["state", "pages", "observations", "changes", "hosts"]
TODAY = PRICES | {"/lamp3": 20}


def by_url(items):
    return sorted(items, key=lambda each: each["url"])


def items_of(prices):
    return by_url(item(path, price) for path, price in prices.items())


def mirrored(project):
    with closing(sqlite3.connect(project.path / "mirror.db")) as database:
        database.row_factory = sqlite3.Row
        return by_url(map(dict, database.execute("SELECT url, name, price FROM shop")))


def posts(run):
    hits = run.visits(HOOK)
    return [{"id": hit.headers["webhook-id"], **json.loads(hit.body)} for hit in hits]


def heard(run):
    events = (event for post in posts(run) for event in post["events"])
    return sorted((event["op"], event["key"].removeprefix(SHOP)) for event in events)


def without(prices, paths):
    return {path: price for path, price in prices.items() if path not in paths}


def assert_warns_of_archive(run):
    (line,) = run.lines("WARNING", "FEDFRESH_UNLINKED")
    assert line.startswith(f"Held: {len(UNLINKED)} of ")
    assert run.status == 4
    assert "FEDFRESH_UNLINKED=retire" in line
    assert "FEDFRESH_UNLINKED=keep" in line


def assert_whole(project):
    old = project.frozen.printed
    assert_same_status(project)
    assert_same_pages(project, [f"{SHOP}/lamp5", f"{SHOP}/chair0-copy"])
    assert like(project.changes(), old["changes"]) == old["changes"]
    assert_kept(project.printed("dump", "-o", "again.dump"), old["dump"], DUMP)
    if "export" in old:
        dataset, old_dataset = project.printed("status")["dataset"], old["status"]["dataset"]
        assert_kept(dataset, old_dataset, DATASET)
        for target in ("mirror", "webhook"):
            assert_kept(dataset[target], old_dataset[target], ["cursor", "events_behind"])
        assert like(project.changes("--items"), old["changes --items"]) == old["changes --items"]
        assert by_url(project.exported()) == by_url(old["export"])


def crawl_market(project):
    """The pages and the webhook that failed answer again, so all that was left over gets done."""
    old = project.frozen.printed
    assert old["status"]["dataset"]["removals_waiting"]
    serve_market(project.site.page, TODAY)
    run = project.crawl_on()

    # /lamp4 was forgotten, and comes back because its list has changed. Its item, whose removal was
    # in doubt, may or may not have left meanwhile.
    emitted = [each for each in run.items if each != item("/lamp4", 10)]
    assert by_url(emitted) == items_of({"/lamp1": 13, "/lamp3": 20})
    assert by_url(project.exported()) == mirrored(project) == items_of(TODAY)

    events = project.changes("--items")
    new = {(x["op"], x["key"]) for x in events[len(old["changes --items"]) :]}
    forgotten = {(op, f"{SHOP}/lamp4") for op in ("add", "remove")}
    assert new - forgotten == {
        ("change", f"{SHOP}/lamp1"),
        ("change", f"{SHOP}/lamp3"),
        ("remove", f"{SHOP}/lamp7"),
    }

    # The batch that was refused comes again under its id, and the webhook hears each event once.
    refused = old["posts"][-1]
    assert (refused["status"], refused["id"]) == (503, posts(run)[0]["id"])
    accepted = [post for post in old["posts"] if post["status"] == 200] + posts(run)
    cursors = [event["cursor"] for post in accepted for event in post["events"]]
    assert cursors == [event["cursor"] for event in events]


@pytest.mark.parametrize(
    "store", [pytest.param("sqlite", marks=pytest.mark.core), "redis", "shards"]
)
def test_a_dataset_opens_whole_and_its_targets_catch_up(upgrade, store):
    project = upgrade(f"market-{store}")
    assert_whole(project)
    assert_same_model(project)
    assert mirrored(project) == by_url(project.frozen.printed["export"])
    crawl_market(project)


def test_cards_and_found_sources_stay_in_use(upgrade):
    project = upgrade("market-sqlite")
    serve_market(project.site.page, TODAY)
    project.crawl_on()
    hints = project.printed("status")["hints"]
    assert hints["cards"]["trusted"]
    sources = {x["url"]: x["trust"] for host in hints["by_host"] for x in host["sources"]}
    assert sources == {f"{SHOP}/sitemap.xml": "trusted", f"{SHOP}/feed.xml": "trusted"}


@pytest.mark.parametrize("shards", [0, 1, 4], ids=["sqlite", "redis", "shards"])
def test_a_dump_loads_whole_and_carries_on(upgrade, make_redis_server, shards):
    project = upgrade("market-dump")
    if shards:
        store = {"FEDFRESH_STORE": "redis", "FEDFRESH_SHARDS": shards}
        project.settings |= make_redis_server().settings | store
    assert_kept(project.printed("load", "shop.dump"), project.frozen.printed["dump"], DUMP)
    assert_whole(project)
    crawl_market(project)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_snapshot_gives_every_item_once_its_page_has_answered(upgrade, store):
    project = upgrade(f"snapshot-{store}")
    assert_whole(project)
    serve_market(project.site.page, TODAY)
    project.site.page(f"{SHOP}/lamp6", status=500)  # the release stored no response for it
    run = project.crawl_on()
    assert by_url([*run.items, item("/lamp6", 10)]) == items_of(TODAY)
    assert run.lines("WARNING", "snapshot lacks the items of 1 page")

    serve_market(project.site.page, TODAY)
    assert by_url(project.crawl_on().items) == items_of(TODAY)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_pages_that_were_already_unlinked_stay_with_a_warning_until_the_user_chooses(
    upgrade, store
):
    project = upgrade(f"archive-{store}")
    assert project.frozen.printed["status"]["unlinked"] == len(UNLINKED)
    assert_whole(project)
    serve_market(project.site.page, TODAY, UNLINKED)
    run = project.crawl_on()
    assert run.items == [item("/lamp3", 20)]
    assert by_url(project.exported()) == mirrored(project) == items_of(TODAY)
    assert heard(run) == [("change", "/lamp3")]
    assert_warns_of_archive(run)

    # A page that loses its link from now on is no part of the archive.
    serve_market(project.site.page, TODAY, [*UNLINKED, "/lamp2"])
    run = project.crawl_on()
    assert heard(run) == [("remove", "/lamp2")]
    assert mirrored(project) == items_of(without(TODAY, ["/lamp2"]))
    assert_warns_of_archive(run)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
@pytest.mark.parametrize(("choice", "removed"), [("keep", []), ("retire", [*UNLINKED, "/lamp2"])])
def test_the_user_keeps_or_retires_pages_that_were_already_unlinked(
    upgrade, store, choice, removed
):
    project = upgrade(f"archive-{store}")
    serve_market(project.site.page, TODAY, [*UNLINKED, "/lamp2"])
    run = project.crawl_on({"FEDFRESH_UNLINKED": choice})
    assert by_url(project.exported()) == mirrored(project) == items_of(without(TODAY, removed))
    assert heard(run) == [("change", "/lamp3"), *(("remove", path) for path in sorted(removed))]
    assert not run.lines("WARNING", "FEDFRESH_UNLINKED")


def test_a_killed_crawl_carries_on_and_obeys_the_orders_that_waited(upgrade):
    project = upgrade("shop-redis")
    assert_same_status(project)
    assert_same_pages(project, [f"{SHOP}/{name}" for name in ("moved", "twin-copy", "news/story1")])
    for name in ("offer", "search", "more-reviews", "new-home"):
        project.change_price(f"{SHOP}/{name}", 777)
    run = project.crawl_on()
    assert {each["name"]: each["price"] for each in run.items} == {
        **dict.fromkeys(["offer", "search", "more-reviews", "new-home"], "777"),
        "undelivered": "99",
        "added": "19",
    }
    assert {("/added", "new"), ("/forgotten", "dropped")} <= new_events(project)
    assert not run.visits(f"{SHOP}/refreshed")[-1].conditional


def test_members_keep_their_keys_and_go_on_from_their_last_checkpoint(upgrade, redis_server):
    members = [upgrade(f"member-{number}") for number in range(3)]
    first = members[0]
    assert first.command("keygen").stdout == first.frozen.printed["keygen"]
    assert_same_status(first)
    assert_same_model(first)

    last = max(member.frozen.printed["status"]["model"]["round"] for member in members)
    assert last > 1
    for member in members:
        for _ in range(2):
            member.crawl_on({"FEDFRESH_FEDERATION": ""})
        member.settings |= redis_server.settings
    syncs = [member.start_command("sync", "--timeout", "40s", "--json") for member in members]
    models = [json.loads(sync.wait().stdout)["model"] for sync in syncs]
    assert {(x["round"], x["digest"]) for x in models} == {(last + 1, models[0]["digest"])}

    first.change_price(f"{SHOP}/product/p0", 777)
    assert first.crawl_on().items == [offer("p0", 777)]
