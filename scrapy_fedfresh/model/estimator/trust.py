"""How far hints can be believed, and what they then say of a page.

A source is a sitemap, a feed or a list page. It vouches for the pages that it dates or shows, and
its silence about them is evidence too: only the share of changes that hints miss is left to guess.

Every hint speaks for some fields: a date for all of them, and a kind of card, or channel, for those
whose values it shows. That is the trust that it begins with, tempered by its host's record. Fetches
then measure its *precision*, by its calls, and its *coverage*, by the changes that it has missed.
"""

from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows, source_id
from scrapy_fedfresh.model.estimator.activity import Activity
from scrapy_fedfresh.model.estimator.cues import Cues
from scrapy_fedfresh.model.estimator.evidence import Groups
from scrapy_fedfresh.model.estimator.notices import NoticeTrust
from scrapy_fedfresh.model.estimator.precision import (
    BELIEVED,
    MOST_PRECISE,
    PRIOR_FALSE,
    PRIOR_WEIGHT,
    SUMS,
    add_to_records,
    belief,
    false_share,
)
from scrapy_fedfresh.model.estimator.shown_fields import ShownFields

PRIOR_MISSED = 0.05
PRIOR_PROVEN = 0.3
# A channel starts out as if it had had this many changes to tell of, and shown only its fields'.
CHANNEL_DOUBT = 0.5
LEAST_MISSED = 0.01
# Hints that miss four changes in five are taken to miss them all.
MISSED_MARKUP = 1.25
USEFUL_COVERAGE = 0.2
RELIED_ON = 0.6  # a coverage
CLOCK_SLACK_S = 30.0

# The time for which a channel's pages were watched, and the part of it that fetches have sampled.
_EXPOSURE = [("watched_s", "<f8"), ("sampled_s", "<f8")]
_SOURCE = [
    ("read_at", "<f8"),
    ("index", "<u4"),  # the index that vouches for it, or 0
    ("untold", "<f8"),  # changes that were found without it since its last reading
    ("host", "<u4"),  # unused, but part of the stored format
]


@dataclass(frozen=True)
class Credit:
    """What is known of the hints of some hosts, sources or channels."""

    precision: Floats  # the chance that a date or version marks a change, beyond guessing
    missed: Floats  # the share of changes that come without a hint
    coverage: Floats  # the share of changes that can be left to hints
    checked: Floats  # the recent hints and unannounced changes that this rests on
    proven: Floats  # from a little to 1, as hints come true


class Trust:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._hosts = Groups(SUMS)
        # Sources and channels, whose ids differ in the top bit.
        self._tellers = Groups(SUMS + _EXPOSURE)
        self._sources = Groups(_SOURCE)
        self.fields = ShownFields()
        self.cues = Cues()
        self.notices = NoticeTrust()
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
        records["untold"][places[at > records["read_at"][places]]] = 0
        records["read_at"][places], records["index"][places] = at, indexes

    def read_at(self, sources: Rows) -> Floats:
        return self._sources.get(sources)["read_at"]

    def doubts(self, sources: Rows) -> Bools:
        """Say which sources have changes to account for."""
        doubted: Bools = self._sources.get(sources)["untold"] > 0
        return doubted

    def credit(self, pages: Records) -> Credit:
        """Judge whatever vouches for each page."""
        return self._credit(pages["host"], pages["source"], pages["channel"])

    def of_hosts(self, hosts: Rows) -> Credit:
        return self._credit(hosts, np.zeros_like(hosts), np.zeros_like(hosts))

    def of_sources(self, sources: Records) -> Credit:
        """Judge the dates or versions that sources give, by the sources' own rows."""
        hosts = sources["host"]
        return self._credit(hosts, source_id(sources["key"]), np.zeros_like(hosts))

    def of_channels(self, channels: Rows) -> Credit:
        return self._credit(np.zeros_like(channels), np.zeros_like(channels), channels)

    def weigh(self, pages: Records) -> tuple[Floats, Floats]:
        """Return the share of each page's changes that hints leave unsaid, and a hint's hazard."""
        credit, heed = self.credit(pages), 1 - self.strain
        blind = 1 - heed * credit.coverage * (self.heard_at(pages) > 0)
        chance = _chance(pages, credit)
        return blind, -np.log1p(-chance) * heed * belief(chance)

    def unheeded(self, pages: Records) -> tuple[Floats, Floats]:
        """Return what strain keeps from ``weigh``: a factor on the hazard, and a hint's chance."""
        chance = _chance(pages, self.credit(pages))
        factor = (1 - self.coverage(pages)) / self.weigh(pages)[0]
        return np.where(is_hinted(pages), 1, factor), self.strain * chance * belief(chance)

    def believes(self, pages: Records) -> Bools:
        """Say which pages have a hint that is reason enough for a fetch."""
        believed: Bools = belief(_chance(pages, self.credit(pages))) * (1 - self.strain) >= 0.5
        return believed

    def coverage(self, pages: Records) -> Floats:
        """Return the share of each page's changes that its source tells of."""
        return np.asarray(self.credit(pages).coverage * (self.heard_at(pages) > 0))

    def relies_on(self, pages: Records) -> Bools:
        """Say which pages have a hint that is expected to tell of any one change."""
        relied_on: Bools = self.coverage(pages) >= RELIED_ON
        return relied_on

    def dated_at(self, pages: Records) -> Floats:
        """Return the times that believed hints give to the pages' changes, or 0."""
        at = pages["lastmod"]
        dated = _is_moved(pages) & (self.credit(pages).precision >= BELIEVED)
        # A date on the hour most likely came without a time, and a very late one from the clock.
        dated &= (at % 3600 > 0) & (at < self.heard_at(pages) - CLOCK_SLACK_S)
        return np.asarray(at * dated)

    def heard_at(self, pages: Records) -> Floats:
        """Return when each page was last vouched for, or 0."""
        sources = self._sources.get(pages["source"])
        at, indexes = sources["read_at"], sources["index"]
        if indexes.any():  # an index that is silent about a sitemap is as good as a reading
            at = np.maximum(at, self.read_at(indexes) * (at > 0))
        heard_at: Floats = at * (pages["hint"] & (Hint.VOUCHED | Hint.STRAY) == Hint.VOUCHED)
        return heard_at

    def unheard_s(self, pages: Records, at: Floats | float) -> Floats:
        """Return the seconds of activity that neither a fetch nor a source has covered."""
        covered = pages.copy()
        covered["fetched_at"] = np.maximum(self.heard_at(pages), pages["fetched_at"])
        return self._activity.since_fetch(covered, at)[1]

    def silent_s(self, pages: Records) -> Floats:
        """Return the time since each page's fetch for which hints show that it has not changed."""
        heard_s = np.maximum(self.heard_at(pages) - pages["fetched_at"], 0)
        credit = self.credit(pages)
        # A card's silence on the fields that it shows says nothing of the others' rates.
        has_told = np.interp(credit.proven, (PRIOR_PROVEN, 1), (0, 1))
        coverage = credit.coverage * np.where(pages["channel"] > 0, has_told, 1)
        return np.asarray(heard_s * coverage * ~is_hinted(pages))

    def observe(self, pages: Records, hazard: Floats, changed: Bools, at: Floats) -> None:
        """Learn of dates and versions from revisits, given the hazard expected without hints."""
        moved, stated = _is_moved(pages), pages["channel"] == 0
        # A page that another hint has called is no fair sample of those that the source leaves.
        silent = stated & (pages["hint"] & (Hint.MOVED | Hint.SOURCE) == 0) & (pages["chance"] == 0)
        silent &= (self.heard_at(pages) > pages["fetched_at"]) & (pages["alarm"] == 0)
        if not (moved.any() or silent.any()):
            return
        sums = self._misses(pages, silent, hazard, changed, at)
        # A hint has been counted by its first fetch. If the second bears it out, it was true.
        is_second = pages["hint"] & Hint.AGAIN > 0
        sums["true"] = moved & changed
        sums["false"] = moved * np.where(is_second, -1.0 * changed, ~changed)
        sums["could_be_false"] = (moved & ~is_second) * np.exp(-hazard)
        add_to_records(self._hosts, pages["host"], sums)
        own = (moved | silent) & stated & (pages["source"] > 0)
        add_to_records(self._tellers, pages["source"][own], sums[own])
        untold = self._sources.index(pages["source"][silent & changed])
        self._sources.add("untold", untold, np.ones(len(untold)))

    def observe_cards(self, pages: Records, hazard: Floats, changed: Bools, at: Floats) -> None:
        """Learn what share of changes cards show. A page comes once for each of its channels."""
        told = belief(pages["chance"] / 255) >= 0.5
        silent = ~told & (self.heard_at(pages) > pages["fetched_at"])
        sums = self._misses(pages, silent, hazard, changed, at)
        # The fetch before this one may have come upon the change first, and counted it as missed.
        forestalled = told & ~changed & (pages["outcomes"] & 1 > 0)
        sums["true"] = told & changed | forestalled
        sums["missed"] -= forestalled * self.credit(pages).missed
        add_to_records(self._tellers, pages["channel"][told | silent], sums[told | silent])

    def watch(self, channels: Rows, watched_s: Floats) -> None:
        """Note that a reading has covered so much time, summed over a channel's pages."""
        self._tellers.add("watched_s", self._tellers.index(channels), watched_s)

    def dump(self) -> list[bytes]:
        return [groups.dump() for groups in self._groups]

    def restore(self, state: list[bytes]) -> None:
        for groups, data in zip(self._groups, chain(state, repeat(b"")), strict=False):
            groups.restore(data)

    @property
    def _groups(self) -> tuple[Groups, ...]:
        return self._hosts, self._sources, self._tellers, *self.fields.groups, self.notices.hosts

    def _credit(self, hosts: Rows, sources: Rows, channels: Rows) -> Credit:
        carded = channels > 0
        host, own = self._hosts.get(hosts), self._tellers.get(np.where(carded, channels, sources))
        false = false_share(host["false"], host["could_be_false"], PRIOR_FALSE)
        stated = false_share(own["false"], own["could_be_false"], np.minimum(false, 1))
        false = np.where(carded, false, stated)
        prior = np.minimum(_missed_share(host, 1, PRIOR_MISSED, PRIOR_WEIGHT), 1)
        prior = np.where(carded, 1 - self.fields.share(channels), prior)
        sampled = np.minimum((own["sampled_s"] + 1e-9) / (own["watched_s"] + 1e-9), 1)
        share = _missed_share(own, sampled, prior, np.where(carded, CHANNEL_DOUBT, PRIOR_WEIGHT))
        precision = np.clip(1 - false, 0, MOST_PRECISE)
        missed = np.clip(MISSED_MARKUP * share, LEAST_MISSED, 1)
        true = np.where(carded, own["true"], host["true"])
        checked = (sums["missed"] + sums["true"] + sums["false"] for sums in (own, host))
        return Credit(
            precision,
            missed,
            (1 - missed) * np.where(carded, 1, belief(precision)),
            np.where(carded | (sources > 0), *checked),
            (true + PRIOR_PROVEN) / (true + 1),
        )

    def _misses(
        self, pages: Records, silent: Bools, hazard: Floats, changed: Bools, at: Floats
    ) -> Records:
        """A change may have come after the last reading, so it is a miss only by some odds."""
        age_s = np.maximum(self._activity.since_fetch(pages, at)[1], 1e-3)
        heard = silent * np.maximum(1 - self.unheard_s(pages, at) / age_s, 0)
        odds = self.credit(pages).missed * heard
        sums = np.zeros(len(pages), SUMS + _EXPOSURE)
        sums["sampled_s"] = heard * (at - pages["fetched_at"])
        sums["missed"] = changed * odds / (odds + 1 - heard)
        sums["could_be_missed"] = -np.expm1(-hazard * heard)
        return sums


def is_left_to_index(pages: Records) -> Bools:
    """Say which pages are sitemaps that need no reading until their index moves their date."""
    dated = Hint.SOURCE | Hint.VOUCHED
    left: Bools = pages["hint"] & (dated | Hint.MOVED | Hint.STRAY) == dated
    return left


def is_hinted(pages: Records) -> Bools:
    """Say which pages have had a hint since their last fetch, believed or not."""
    hinted: Bools = _is_moved(pages) | (pages["chance"] > 0)
    return hinted


def _is_moved(pages: Records) -> Bools:
    moved: Bools = pages["hint"] & (Hint.MOVED | Hint.SOURCE) == Hint.MOVED
    return moved


def _chance(pages: Records, credit: Credit) -> Floats:
    return np.asarray(np.maximum(credit.precision * _is_moved(pages), pages["chance"] / 255))


def _missed_share(
    sums: Records, sampled: Floats | float, prior: Floats | float, weight: Floats | float
) -> Floats:
    # Against the changes that were announced in the share of time that was sampled, where that is
    # known, and against those to be expected, which are too many while rates are overestimated.
    chances = np.minimum(sums["missed"] + sampled * sums["true"], sums["could_be_missed"])
    return np.asarray((sums["missed"] + prior * weight) / (chances + weight))
