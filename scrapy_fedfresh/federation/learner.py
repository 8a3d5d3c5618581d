"""What a change model gives to a federation, in live rounds and in the lab's alike."""

from functools import cache

import numpy as np

from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.model.columns import Floats


@cache
def first_weights() -> Floats:
    """Return the model that a federation has before its first round: that of a new crawl."""
    return ChangeModel(np.random.default_rng(0), Parts()).shared


def revisits(model: ChangeModel) -> Revisits:
    return Revisits(model.unshared, max(model.trainer.seen - model.unshared, 0))


def update(fork: ChangeModel) -> Update:
    """Train a model's ``fork``, which has seen no revisit that was in an earlier update.

    The model itself holds its whole log, and so would send much the same every time.
    """
    return Update(*fork.update())


def spend(model: ChangeModel) -> None:
    model.adopt(model.shared)
