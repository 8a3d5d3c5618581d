"""Corrects the chance of being stale for the fact that the crawler chooses what to fetch.

Fetches cluster at the ages at which they pay, so a model that fits them can be wrong at every
other age. Outcomes are therefore tallied apart for each band of predicted hazard and of rate,
and a page is judged by its own band. Random probes fill the bands that the schedule avoids.
"""

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Rows
from scrapy_fedfresh.model.network.scorer import Scores

HAZARD_BANDS = np.array([0.01, 0.1, 0.3, 0.7, 1.5, 3.0])
RATE_BANDS = np.array([0.3, 2.0, 6.0])  # changes in one revisit interval
# A crawl that believed itself fresh would stop fetching, and never find out otherwise.
LEAST_FACTOR = 0.6
PRIOR_CHANGES = 0.5
MEMORY = 20.0  # revisit intervals


class Calibration:
    def __init__(self) -> None:
        #: Changes found, changes expected, and fetches, in each band.
        self.tally = np.zeros((3, (len(HAZARD_BANDS) + 1) * (len(RATE_BANDS) + 1)))
        self.at = 0.0

    def observe(self, scores: Scores, changed: Bools, now: float, scale_s: float) -> None:
        self.tally *= np.exp(min(self.at - now, 0) / scale_s / MEMORY)
        self.at = now
        bands = _bands(scores, scale_s)
        self.tally += [
            np.bincount(bands, x, self.tally.shape[1]) for x in (changed, 1 - scores.fresh, None)
        ]

    def fresh(self, scores: Scores, scale_s: float) -> Floats:
        shares = (self.tally[:2] + PRIOR_CHANGES) / (self.tally[2] + 2 * PRIOR_CHANGES)
        found, expected = np.log1p(-shares)
        factors = np.maximum(found / expected, LEAST_FACTOR)
        fresh: Floats = np.exp(-scores.hazard * factors[_bands(scores, scale_s)])
        return fresh


def _bands(scores: Scores, scale_s: float) -> Rows:
    by_rate = RATE_BANDS.searchsorted(scores.rate_per_s * scale_s)
    bands: Rows = by_rate * (len(HAZARD_BANDS) + 1) + HAZARD_BANDS.searchsorted(scores.hazard)
    return bands
