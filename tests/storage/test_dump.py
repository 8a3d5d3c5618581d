"""Dumps, between each kind of store and SQLite."""

import gzip
from contextlib import closing
from itertools import count

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.errors import FedfreshError, StateError
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE, Flag
from scrapy_fedfresh.storage.base import Batch, Change, Detail
from scrapy_fedfresh.storage.dump import Archive, Contents, dump, require_whole
from scrapy_fedfresh.storage.sqlite import SqliteStore

KEYS = [-(2**63), -1, 2, 3, 4, 5, 2**63 - 1]


def pages(keys, fetched_at=0):
    rows = np.zeros(len(keys), PAGE)
    rows["key"], rows["fetched_at"], rows["flags"] = (
        keys,
        fetched_at,
        Flag.FETCHED * (fetched_at > 0),
    )
    return Batch(
        pages=rows,
        requests={key: (f"http://shop.example/{key}", b"\0request") for key in keys},
        records={key: b"record %d" % fetched_at for key in keys if fetched_at},
    )


def fill(store):
    observations = np.zeros(9, OBSERVATION)
    observations["at"] = np.arange(9)
    changes = [Change(n + 0.5, "http://shop.example/2", "changed", 1, 2, ("é",)) for n in range(5)]
    store.commit(pages(KEYS[:3]))
    store.commit(pages(KEYS[3:], fetched_at=7))
    store.commit(Batch(changes=changes, changes_skipped=40, observations=observations))
    store.commit(Batch(hosts={"shop.example": {"rest_until": 5.0}}, documents={"model": [b"\xff"]}))
    return store


def everything(store):
    return (
        {int(row["key"]): row.tobytes() for rows in store.pages() for row in rows},
        dict(store.details()),
        list(store.changes()),
        store.observations(1000).tobytes(),
        store.hosts(),
        {name: value for name, value in store.documents().items() if value is not None},
    )


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("scrapy_fedfresh.storage.dump.BATCH_LENGTH", 2)


@pytest.fixture
def store(open_store):
    with open_store() as store:
        yield store


@pytest.fixture
def local(tmp_path):
    with closing(SqliteStore(tmp_path / "local.sqlite3", write=True)) as store:
        yield store


@pytest.fixture
def path(tmp_path):
    (tmp_path / "dumps").mkdir()
    return tmp_path / "dumps" / "shop.dump"


def test_everything_comes_out_of_a_store(store, local, path):
    contents = dump(fill(store), path)
    assert contents == Archive(path).contents == Contents(7, 0, 9, 5, 1)
    Archive(path).load(local)
    assert everything(local) == everything(store)
    assert [number for number, _ in local.changes()] == [41, 42, 43, 44, 45]


def test_everything_goes_into_a_store(store, local, path):
    dump(fill(local), path)
    Archive(path).load(store)
    require_whole(store)
    assert everything(store) == everything(local)


def test_an_empty_state_can_be_carried(store, local, path):
    assert dump(store, path) == Contents()
    Archive(path).load(local)
    assert everything(local) == everything(store)


def test_a_state_that_is_not_empty_is_left_alone(store, local, path):
    dump(fill(local), path)
    store.commit(pages([77]))
    before = everything(store)
    with pytest.raises(StateError, match="not empty"):
        Archive(path).load(store)
    assert everything(store) == before


@pytest.mark.parametrize("commits", [1, 3, 6, 8])
def test_an_interrupted_load_shows_and_can_be_finished(store, local, path, monkeypatch, commits):
    dump(fill(local), path)
    commit, numbers = store.commit, count()

    def commit_or_stop(batch):
        if next(numbers) == commits:
            raise KeyboardInterrupt
        commit(batch)

    monkeypatch.setattr(store, "commit", commit_or_stop)
    with pytest.raises(KeyboardInterrupt):
        Archive(path).load(store)
    with pytest.raises(StateError, match="incomplete"):
        dump(store, path)
    expected = everything(local)
    local.commit(pages([77]))
    dump(local, other := path.with_name("other.dump"))
    with pytest.raises(StateError, match="part of another dump"):
        Archive(other).load(store)

    Archive(path).load(store)
    require_whole(store)
    assert everything(store) == expected


class Crawled:
    """A state in which page n + 1 is found on page n, and one is fetched at each given moment."""

    def __init__(self, moments, order):
        self._moments, self._order, self._clock = moments, order, count()
        self._batches = {key: pages([key], fetched_at=key < 5) for key in range(1, 6)}

    def _scan(self):
        # As in a scan of Redis, what is written behind the cursor is missed.
        for key in self._order:
            if next(self._clock) in self._moments:
                last = max(self._batches)
                self._batches |= {last: pages([last], fetched_at=2), last + 1: pages([last + 1])}
            if key in self._batches:
                yield key, self._batches[key]

    def scan(self, table):
        return []

    def pages(self):
        return (batch.pages for _, batch in self._scan())

    def details(self):
        return ((key, Detail(*b.requests[key], b.records.get(key))) for key, b in self._scan())

    def observations(self, most):
        return np.empty(0, OBSERVATION)

    def document(self, name):
        return None

    changes = list
    hosts = documents = dict


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.sets(st.integers(0, 35), max_size=7), st.permutations(range(1, 13)))
def test_a_dump_during_a_crawl_loses_no_link(tmp_path_factory, moments, order):
    folder = tmp_path_factory.mktemp("crawled")
    dump(Crawled(moments, order), folder / "dump")
    with closing(SqliteStore(folder / "state", write=True)) as store:
        Archive(folder / "dump").load(store)
        found = {int(row["key"]): row for rows in store.pages() for row in rows}
        assert found.keys() == dict(store.details()).keys() >= {1, 2, 3, 4, 5}
    settled = {key for key, x in found.items() if x["flags"] == Flag.FETCHED and not x["reasons"]}
    assert settled >= {1, 2, 3, 4}
    assert {key + 1 for key in settled} <= found.keys()


def test_every_cut_and_every_flipped_bit_that_matters_is_refused(local, path):
    dump(fill(local), path)
    data = path.read_bytes()
    body = data.index(b"\n") + 11  # gzip's own header has fields that mean nothing here.
    flipped = [data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :] for n in range(body, len(data))]
    records = gzip.decompress(data.partition(b"\n")[2])
    for damaged in [*(data[:n] for n in range(len(data))), *flipped]:
        path.write_bytes(damaged)
        try:
            Archive(path)
        except FedfreshError as error:
            assert path.name in str(error)  # noqa: PT017
        else:
            assert gzip.decompress(damaged.partition(b"\n")[2]) == records


@pytest.mark.parametrize(
    "record",
    [
        5,
        ["detail", 1, "http://shop.example/", "text", None],
        ["detail", 2**63, "http://shop.example/", b"", None],
        ["rows", b"short"],
        ["rows", pages([1]).pages.tobytes()],
        ["change", 0, 1.0, "http://shop.example/", "new", 0, 0, []],
    ],
    ids=["no list", "wrong type", "huge key", "part of a row", "no request", "bad number"],
)
def test_a_malformed_record_is_refused(path, record):
    body = gzip.compress(msgpack.packb(record) + msgpack.packb(["end"]))
    path.write_bytes(b"scrapy-fedfresh dump 1\n" + body)
    with pytest.raises(FedfreshError, match="damaged"):
        Archive(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    path.write_bytes(b"scrapy-fedfresh dump 99\nanything")
    with pytest.raises(FedfreshError, match=r"format 99.*Upgrade"):
        Archive(path)


def test_a_failed_dump_leaves_the_earlier_one(local, path):
    dump(fill(local), path)
    before = path.read_bytes()
    local.hosts = lambda: local.close() or local.documents()
    with pytest.raises(StateError):
        dump(local, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_only_a_dump_is_overwritten(local, path):
    dump(local, path)
    assert dump(fill(local), path) == Archive(path).contents
    path.write_text("Somebody's notes")
    for target in (path, path.parent):
        with pytest.raises(FedfreshError, match="is not a dump"):
            dump(local, target)
    assert path.read_text() == "Somebody's notes"
    with pytest.raises(FedfreshError, match="Cannot write"):
        dump(local, path.parent / "missing" / "shop.dump")
