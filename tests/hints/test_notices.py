import numpy as np
import pytest

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import PAGE, START, Flag
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.notices import NOTICE, Delivery, Notices, Word
from scrapy_fedfresh.model.change_model import ChangeModel, Parts

HOST, FETCHED_AT = 7, 1000.0


class Reader:
    def __init__(self, keys=(10,), fetched_at=FETCHED_AT, changed_at=1.0):
        self.frontier = Frontier(Policy(), ChangeModel(np.random.default_rng(0), Parts()), 0)
        pages = np.zeros(len(keys), PAGE)
        pages["key"], pages["flags"], pages["parent"] = keys, Flag.FETCHED, START
        pages[["host", "born_at", "changed_at", "fetched_at"]] = HOST, 1, changed_at, fetched_at
        self.frontier.load([pages])
        self.pages, self.notices = self.frontier.pages, Notices(self.frontier)

    def hear(self, notices):
        records = np.array([(key, HOST, *rest) for key, *rest in notices], NOTICE)
        self.notices.inbox.append(Delivery(records, 1))
        self.notices.catch_up(5000)

    @property
    def is_called(self):
        return bool(self.pages["reasons"][0] & Reason.HINT)


@pytest.mark.parametrize("seed", range(30))
def test_notices_cover_no_more_time_than_they_name_and_a_repeat_adds_none(seed):
    rng, keys = np.random.default_rng(seed), [10, 11, 12]
    starts = rng.integers(500, 3000, 12).tolist()
    notices = [(rng.choice(keys), Word.UNCHANGED, at, at + rng.integers(1, 900)) for at in starts]
    seconds = [
        len({x for k, _, a, b in notices if k == key for x in range(a, b) if x >= FETCHED_AT})
        for key in keys
    ]
    at_once, one_by_one = Reader(keys), Reader(keys)
    at_once.hear(notices)
    at_once.hear(notices)
    assert at_once.pages["quiet_s"].tolist() == seconds
    for notice in 2 * notices:
        one_by_one.hear([notice])
    assert (one_by_one.pages["quiet_s"] <= seconds).all()
    assert (one_by_one.pages["told_s"] == at_once.pages["told_s"]).all()


@pytest.mark.parametrize(
    ("changed_at", "since", "until", "is_called"),
    [
        (1, 500, 900, False),  # the stored copy is later
        (1, 500, 1010, True),  # no fetch here has found it yet
        (1000, 500, 1010, False),  # the last fetch most likely has
        (1000, 990, 2000, True),
        (1000, 400, 1200, True),  # as for the last of several daily runs
    ],
)
def test_a_change_calls_its_page_unless_a_fetch_here_accounts_for_it(
    changed_at, since, until, is_called
):
    reader = Reader(changed_at=changed_at)
    reader.hear([(10, Word.CHANGED, since, until), (10, Word.UNCHANGED, 0, 3000)])
    assert reader.is_called == is_called


@pytest.mark.parametrize("word", [Word.CHANGED, Word.UNCHANGED])
def test_notices_that_fetches_belie_lose_their_say(word):
    reader, truth = Reader(range(10, 30)), np.full(20, word == Word.UNCHANGED)
    trust = reader.frontier.model.trust.notices
    reader.hear([(key, word, 1000, 2000) for key in range(10, 30)])
    pages = reader.pages.take(np.arange(20))
    assert (trust.chance(pages) + trust.silent_s(pages) / 1000 > 0.8).all()
    trust.observe(pages, np.full(20, 0.2), truth, np.full(20, 2000.0))
    assert not (trust.chance(pages) + trust.silent_s(pages)).any()


def test_notices_are_forgotten_when_their_host_proves_private():
    reader = Reader()
    reader.hear([(10, Word.UNCHANGED, 0, 3000)])
    assert reader.pages["quiet_s"][0] == 2000
    reader.notices.private.add(HOST)
    reader.hear([])
    assert reader.pages["quiet_s"][0] == 0
