import numpy as np
import pytest

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import PAGE, START, Flag, Outcome
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.announcements import ENTRY, Announcement
from scrapy_fedfresh.hints.engine import Hints
from scrapy_fedfresh.hints.sources import SourceTable
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.model.columns import Hint

FETCHED_AT = 1_000_000.0
A, B, ONE, OTHER = range(4)
OLD = {A: 10, B: 10}


def nothing(keys):
    return {}


class Site:
    """Two pages and two sitemaps. A row's key is its number plus 100."""

    def __init__(self):
        model = ChangeModel(np.random.default_rng(1), Parts())
        self.frontier = Frontier(Policy(continuous=True), model, FETCHED_AT)
        pages = np.zeros(4, PAGE)
        pages["key"], pages["flags"], pages["parent"] = np.arange(100, 104), Flag.FETCHED, START
        pages["born_at"] = pages["fetched_at"] = pages["changed_at"] = FETCHED_AT
        self.frontier.load([pages])
        self.pages, self.sources = self.frontier.pages, SourceTable()
        self.hints = Hints(self.frontier, self.sources, nothing, nothing)

    def read(self, dates, source=ONE, kind="sitemap", *, complete=True, span_s=0, at=0):
        entries = np.array([(row + 100, x, x + span_s) for row, x in dates.items()], ENTRY)
        self.hints.announcements.announce(source, Announcement(kind, entries, complete, at))

    def fetched(self, row, at, outcome=Outcome.CHANGED):
        found = np.zeros(1, OBSERVATION)
        found[["key", "at", "outcome"]] = (row + 100, at, outcome)
        self.frontier.record(np.array([row]), found)

    @property
    def called(self):
        return np.flatnonzero(self.pages["reasons"] & Reason.HINT).tolist()


@pytest.fixture
def site():
    return Site()


def test_a_first_date_calls_a_page_only_if_it_is_after_the_fetch(site):
    site.read({A: FETCHED_AT - 1, B: FETCHED_AT + 1, 99: FETCHED_AT + 1})
    assert site.called == [B]
    assert len(site.pages) == 4


def test_a_date_that_moves_calls_its_page_once_however_old_it_is(site):
    site.read(OLD)
    site.read(OLD | {A: 11})
    assert site.called == [A]
    site.fetched(A, FETCHED_AT + 100)
    site.read(OLD | {A: 11})
    assert site.called == []


def test_a_change_that_was_found_first_is_not_fetched_again(site):
    site.read(OLD)
    site.fetched(A, FETCHED_AT + 100)
    site.read(OLD | {A: FETCHED_AT + 50})
    assert site.called == []


def test_a_called_page_keeps_its_minimum_interval(site):
    site.read({A: FETCHED_AT + 1})
    assert A not in site.frontier.take(FETCHED_AT + 59, FreeSlots(9, 9))
    assert A in site.frontier.take(FETCHED_AT + 61, FreeSlots(9, 9))


def test_a_hint_outlasts_a_fetch_that_is_under_way(site):
    site.read({A: FETCHED_AT + 1})
    assert A in site.frontier.take(FETCHED_AT + 61, FreeSlots(9, 9))
    site.read({A: FETCHED_AT + 63})
    site.fetched(A, FETCHED_AT + 62)
    site.hints.after(np.array([A]))
    assert site.called == [A]


def test_a_date_without_a_time_does_not_vouch_for_a_copy_of_that_day(site):
    site.read({A: FETCHED_AT - 1000, B: FETCHED_AT - 500_000}, span_s=50 * 3600)
    assert (site.pages["hint"][[A, B]] & Hint.VOUCHED).tolist() == [0, Hint.VOUCHED]


@pytest.mark.parametrize(
    ("dates", "options", "called"),
    [
        ({A: 10}, {}, [B]),
        ({A: 10}, {"complete": False}, []),
        ({A: 10}, {"kind": "feed"}, []),
        ({}, {}, []),
        ({}, {"kind": "unreadable"}, []),
    ],
)
def test_only_a_whole_sitemap_shows_that_a_page_has_left(site, dates, options, called):
    site.read(OLD)
    site.read(dates, **options)
    assert site.called == called


def test_a_page_that_goes_to_another_sitemap_is_not_checked(site):
    site.read(OLD)
    site.read({A: 10})
    site.read({B: 10}, OTHER)
    assert site.called == []


def test_a_gone_page_is_checked_when_it_returns_and_not_while_it_stays_listed(site):
    site.read(OLD)
    site.fetched(B, FETCHED_AT + 100, Outcome.GONE)
    site.read(OLD)
    site.read({A: 10})
    assert site.called == []
    site.read(OLD)
    assert site.called == [B]


@pytest.mark.parametrize(("lag_s", "is_heeded"), [(0.5, False), (60, True)])
def test_dates_that_keep_telling_the_time_of_the_reading_count_as_none(site, lag_s, is_heeded):
    for at in (FETCHED_AT + 100, FETCHED_AT + 200):
        for row in (A, B, OTHER):
            site.fetched(row, at - 90)
        site.read(dict.fromkeys((A, B, OTHER), at - lag_s), at=at)
        site.fetched(ONE, at)
    assert bool(site.called) == bool(site.pages["hint"][A] & Hint.VOUCHED) == is_heeded
