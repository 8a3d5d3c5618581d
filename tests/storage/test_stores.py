"""What every store must do."""

import numpy as np

from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE, Flag
from scrapy_fedfresh.storage import base
from scrapy_fedfresh.storage.base import Batch, Change, Detail

KEYS = [-(2**63), -1, 2, 2**63 - 1]


def new_pages(keys):
    pages = np.zeros(len(keys), PAGE)
    pages["key"], pages["changes"] = keys, np.arange(len(keys))
    requests = {key: (f"http://shop.example/{key}", b"\0request") for key in keys}
    return Batch(pages=pages, requests=requests)


def test_all_that_was_committed_is_there_after_reopening(open_store):
    batch = new_pages(KEYS)
    batch.records = {2: b"record\0"}
    batch.hosts = {"shop.example": {"rest_until": 5.0}}
    batch.documents = {"model": {"weights": b"\xff"}}
    with open_store() as store:
        store.commit(batch)
    with open_store() as store:
        assert np.sort(np.concatenate(list(store.pages()))).tobytes() == batch.pages.tobytes()
        assert {key: (d.url, d.request) for key, d in store.details()} == batch.requests
        assert store.documents() == batch.documents
        assert store.lease([2, -1]) == {
            2: Detail("http://shop.example/2", b"\0request", b"record\0"),
            -1: Detail("http://shop.example/-1", b"\0request", None),
        }
        assert store.hosts() == batch.hosts
        assert (store.document("model"), store.document("other")) == ({"weights": b"\xff"}, None)


def test_a_new_request_leaves_the_record(open_store):
    with open_store() as store:
        store.commit(new_pages([2]))
        store.commit(Batch(records={2: b"record"}))
        store.commit(Batch(requests={2: ("http://shop.example/2", b"newer")}))
        assert store.lease([2]) == {2: Detail("http://shop.example/2", b"newer", b"record")}


def test_a_batch_may_hold_more_pages_than_one_statement_can(open_store):
    batch = new_pages(keys := list(range(1023)))
    batch.records = {key: b"record %d" % key for key in keys}
    with open_store() as store:
        store.commit(batch)
        assert sum(map(len, store.pages())) == len(keys)
        assert store.lease(keys) == {k: Detail(*batch.requests[k], batch.records[k]) for k in keys}


def test_find_returns_the_row_and_detail_of_stored_pages_only(open_store):
    batch = new_pages(KEYS)
    batch.records = {2: b"record"}
    with open_store() as store:
        store.commit(batch)
        found = store.find([2, 7, KEYS[0]])
        assert store.find([]) == {}
    assert found.keys() == {2, KEYS[0]}
    assert found[2][0].tobytes() == batch.pages[2:3].tobytes()
    assert found[2][1] == Detail("http://shop.example/2", b"\0request", b"record")


def test_find_takes_more_keys_than_one_statement_can(open_store):
    with open_store() as store:
        store.commit(new_pages(KEYS))
        assert store.find(range(-1, 40_000)).keys() == {-1, 2}


def test_a_dropped_row_deletes_its_page_which_can_come_back_without_its_record(open_store):
    batch, dropped = new_pages([1, 2]), np.zeros(2, PAGE)
    batch.records = {2: b"record"}
    dropped["key"], dropped["flags"] = [2, 7], Flag.DROPPED
    with open_store() as store:
        store.commit(batch)
        store.commit(Batch(pages=dropped))
    with open_store() as store:
        assert np.concatenate(list(store.pages()))["key"].tolist() == [1]
        assert [key for key, _ in store.details()] == list(store.find([1, 2, 7])) == [1]
        store.commit(new_pages([2]))
        assert sorted(np.concatenate(list(store.pages()))["key"].tolist()) == [1, 2]
        assert store.lease([2]) == {2: Detail("http://shop.example/2", b"\0request", None)}


def test_the_observation_log_keeps_only_the_newest(open_store, monkeypatch):
    monkeypatch.setattr(base, "MOST_OBSERVATIONS", 100)
    observations = np.zeros(450, OBSERVATION)
    observations["at"] = np.arange(450)
    with open_store() as store:
        assert (store.observation_count(), len(store.observations(5))) == (0, 0)
        for part in np.split(observations, 15):
            store.commit(Batch(observations=part))
            assert store.observation_count() <= 100
        assert store.observations(1000)["at"].tolist() == list(range(360, 450))
        assert store.observation_count() == 90
        assert store.observations(2)["at"].tolist() == [448, 449]


def test_the_change_log_is_numbered_and_bounded(open_store, monkeypatch):
    monkeypatch.setattr(base, "MOST_CHANGES", 3)
    changes = [Change(n, "http://shop.example/", "changed", 1, 2, ("price",)) for n in range(5)]
    with open_store() as store:
        store.commit(Batch(changes=changes[:2]))
        store.commit(Batch(changes=changes[2:]))
        assert list(store.changes()) == list(enumerate(changes, 1))[2:]
        assert list(store.changes(after=4)) == [(5, changes[4])]
