"""States of stored format 1, seen only through crawls and commands.

Stored times recede, so nothing here depends on how old a state is.
"""

import json

import pytest

from tests.harness.shop import offer
from tests.releases.checks import (
    assert_kept,
    assert_same_model,
    assert_same_pages,
    assert_same_status,
    by_name,
    new_events,
)
from tests.releases.release import SHOP

pytestmark = pytest.mark.crawl

FOLDER = "v1"


def crawl_shop(project, *, ordered):
    """Change a page of each kind, and check that only those and what was owed are emitted."""
    changed = ["/product/weekly0", "/offer", "/search", "/more-reviews", "/new-home", "/card"]
    for path in changed:
        project.change_price(SHOP + path, 777)
    run = project.crawl_on()

    items = {path: offer(path.rpartition("/")[2], 777) for path in changed}
    terms = "{'discount': Decimal('0.15'), 'until': datetime.date(2031, 5, 1), 'sizes': (38, 40)}"
    items["/offer"] |= {"terms": terms, "aisle": "Küche"}
    # The release left out the second basket for the name of its parameter, with no proof.
    owed = [offer("undelivered", 99), offer("basket", 21), *[offer("added", 19)] * ordered]
    assert by_name(run.items) == by_name([*items.values(), *owed])

    assert run.visit(f"{SHOP}/offer").headers["Accept-Language"] == "de"
    assert run.visit(f"{SHOP}/search").body == b"q=lamp"
    # A whole run needs each body once, to store it.
    is_whole = project.settings.get("FEDFRESH_STORE") != "redis"
    for path, header in [("/product/steady0", "If-None-Match"), ("/dated", "If-Modified-Since")]:
        hit = run.visit(SHOP + path)
        assert (header in hit.headers, hit.status) == ((False, 200) if is_whole else (True, 304))
    assert not {f"{SHOP}/archive/old", f"{SHOP}/ads/banner"} & set(run.paths)

    pages = ["/product/weekly0", "/offer", "/search", "/reviews", "/moved", "/card", "/undelivered"]
    basket = (f"/basket?PHPSESSID={'b' * 26}", "new")
    orders = {("/added", "new"), ("/forgotten", "dropped")} if ordered else set()
    # The calendar that the release cut is followed further.
    events = {event for event in new_events(project) if not event[0].startswith("/calendar")}
    assert events == {(path, "changed") for path in pages} | orders | {basket}
    return run


@pytest.mark.parametrize("store", [pytest.param("sqlite", marks=pytest.mark.core), "redis"])
def test_a_killed_crawl_carries_on_and_obeys_the_orders_that_waited(upgrade, store):
    project = upgrade(f"shop-{store}")
    assert_same_status(project)
    assert_same_pages(project, [f"{SHOP}/{name}" for name in ("moved", "twin-copy", "news/story1")])
    assert_same_model(project)
    run = crawl_shop(project, ordered=True)
    assert not run.visits(f"{SHOP}/refreshed")[-1].conditional


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_dump_loads_and_carries_on(upgrade, make_redis_server, store):
    project = upgrade("shop-dump")
    if store == "redis":
        project.settings |= make_redis_server().settings | {"FEDFRESH_STORE": store}
    loaded = project.printed("load", "shop.dump")
    counts = ["state", "pages", "observations", "changes", "hosts"]
    assert_kept(loaded, project.frozen.printed["dump"], counts)
    assert_same_status(project)
    crawl_shop(project, ordered=False)


def test_a_key_and_a_snapshot_on_an_old_state_give_every_item(upgrade):
    project = upgrade("example-shop")
    project.settings |= {"FEDFRESH_ITEM_KEY": ["url"], "FEDFRESH_EMIT": "snapshot"}
    first, full = project.crawl_on(), project.crawl_on({"FEDFRESH_FULL": True})
    urls = [sorted(item["url"] for item in run.items) for run in (first, full)]
    assert urls[0] == urls[1] == sorted(key for _, key, _, _ in first.events("item_signal")) != []
    assert not full.events("item_signal")


def test_a_remote_feed_of_an_earlier_run_is_not_overwritten(upgrade):
    feeds = {"remote://bucket/items.jsonl": {"format": "jl", "overwrite": True}}
    run = upgrade("shop-sqlite").crawl_on({"FEEDS": feeds}, fails=True)
    assert "would overwrite remote://" in run.log
    assert run.hits == []


def test_a_topic_is_kept_with_its_examples_and_its_dropped_branch(upgrade):
    project = upgrade("topic")
    assert_same_pages(project, [f"{SHOP}/c1"])
    project.change_price(f"{SHOP}/s0", 777)
    run = project.crawl_on()
    assert run.items == [offer("s0", 777)]
    assert not {"http://examples.test/panels", f"{SHOP}/c2"} & set(run.paths)


def test_replaced_pages_stay_out_of_a_full_collection(upgrade):
    project = upgrade("bounded")
    project.change_price(f"{SHOP}/major0", 777)
    assert project.crawl_on().items == [offer("major0", 777)]
    assert new_events(project) == {("/major0", "changed")}


def test_members_keep_their_keys_and_model_and_start_again_from_the_first_round(
    upgrade, redis_server
):
    members = [upgrade(f"member-{number}") for number in range(3)]
    first = members[0]
    assert first.command("keygen").stdout == first.frozen.printed["keygen"]
    assert_same_status(first)
    assert_same_model(first)

    # The last agreement was signed under the old protocol, so others could not check it.
    for member in members:
        for _ in range(2):
            member.crawl_on({"FEDFRESH_FEDERATION": ""})
        member.settings |= redis_server.settings
    syncs = [member.start_command("sync", "--timeout", "40s", "--json") for member in members]
    models = [json.loads(sync.wait().stdout)["model"] for sync in syncs]
    assert {(model["round"], model["digest"]) for model in models} == {(1, models[0]["digest"])}

    first.change_price(f"{SHOP}/product/p0", 777)
    assert first.crawl_on().items == [offer("p0", 777)]


@pytest.mark.parametrize(
    ("spider", "url", "fields"),
    [
        ("shop", "http://127.0.0.1:8765/product/4", {"name": "4", "price": "777", "sold": 0}),
        ("worker", "http://127.0.0.1:8765/product/4", {"name": "4", "price": "777", "sold": 0}),
        (
            "news",
            "http://127.0.0.1:8766/article/2",
            {"headline": "Report 2", "paragraphs": ["777"]},
        ),
    ],
    ids=["shop", "worker", "news"],
)
def test_the_examples_spiders_carry_on(upgrade, spider, url, fields):
    project = upgrade(f"example-{spider}")
    project.change_price(url, 777)
    assert project.crawl_on().items == [{"url": url, **fields}]
    assert new_events(project) == {(url, "changed")}
