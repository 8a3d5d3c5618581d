"""What a crawl writes while it has nothing to do, and what commands then see."""

from collections import Counter
from contextlib import closing

import msgpack
import numpy as np
import pytest

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.coordinator import orders
from scrapy_fedfresh.coordinator.messages import Demand, Report
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.monitoring.history import History
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.schema import MODEL, to_plain
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.coordinator.test_coordinator import NOW, fetched, link

PAGES = 2000
POLICY = Policy(continuous=True, budget=Budget(10_000, 86_400), min_interval_s=86_400)
DEMAND = Demand(FreeSlots(0, 0))


def wait(coordinator, start_s, end_s):
    for second in range(start_s, end_s, 5):
        coordinator.exchange(Report(), DEMAND, NOW + second)


def crawled(store):
    """Return a coordinator that fetched every page two minutes ago."""
    coordinator = coordinate(store, POLICY, NOW)
    report = Report([link(key) for key in range(10, 10 + PAGES)])
    leases = coordinator.exchange(report, Demand(FreeSlots(PAGES, PAGES)), NOW).leases
    assert len(leases) == PAGES
    coordinator.exchange(fetched(leases), DEMAND, NOW)
    wait(coordinator, 5, 120)
    return coordinator


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        yield store


def test_an_idle_hour_commits_little_and_never_the_model(open_store, monkeypatch):
    with open_store() as store:
        coordinator, commit, sizes = crawled(store), store.commit, Counter()

        def counting(batch):
            assert not len(batch.pages)
            sizes.update({k: len(msgpack.packb(to_plain(v))) for k, v in batch.documents.items()})
            commit(batch)

        monkeypatch.setattr(store, "commit", counting)
        wait(coordinator, 120, 3720)
    assert 0 < sizes.total() < 60 * 10_000
    assert MODEL.name not in sizes


def test_an_idle_hour_adds_little_to_sqlites_log(store, tmp_path):
    coordinator, log = crawled(store), tmp_path / "state.sqlite3-wal"
    store._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    wait(coordinator, 120, 3720)
    assert 0 < log.stat().st_size < 60 * 10_000


def test_an_idle_crawl_confirms_its_figures_every_minute(store):
    coordinator = crawled(store)
    for minute in range(2, 20):
        wait(coordinator, 60 * minute, 60 * minute + 60)
        assert State("shop", "shop", None, None, None, store).updated_at >= NOW + 60 * minute


def test_a_change_after_a_long_rest_shows_at_once(store):
    coordinator = crawled(store)
    wait(coordinator, 120, 500)
    orders.post(store, "forget", [(10,)])
    wait(coordinator, 500, 505)
    assert Summary.read(store).pages == PAGES - 1


def test_the_history_dates_fetches_after_a_long_rest_to_their_time(store):
    coordinator = crawled(store)
    wait(coordinator, 120, 500)
    leases = coordinator.exchange(Report([link(5)]), Demand(FreeSlots(1, 1)), NOW + 500).leases
    coordinator.exchange(fetched(leases), DEMAND, NOW + 505)
    history = History.read(store)
    busy = history.edges[np.flatnonzero(history.bins["fetches"])] - NOW
    assert history.bins["fetches"].sum() == pytest.approx(PAGES + 1)
    assert not ((busy > 10) & (busy < 490)).any()
