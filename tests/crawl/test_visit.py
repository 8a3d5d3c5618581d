import random

import numpy as np
import pytest

from scrapy_fedfresh.change import Comparison, Detection
from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.crawl.visit import TRANSITIONS, Event, Fetch, State, Visit
from scrapy_fedfresh.graph.pages import PAGE, Flag, Outcome
from scrapy_fedfresh.storage.schema import PageRecord

RESPONSES = [Event.BODY, Event.CACHE_HIT, Event.STATUS_304, Event.NOT_FOUND, Event.BAD_STATUS]


def compared(price, previous=None):
    comparison = Comparison(Detection(), previous)
    comparison.add_items([{"price": price}], 0, 0)
    return comparison


def visit_after(*events, flags=Flag.FETCHED, price=1):
    (page,) = np.zeros(1, PAGE)
    page["flags"] = flags
    record = PageRecord(compared(1).finish().version if flags & Flag.FETCHED else None)
    visit = Visit(7, Lease(7, "http://shop.example/", b"", record, page))
    for event in events:
        if event in RESPONSES:
            visit.receive(event, Fetch(None, 0, compared(price, record.version)))
        else:
            visit.handle(event)
    return visit


@pytest.mark.parametrize(
    ("events", "page", "outcome"),
    [
        ([Event.BODY], {"flags": 0}, Outcome.NEW),
        ([Event.BODY], {"flags": Flag.GONE}, Outcome.NEW),
        ([Event.BODY], {"price": 2}, Outcome.CHANGED),
        ([Event.BODY], {}, Outcome.UNCHANGED),
        ([Event.STATUS_304], {}, Outcome.UNCHANGED),
        ([Event.CACHE_HIT], {"price": 2}, Outcome.CACHED),
        ([Event.BODY], {"flags": Flag.FETCHED | Flag.REPORTED_GONE}, Outcome.NEW),
        ([Event.NOT_FOUND], {}, Outcome.FAILED),
        ([Event.NOT_FOUND, Event.IS_GONE], {}, Outcome.GONE),
        ([Event.NOT_FOUND, Event.OUTPUT], {"price": 2}, Outcome.CHANGED),
        ([Event.BAD_STATUS], {}, Outcome.FAILED),
        ([Event.BAD_STATUS, Event.OUTPUT], {}, Outcome.UNCHANGED),
        ([Event.BODY, Event.NO_ITEMS], {"price": 2}, Outcome.FAILED),
        ([Event.BODY, Event.NO_ITEMS, Event.HAS_CHANGED], {"price": 2}, Outcome.CHANGED),
        ([Event.BODY, Event.PAGE_GONE, Event.IS_GONE], {}, Outcome.GONE),
        ([], {}, Outcome.FAILED),
        ([Event.ERROR], {}, Outcome.FAILED),
        ([Event.BODY, Event.ERROR], {"price": 2}, Outcome.FAILED),
        ([Event.BODY, Event.HOLD], {"price": 2}, Outcome.FAILED),
        ([Event.BODY, Event.OUTPUT_LOST], {"price": 2}, Outcome.FAILED),
    ],
)
def test_outcomes(events, page, outcome):
    assert visit_after(*events, **page).finish() == outcome


def test_every_state_is_in_the_table_and_can_be_reached():
    assert TRANSITIONS.keys() == set(State)
    reached = {state for row in TRANSITIONS.values() for state in row.values()}
    assert set(State) - reached == {State.FINISHED}


def test_any_path_has_one_outcome_and_a_page_goes_only_by_a_verdict():
    rng = random.Random(1)
    for _ in range(1000):
        visit, events, lost_output = visit_after(), [], False
        for _ in range(rng.randrange(6)):
            events.append(rng.choice(list(TRANSITIONS[visit.state])))
            visit.handle(events[-1])
            lost_output |= visit.state is State.UNDELIVERED
        outcome = visit.finish()
        assert (outcome == Outcome.GONE) == (Event.IS_GONE in events)
        assert outcome == Outcome.FAILED or not lost_output
        with pytest.raises(RuntimeError, match="no outcome"):
            visit.finish()
        with pytest.raises(RuntimeError, match="cannot take"):
            visit.handle(rng.choice(list(Event)))


@pytest.mark.parametrize("second", RESPONSES)
def test_a_page_has_one_response(second):
    with pytest.raises(RuntimeError, match="cannot take"):
        visit_after(Event.BODY, second)
