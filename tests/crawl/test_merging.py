"""Merges of a store's pages, cut short at every commit."""

import numpy as np
import pytest
from scrapy import Request, Spider
from scrapy.utils.request import RequestFingerprinter

from scrapy_fedfresh.crawl.requests import merging
from scrapy_fedfresh.crawl.requests.page_keys import PageKeys
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec
from scrapy_fedfresh.errors import StateInUseError
from scrapy_fedfresh.graph.pages import PAGE, START, Flag, page_key
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.schema import PageRecord

HOST = "https://shop.test"
SPIDER = Spider("shop")


def keys(*ignored):
    return PageKeys(RequestFingerprinter(), ignored)


def fill(store, parents):
    """Store pages by path, each found and fetched later than the one before."""
    batch, depths = Batch(np.zeros(len(parents), PAGE)), {"": 0}
    for number, (path, parent) in enumerate(parents.items()):
        key, row = keys().of_url(HOST + path), batch.pages[number]
        row["key"], row["parent"] = key, keys().of_url(HOST + parent) if parent else START
        row["flags"], row["born_at"], row["fetched_at"] = Flag.FETCHED, 1e9 + number, 1e9 + number
        depths[path] = row["depth"] = depths[parent] + 1
        batch.requests[key] = (HOST + path, RequestCodec(SPIDER).encode(Request(HOST + path)))
        batch.records[key] = PageRecord(body=number).pack()
    store.commit(batch)


def pages(store, keys):
    """Return each page's parent and the number of its version, having checked its key."""
    found = store.find([key for key, _ in store.details()])
    paths = {key: detail.url.removeprefix(HOST) for key, (_, detail) in found.items()}
    assert [keys.of_url(HOST + path) for path in paths.values()] == list(paths)
    return {
        paths[key]: (paths.get(rows["parent"][0]), PageRecord.unpack(detail.record).body)
        for key, (rows, detail) in found.items()
    }


class Dying:
    def __init__(self, store, commits):
        self._store, self._commits = store, commits

    def __getattr__(self, name):
        return getattr(self._store, name)

    def commit(self, batch):
        if (left := self._commits) == 0:
            raise KeyboardInterrupt
        self._commits = left - 1
        self._store.commit(batch)


def test_without_ignored_parameters_a_key_is_that_of_the_fingerprint():
    request = Request(f"{HOST}/p?qid=1")
    assert keys().of(request) == page_key(RequestFingerprinter().fingerprint(request))


@pytest.mark.parametrize("commits", [1, 4, 7, 8, 9])
def test_a_merge_that_is_cut_short_is_finished_by_the_next(open_store, monkeypatch, commits):
    monkeypatch.setattr(merging, "GROUPS_PER_COMMIT", 1)
    parents = {"/": "", "/l?q=1": "/", "/p?q=1": "/l?q=1", "/l?q=2": "/", "/p?q=2": "/l?q=2"}
    with open_store() as store:
        fill(store, parents | {"/plain": "/l?q=1"})
        with pytest.raises(KeyboardInterrupt):
            merging.merge_pages(Dying(store, commits), keys("q"), SPIDER)
    with open_store() as store:
        merging.merge_pages(store, keys("q"), SPIDER)
        assert pages(store, keys("q")) == {
            "/": (None, 0),
            "/l?q=2": ("/", 3),
            "/p?q=2": ("/l?q=2", 4),
            "/plain": ("/l?q=2", 5),
        }
        assert not list(store.changes())


def test_a_page_may_take_the_key_that_another_gives_up(open_store):
    with open_store() as store:
        fill(store, {"/p?a=1": "", "/p?b=1": "/p?a=1"})
        for ignored in (["a"], ["b"], []):
            merging.merge_pages(store, keys(*ignored), SPIDER)
            assert pages(store, keys(*ignored)) == {"/p?a=1": (None, 0), "/p?b=1": ("/p?a=1", 1)}


def test_pages_that_link_to_each_other_still_hang_from_the_start(open_store):
    with open_store() as store:
        fill(store, {"/": "", "/a?q=1": "/", "/b?q=2": "/a?q=1", "/a?q=3": "/b?q=2"})
        merging.merge_pages(store, keys("q"), SPIDER)
        assert pages(store, keys("q"))["/a?q=1"] == ("/", 3)


def test_a_variant_of_a_start_request_is_not_merged_with_the_first(open_store):
    with open_store() as store:
        fill(store, {"/p?q=1": ""})
        [(row, detail)] = store.find([keys().of_url(f"{HOST}/p?q=1")]).values()
        variant = row.copy()
        variant["key"] = 7
        store.commit(Batch(variant, {7: (detail.url, detail.request)}))
        merging.merge_pages(store, keys("q"), SPIDER)
        assert {key for key, _ in store.details()} == {7, keys().of_url(f"{HOST}/p")}


def test_pages_that_another_worker_holds_are_left_as_they_are(open_redis_store, monkeypatch):
    monkeypatch.setattr(merging, "PATIENCE_S", 0)
    with open_redis_store() as other, open_redis_store() as store:
        fill(other, {"/p?q=1": "", "/p?q=2": ""})
        assert other.lease([keys().of_url(f"{HOST}/p?q=1")], paid=False)
        with pytest.raises(StateInUseError, match="same setting"):
            merging.merge_pages(store, keys("q"), SPIDER)
        assert len(pages(store, keys())) == 2
