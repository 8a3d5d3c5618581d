"""What the frontier asks of a mode of crawling, and the random probes that both modes make."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.price import Pacer
from scrapy_fedfresh.frontier.queues import FreeSlots, PageStates
from scrapy_fedfresh.frontier.scoring import LIKELY_GONE, Scorer
from scrapy_fedfresh.model.columns import Floats, Records, Rows
from scrapy_fedfresh.model.network.scorer import Scores

# The odds that a probe goes to a page that has likely gone, to find out.
GONE_ODDS = 0.25


class Planner:
    """Chooses the revisits that nothing forces, and says what becomes of a page after its visit."""

    #: The state of a page that any worker has just visited.
    after_visit: int
    #: The share of the bucket that is kept for later revisits, rather than spent on suspects.
    saved_share: float

    def __init__(
        self, scorer: Scorer, pacer: Pacer, states: PageStates, holds: Callable[[int], bool]
    ) -> None:
        self._scorer = scorer
        self._model = scorer.model
        self._pacer = pacer
        self._states = states
        self._holds = holds  # says whether a page must wait for another, and if so holds it
        self.run_times: list[float] = []  # when the latest single runs began
        self.unread: dict[int, int] = {}  # sources that revisits wait for, as row: host

    @abstractmethod
    def choose(self, now: float, most: int, tokens: float, slots: FreeSlots) -> list[int]:
        """Lease pages to revisit, best first."""

    @abstractmethod
    def replan(self, now: float) -> None:
        """Plan anew, since revisits have found more changes than the model expected."""

    @abstractmethod
    def end_visits(self, rows: Rows, pages: Records, *, fetched: bool) -> None:
        """Decide when pages whose leases have ended may be leased again."""

    @abstractmethod
    def wake_at(self, now: float) -> float:
        """Return the next time at which ``choose`` could have more to give."""

    # The rest concerns what only a run that ends must see to. By default, there is nothing to do.

    def begin(self, now: float, tokens: float, *, joining: bool) -> None:
        """Start a run, or join the one that other workers are making."""

    def start_from(self, row: int) -> None:
        """Note a start page that has links, and may be revisited."""

    def admit_readings(self, count: int) -> int:
        """Say how many of so many readings of sources the run has room for."""
        return count

    def admit_sources(self, rows: Rows) -> int:
        """Say how many of these sources, which have come due, go ahead of all revisits."""
        return len(rows)

    def new_until_read(self, slots: FreeSlots) -> float | None:
        """If revisits must wait for sources, say how many new pages may be fetched meanwhile."""
        return None

    def prepare(self, now: float, tokens: float, slots: FreeSlots) -> None:
        """Queue pages, before the tokens are shared out."""

    def leased(self, rows: list[int], *, new: bool) -> None:
        """Note pages that were leased from the frontier's queues."""

    def booked(self, tokens: int) -> None:
        """Note that tokens have been put by for new pages that the run has yet to reach."""

    def returned(self, rows: Rows, *, done: bool) -> None:
        """Note that pages are back: ``done`` with, or else to be leased again."""

    def hear_of_news(self, rows: Rows, now: float) -> None:
        """Note that the odds of these pages have moved without a fetch."""

    def called_off(self) -> None:
        """Note that a page that was due has gone back to rest."""

    def has_more(self, slots: FreeSlots, tokens: float) -> bool:
        """Say whether revisits wait only for their host to have a free slot."""
        return False

    def back_off_s(self, pages: Records) -> Floats:
        """Return how long to leave pages whose fetch showed nothing."""
        return outcomes.back_off_s(pages, self._scorer.limits, self._model)


def probe_odds(scores: Scores, alive: Floats, scale_s: float) -> Floats:
    """Favour pages that would show an event on their host, and are not surely stale anyway."""
    odds: Floats = alive * np.minimum(scores.rate_per_s * scale_s, 1) * (scores.fresh + 0.05)
    if (gone := alive < LIKELY_GONE).any():
        odds[gone] += min(GONE_ODDS * odds.sum() / gone.sum(), odds.max())
    return odds


def draw(odds: Floats, count: int, rng: np.random.Generator) -> Rows:
    if not count or not odds.any():
        return np.empty(0, np.int64)
    bounds = odds.cumsum(dtype=float)  # ``rng.choice`` would make several copies of the odds
    drawn: Rows = bounds.searchsorted(rng.random(count) * bounds[-1], side="right")
    return drawn


def first_of_each(rows: Rows) -> Rows:
    return rows[np.sort(np.unique(rows, return_index=True)[1])]
