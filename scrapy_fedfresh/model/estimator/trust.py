"""How far each host's hints can be believed, and what they then say of a page.

A source is a sitemap, a feed or a listing page. It vouches for the pages that it dates, and its
silence about them is evidence too: only the share of changes that hints miss is left to guess.
"""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import Groups

PRIOR_FALSE = 0.1
PRIOR_MISSED = 0.05
PRIOR_PROVEN = 0.3
PRIOR_WEIGHT = 1.5
LEAST_MISSED = 0.01
# Hints that miss four changes in five are taken to miss them all.
MISSED_MARKUP = 1.25
# Between these two precisions, hints go from worthless to believed.
WORTHLESS, BELIEVED = 0.2, 0.4
USEFUL_COVERAGE = 0.2
CLOCK_SLACK_S = 30.0
MEMORY = 0.99  # for each hint that is checked, and each change that had none
# A site-wide edit makes any hint come true, and must not wipe out a record of lies.
MEMORY_OF_LIES = 0.997

_SUMS = ("true", "false", "could_be_false", "missed", "could_be_missed")
_SOURCE = [
    ("read_at", "<f8"),
    ("index", "<u4"),  # the index that vouches for it, or 0
    # Changes that were found since the last reading, and that the next may yet account for.
    ("untold", "<f8"),
    ("host", "<u4"),  # of their pages
]


@dataclass(frozen=True)
class Credit:
    """What is known of some hosts' hints."""

    precision: Floats  # the chance that a hint marks a change, beyond what guessing would
    missed: Floats  # the share of changes that come without a hint
    checked: Floats  # the recent hints and unannounced changes that this rests on
    proven: Floats  # from a little to 1, as hints come true

    @property
    def belief(self) -> Floats:
        return np.asarray(np.interp(self.precision, (WORTHLESS, BELIEVED), (0, 1)))

    @property
    def coverage(self) -> Floats:
        """The share of changes that can be left to hints."""
        return np.asarray((1 - self.missed) * self.belief)


class Trust:
    def __init__(self) -> None:
        self._hosts = Groups([(name, "<f8") for name in _SUMS])
        self._sources = Groups(_SOURCE)
        #: At 1, so much changes that the budget cannot pay for reading and following hints.
        self.strain = 0.0

    def __bool__(self) -> bool:
        """Say whether the crawl has any source."""
        return len(self._sources.records) > 0

    @property
    def hosts(self) -> Rows:
        return self._hosts["id"]

    def hear(self, sources: Rows, at: Floats, indexes: Rows | int = 0) -> None:
        """Note when sources were last read. At 0, a source vouches for nothing."""
        places = self._sources.index(sources)
        records = self._sources.records
        settled = places[(at > records["read_at"][places]) & (records["untold"][places] > 0)]
        if len(settled):
            hosts, missed = self._hosts.index(records["host"][settled]), records["untold"][settled]
            self._forget(("true", "missed", "could_be_missed"), hosts, MEMORY**missed)
            self._hosts.add("missed", hosts, (1 - MEMORY**missed) / (1 - MEMORY))
            records["untold"][settled] = 0
        records["read_at"][places], records["index"][places] = at, indexes

    def excuse(self, sources: Rows, dated_at: Floats) -> None:
        """Note the dates that sources now give to changes which were found without them.

        A change made after a source's last reading is none that it missed.
        """
        places = self._sources.index(sources)
        in_time = places[dated_at >= self._sources["read_at"][places]]
        self._sources.add("untold", in_time, np.full(len(in_time), -1.0))
        self._sources["untold"][in_time] = np.maximum(self._sources["untold"][in_time], 0)

    def doubts(self, sources: Rows) -> Bools:
        """Say which sources have changes to account for."""
        doubted: Bools = self._sources.get(sources)["untold"] > 0
        return doubted

    def credit(self, hosts: Rows) -> Credit:
        sums = self._hosts.get(hosts)
        false = (sums["false"] + PRIOR_FALSE * PRIOR_WEIGHT) / (
            sums["could_be_false"] + PRIOR_WEIGHT
        )
        # Against the changes that were announced, and against those to be expected. The first is
        # too low if few pages are fetched blindly, and the second while rates are overestimated.
        missed = sums["missed"]
        chances = np.minimum(missed + sums["true"], sums["could_be_missed"])
        share = (missed + PRIOR_MISSED * PRIOR_WEIGHT) / (chances + PRIOR_WEIGHT)
        return Credit(
            np.clip(1 - false, 0, 0.99),
            np.clip(MISSED_MARKUP * share, LEAST_MISSED, 1),
            missed + sums["true"] + sums["false"],
            (sums["true"] + PRIOR_PROVEN) / (sums["true"] + 1),
        )

    def weigh(self, pages: Records) -> tuple[Floats, Floats]:
        """Return the share of each page's changes that hints leave unsaid, and a hint's hazard."""
        credit = self.credit(pages["host"])
        heed = 1 - self.strain
        blind = 1 - heed * credit.coverage * (self._heard_at(pages) > 0)
        return blind, -np.log1p(-credit.precision) * heed * credit.belief * _is_moved(pages)

    def believes(self, hosts: Rows) -> Bools:
        """Say on which hosts a hint is reason enough for a fetch."""
        believed: Bools = self.credit(hosts).belief * (1 - self.strain) >= 0.5
        return believed

    def coverage(self, pages: Records) -> Floats:
        """Return the share of each page's changes that its source tells of."""
        return np.asarray(self.credit(pages["host"]).coverage * (self._heard_at(pages) > 0))

    def dated_at(self, pages: Records) -> Floats:
        """Return the times that believed hints give to the pages' changes, or 0."""
        at = pages["lastmod"]
        dated = _is_moved(pages) & (self.credit(pages["host"]).belief == 1)
        # A date on the hour most likely came without a time, and a very late one from the clock.
        dated &= (at % 3600 > 0) & (at < self._heard_at(pages) - CLOCK_SLACK_S)
        return np.asarray(at * dated)

    def unheard_s(self, pages: Records, at: Floats | float) -> Floats:
        """Return the time that neither a fetch nor a source has covered."""
        covered_at = np.maximum(self._heard_at(pages), pages["fetched_at"])
        return np.asarray(np.maximum(at - covered_at, 0))

    def observe(self, pages: Records, hazard: Floats, changed: Bools) -> None:
        """Learn from revisits, given the hazard that was expected without hints."""
        moved = _is_moved(pages)
        silent = pages["hint"] & (Hint.MOVED | Hint.SOURCE) == 0
        silent &= self._heard_at(pages) > pages["fetched_at"]
        if not (moved.any() or silent.any()):
            return
        places, unchanged = self._hosts.index(pages["host"]), np.exp(-hazard)
        self._hosts.add("true", places, 1.0 * (moved & changed))
        self._hosts.add("false", places, 1.0 * (moved & ~changed))
        self._hosts.add("could_be_false", places, moved * unchanged)
        self._hosts.add("could_be_missed", places, silent * (1 - unchanged))
        self._forget(("true", "missed", "could_be_missed"), places[moved & changed], MEMORY)
        memory = np.where(changed, MEMORY_OF_LIES**unchanged, MEMORY)
        self._forget(("false", "could_be_false"), places[moved], memory[moved])
        if len(untold := pages[silent & changed]):
            sources = self._sources.index(untold["source"])
            self._sources.add("untold", sources, np.ones(len(untold)))
            self._sources["host"][sources] = untold["host"]

    def dump(self) -> list[bytes]:
        return [groups.records.tobytes() for groups in (self._hosts, self._sources)]

    def restore(self, state: list[bytes]) -> None:
        for groups, data in zip((self._hosts, self._sources), state, strict=True):
            groups.replace(np.frombuffer(data, groups.records.dtype).copy())

    def _forget(self, sums: tuple[str, ...], places: Rows, memory: Floats | float) -> None:
        for name in sums:
            np.multiply.at(self._hosts[name], places, memory)

    def _heard_at(self, pages: Records) -> Floats:
        """Return when each page was last vouched for, or 0."""
        sources = self._sources.get(pages["source"])
        at, indexes = sources["read_at"], sources["index"]
        if indexes.any():  # an index that is silent about a sitemap is as good as a reading
            at = np.maximum(at, self._sources.get(indexes)["read_at"] * (at > 0))
        heard_at: Floats = at * (pages["hint"] & (Hint.VOUCHED | Hint.STRAY) == Hint.VOUCHED)
        return heard_at


def is_left_to_index(pages: Records) -> Bools:
    """Say which pages are sitemaps that need no reading until their index moves their date."""
    dated = Hint.SOURCE | Hint.VOUCHED
    left: Bools = pages["hint"] & (dated | Hint.MOVED | Hint.STRAY) == dated
    return left


def _is_moved(pages: Records) -> Bools:
    moved: Bools = pages["hint"] & (Hint.MOVED | Hint.SOURCE) == Hint.MOVED
    return moved
