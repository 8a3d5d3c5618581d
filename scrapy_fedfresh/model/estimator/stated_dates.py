"""What the dates that pages state say of their rates, as far as a host's dates prove honest."""

from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import Groups

WEB_BEGAN_AT = 662_688_000  # 1991
# Dates have whole seconds, and clocks differ.
SLACK_S = 2.0
# A date without a time of day or a zone may be this far from the moment that it stands for.
VAGUE_SLACK_S = 36 * 3600.0

# A page's rate falls with the age of its date, in revisit intervals, as (YOUNG + age)^−DECAY.
YOUNG = 0.5
DECAY = 0.7
OLDEST = 100.0
# A date that many pages share comes from a bulk edit, and counts as this much older at most.
BULK_AGE = 2.0
BULK_PAGES = 8.0

# A host's dates begin with this many revisits in their favour, and each lie outweighs a few.
PRIOR_TRUTHS = 2.0
LIE_WEIGHT = 2.0
MEMORY = 0.98  # for each revisit that tests a date
# Dates are taken for the times of changes after this many truths, and at this trust.
PROOF = 3.0
BELIEVED = 0.6

_HONESTY = [("truths", "<f8"), ("lies", "<f8")]
_LEVEL = [("pages", "<f8"), ("pace", "<f8")]
_CROWD = [("pages", "<f8")]


def is_plausible(stated: Any, fetched_at: Any) -> Any:
    """Rule out dates before the web or in the future, and those that tell the time of the fetch."""
    return (stated >= WEB_BEGAN_AT) & (stated < fetched_at - SLACK_S)


def is_exact(stated: Floats) -> Bools:
    """Say which dates have a time of day. One on the hour most likely came without."""
    exact: Bools = stated % 3600 > 0
    return exact


class StatedDates:
    """A page with a recent date is expected to change sooner than its host's other pages.

    Dates only rank the pages of a host. Its overall rate is left to revisits, so that a host
    whose dates are all old is not taken for quiet before it has been watched.
    """

    def __init__(self) -> None:
        self._hosts = Groups(_HONESTY)
        self._levels = Groups(_LEVEL)
        self._crowds = Groups(_CROWD)

    def survey(self, pages: Records, each: float, scale_s: float) -> None:
        """Take note of the dates of a sample of dated pages, which stand for ``each`` pages."""
        self._levels, self._crowds = Groups(_LEVEL), Groups(_CROWD)
        self._crowds.add("pages", self._crowds.index(_crowd(pages)), np.full(len(pages), each))
        self._crowds["pages"][:] -= each  # a page is no company for itself
        self._crowds.replace(self._crowds.records[self._crowds["pages"] > 0])
        places = self._levels.index(pages["host"])
        self._levels.add("pages", places, np.ones(len(pages)))
        self._levels.add("pace", places, self._pace(pages, scale_s))

    def factor(self, pages: Records, scale_s: float) -> Floats | float:
        """Return each page's rate against that of its host's other pages, by its date alone."""
        if not len(self._levels.records):
            return 1.0
        levels = self._levels.get(pages["host"])
        pace = self._pace(pages, scale_s)
        factor = pace * (levels["pages"] + 1) / (levels["pace"] + pace)
        return np.asarray(factor ** (self.trust(pages["host"]) * (pages["stated"] > 0)))

    def trust(self, hosts: Rows) -> Floats:
        records = self._hosts.get(hosts)
        truths = records["truths"] + PRIOR_TRUTHS
        return np.asarray(truths**2 / (truths**2 + (LIE_WEIGHT * records["lies"]) ** 2))

    def are_credible(self, hosts: Rows) -> Bools:
        credible: Bools = self.trust(hosts) >= BELIEVED
        return credible

    def are_proven(self, hosts: Rows) -> Bools:
        proven: Bools = self._hosts.get(hosts)["truths"] > PROOF - 0.5
        return proven & self.are_credible(hosts)

    def observe(self, pages: Records, changed: Bools, stated: Floats) -> Floats:
        """Test the dates that revisits showed. Return when the changes were made, or 0."""
        if not stated.any():
            return np.zeros(len(pages))
        slack_s = np.where(is_exact(stated), SLACK_S, VAGUE_SLACK_S)
        is_new = stated != pages["stated"]
        moved = is_new & (stated > pages["fetched_at"] + slack_s)
        stayed = (stated > 0) & (stated < pages["fetched_at"] - slack_s)
        # A date that rests while its page does proves nothing, since a frozen one does so too.
        truths, lies = changed & moved, np.where(changed, stayed, moved)
        tested = truths | lies
        places = self._hosts.index(pages["host"][tested])
        for name, amounts in (("truths", truths), ("lies", lies)):
            np.multiply.at(self._hosts[name], places, MEMORY)
            self._hosts.add(name, places, amounts[tested])
        return np.asarray(stated * (truths & is_exact(stated) & self.are_proven(pages["host"])))

    def dump(self) -> list[bytes]:
        return [groups.dump() for groups in (self._hosts, self._levels, self._crowds)]

    def restore(self, state: list[bytes]) -> None:
        for groups, data in zip((self._hosts, self._levels, self._crowds), state, strict=False):
            groups.restore(data)

    def _pace(self, pages: Records, scale_s: float) -> Floats:
        age = np.clip((pages["fetched_at"] - pages["stated"]) / scale_s, 0, OLDEST)
        others = self._crowds.get(_crowd(pages))["pages"]
        return np.asarray((YOUNG + age + BULK_AGE * others / (others + BULK_PAGES)) ** -DECAY)


def _crowd(pages: Records) -> Rows:
    """Return an id for the pages of a host that have the same date, to ten minutes."""
    ids: Rows = pages["host"] + pages["stated"] // 600
    return ids
