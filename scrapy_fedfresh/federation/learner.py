"""What a change model gives to a federation, in live rounds and in the lab's alike."""

from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.model.change_model import ChangeModel


def revisits(model: ChangeModel) -> Revisits:
    return Revisits(model.unshared, max(model.trainer.seen - model.unshared, 0))


def update(model: ChangeModel) -> Update:
    model.train(finish=True)
    return Update(*model.update())


def spend(model: ChangeModel) -> None:
    model.adopt(model.shared)
