"""FEDFRESH_MAX_PAGES, without a crawl."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.cluster import whole
from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator import capacity
from scrapy_fedfresh.coordinator.capacity import MARGIN, Capacity
from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import PAGE
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.sqlite import SqliteStore

WORTHS = st.lists(st.integers(1, 100), max_size=12)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(SqliteStore(tmp_path_factory.mktemp("state") / "state", write=True)) as store:
        yield store


def offer(transaction, kept, worths):
    frontier, new = transaction.frontier, np.zeros(len(worths), PAGE)
    new["key"] = 2 + frontier.pages["key"].max(initial=0) + np.arange(len(worths))
    new["worth"] = worths
    links = [Link(key, f"/{key}", b"", 0, 0, 0, 0, False) for key in new["key"].tolist()]
    frontier.discover(new[kept.admit(links, new, 0.0)])
    assert not kept.contenders()
    return sorted(worth for worth in frontier.pages["worth"].tolist() if worth)


def begin(store):
    model = ChangeModel(np.random.default_rng(0), Parts())
    return Transaction(store, Frontier(Policy(), model, 0.0), whole.Router(), 0.0)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(WORTHS, max_size=5), st.integers(1, 10))
def test_the_limit_holds_and_no_page_left_out_is_much_better_than_one_kept(store, batches, most):
    transaction, offered = begin(store), []
    kept = Capacity(transaction, most)
    for worths in batches:
        offered = sorted(offered + worths)
        stored = offer(transaction, kept, worths)
        assert len(stored) == min(most, len(offered))
        assert all(MARGIN * a >= b for a, b in zip(stored, offered[-most:], strict=True))


def test_a_collection_larger_than_the_shortlist_loses_its_least_important_pages(store, monkeypatch):
    monkeypatch.setattr(capacity, "SHORTLIST", 4)
    transaction = begin(store)
    kept = Capacity(transaction, 50)
    offer(transaction, kept, range(50, 0, -1))
    for _ in range(6):
        stored = offer(transaction, kept, [1000] * 3)
    assert stored == [*range(19, 51), *[1000] * 18]
    assert offer(transaction, Capacity(transaction, 20), []) == [49, 50, *[1000] * 18]


@pytest.mark.parametrize(
    ("stored", "fix"),
    [({"format": 2}, "Upgrade"), ({"format": 1, "pages": b"x"}, "corrupt"), (5, "corrupt")],
)
def test_a_bad_record_of_replaced_pages_is_refused(open_store, stored, fix):
    with open_store() as store:
        store.commit(Batch(documents={"replaced": stored}))
        with pytest.raises(StateError, match=fix):
            coordinate(store, Policy(max_pages=5), 0.0)
