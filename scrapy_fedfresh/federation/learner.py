"""What a change model gives to a federation, in live rounds and in the lab's alike."""

from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.model.change_model import ChangeModel


def revisits(model: ChangeModel) -> Revisits:
    return Revisits(model.unshared, max(model.trainer.seen - model.unshared, 0))


def update(fork: ChangeModel) -> Update:
    """Train a model's ``fork``, which has seen no revisit that was in an earlier update.

    The model itself holds its whole log, and so would send much the same every time.
    """
    return Update(*fork.update())


def spend(model: ChangeModel) -> None:
    model.adopt(model.shared)
