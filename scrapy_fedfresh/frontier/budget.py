"""The budget's token bucket."""

import math

from scrapy_fedfresh.frontier.policy import Budget


class Bucket:
    """Holds one period's allowance, and may be overdrawn. Without a budget it is bottomless."""

    def __init__(self, budget: Budget | None, now: float) -> None:
        self.rate_per_s = budget.rate_per_s if budget else math.inf
        self.capacity = max(budget.requests, 1.0) if budget else math.inf
        self._balance = self.capacity
        self._at = now

    def balance(self, now: float) -> float:
        if now > self._at:
            self._balance = min(self.capacity, self._balance + (now - self._at) * self.rate_per_s)
        self._at = now
        return self._balance

    def spend(self, requests: int, now: float) -> None:
        self._balance = self.balance(now) - requests

    def dump(self) -> list[float]:
        return [self._balance, self._at]

    def restore(self, state: list[float]) -> None:
        """Take over an earlier balance, even one kept under another budget."""
        if math.isfinite(self.capacity):
            self._balance, self._at = min(state[0], self.capacity), state[1]
