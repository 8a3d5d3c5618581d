"""The tables that hold the dataset, in each store."""

from contextlib import closing

import pytest

from scrapy_fedfresh.storage.base import Batch, Outdated, Table
from scrapy_fedfresh.storage.dump import Archive, dump
from scrapy_fedfresh.storage.items import HEAD
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.dataset import replayed, stored_events, stored_items
from tests.harness.writing import Writing
from tests.storage.test_stores import KEYS, new_pages


def writes(table, cells, **rest):
    batch = Batch(**rest)
    batch.cells[table] = cells
    return batch


def scanned(store, table):
    return sorted(cell for cells in store.scan(table) for cell in cells.items())


def test_cells_are_written_replaced_and_deleted_in_their_own_table(open_store):
    cells = {number: b"\0%d" % number for number in [*KEYS, *range(3, 2500)]}
    with open_store() as store:
        store.commit(writes(Table.ENTRIES, cells))
        store.commit(writes(Table.ENTRIES, {2: None, 3: b"new", 9999: None}))
        store.commit(writes(Table.DOUBTS, {2: b"other"}))
    del cells[2]
    cells[3] = b"new"
    with open_store() as store:
        assert store.cells(Table.ENTRIES, [2, 9999, *cells]) == cells
        assert scanned(store, Table.ENTRIES) == sorted(cells.items())
        assert scanned(store, Table.DOUBTS) == [(2, b"other")]
        assert (store.cells(Table.EVENTS, []), scanned(store, Table.EVENTS)) == ({}, [])


def test_a_scan_gives_each_lasting_cell_once_though_commits_come_between(open_store):
    with open_store() as store:
        store.commit(writes(Table.ENTRIES, dict.fromkeys(range(0, 6000, 2), b"old")))
        found, odd = [], iter(range(1, 6000, 2))
        for cells in store.scan(Table.ENTRIES):
            found += cells
            added = {number: b"new" for _, number in zip(range(500), odd, strict=False)}
            store.commit(writes(Table.ENTRIES, added))
    assert sorted(number for number in found if number % 2 == 0) == list(range(0, 6000, 2))


def test_redis_takes_nothing_of_a_batch_that_is_outdated(open_redis_store):
    with open_redis_store() as store, open_redis_store() as other:
        store.commit(new_pages([2]))
        other.commit(Batch(documents={"head": 1}))
        assert other.lease([2])

        def commit(expected, claimed):
            rest = {"documents": {"head": 2}, "expected": {"head": expected}, "claimed": claimed}
            store.commit(writes(Table.EVENTS, {1: b"event"}, **rest))

        for expected, claimed in [(None, []), (0, []), (1, [2])]:
            with pytest.raises(Outdated) as outdated:
                commit(expected, claimed)
            assert outdated.value.lost == claimed
            assert (store.document("head"), scanned(store, Table.EVENTS)) == (1, [])
        commit(1, [])
        assert (store.document("head"), scanned(store, Table.EVENTS)) == (2, [(1, b"event")])


def test_a_dump_of_a_dataset_that_is_being_written_is_of_one_moment(open_store, tmp_path):
    with open_store() as store:
        writing, prices = Writing(store), {f"k{number}": 0 for number in range(20)}
        writing.visit(2, prices)
        writing.commit()
        rounds = iter(range(1, 100))

        class Busy:
            """Changes, removes and adds items before each table is read."""

            def __getattr__(self, name):
                if name in ("scan", "cells", "documents"):
                    price = next(rounds)
                    writing.visit(2, {f"k{number + price}": price for number in range(20)})
                    writing.commit()
                    writing.settle()
                return getattr(store, name)

        dump(Busy(), tmp_path / "dump")

    def copy(write=False):
        return closing(SqliteStore(tmp_path / "copy.sqlite3", write=write))

    with copy(write=True) as store:
        Archive(tmp_path / "dump").load(store)
        assert HEAD.read(store).stale
    items = {key: {"name": key, "price": 0} for key in prices}
    assert stored_items(copy) == replayed(stored_events(copy)) == items

    with copy(write=True) as store:  # as the next crawl, which finds only one of them
        writing = Writing(store)
        writing.visit(2, {"k0": 5})
        writing.commit()
        writing.settle()
        assert (writing.items(), HEAD.read(store).doubts) == ({"k0": 5}, 0)
    assert replayed(stored_events(copy)) == stored_items(copy)
