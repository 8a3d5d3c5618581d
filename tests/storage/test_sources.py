"""The table of sources, as workers share it and as older formats held it."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
from redis import Redis

from scrapy_fedfresh.graph.pages import PAGE, Flag
from scrapy_fedfresh.hints.sources import Candidate, Source, SourceTable
from scrapy_fedfresh.model.columns import source_id
from scrapy_fedfresh.storage import sources
from scrapy_fedfresh.storage.base import Batch, Table
from scrapy_fedfresh.storage.migrations import FOUND, FOUND_SALT, NAMED_SALT, OWN
from scrapy_fedfresh.storage.old_sources import move_sources, stored_sources
from scrapy_fedfresh.storage.redis.store import RedisStore
from scrapy_fedfresh.storage.sources import SourceStore
from scrapy_fedfresh.storage.sqlite import SqliteStore

NOW = 1_000_000.0
URL = "http://shop.test/map"


class Worker:
    def __init__(self, store):
        move_sources(store)
        self.store, self.table = store, SourceTable()
        self.shared = SourceStore(store, self.table)
        self.shared.read(NOW)

    def name(self, *keys):
        for key in keys:
            self.table.add(Candidate(key, URL), is_named=True)
        self.shared.save(NOW)

    def claim(self, key):
        return self.shared.claim([self.table[key]], "run", NOW)


@pytest.fixture
def join(redis_server):
    with ExitStack() as stack:

        def join():
            store = RedisStore(Redis.from_url(redis_server.url), "shop", write=True)
            return Worker(stack.enter_context(closing(store)))

        yield join


def test_only_one_worker_gets_a_claim_and_the_other_hears_of_it(join):
    one = join()
    one.name(7)
    other = join()
    assert (one.claim(7), other.claim(7)) == (True, False)
    assert other.table[7].claimed_at == NOW


def test_edits_to_one_source_by_two_workers_both_hold(join):
    one, other = join(), join()
    one.name(7)
    one.claim(7)
    other.name(7)  # it has not heard of either
    other.table.update(7, is_moved=True)
    one.table.update(7, failures=1)
    for worker in (other, one):
        worker.shared.save(NOW)
    [source] = join().table
    assert (source.claimed_at, source.is_moved, source.failures) == (NOW, True, 1)


@pytest.mark.parametrize("count", [sources.LATEST_WRITES, sources.LATEST_WRITES + 1])
def test_a_worker_catches_up_however_many_writes_it_has_missed(join, count):
    one, other = join(), join()
    one.name(*range(count))
    other.shared.read(NOW)
    assert len(other.table) == count


def test_the_oldest_of_too_many_dropped_sources_are_deleted(join, monkeypatch):
    monkeypatch.setattr(sources, "MOST_DROPPED", 1)
    worker = join()
    worker.name(1, 2, 3)
    for key in (1, 2):
        worker.table.retire(key, NOW + key)
    worker.shared.save(NOW)
    assert {source.key for source in join().table} == {2, 3}


@pytest.mark.parametrize("cell", [b"\xc1", b"\x01", sources.pack(Source(2, URL, fault="new"))])
def test_a_malformed_source_counts_as_none(join, cell):
    worker, batch = join(), Batch()
    worker.name(1)
    batch.cells[Table.SOURCES][2] = cell
    worker.store.commit(batch)
    assert [source.key for source in join().table] == [1]


def test_the_rows_of_sources_move_into_the_table_and_their_pages_follow(tmp_path):
    page, index, sitemap, feed, dropped = 10, 11, 12, 13, 14
    rows = np.zeros(4, PAGE)
    rows["key"] = page, index ^ FOUND_SALT, sitemap ^ FOUND_SALT, feed ^ NAMED_SALT
    rows["flags"] = np.array([0, OWN | FOUND, OWN | FOUND, OWN]) | Flag.FETCHED
    rows["fetched_at"], rows["parent"][2] = NOW, rows["key"][1]
    rows["source"][0], rows["sitemap"][0] = source_id(rows["key"][2:])
    tried = [
        [index ^ FOUND_SALT, URL, 1, False, True],
        [dropped ^ FOUND_SALT, URL, 1, False, False, 0, "costly", NOW, 2, 30],
    ]
    requests = dict.fromkeys(rows["key"].tolist(), (URL, b"\0"))
    with closing(SqliteStore(tmp_path / "state", write=True)) as store:
        store.commit(Batch(rows, requests, documents={"found_sources": {"sources": tried}}))
        move_sources(store)
        [(row,)] = store.pages()
        assert [row["source"], row["sitemap"]] == source_id(np.array([sitemap, feed])).tolist()
        assert set(stored_sources(store)) == {
            Source(index, URL, is_index=True, was_found=True, read_at=NOW),
            Source(sitemap, URL, (index,), was_found=True, read_at=NOW),
            Source(feed, URL, is_named=True, read_at=NOW),
            Source(dropped, URL, was_found=True, fault="costly", dropped_at=NOW, drops=2, pages=30),
        }
