"""Keeps calendars, session ids and endless parameters from eating the budget.

URLs are grouped into shapes, and a shape is cut after a run of empty pages. Even then, only links
found on empty pages are left out: a trap feeds itself, whereas real pages are finite, and so are
their links. Memory is bounded, and what is forgotten costs fetches rather than pages.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from scrapy_fedfresh.discovery.recent import Pairs, Recent, digest
from scrapy_fedfresh.discovery.traps.empty_pages import (
    REPEATS,
    Contents,
    Record,
    names_a_month,
    patience,
)
from scrapy_fedfresh.discovery.traps.session_ids import SURE_NAME, SessionIds, StoredSessionIds
from scrapy_fedfresh.discovery.traps.shapes import (
    Kind,
    Shape,
    absurdity,
    host_of,
    may_be_endless,
    shape_of,
)
from scrapy_fedfresh.errors import reading, require_format

FORMAT = 1
PROBE_INTERVAL_S = 86_400.0

_YEAR_S = 365.2425 * 86_400
_CUT = 1 - 1e-9
_SUSPECT = 0.3
# All the calendars of one template together get this many times the patience of each.
_SERIES = 10
_NEAR_YEARS = 1 / 12
_SUSPECT_YEARS_AHEAD = 2
_MAX_YEARS_AHEAD = 10
_FIRST_YEAR = 1600
_DATED_PAGES = 24
_MAX_HOSTS = 10_000
_MAX_LINKS = 20_000

_REASONS = {Kind.CALENDAR: "calendar", Kind.LOOPED: "repeating_path"}


class _Stored(msgspec.Struct):
    format: int
    year: float
    hosts: list[str]
    records: list[tuple[int, Record]]
    parents: Pairs
    contents: tuple[Pairs, Pairs]
    session_ids: StoredSessionIds
    empty: Pairs = msgspec.field(name="hollow")


class Ruling(NamedTuple):
    reason: str | None
    """Why the page is left out, or None to admit it."""
    suspect: bool
    """Admit it, but fetch it after other new pages."""


_ADMIT = Ruling(None, False)
_DOUBT = Ruling(None, True)


class Traps:
    def __init__(self, stored: bytes | None = None) -> None:
        self.changed = False
        self._year = 1970.0
        # Hosts with any sign of a trap. The URLs of others are not even parsed.
        self._hosts: FIFOCache[str, None] = FIFOCache(_MAX_HOSTS)
        self._records: Recent[Record] = Recent(5000)
        self._empty: Recent[int] = Recent(10_000)
        self._parents: Recent[int] = Recent(_MAX_LINKS)
        self._contents = Contents()
        self._session_ids = SessionIds()
        if stored is not None:
            self._load(stored)

    def judge(self, url: str, parent_url: str, now: float) -> Ruling:
        """Rule on a link to an unknown page, and with no parent, just before its first fetch."""
        self._year = 1970 + now / _YEAR_S
        has_parameters = "?" in url or ";" in url
        if (has_parameters or len(url) > 50) and (reason := absurdity(url, parent_url)):
            return Ruling(reason, False)
        if self._hosts and host_of(url) in self._hosts:
            if not may_be_endless(url):
                return _ADMIT
        elif not (has_parameters and SURE_NAME.search(url.lower())):
            return _ADMIT
        shape, page = shape_of(url), digest(url)
        ruling = self._rule(page, shape, parent_url, now)
        if ruling.reason is None and self._session_ids.is_copy(page, shape, now):
            return Ruling("session_id", False)
        self._note_session_ids()
        return ruling

    def watches(self, url: str) -> bool:
        """Whether ``see`` has any use for this page."""
        return may_be_endless(url)

    def see(self, url: str, text: str, items: Sequence[int], links: int) -> None:
        """Learn from a fetched page. It may be seen again when it has changed."""
        shape, page = shape_of(url), digest(url)
        likeness = self._contents.add(page, shape, text, items, links)
        copied = self._session_ids.see(page, shape, text, items)
        self._note_session_ids()

        records = [self._records.get(key) or Record() for key in self._keys(shape)]
        limit = patience(shape, records[0], likeness, self._year)
        dated = shape.year is not None and names_a_month(text)
        for key, record, scale in zip(self._keys(shape), records, (1, _SERIES), strict=False):
            # A long run of real pages teaches nothing that is worth a write.
            self.changed |= limit is not None or record.strain > 0 or record.real < 3
            self.changed |= dated and record.dated < _DATED_PAGES
            if limit is None:
                record.strain, record.offered, record.probe_at = 0.0, 0, 0.0
                record.real, record.empty = record.real + 1, 0
            elif page not in self._empty:
                record.strain += 1 / (limit * scale)
                record.empty += 1
            record.most_links = max(record.most_links, links)
            record.had_items |= likeness.has_items
            record.dated = record.dated + 1 if dated else 0
            self._records[key] = record
        if limit is None:
            self._empty.pop(page, None)
        else:
            self._empty[page] = 1
        if limit is not None or copied or records[0].dated >= _DATED_PAGES:
            self._mark(shape.host)

    def dump(self) -> bytes:
        stored = _Stored(
            format=FORMAT,
            year=self._year,
            hosts=list(self._hosts),
            records=self._records.newest(),
            parents=self._parents.newest(),
            contents=self._contents.dump(),
            session_ids=self._session_ids.dump(),
            empty=self._empty.newest(),
        )
        return json.dumps(msgspec.to_builtins(stored), separators=(",", ":")).encode()

    def _rule(self, page: int, shape: Shape, parent_url: str, now: float) -> Ruling:
        records = [record for key in self._keys(shape) if (record := self._records.get(key))]
        records = records or [Record()]
        record = max(records, key=lambda record: record.strain)
        ahead = 0.0 if shape.year is None else shape.year - self._year
        if shape.year is not None and records[0].dated >= _DATED_PAGES and parent_url:
            absurd = ahead > _MAX_YEARS_AHEAD or shape.year < _FIRST_YEAR
            if absurd and shape_of(parent_url).series == shape.series:
                return Ruling("calendar", False)
        # Grids of days and of facets are queued before any of their pages has been seen.
        if record.strain == 0 and shape.kind not in (Kind.CALENDAR, Kind.TANGLED):
            return _ADMIT

        # Events are added to the days around today, so these stay open for longer.
        near = shape.year is not None and abs(ahead) < _NEAR_YEARS
        cut = record.strain >= (_SERIES if near else _CUT)
        if cut and self._comes_from_empty(page, record, parent_url):
            if not self._probes(page, record, now):
                return Ruling(_REASONS.get(shape.kind, "endless_parameters"), False)
        elif parent_url:
            # The parent may not have been seen yet, so it is looked up before the fetch.
            self._parents[page] = digest(parent_url)
            record.offered += 1
            self.changed = True
        far = ahead > _SUSPECT_YEARS_AHEAD and records[0].dated > 0
        # The parent has yet to be seen when its links come, so all of its shape stand for it.
        feeds_itself = record.empty >= REPEATS and shape.kind is Kind.LISTED and not shape.paged
        feeds_itself = feeds_itself and shape_of(parent_url or "/").template == shape.template
        return _DOUBT if far or feeds_itself or record.strain >= _SUSPECT else _ADMIT

    def _comes_from_empty(self, page: int, record: Record, parent_url: str) -> bool:
        parent = digest(parent_url) if parent_url else self._parents.get(page)
        if parent is None:
            # Only an explosion of links pushes their parents out of memory.
            return record.offered > _MAX_LINKS
        return parent in self._empty

    def _probes(self, page: int, record: Record, now: float) -> bool:
        """Let one page of a cut shape through now and then, at both of its rulings."""
        if page != record.probe and (not record.probe_at or now >= record.probe_at):
            if record.probe_at:
                record.probe = page
            record.probe_at = now + PROBE_INTERVAL_S
            self.changed = True
        return page == record.probe

    def _keys(self, shape: Shape) -> list[int]:
        if shape.kind is not Kind.CALENDAR:
            return [digest(shape.template)]
        # An empty future says nothing about the past.
        future = shape.year is not None and shape.year > self._year
        return [digest(f"{shape.series} {future}"), digest(f"{shape.template} all {future}")]

    def _mark(self, host: str) -> None:
        if host not in self._hosts:
            self.changed, self._hosts[host] = True, None

    def _note_session_ids(self) -> None:
        self.changed |= self._session_ids.changed
        self._session_ids.changed = False

    def _load(self, data: bytes) -> None:
        with reading("record of crawler traps"):
            state = json.loads(data)
            require_format("The stored record of crawler traps", state["format"], FORMAT)
            stored = msgspec.convert(state, _Stored)
        self._year = stored.year
        self._hosts.update(dict.fromkeys(stored.hosts))
        self._records.update(stored.records)
        self._empty.update(stored.empty)
        self._parents.update(stored.parents)
        self._contents.restore(*stored.contents)
        self._session_ids.restore(stored.session_ids)
