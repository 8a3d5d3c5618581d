import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.scoring import Outlook
from scrapy_fedfresh.monitoring.history import MOST_BINS, MOST_WORKERS, History, HistoryWriter
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.schema import HISTORY


def outlook(at, fresh=1.0, rate_per_s=0.01):
    return Outlook(at, np.array([fresh]), np.array([rate_per_s]), np.ones(1))


def summary(at):
    x = outlook(at)
    sample = np.array([x.fresh, x.rate_per_s, x.weight], "<f4").tobytes()
    return Summary(at, 100, 0, 0, 0, 0, 0, None, 0, 0, sample)


def write(store, history, **changes):
    store.commit(Batch(documents={"history": HISTORY.encode(history) | changes}))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.tuples(st.floats(-10, 1e8), st.booleans(), st.integers(1, 10**7), st.integers(0, 10**7)),
        min_size=1,
        max_size=40,
    )
)
def test_thinning_keeps_every_fetch_and_second_in_a_bounded_document(steps):
    history = History(1.7e9)
    history.advance(outlook(history.at, 0.75), 1, 0)
    for step_s, resting, pages, fetches in steps:
        if resting:
            history.rest(history.at + step_s)
        history.advance(outlook(history.at + step_s, 0.75), pages, fetches)
    bins = history.bins
    assert len(bins) <= MOST_BINS
    assert len(msgpack.packb(HISTORY.encode(history.dump()))) < 20_000
    assert bins["fetches"].sum() == pytest.approx(sum(step[3] for step in steps))
    assert bins["known_s"].sum() == pytest.approx(history.at - 1.7e9)
    assert (bins["fresh_s"] >= 0).all()
    assert (bins["fresh_s"] <= 1.000001 * bins["known_s"][:, None]).all()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(0, 1e8), st.floats(-1e4, 1e6))
def test_a_rewound_history_keeps_its_fetches_and_its_detail(ahead_s, now):
    history = History(0)
    for at in (100, 1e6 + ahead_s):
        history.advance(outlook(at), 10, 10)
    history.rewind(now)
    history.advance(outlook(now + 1), 10, 10)
    assert history.at == now + 1
    assert history.bins["fetches"].sum() == pytest.approx(30)
    assert history.bin_s <= max((history.at - history.began_at) / 64, 0.25)
    assert (history.bins["known_s"] <= 1.000001 * history.bin_s).all()


@pytest.mark.parametrize("step_s", [0.5, 20, 300])
def test_round_robin_follows_the_formula_for_its_cycle(step_s):
    history = History(0)
    for at in np.arange(step_s, 1000, step_s):
        history.advance(outlook(at), 1000, int(10 * step_s))
    assert history.projected(np.zeros(1))[0, 1] == pytest.approx(1 - np.exp(-1), abs=0.005)


def test_freshness_decays_between_runs(open_store):
    for at in (1000, 1100):
        with open_store() as store:
            write(store, HistoryWriter(store, at).updated(summary(at)))
            bins = History.read(store).bins
    assert bins["fresh_s"].sum(axis=0) == pytest.approx([100 * (1 - np.exp(-1))] * 2)
    assert bins["most_stale"].max() == pytest.approx(1 - np.exp(-1))


def test_a_write_that_another_worker_overwrote_is_made_good(open_store):
    with open_store() as store:
        one, other = HistoryWriter(store, 0), HistoryWriter(store, 0)
        one.fetches, other.fetches = 30, 12
        for document in (one.updated(summary(1)), other.updated(summary(1))):
            write(store, document)
        for worker in (one, other):
            write(store, worker.updated(summary(2)))
        bins = History.read(store).bins
    assert (bins["fetches"].sum(), bins["known_s"].sum()) == pytest.approx((42, 2))


def test_past_runs_are_forgotten_but_not_their_fetches(open_store):
    with open_store() as store:
        for at in range(MOST_WORKERS + 5):
            run = HistoryWriter(store, at)
            run.fetches = 2
            write(store, run.updated(summary(at)))
        history = History.read(store)
    assert len(history.counted) == MOST_WORKERS
    assert history.bins["fetches"].sum() == pytest.approx(2 * (MOST_WORKERS + 5))


def test_a_newer_history_is_refused_and_a_corrupt_one_starts_again(open_store, caplog):
    with open_store() as store:
        write(store, History(0).dump(), format=2)
        with pytest.raises(StateError, match="Upgrade"):
            HistoryWriter(store, 5).updated(summary(6))
        write(store, History(0).dump(), bins=b"torn")
        assert HistoryWriter(store, 5).updated(summary(6)).began_at == 5
    assert "history is corrupt" in caplog.text
