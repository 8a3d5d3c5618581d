"""A simulated sitemap, and a node that reads it as a crawl would."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE, START, Outcome, place
from scrapy_fedfresh.graph.sources import NAMED
from scrapy_fedfresh.hints.announcements import ENTRY, Announcement, Announcements
from scrapy_fedfresh.lab.node import FIRST_KEY, Node
from scrapy_fedfresh.lab.run import NodeRun
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.model.columns import Hint, Records, Rows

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
    """The sitemap is the frontier's first row. Each reading costs a fetch."""

    def __init__(self, trace: Trace, node: Node, per_day: float | None, sitemap: Sitemap) -> None:
        source = np.zeros(1, PAGE)
        source[["key", "parent", "flags", "hint"]] = (-1, START, NAMED, Hint.SOURCE)
        source[["host", "section"]] = place(trace.urls[0])
        node.frontier.load([source])
        node.first_row = 1
        self._sitemap = sitemap
        self._hints = Announcements(node.frontier)
        super().__init__(trace, node, per_day)

    def _fetch(self, pages: Rows, now: float) -> int:
        polled = bool((pages < 0).any())
        pages = pages[pages >= 0]
        paid = super()._fetch(pages, now) if len(pages) else 0
        if polled:
            self._poll(now)
        return paid + polled

    def _poll(self, now: float) -> None:
        self.polls += 1
        if len(entries := self._sitemap.read(now)):
            entries["key"] += FIRST_KEY
            self._hints.announce(0, Announcement("sitemap", entries, complete=False, read_at=now))
        found = np.zeros(1, OBSERVATION)
        found[["key", "at", "outcome"]] = (-1, now, Outcome.UNCHANGED)
        self.schedule.frontier.record(np.array([0]), found)
