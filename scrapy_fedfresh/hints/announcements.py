"""What a sitemap, a feed or a listing page says, applied to the pages that are known."""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, without
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.interface import HintKind
from scrapy_fedfresh.hints.logs import MOST_WAITING, LogHints, LogReading
from scrapy_fedfresh.hints.marks import (
    has_moved,
    is_left_to_log,
    mark_moved,
    outdo_cards,
    source_naming,
    unlist,
)
from scrapy_fedfresh.hints.sources import SourceTable
from scrapy_fedfresh.model.columns import Hint, Records, Rows, source_id

# The page changed between two times, which are 0 if no date is given.
ENTRY = np.dtype([("key", "<i8"), ("at", "<f8"), ("until", "<f8")])
# A date without a time cannot tell of a second change on that day.
COARSE_S = 36 * 3600.0
# Dates that are this close to two readings in a row, on nearly all pages, are the site's clock.
CLOCK_S, CLOCK_SHARE, CLOCK_PAGES = 3.0, 0.9, 3
# Fewer pages than this may well have been edited in the same second, twice in a row.
BUILD_PAGES = 25

_WAITING = np.dtype([*ENTRY.descr, ("source", "<u4"), ("kind", "u1")])
_ANNOUNCED = ["hint", "source", "lastmod", "sitemap"]
_KINDS = ("sitemap", "index", "feed", "unreadable")
_SITEMAP, _INDEX, _FEED, _ = range(len(_KINDS))


@dataclass(frozen=True)
class Announcement:
    """One reading of a source."""

    kind: str
    entries: Records
    complete: bool  # a page that it does not name has left it
    read_at: float = 0.0
    log: LogReading | None = None  # in place of the entries, if its kind is "log"


class Announcements(HintKind):
    def __init__(self, frontier: Frontier, sources: SourceTable) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self.logs = LogHints(frontier, sources)
        self._unknown = np.empty(0, _WAITING)  # entries of pages that the spider may yet find
        self._busy = np.empty(0, _WAITING)  # and of pages that are being fetched

    def announce(self, row: int, announcement: Announcement) -> None:
        """Take in what the page in ``row`` said, as a source."""
        page = self._pages.take(np.array([row]))[0]
        others = announcement.entries[announcement.entries["key"] != page["key"]]
        if others["at"].any() or announcement.kind == "index":
            self._pages.set_bits("hint", row, Hint.SOURCE)
        news = self.read(int(page["key"]), float(page["fetched_at"]), announcement)
        hint = int(self._pages["hint"][row])
        if news and hint & Hint.VOUCHED:  # did its index say so?
            self._pages.set_bits("hint", row, Hint.STRAY * (not hint & Hint.MOVED), off=Hint.STRAY)

    def read(self, key: int, previous_at: float, announcement: Announcement) -> bool:
        """Take in a reading of a source that was last read at a time. Say whether it had news."""
        if announcement.log:
            self.logs.read(key, announcement.log)
            return False
        source = int(source_id(np.array([key]))[0])
        entries = np.zeros(len(announcement.entries), _WAITING)
        entries[["key", "at", "until"]] = announcement.entries
        entries["source"], entries["kind"] = source, _KINDS.index(announcement.kind)
        entries = newest_of_each(entries[entries["key"] != key])
        rows = self._pages.find_all(entries["key"])
        if announcement.complete or announcement.kind == "unreadable":
            absent = np.setdiff1d(np.flatnonzero(source_naming(self._pages) == source), rows)
            # A sitemap that is suddenly empty is broken, and says nothing of its pages.
            unlist(
                self._frontier, absent, check=announcement.kind == "sitemap" and len(entries) > 0
            )
        # A change log tells more, and its dates may be on another clock.
        logged = (rows >= 0) & is_left_to_log(self._pages.take(rows))
        rows, entries = rows[~logged], entries[~logged]
        known = rows[rows >= 0], entries[rows >= 0]
        is_clock = self._dates_are_the_clock(previous_at, *known, announcement.read_at)
        if is_clock or self._is_rebuilt(*known):
            self._pages.set("lastmod", rows[rows >= 0], entries["at"][rows >= 0])
            entries["at"] = entries["until"] = 0
        others = self._unknown[self._unknown["source"] != source]
        self._unknown = newest_of_each(np.append(others, entries[rows < 0])[-MOST_WAITING:])
        return self._apply(rows[rows >= 0], entries[rows >= 0])

    def appear(self, rows: Rows) -> None:
        """Give new pages what sources have said of them already."""
        if len(self._unknown):
            keys = self._pages["key"][rows]
            entries = self._unknown.take(self._unknown["key"].searchsorted(keys), mode="clip")
            named = entries["key"] == keys
            self._apply(rows[named], entries[named])

    def after(self, rows: Rows) -> None:
        """Apply the entries that had to wait for a fetch to end."""
        if len(self._busy):
            entries, self._busy = newest_of_each(self._busy), self._busy[:0]
            rows = self._pages.find_all(entries["key"])
            self._apply(rows[rows >= 0], entries[rows >= 0])

    def version(self, row: int, version: int, parent: int | None) -> None:
        """Take in the version that a link gave. The page that holds the link is its source."""
        page, rows = self._pages.take(np.array([row]))[0], np.array([row])
        self._pages.set("version", row, version)
        if parent is not None and parent != row:
            self._pages.set("source", row, self._source_id(parent))
            self._pages.set("channel", row, 0)
            self._pages.set_bits("hint", row, Hint.VOUCHED * (not page["hint"] & Hint.SOURCE))
            self._pages.set_bits("hint", parent, Hint.SOURCE, off=Hint.VOUCHED)
        if page["version"] not in (0, version) and page["flags"] & Flag.FETCHED:
            mark_moved(self._frontier, rows)

    def disown(self, parent: int, rows: Rows) -> None:
        """Note that a listing page no longer links to these pages."""
        named = source_naming(self._pages.take(rows)) == self._source_id(parent)
        unlist(self._frontier, rows[named], check=False)

    def _source_id(self, row: int) -> int:
        return int(source_id(self._pages["key"][row : row + 1])[0])

    def _dates_are_the_clock(
        self, previous_at: float, rows: Rows, entries: Records, read_at: float
    ) -> bool:
        """Fetches cannot expose such dates where pages change so often that any hint comes true."""
        before = self._pages["lastmod"][rows]
        dated = (before > 0) & (entries["at"] > 0)
        clock = np.abs(before - previous_at) < CLOCK_S
        clock &= (np.abs(entries["at"] - read_at) < CLOCK_S) & (entries["at"] > before)
        return bool(clock.sum() >= max(CLOCK_SHARE * dated.sum(), CLOCK_PAGES))

    def _is_rebuilt(self, rows: Rows, entries: Records) -> bool:
        """Say whether the dates have moved together, from one that all pages had to another."""
        before = self._pages["lastmod"][rows]
        moved = (before > 0) & (entries["at"] > before)
        are_days = (entries["until"] - entries["at"] > COARSE_S).all()
        least = max(
            CLOCK_SHARE * np.count_nonzero(before), CLOCK_PAGES if are_days else BUILD_PAGES
        )
        return bool(moved.sum() >= least) and all(
            map(are_of_one_build, (before[moved], entries["at"][moved]))
        )

    def _apply(self, rows: Rows, entries: Records) -> bool:
        """Say whether any entry was news."""
        old = self._pages.take(rows)
        # A row that is out for a fetch would be overwritten, or its hint taken as checked.
        busy = self._frontier.is_busy(rows)
        self._busy = np.append(self._busy, entries[busy])
        rows, entries, old = rows[~busy], entries[~busy], old[~busy]
        moved = has_moved(old, entries)
        found = (entries["at"] > old["lastmod"]) & (old["lastmod"] > 0) & ~moved
        # A feed names only recent pages, so a sitemap is the better source.
        named_by = source_naming(old)
        claims = (entries["kind"] != _FEED) & (old["version"] == 0)
        claims &= (entries["at"] > 0) | (old["lastmod"] == 0)
        claims |= (named_by == entries["source"]) | (named_by == 0)
        takes = claims & outdo_cards(self._frontier.model.trust, old, entries["source"])
        takes &= (entries["at"] > 0) | (old["channel"] == 0)
        coarse = entries["until"] - entries["at"] > COARSE_S
        vouches = (entries["at"] > 0) & ~(coarse & (old["fetched_at"] < entries["until"]))
        vouches &= (entries["kind"] == _INDEX) | (old["hint"] & Hint.SOURCE == 0)
        new = old.copy()
        new["lastmod"] = np.maximum(old["lastmod"], entries["at"])
        new["source"][takes], new["channel"][takes] = entries["source"][takes], 0
        new["sitemap"][claims] = (entries["source"] * ~takes)[claims]
        new["hint"][takes] = (without(old["hint"], Hint.VOUCHED) | vouches)[takes]
        new["hint"][claims] = without(new["hint"][claims], Hint.LEFT)
        # It only went from one sitemap to another.
        back = claims & (old["hint"] & (Hint.LEFT | Hint.MOVED) == Hint.LEFT)
        new["reasons"][back] = without(old["reasons"][back], Reason.HINT)
        differs = new[_ANNOUNCED] != old[_ANNOUNCED]
        self._pages.put(rows[differs], new[differs])
        self._frontier.reconsider(rows[differs & (back | (old["hint"] & Hint.SOURCE > 0))])
        mark_moved(self._frontier, rows[moved])
        listed = (named_by == 0) & (entries["kind"] == _SITEMAP)
        self._frontier.ask(rows[listed & (old["flags"] & Flag.GONE > 0)], Reason.HINT)
        return bool((moved | found).any())


def are_of_one_build(dates: Records) -> bool:
    """A generator of static sites may give every page the same date, which tells none apart."""
    usual = np.median(dates) if len(dates) else 0
    return bool(usual and np.mean(np.abs(dates - usual) < CLOCK_S) >= CLOCK_SHARE)


def newest_of_each(entries: Records) -> Records:
    """Return one entry for each page, in order of key."""
    entries = entries[np.lexsort((-entries["at"], entries["key"]))]
    return entries[np.unique(entries["key"], return_index=True)[1]]
