"""Which of the sources that a site names are worth trying, and which pay for their readings."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.hints.announcements import CLOCK_S, CLOCK_SHARE
from scrapy_fedfresh.model.columns import Bools, Hint, Records

LEAST_PAGES = 3
# A log is read in every run, and on fewer pages it would seldom spare as much.
LEAST_LOGGED_PAGES = 5
MOST_TRIALS = 100
# A reading must spare this many times what it costs, so sources get under half of any budget.
LEAST_RETURN = 2.0
BYTES_PER_FETCH = 100_000  # a large source costs a fetch more for each so many
# A source that served too few pages is tried again once its host has this many times as many.
GROWTH = 4

_LONGEST_WAIT_S = 360 * DAY_S
# The start of each word, so that "products" matches "product".
_WORD = re.compile(r"([^\W\d_]{1,4})[^\W\d_]*")


class Fault(StrEnum):
    """Why a found source was dropped. The values are part of the stored format."""

    UNAVAILABLE = "unavailable"
    UNREADABLE = "unreadable"
    UNRELATED = "unrelated"
    UNDATED = "undated"
    UNRELIABLE = "unreliable"
    COSTLY = "costly"
    DUPLICATE = "duplicate"
    WITHDRAWN = "withdrawn"
    TURNED_OFF = "turned_off"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]

    @property
    def wastes_trial(self) -> bool:
        return self not in (Fault.DUPLICATE, Fault.WITHDRAWN, Fault.TURNED_OFF)

    @property
    def most_strikes(self) -> int:
        """Say how many readings in a row may have this fault. One may be a passing mishap."""
        return 2 if self is Fault.UNRELIABLE else 3  # a distrusted source is seldom read

    def wait_s(self, drops: int) -> float:
        """Return how long to leave a source that has been dropped so many times."""
        if self in (Fault.WITHDRAWN, Fault.TURNED_OFF):
            return 0.0
        first_s = (7 if self is Fault.UNAVAILABLE else 30) * DAY_S
        return min(first_s * 2.0 ** min(drops - 1, 10), _LONGEST_WAIT_S)


_DESCRIPTIONS = {
    Fault.UNAVAILABLE: "it cannot be fetched",
    Fault.UNREADABLE: "it is no sitemap, feed or change log",
    Fault.UNRELATED: "it leads to hardly any of the crawl's pages",
    Fault.UNDATED: "it gives no usable dates",
    Fault.UNRELIABLE: "its dates do not tell when pages change",
    Fault.COSTLY: "it spares too few fetches to pay for its readings",
    Fault.DUPLICATE: "the spider fetches it, or FEDFRESH_HINT_URLS names it",
    Fault.WITHDRAWN: "its index no longer lists it",
    Fault.TURNED_OFF: "FEDFRESH_AUTO_HINTS is off, or its adapter is",
}


def allowed_trials(pages: int) -> int:
    """Say how many sources that do not pay may be tried on a host with so many stored pages."""
    return min(pages // 5, 2 + pages // 20, MOST_TRIALS)


def fault_of_entries(entries: Records, pages: Records, read_at: float) -> Fault | None:
    """Say what one reading shows to be wrong, given its entries for known pages, and those."""
    dated = entries["at"] > 0
    if len(entries) < LEAST_PAGES:
        return Fault.UNRELATED
    if dated.sum() < LEAST_PAGES:
        return Fault.UNDATED
    just_now = (np.abs(entries["at"] - read_at) < CLOCK_S) & (entries["at"] > pages["fetched_at"])
    return Fault.UNRELIABLE if just_now.sum() >= CLOCK_SHARE * dated.sum() else None


def is_vouched(pages: Records) -> Records:
    live = pages["flags"] & Flag.GONE == 0
    vouched: Records = live & (pages["hint"] & Hint.VOUCHED > 0)
    return vouched


def pays(spared: float, size_bytes: float) -> bool:
    """Say whether a source of this size is worth reading, if that spares so many fetches."""
    return spared >= LEAST_RETURN * (1 + size_bytes / BYTES_PER_FETCH)


def is_too_large(size_bytes: int, of_its_host: Bools) -> bool:
    """Say whether a source could not pay even if it dated every page of its host."""
    return size_bytes > BYTES_PER_FETCH and not pays(int(of_its_host.sum()), size_bytes)


def by_promise(
    urls: Sequence[str], pages: Sequence[str], useful: Iterable[str], useless: Iterable[str]
) -> list[int]:
    """Rank sources by the words that they share with the crawl's pages and with those tried.

    Of two that promise the same, the one with fewer words goes first, and then the earlier.
    """
    weights: Counter[str] = Counter()
    for group, weight in ((pages, 1 / max(len(pages), 1)), (useful, 1.0), (useless, -1.0)):
        for url in group:
            weights.update(dict.fromkeys(_words(url), weight))
    words = [_words(url) for url in urls]
    # What they all have tells nothing, whatever has become of others that had it.
    common = set.intersection(*words) if words else set()
    promise = [sum(weights[word] for word in each - common) for each in words]
    return sorted(range(len(urls)), key=lambda n: (-promise[n], len(words[n])))


def _words(url: str) -> set[str]:
    return set(_WORD.findall(url.split("/", 3)[-1].lower()))
