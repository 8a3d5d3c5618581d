"""Getting an order carried out: by the crawl that is running, or else here and now."""

from collections.abc import Sequence
from contextlib import closing, suppress
from time import monotonic, sleep, time

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.coordinator import orders
from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.errors import StateInUseError

PATIENCE_S = 10.0
QUEUED = "The crawl has yet to take this in. It is stored, and will not be lost."


def carry_out(state: State, verb: orders.Verb, subjects: Sequence[orders.Subject]) -> bool:
    """Say whether the order has taken effect. If not, it waits in the store."""
    if not subjects:
        return True
    orders.post(state.store, verb, subjects)
    deadline = monotonic() + PATIENCE_S
    while state.store.has_orders():
        if not state.store.has_workers():
            _obey(state)
        elif monotonic() > deadline:
            return False
        else:
            sleep(0.1)
    return True


def _obey(state: State) -> None:
    with suppress(StateInUseError):  # a crawl has just begun
        store = open_store(state.config, state.settings, state.name, write=True, create=False)
        with closing(store):
            coordinate(store, state.policy, time(), crawling=False).obey_orders(time())
