"""The limit on how far steps may overdraw the budget.

Steps are not stored, so a chain that is cut has to start again. Its next attempt may be twice as
long, which brings any finite chain to its end. That attempt waits until the budget has paid for
the last one twice, which leaves half of the budget to other pages beside an endless chain.
"""

import math
from time import time
from weakref import WeakKeyDictionary

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.monitoring.shortfalls import OVERDRAFT
from scrapy_fedfresh.storage.shortfalls import Shortfall

# The limit is one period's allowance, but a small budget too must get through an ordinary chain.
LEAST_LIMIT = 100


class Overdraft:
    def __init__(self, coordinator: Coordinator) -> None:
        self._bucket, self._shortfalls = coordinator.frontier.bucket, coordinator.shortfalls
        self._limit = max(self._bucket.capacity, LEAST_LIMIT)
        self._balance = self._bucket.balance(time())
        self._steps: WeakKeyDictionary[Visit, int] = WeakKeyDictionary()
        self._earlier: WeakKeyDictionary[Visit, Shortfall | None] = WeakKeyDictionary()
        self._warnings = Warnings()

    def update(self, unreported: int) -> None:
        """Take the balance after an exchange, less the requests that were sent meanwhile."""
        self._balance = self._bucket.balance(time()) - unreported

    def pays_for(self, tracked: TrackedRequest) -> bool:
        """Count a request that is about to be sent, unless it is a step that must be cut."""
        if not tracked.is_page and math.isfinite(self._limit):
            visit = tracked.visit
            steps = self._steps.get(visit, 0)
            # Without a lease, the first step is one of the spider's start requests.
            if (steps or visit.lease) and (shortfall := self._shortfall(tracked, steps)):
                self._shortfalls.cut(shortfall)
                self._warnings.once(
                    f"Steps are being cut, as they may overdraw FEDFRESH_BUDGET by at most "
                    f"{self._limit:.0f} requests. Their page is tried again with twice as many "
                    "once the budget has recovered. If a chain of dont_filter=True or POST "
                    "requests has no end, give it one. Otherwise raise the budget",
                    tracked.request.url,
                )
                return False
            self._steps[visit] = steps + 1
        self._balance -= 1
        return True

    def _shortfall(self, tracked: TrackedRequest, steps: int) -> Shortfall | None:
        visit, now, bucket = tracked.visit, time(), self._bucket
        earlier = self._earlier.setdefault(visit, self._shortfalls.get(visit.key))
        at_limit, promised = self._balance - 1 < -self._limit, 0
        if earlier and earlier.cause == OVERDRAFT:
            promised = 2 * earlier.steps
            if earlier.at <= now < earlier.at + promised / bucket.rate_per_s:
                return earlier if at_limit or steps >= bucket.capacity / 2 else None
        if not at_limit or steps < promised:
            return None
        url = None if visit.lease else tracked.request.url
        return Shortfall(visit.key, OVERDRAFT, now, max(steps, 1), url)
