"""A small digest of the state, so that reporting never has to read every page."""

import math
from typing import Self

import numpy as np
from msgspec.structs import astuple, replace

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.scoring import SAMPLE, Outlook
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import SUMMARY, StoredSummary

_CALLED = Flag.FORCED | Flag.CALLED


class Summary(StoredSummary, frozen=True):
    @classmethod
    def read(cls, store: Store) -> Self | None:
        stored = SUMMARY.read(store)
        return cls(*astuple(stored)) if stored else None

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
        outlook = frontier.scorer.outlook(now)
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
            sample=np.array([outlook.fresh, outlook.rate_per_s, outlook.weight], "<f4").tobytes(),
            due=int(due.sum()),
            resting=len(resting),
            deadlines=_deadlines(frontier, resting[:: len(resting) // SAMPLE + 1]),
        )

    @property
    def outlook(self) -> Outlook:
        return Outlook(self.at, *np.frombuffer(self.sample, "<f4").reshape(3, -1).astype(float))

    def overdue(self, now: float) -> int:
        """Count the pages that are past their maximum interval, if none has been fetched since."""
        deadlines = np.frombuffer(self.deadlines, "<f8")
        return round(self.resting * float(np.mean(deadlines <= now))) if len(deadlines) else 0

    def recounted(self, later: "Summary") -> Self:
        names = ("pages", "unfetched", "gone", "failing", "undelivered")
        backlog = ("due", "resting", "deadlines")
        return replace(self, **{name: getattr(later, name) for name in names + backlog})


def _deadlines(frontier: Frontier, rows: Rows) -> bytes:
    pages = frontier.pages
    at = pages["fetched_at"][rows] + frontier.limits.max_interval_s[pages["rule"][rows]]
    return bytes(at.astype("<f8").tobytes())
