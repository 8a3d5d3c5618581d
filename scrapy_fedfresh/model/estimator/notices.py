"""How far other members' notices hold for this spider's items, host by host.

Notices name no sender, so all of a host's share one record. A member who lies lowers it, and at
worst leaves the others with what their own fetches show.
"""

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Records
from scrapy_fedfresh.model.estimator.evidence import Groups
from scrapy_fedfresh.model.estimator.precision import (
    MOST_PRECISE,
    PRIOR_FALSE,
    SUMS,
    add_to_records,
    belief,
    false_share,
)

#: The columns that say what notices have told of a page since its last fetch.
NOTICED = ["told_s", "quiet_s", "alarm"]
# Another spider may take other fields, so its word that nothing has changed begins in some doubt.
PRIOR_MISSED = 0.1


class NoticeTrust:
    def __init__(self) -> None:
        self.hosts = Groups(SUMS)

    def precision(self, pages: Records) -> Floats:
        own = self.hosts.get(pages["host"])
        false = false_share(own["false"], own["could_be_false"], PRIOR_FALSE)
        return np.asarray(np.clip(1 - false, 0, MOST_PRECISE))

    def coverage(self, pages: Records) -> Floats:
        """Return the share of a page's changes that a notice of no change rules out."""
        own = self.hosts.get(pages["host"])
        missed = false_share(own["missed"], own["could_be_missed"], PRIOR_MISSED)
        return np.asarray(np.clip(1 - missed, 0, MOST_PRECISE))

    def chance(self, pages: Records) -> Floats:
        """Return the chance that each page has changed, as far as notices are believed."""
        precision = self.precision(pages)
        return np.asarray(pages["alarm"] / 255 * precision * belief(precision))

    def silent_s(self, pages: Records) -> Floats:
        """Return the time since each page's fetch in which it is known not to have changed."""
        return np.asarray(pages["quiet_s"] * self.coverage(pages))

    def observe(self, pages: Records, hazard: Floats, changed: Bools, at: Floats) -> None:
        """Learn from revisits, given the hazard expected without notices."""
        alarm, sums = pages["alarm"] / 255, np.zeros(len(pages), SUMS)
        sums["true"], sums["false"] = alarm * changed, alarm**2 * ~changed
        sums["could_be_false"] = alarm**2 * np.where(changed, np.exp(-hazard), 1)
        # A change may have come in the time that no notice covers, so it is a miss by some odds.
        covered = (alarm == 0) * quiet_share(pages, at)
        odds = (1 - self.coverage(pages)) * covered
        sums["missed"] = changed * odds / (odds + 1 - covered)
        sums["could_be_missed"] = -np.expm1(-hazard * covered)
        is_tested = (alarm > 0) | (covered > 0)
        add_to_records(self.hosts, pages["host"][is_tested], sums[is_tested])


def are_noticed(pages: Records) -> bool:
    return bool(pages["told_s"].any() or pages["alarm"].any())


def quiet_share(pages: Records, at: Floats | float) -> Floats:
    """Return the share of the time since each page's fetch that notices of no change cover."""
    age_s = np.maximum(at - pages["fetched_at"], 1e-3)
    return np.asarray(np.minimum(pages["quiet_s"] / age_s, 1))
