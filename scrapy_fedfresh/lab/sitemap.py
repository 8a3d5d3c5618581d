"""A simulated sitemap, and a node that reads it as a crawl would."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.hints.announcements import ENTRY, Announcement, Announcements
from scrapy_fedfresh.hints.polls import Poll, Polls
from scrapy_fedfresh.hints.sources import Candidate, SourceTable
from scrapy_fedfresh.lab.node import FIRST_KEY, Node
from scrapy_fedfresh.lab.run import NodeRun
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.model.columns import Records

Manner = Literal["honest", "now", "frozen"]


@dataclass(frozen=True)
class Hinting:
    """How a site dates its pages: by their changes, always with the present time, or only once."""

    manner: Manner = "honest"
    recall: float = 1.0
    false_alarms_per_day: float = 0.0  # for each page
    delay_s: float = 0.0


class Sitemap:
    """A reading gives only the entries that differ from the last, which comes to the same."""

    def __init__(self, trace: Trace, hinting: Hinting, seed: int) -> None:
        self._trace = trace
        self._hinting = hinting
        rng = np.random.default_rng([seed, len(trace.urls)])
        told = rng.random(len(trace.change_at)) < hinting.recall * (hinting.manner == "honest")
        born_at, died_at = trace.born_at, np.minimum(trace.died_at, trace.end)
        alarms = rng.poisson(hinting.false_alarms_per_day * (died_at - born_at) / DAY_S)
        false = np.arange(len(born_at)).repeat(alarms)
        page = np.concatenate([np.arange(len(born_at)), trace.change_page[told], false])
        at = np.concatenate(
            [born_at, trace.change_at[told], rng.uniform(born_at[false], died_at[false])]
        )
        shown_at = at + hinting.delay_s * (np.arange(len(at)) >= len(born_at))
        order = np.argsort(shown_at, kind="stable")
        self._page, self._at, self._shown_at = page[order], at[order], shown_at[order]
        self._shown = 0

    def read(self, now: float) -> Records:
        """Return entries whose keys are page numbers."""
        if self._hinting.manner == "now":
            pages = np.flatnonzero((self._trace.born_at <= now) & (now < self._trace.died_at))
            at = np.full(len(pages), now)
        else:
            new = slice(self._shown, int(self._shown_at.searchsorted(now, "right")))
            pages, at, self._shown = self._page[new], self._at[new], new.stop
        entries = np.zeros(len(pages), ENTRY)
        entries["key"], entries["at"], entries["until"] = pages, at, at
        return entries


class HintedRun(NodeRun):
    """The settings name the sitemap. Each reading costs a fetch."""

    def __init__(self, trace: Trace, node: Node, per_day: float | None, sitemap: Sitemap) -> None:
        table = SourceTable()
        table.add(Candidate(-1, trace.urls[0]), is_named=True)
        self._polls = Polls(node.frontier, table, Announcements(node.frontier, table))
        self._polls.catch_up()
        self._sitemap = sitemap
        super().__init__(trace, node, per_day)

    def _step(self, now: float) -> None:
        super()._step(now)
        for source in self._polls.drain_taken():
            self.polls += 1
            self._bucket.spend(1, now)
            poll = Poll(source, now)
            if len(entries := self._sitemap.read(now)):
                entries["key"] += FIRST_KEY
                poll.announcement = Announcement("sitemap", entries, complete=False, read_at=now)
            self._polls.record(poll)
            self._polls.catch_up()
