"""How often each list page has news: a new page, a removal, or a card that foretells a change.

Lists with one kind of card pool their evidence. First pages do so apart from later ones, since a
list that is sorted by date has all its news at the top.
"""

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import Groups
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE, Trust

# Reading a list that vouches for fewer pages is no better than fetching them.
LEAST_PAGES = 3
# Without evidence, this many pages have one piece of news between two revisits.
PRIOR_PAGES = 10
TOP_WEIGHT = 2.0
# Cards are given up on when they have missed about this many changes, and shown few.
FAIR_TRIAL = 3.0
# They must have done so at this many readings in a row, as the first may yet show those changes.
STRIKES = 2
TRIAL_COVERAGE = 0.3
POOL_MEMORY = 0.95  # for each piece of news
OWN_MEMORY = 0.8  # for each reading

_SUMS = [("news", "<f4"), ("watched_s", "<f4")]
_PLACE = [("channel", "<u4"), ("pool", "<u4"), ("pages", "<u4"), ("strikes", "u1")]


class ListNews:
    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self._lists = Groups(_SUMS + _PLACE)  # by their ids as sources
        self._pools = Groups(_SUMS)  # in which time counts for each page that is vouched for

    def survey(self, lists: Rows, parents: Rows, vouchers: Rows, channels: Rows) -> None:
        """Take stock of all lists, given the list and channel that vouch for each carded page."""
        known = self._lists.get(lists := lists[order := lists.argsort()])
        known["id"] = lists
        sources, first, counts = np.unique(vouchers, return_index=True, return_counts=True)
        _, ours, theirs = np.intersect1d(lists, sources, return_indices=True)
        known["channel"] = known["pages"] = 0
        known["channel"][ours], known["pages"][ours] = channels[first[theirs]], counts[theirs]
        self._lists.replace(known)
        is_later = self._lists.get(parents[order])["channel"] == known["channel"]
        known["pool"] = known["channel"] ^ is_later

    def channel(self, lists: Rows) -> Rows:
        return self._lists.get(lists)["channel"]

    def are_polled(self, lists: Rows) -> Bools:
        """Say which lists are read for their cards, rather than revisited as any page is."""
        known = self._lists.get(lists)
        useful = self._trust.of_channels(known["channel"]).coverage >= USEFUL_COVERAGE
        useful |= known["strikes"] < STRIKES
        polled: Bools = useful & (known["pages"] >= LEAST_PAGES)
        return polled

    def hoped_coverage(self, pages: Records) -> Floats:
        """Give cards on trial the benefit of the doubt, or their lists would never be read."""
        on_trial = (pages["channel"] > 0) & (self._lists.get(pages["source"])["strikes"] < STRIKES)
        return np.asarray(np.maximum(self._trust.coverage(pages), TRIAL_COVERAGE * on_trial))

    def rate_per_s(self, lists: Rows, scale_s: float) -> Floats:
        known = self._lists.get(lists)
        pools = self._pools.get(known["pool"])
        # The more news first pages have had, the likelier it is that later ones get none.
        at_top = self._pools.get(known["channel"])["news"] * (known["pool"] != known["channel"])
        prior = 1 / (1 + TOP_WEIGHT * at_top)
        each_per_s = (pools["news"] + prior) / (pools["watched_s"] + PRIOR_PAGES * scale_s)
        own_per_s = known["news"] / (known["watched_s"] + scale_s)
        return np.asarray(each_per_s * np.maximum(known["pages"], 1) + own_per_s, float)

    def watched(self, lists: Rows, gaps_s: Floats) -> None:
        """Note that lists have been read again, so long after their last readings."""
        places, pools = self._places(lists)
        watched_s = gaps_s * self._lists["pages"][places]
        self._pools.add("watched_s", pools, watched_s)
        self._trust.watch(self._lists["channel"][places], watched_s)
        for name, _ in _SUMS:
            self._lists[name][places] *= OWN_MEMORY
        self._lists.add("watched_s", places, gaps_s)
        credit = self._trust.of_channels(self._lists["channel"][places])
        fails = (credit.coverage < USEFUL_COVERAGE) & (credit.checked >= FAIR_TRIAL)
        strikes = self._lists["strikes"]
        strikes[places] = fails * np.minimum(strikes[places] + 1, STRIKES)

    def found(self, lists: Rows) -> None:
        """Note one piece of news for each."""
        places, pools = self._places(lists)
        for name, _ in _SUMS:
            np.multiply.at(self._pools[name], pools, POOL_MEMORY)
        self._pools.add("news", pools, np.ones(len(pools)))
        self._lists.add("news", places, np.ones(len(places)))

    def dump(self) -> list[bytes]:
        return [groups.dump() for groups in (self._lists, self._pools)]

    def restore(self, state: list[bytes]) -> None:
        for groups, data in zip((self._lists, self._pools), state, strict=True):
            groups.restore(data)

    def _places(self, lists: Rows) -> tuple[Records, Records]:
        places = self._lists.index(lists)
        return places, self._pools.index(self._lists["pool"][places])
