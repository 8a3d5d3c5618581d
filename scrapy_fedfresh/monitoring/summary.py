"""A small digest of the state, so that reporting never has to read every page."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.scoring import SAMPLE, Outlook
from scrapy_fedfresh.model.columns import Rows

_CALLED = Flag.FORCED | Flag.CALLED


@dataclass(frozen=True)
class Summary:
    at: float
    pages: int
    unfetched: int
    gone: int
    failing: int
    undelivered: int
    too_soon: int  # pages within their minimum interval
    balance: float | None
    price_s: float  # the fresh time that a revisit must buy
    run_gap_s: float
    outlook: Outlook
    due: int = 0  # stored pages that were refreshed, or of which there is word of a change
    resting: int = 0  # the other stored pages that may be revisited
    deadlines: bytes = b""  # when a sample of those reach their maximum interval

    @classmethod
    def of(cls, frontier: Frontier, now: float) -> Self:
        pages = frontier.pages
        counted = pages["flags"] & (Flag.OWN | Flag.DROPPED) == 0
        flags = pages["flags"][counted]
        gone = flags & Flag.GONE > 0
        too_soon = pages["fetched_at"] > (now - frontier.limits.min_interval_s)[pages["rule"]]
        rules = pages["rule"][counted]
        blocked = frontier.limits.blocked[rules]
        stored = (flags & Flag.FETCHED > 0) & ~blocked
        due = stored & (flags & _CALLED > 0)
        resting = np.arange(len(pages), dtype=np.uint32)[counted]
        resting = resting[stored & ~due & frontier.limits.revisit[rules]]
        balance = frontier.bucket.balance(now)
        return cls(
            at=now,
            pages=len(flags),
            unfetched=int(np.sum((flags & (Flag.FETCHED | Flag.GONE) == 0) & ~blocked)),
            gone=int(gone.sum()),
            failing=int(np.sum((pages["failures"][counted] > 0) & ~gone)),
            undelivered=int(np.count_nonzero(flags & Flag.UNDELIVERED)),
            too_soon=int(too_soon[counted].sum()),
            balance=balance if math.isfinite(balance) else None,
            price_s=frontier.pacer.price_s,
            run_gap_s=frontier.scorer.run_gap_s,
            outlook=frontier.scorer.outlook(now),
            due=int(due.sum()),
            resting=len(resting),
            deadlines=_deadlines(frontier, resting[:: len(resting) // SAMPLE + 1]),
        )

    def overdue(self, now: float) -> int:
        """Count the pages that are past their maximum interval, if none has been fetched since."""
        deadlines = np.frombuffer(self.deadlines, "<f8")
        return round(self.resting * float(np.mean(deadlines <= now))) if len(deadlines) else 0

    def recounted(self, later: "Summary") -> Self:
        names = ("pages", "unfetched", "gone", "failing", "undelivered")
        backlog = ("due", "resting", "deadlines")
        return replace(self, **{name: getattr(later, name) for name in names + backlog})

    def dump(self) -> dict[str, Any]:
        outlook = self.outlook
        sample = np.array([outlook.fresh, outlook.rate_per_s, outlook.weight], "<f4")
        return {**asdict(self), "outlook": sample.tobytes()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        sample = np.frombuffer(state["outlook"], "<f4").reshape(3, -1).astype(float)
        return cls(**{**state, "outlook": Outlook(state["at"], *sample)})


def _deadlines(frontier: Frontier, rows: Rows) -> bytes:
    pages = frontier.pages
    at = pages["fetched_at"][rows] + frontier.limits.max_interval_s[pages["rule"][rows]]
    return bytes(at.astype("<f8").tobytes())
