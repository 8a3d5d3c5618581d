import numpy as np
import pytest

from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.hints.logs import LOG_ENTRY, LogReading
from scrapy_fedfresh.hints.sources import Candidate
from scrapy_fedfresh.model.columns import Hint
from tests.hints.test_announcements import FETCHED_AT, ONE, OTHER, A, B, Site

LATER = FETCHED_AT + 1000


class LoggedSite(Site):
    """Both pages have named ``ONE`` as their log."""

    def __init__(self):
        super().__init__()
        self.sources.add(Candidate(ONE + 100, "log"), was_found=True, read_at=FETCHED_AT)
        self.hints.logs.cover({A + 100: ONE + 100, B + 100: ONE + 100})

    def log(self, dates=(), digests=(), since=1, previous_at=0, *, is_inventory=False):
        entries = [(row + 100, at, at + 1, 0) for row, at in dict(dates).items()]
        entries += [(row + 100, 0, 0, digest) for row, digest in dict(digests).items()]
        reading = LogReading(np.array(entries, LOG_ENTRY), since, previous_at, is_inventory)
        self.hints.logs.read(ONE + 100, reading)

    def fetched(self, row, at, outcome=Outcome.CHANGED):
        super().fetched(row, at, outcome)
        self.hints.after(np.array([row]))

    @property
    def vouched(self):
        return np.flatnonzero(self.pages["hint"] & Hint.VOUCHED).tolist()


@pytest.fixture
def site():
    return LoggedSite()


def test_a_log_vouches_for_pages_that_it_has_never_named_and_adds_none(site):
    site.log({A: LATER, 99: LATER})
    assert (site.vouched, site.called, len(site.pages)) == ([A, B], [A], 4)


def test_a_gap_ends_the_vouching_until_the_next_fetch(site):
    site.log()
    site.log(since=LATER, previous_at=LATER + 1)
    assert site.vouched == [A, B]
    site.log(since=LATER + 9, previous_at=LATER + 5)
    site.log(since=LATER + 9, previous_at=LATER + 10)
    assert site.vouched == []
    site.fetched(A, LATER + 20)
    assert site.vouched == [A]


def test_a_late_entry_calls_its_page_once(site):
    site.log({A: 10})
    site.log({A: 20}, previous_at=LATER)
    assert site.called == [A]
    site.fetched(A, LATER + 1)
    site.log({A: 20}, previous_at=LATER + 2)
    assert site.called == []


def test_a_page_that_no_longer_names_the_log_is_let_go(site):
    site.log()
    site.hints.logs.cover({A + 100: 0})
    site.log(previous_at=LATER)
    assert site.vouched == [B]


def test_a_page_that_leaves_an_inventory_is_checked_unless_it_is_too_old_to_be_shown(site):
    site.log({A: 10, B: 30}, is_inventory=True)
    site.log(since=20, previous_at=LATER, is_inventory=True)
    assert (site.vouched, site.called) == ([A], [B])


def test_an_index_vouches_only_for_pages_fetched_since_its_first_reading(site):
    site.log(digests={A: 1, B: 1}, since=LATER)
    assert (site.vouched, site.called) == ([], [])
    site.fetched(A, LATER + 1)
    site.log(digests={A: 1, B: 2}, since=LATER, previous_at=LATER)
    assert (site.vouched, site.called) == ([A], [B])


def test_words_that_a_fetch_may_have_found_already_are_no_test_of_the_index(site):
    site.log(digests={A: 1, B: 1})
    site.fetched(A, LATER + 1)
    site.log(digests={A: 2, B: 2}, previous_at=LATER)
    assert site.called == [A, B]
    assert np.flatnonzero(site.pages["hint"] & Hint.MOVED).tolist() == [B]


def test_a_sitemap_neither_takes_nor_calls_the_pages_of_a_log(site):
    site.log()
    site.read({A: LATER, B: LATER}, OTHER)
    site.log({A: LATER - 1}, previous_at=LATER)
    assert (site.vouched, site.called) == ([A, B], [A])


def test_days_that_move_together_call_no_page():
    site, day_s = Site(), 2 * 86_400
    for at in (10, LATER):
        site.read(dict.fromkeys((A, B, OTHER), at), span_s=day_s)
    assert site.called == []
