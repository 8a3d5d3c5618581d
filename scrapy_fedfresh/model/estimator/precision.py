"""How a hint that calls pages earns and loses trust, whether it is a date, a card or a clue.

Its record has two sums: the calls that were false, and those that could have been, since the page
was unlikely to have changed anyway. It starts from the record of the hints before it on its host.
"""

from typing import TypeVar

import numpy as np

from scrapy_fedfresh.model.columns import Floats, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import Groups

PRIOR_FALSE = 0.1
PRIOR_WEIGHT = 1.5
# Between these two precisions, hints go from worthless to believed.
WORTHLESS, BELIEVED = 0.2, 0.4
CALLING_PRECISION = (WORTHLESS + BELIEVED) / 2
MOST_PRECISE = 0.99
MEMORY = 0.99  # for each hint that is checked, and each change that had none
# A site-wide edit makes any hint come true, and must not wipe out a record of lies.
MEMORY_OF_LIES = 0.997

SUMS = [(name, "<f8") for name in ("true", "false", "could_be_false", "missed", "could_be_missed")]

_Sum = TypeVar("_Sum", float, Floats)


def false_share(false: _Sum, could_be_false: _Sum, prior: _Sum | float) -> _Sum:
    return (false + prior * PRIOR_WEIGHT) / (could_be_false + PRIOR_WEIGHT)


def fading(false: _Sum, surprisingly_true: _Sum) -> _Sum:
    """Return the share of a record that is left after so many more calls."""
    left: _Sum = MEMORY**false * MEMORY_OF_LIES**surprisingly_true
    return left


def belief(precision: Floats | float) -> Floats:
    return np.asarray(np.interp(precision, (WORTHLESS, BELIEVED), (0, 1)))


def add_to_records(groups: Groups, ids: Rows, sums: Records) -> None:
    """Add what fetches have shown to the records of some hints, which forget as much."""
    places = groups.index(ids)
    of_changes = MEMORY ** (sums["true"] + np.maximum(sums["missed"], 0))
    of_hints = fading(np.maximum(sums["false"], 0), sums["true"] * sums["could_be_false"])
    for name in (groups.records.dtype.names or ())[1:]:
        groups.add(name, places, sums[name])
        np.multiply.at(groups[name], places, of_hints if "false" in name else of_changes)
    for name in ("missed", "false"):
        groups[name][places] = np.maximum(groups[name][places], 0)
