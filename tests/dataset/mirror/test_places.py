"""Each row tells its page, and when that was confirmed."""

from contextlib import closing

import pytest

from scrapy_fedfresh.dataset.mirror.table import MirrorTable
from scrapy_fedfresh.storage.base import Table
from scrapy_fedfresh.storage.items import Delivery
from tests.dataset.mirror.syncing import Crawl, ages, mirror, seconds, sync
from tests.harness.targets import execute


def test_a_row_tells_its_page_and_its_ages(dataset, database):
    sync(dataset, database, {"a": {"n": 1}, "b": {"n": 1}, "c": {"n": 1}})
    dataset.write({"d": {"n": 1}}, page=3)
    sync(dataset, database, {"a": {"n": 2}})
    added_at, *_, other_at, changed_at = (x.at for x in dataset.reader.events(0, 5))
    # Without an event, b moves to a page that is confirmed later, and c loses its page.
    dataset.write({"b": {"n": 1}}, page=4)
    dataset.write({"b": ..., "c": ...})
    later = changed_at + 100
    pages = {1: later, 3: 0, 4: later + 1}
    sync(dataset, database, crawl=Crawl(pages))
    times = ("_added_at", "_changed_at", "_checked_at")
    found = {k: [x["_url"], *(seconds(x[t]) for t in times)] for k, x in ages(database).items()}
    expected = {
        "a": ["", added_at, changed_at, later],
        "b": ["4", added_at, added_at, later + 1],
        "c": ["", added_at, added_at, added_at],
        "d": ["3", other_at, other_at, other_at],
    }
    for key, (path, *at) in expected.items():
        assert found[key][0] == f"http://shop.example/{path}"
        assert found[key][1:] == pytest.approx(at, abs=1e-5, rel=0)


def places(url):
    rows = execute(url, "SELECT _key, _page, _url FROM shop")
    return {key: (page, at.removeprefix("http://shop.example/")) for key, page, at in rows}


def move(dataset, keys, source, target):
    dataset.write({key: {"n": 1} for key in keys}, page=target)
    dataset.write(dict.fromkeys(keys, ...), page=source)


def test_only_the_entries_that_have_changed_or_moved_are_read(dataset, database, monkeypatch):
    dataset.write({key: {"n": 1} for key in "abcd"}, page=2)
    read, entries = set(), dataset.reader.entries

    def read_by_mirror():
        with monkeypatch.context() as patch:
            patch.setattr(dataset.reader, "entries", lambda ids: entries(noted(list(ids))))
            read.clear()
            sync(dataset, database, crawl=Crawl({2: 2e9, 3: 2e9}))
        return {entry.key for entry in entries(read).values()}

    def noted(ids):
        read.update(ids)
        return ids

    sync(dataset, database)
    dataset.write({"a": {"n": 2}}, page=2)
    move(dataset, "b", 2, 3)
    assert read_by_mirror() == {"a", "b"}
    assert read_by_mirror() == set()
    assert places(database) == dict.fromkeys("acd", (2, "2")) | {"b": (3, "3")}


def test_a_row_follows_a_doubt_that_is_settled_for_another_page(dataset, database):
    key = "long" * 200
    for page in (2, 3):
        dataset.write({key: {"n": 1}}, page=page)
    dataset.write({key: {"n": 1}}, page=4)
    dataset.write({key: ...}, page=4)
    sync(dataset, database)
    assert list(places(database).values()) == [(2, "2")]
    dataset.settle(key, standing=float)
    sync(dataset, database)
    assert list(places(database).values()) == [(3, "3")]


def test_a_mirror_that_has_missed_moves_looks_at_all_rows(dataset, database, monkeypatch):
    monkeypatch.setattr("scrapy_fedfresh.dataset.entries.MOST_MOVES", 2)
    monkeypatch.setattr("scrapy_fedfresh.dataset.mirror.table.KEYS_PER_STATEMENT", 2)
    dataset.write({key: {"n": 1} for key in "abcde"}, page=2)
    sync(dataset, database)
    for page in (3, 4):
        move(dataset, "abcde", page - 1, page)
        assert not sync(dataset, database)
        assert places(database) == dict.fromkeys("abcde", (page, str(page)))
    assert sum(map(len, dataset.store.scan(Table.MOVES))) == 2


@pytest.mark.parametrize("others", ["", "b", "bc"])
def test_a_restored_state_has_the_same_events_and_other_moves(make_dataset, database, others):
    dataset, restored = make_dataset(), make_dataset()
    dataset.write({key: {"n": 1} for key in "abc"}, page=2)
    restored.copy(dataset)
    move(dataset, "a", 2, 3)
    sync(dataset, database)
    move(restored, others, 2, 4)
    assert not sync(restored, database)
    assert places(database) == {key: (4, "4") if key in others else (2, "2") for key in "abc"}


@pytest.mark.parametrize(("most_arrivals", "scans"), [(500, 2), (0, 3)])
def test_later_reviews_of_a_run_miss_nothing_without_a_scan(
    dataset, database, monkeypatch, most_arrivals, scans
):
    scanned, pages = [], MirrorTable.pages
    monkeypatch.setattr(MirrorTable, "pages", lambda table: scanned.append(1) or pages(table))
    monkeypatch.setattr("scrapy_fedfresh.dataset.mirror.table.MOST_ARRIVALS", most_arrivals)
    dataset.write({key: {"n": 1} for key in "ab"}, page=2)
    dataset.write({key: {"n": 1} for key in "bc"}, page=3)
    crawl, other = Crawl({2: 2e9, 3: 2e9 + 3}), Crawl()
    other.has_ended = False

    def review():
        list(target.deliver(dataset.reader, Delivery(target.address)))
        return [seconds(row["_checked_at"]) - 2e9 for _, row in sorted(ages(database).items())]

    with closing(mirror(database, crawl=crawl)) as target:
        assert review() == [0, 0, 3]
        crawl.pages = {2: 2e9 + 1, 3: 2e9 + 3}
        assert review() == [1, 1, 3]
        # Another worker moves a row to a page whose time stays the same, and later fills the table.
        dataset.write({"b": ...}, page=2)
        sync(dataset, database, crawl=other)
        assert review() == [1, 3, 3]
        execute(database, "DROP TABLE shop")
        sync(dataset, database, crawl=other)
        assert review() == [1, 3, 3]
    assert len(scanned) == scans
