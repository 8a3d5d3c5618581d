"""The simulated web. docs/measurements/paper.md gives each number's source."""

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.trace import Life, Trace, cut
from scrapy_fedfresh.model.columns import Floats, Rows

HOUR_S = 3_600.0
WEEK_S = 7 * DAY_S
START = 1_754_265_600.0  # a Monday, at midnight UTC
HOME = 0

# A day here has a real week's events. At a real pace, the heuristics would have to leave each page
# for a month to be as stale as the paper's, and the paper's run lasts no longer than that.
PACE = 7
PAGES = 500
SECTION_PAGES = 25
CROSS_LINKS = 5
STATIC_SHARE = 0.5
MEDIAN_GAP_S = 100 * DAY_S / PACE
SITE_SIGMA = 1.7
PAGE_SIGMA = 0.9
RHYTHM_WINDOW_S = 3 * HOUR_S
BURST_REACH = 0.8
TURNOVER_PER_S = 0.08 * PACE / WEEK_S

ROUND_S = DAY_S
WARM_UP_S = WEEK_S


class Habit(Enum):
    """When a section's pages change, if they change at all."""

    POISSON = "poisson"
    RHYTHMIC = "rhythmic"
    BURSTY = "bursty"


_HABITS = (Habit.POISSON, Habit.POISSON, Habit.RHYTHMIC, Habit.BURSTY)


@dataclass(frozen=True)
class Site:
    """Pages are numbered as in the trace."""

    trace: Trace
    #: The links that a page always has, even to pages that have vanished.
    written: list[Rows]
    #: The pages that an index lists, each for as long as it exists.
    listed: list[Rows]
    pages: int  # at the start

    def links(self, page: int, now: float) -> Rows:
        listed = self.listed[page]
        live = (self.trace.born_at[listed] <= now) & (now < self.trace.died_at[listed])
        return np.concatenate([listed[live], self.written[page]])


def make_site(seed: int, number: int, pages: int, weeks: int) -> Site:
    """A site is the same whatever other sites there are."""
    rng = np.random.default_rng([seed, number])
    end = START + weeks * WEEK_S
    editor = _Editor(rng, end)
    home = Life(f"https://site{number}.example/", START)
    indexes = [
        Life(f"{home.url}{_letters(n)}/", START) for n in range(math.ceil(pages / SECTION_PAGES))
    ]
    habits = [_HABITS[n] for n in rng.integers(len(_HABITS), size=len(indexes))]
    listed: dict[str, list[Life]] = {home.url: indexes} | {index.url: [] for index in indexes}
    written: dict[str, list[Life]] = {home.url: []} | {index.url: [home] for index in indexes}

    at_start = pages - len(indexes) - 1
    births = [START] * at_start + _poisson(rng, at_start * TURNOVER_PER_S, end).tolist()
    lives = [home, *indexes]
    # A page is in here once, and again for each link to it: the popular grow more popular.
    citable: list[Life] = []
    for n, born_at in enumerate(births):
        section = int(rng.integers(len(indexes)))
        index = indexes[section]
        life = Life(f"{index.url}{n}", born_at, born_at + rng.exponential(1 / TURNOVER_PER_S))
        if rng.random() >= STATIC_SHARE:
            life.changes_at = [at for at in editor.changes(habits[section]) if at > born_at]
        index.changes_at += [at for at in (born_at, life.died_at) if at > START]
        drawn = (citable[int(x * len(citable))] for x in rng.random(CROSS_LINKS) if citable)
        cited = list({page.url: page for page in drawn if page.died_at > born_at}.values())
        listed[index.url].append(life)
        written[life.url] = [home, index, *cited]
        citable += [life, *cited]
        lives.append(life)

    trace = cut(lives, START, end)
    numbers = {url: page for page, url in enumerate(trace.urls)}

    def numbered(links: dict[str, list[Life]]) -> list[Rows]:
        return [np.array([numbers[x.url] for x in links.get(url, [])], int) for url in trace.urls]

    return Site(trace, numbered(written), numbered(listed), pages)


class _Editor:
    """What one site's pages have in common: a pace, a time of day, and bursts."""

    def __init__(self, rng: np.random.Generator, end: float) -> None:
        self._rng = rng
        self._end = end
        self._rate_per_s = rng.lognormal(0, SITE_SIGMA) / MEDIAN_GAP_S
        self._opens_s = rng.uniform(0, DAY_S - RHYTHM_WINDOW_S)
        self._bursts_at = _poisson(rng, self._rate_per_s / BURST_REACH, end)

    def changes(self, habit: Habit) -> list[float]:
        rng = self._rng
        if habit is Habit.BURSTY:
            at = self._bursts_at[rng.random(len(self._bursts_at)) < BURST_REACH]
            at = at + rng.uniform(0, HOUR_S, len(at))
        else:
            at = _poisson(rng, self._rate_per_s * rng.lognormal(0, PAGE_SIGMA), self._end)
        if habit is Habit.RHYTHMIC:
            days, time_s = np.divmod(at, DAY_S)
            at = days * DAY_S + self._opens_s + time_s * RHYTHM_WINDOW_S / DAY_S
        return sorted(at.tolist())


def _poisson(rng: np.random.Generator, rate_per_s: float, end: float) -> Floats:
    return np.sort(rng.uniform(START, end, rng.poisson(rate_per_s * (end - START))))


def _letters(number: int) -> str:
    """Name a section without digits, which the crawler would take for a page's id."""
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))
