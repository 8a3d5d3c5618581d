"""What a platform's change log says, applied to the pages that it covers.

A page says which log covers it, and its row keeps that log's key. Unlike a feed, a log vouches for
such a page without naming it. That takes an unbroken record: the log's readings must reach back,
one to the other, as far as the page's last fetch.
"""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, is_stored, without
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints import marks
from scrapy_fedfresh.hints.interface import HintKind
from scrapy_fedfresh.hints.sources import SourceTable
from scrapy_fedfresh.model.columns import Hint, Records, Rows, source_id

# An entry has a date, as in a sitemap, or else a digest of the page's words.
LOG_ENTRY = np.dtype([("key", "<i8"), ("at", "<f8"), ("until", "<f8"), ("digest", "<u4")])
MOST_WAITING = 500_000

_LONG_AGO = 1.0
_CLAIM = ["hint", "source", "channel", "sitemap"]


@dataclass(frozen=True)
class LogReading:
    entries: Records  # one for each page, in order of key
    since: float  # with the readings before it, it leaves out no change after this time
    previous_at: float  # when the log was read before, or 0
    is_inventory: bool  # a page that it ceases to name may be gone


class LogHints(HintKind):
    def __init__(self, frontier: Frontier, sources: SourceTable) -> None:
        self._sources = sources
        self._frontier = frontier
        self._pages = frontier.pages
        self._unknown = np.empty(0, LOG_ENTRY)  # entries of pages that the spider may yet find
        self._busy = np.empty(0, LOG_ENTRY)  # and of pages that are being fetched

    def cover(self, logs: dict[int, int]) -> None:
        """Take in which log, or 0, each of some pages has named."""
        rows = self._pages.find_all(np.fromiter(logs, np.int64))
        rows, named = rows[rows >= 0], np.fromiter(logs.values(), np.int64)[rows >= 0]
        pages = self._pages.take(rows)
        self._release(rows[(pages["log"] != named) & marks.is_left_to_log(pages)])
        self._pages.set("log", rows, named)

    def read(self, key: int, reading: LogReading) -> None:
        """Take in what the log with this key said."""
        entries, rows = reading.entries, self._pages.find_all(reading.entries["key"].copy())
        covered = np.flatnonzero(self._pages["log"] == key)
        self._vouch(covered[~self._frontier.is_busy(covered)], rows, reading)
        unknown = np.append(entries[rows < 0], self._unknown)[:MOST_WAITING]
        self._unknown = unknown[np.unique(unknown["key"], return_index=True)[1]]
        self._apply(rows[rows >= 0], entries[rows >= 0], reading.previous_at)

    def appear(self, rows: Rows) -> None:
        if len(self._unknown):
            keys = self._pages["key"][rows]
            entries = self._unknown.take(self._unknown["key"].searchsorted(keys), mode="clip")
            named = (entries["key"] == keys) & (entries["digest"] > 0)
            self._pages.set("digest", rows[named], entries["digest"][named])

    def after(self, rows: Rows) -> None:
        """Leave pages to their logs from this fetch on, and apply the entries that have waited."""
        if len(rows := rows[self._pages["log"][rows] != 0]):
            pages = self._pages.take(rows)
            logs = map(self._sources.used, np.unique(pages["log"]).tolist())
            read = [log for log in logs if log and log.read_at]
            indexes = [log.key for log in read if log.indexed_since]
            usable = np.isin(pages["log"], [log.key for log in read])
            usable &= is_stored(pages["flags"]) & (pages["failures"] == 0)
            usable &= (pages["digest"] > 0) | ~np.isin(pages["log"], indexes)
            self._claim(rows[usable])
        if len(self._busy):
            entries, self._busy = self._busy, self._busy[:0]
            rows = self._pages.find_all(entries["key"].copy())
            self._apply(rows[rows >= 0], entries[rows >= 0], _LONG_AGO)

    def _vouch(self, rows: Rows, named_rows: Rows, reading: LogReading) -> None:
        pages, named = self._pages.take(rows), np.isin(rows, named_rows)
        held = marks.is_left_to_log(pages)
        reached = pages["fetched_at"] >= reading.since
        reached |= held & (reading.since <= reading.previous_at)
        expected = pages["lastmod"] > reading.since
        is_index = reading.entries["digest"].any()
        if is_index or (reading.is_inventory and not reading.since):  # it names all that it covers
            reached &= named
        if is_index:
            expected = pages["digest"] > 0
        left = held & expected & ~named & reading.is_inventory
        self._release(rows[left], check=True)
        self._pages.set("digest", rows[left], 0)
        self._release(rows[held & ~reached & ~left])
        self._claim(rows[reached & ~left])

    def _claim(self, rows: Rows) -> None:
        old = self._pages.take(rows)
        free = (old["version"] == 0) & (old["hint"] & Hint.SOURCE == 0)
        rows, old = rows[free], old[free]
        new, logs = old.copy(), source_id(old["log"])
        takes = marks.outdo_cards(self._frontier.model.trust, old, logs)
        new["source"][takes], new["channel"][takes] = logs[takes], 0
        new["sitemap"] = logs * ~takes
        new["hint"][takes] = without(old["hint"], Hint.VOUCHED)[takes] | Hint.VOUCHED
        new["lastmod"] *= marks.is_left_to_log(old)  # another source's may be on another clock
        differs = new[_CLAIM] != old[_CLAIM]
        self._pages.put(rows[differs], new[differs])

    def _release(self, rows: Rows, *, check: bool = False) -> None:
        if len(rows):
            self._pages.set("lastmod", rows, 0)
            marks.unlist(self._frontier, rows, check=check)
            self._frontier.reconsider(rows[~self._frontier.is_busy(rows)])

    def _apply(self, rows: Rows, entries: Records, previous_at: float) -> None:
        # A row that is out for a fetch would be overwritten, or its hint taken as checked.
        busy = self._frontier.is_busy(rows)
        self._busy = np.append(self._busy, entries[busy])
        rows, entries = rows[~busy], entries[~busy]
        old = self._pages.take(rows)
        reworded = (entries["digest"] > 0) & (entries["digest"] != old["digest"])
        self._pages.set("digest", rows[reworded], entries["digest"][reworded])
        # A page that comes into an index after its fetch may have changed in between.
        reworded &= (old["digest"] > 0) | (previous_at > 0)
        reworded &= old["flags"] & (Flag.FETCHED | Flag.GONE) > 0
        # The new words may be those of the last fetch, so the next is no test of the log.
        unsure = reworded & (old["changed_at"] > previous_at)
        self._pages.set_bits("hint", rows[unsure & (old["channel"] == 0)], off=Hint.VOUCHED)
        self._frontier.ask(rows[unsure], Reason.HINT)
        held = marks.is_left_to_log(old)
        old["lastmod"] *= held  # the others have another source's dates
        later = held & (entries["at"] > old["lastmod"])
        self._pages.set("lastmod", rows[later], entries["at"][later])
        marks.mark_moved(self._frontier, rows[(reworded & ~unsure) | marks.has_moved(old, entries)])
