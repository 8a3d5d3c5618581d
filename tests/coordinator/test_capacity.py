"""FEDFRESH_MAX_PAGES, without a crawl."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.discovery import eviction
from scrapy_fedfresh.discovery.eviction import MARGIN, Collection
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import PAGE
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.parts import Parts
from scrapy_fedfresh.storage.base import Batch

WORTHS = st.lists(st.integers(1, 100), max_size=12)


def offer(frontier, kept, worths, now=0.0):
    new = np.zeros(len(worths), PAGE)
    new["key"] = 2 + frontier.pages["key"].max(initial=0) + np.arange(len(worths))
    new["worth"] = worths
    admitted, waiting, victims = kept.admit(new, now)
    assert not len(waiting)
    frontier.drop(victims)
    frontier.discover(new[admitted])
    return sorted(worth for worth in frontier.pages["worth"].tolist() if worth)


def new_frontier():
    return Frontier(Policy(), ChangeModel(np.random.default_rng(0), Parts()), 0.0)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(WORTHS, max_size=5), st.integers(1, 10))
def test_the_limit_holds_and_no_page_left_out_is_much_better_than_one_kept(batches, most):
    frontier, offered = new_frontier(), []
    kept = Collection(frontier, most)
    for worths in batches:
        offered = sorted(offered + worths)
        stored = offer(frontier, kept, worths)
        assert len(stored) == min(most, len(offered))
        assert all(MARGIN * a >= b for a, b in zip(stored, offered[-most:], strict=True))


def test_a_collection_larger_than_the_shortlist_loses_its_least_important_pages(monkeypatch):
    monkeypatch.setattr(eviction, "SHORTLIST", 4)
    frontier = new_frontier()
    kept = Collection(frontier, 50)
    offer(frontier, kept, range(50, 0, -1))
    for _ in range(6):
        stored = offer(frontier, kept, [1000] * 3)
    assert stored == [*range(19, 51), *[1000] * 18]
    assert offer(frontier, Collection(frontier, 20), []) == [49, 50, *[1000] * 18]


@pytest.mark.parametrize(
    ("stored", "fix"),
    [({"format": 2}, "Upgrade"), ({"format": 1, "pages": b"x"}, "corrupt"), (5, "corrupt")],
)
def test_a_bad_record_of_replaced_pages_is_refused(open_store, stored, fix):
    with open_store() as store:
        store.commit(Batch(documents={"replaced": stored}))
        with pytest.raises(StateError, match=fix):
            Coordinator(store, Policy(max_pages=5), 0.0)
