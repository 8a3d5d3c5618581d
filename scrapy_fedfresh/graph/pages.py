"""A known page is a row of fixed-size columns, and the table holds every row in memory."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from itertools import count, repeat
from typing import Any, cast

import numpy as np
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from scrapy_fedfresh.model.columns import MODEL_COLUMNS, Bools, Hint, Records, Rows

# The layout is part of the stored format.
PAGE = np.dtype(
    [
        ("key", "<i8"),
        ("parent", "<i8"),  # the page that gave the stored request, ORPHAN or START
        ("target", "<i8"),  # the redirect target whose items this page emits, or 0
        ("retry_at", "<f8"),
        ("flags", "<u4"),
        ("reasons", "<u2"),  # why it must be fetched: bits of ``Reason``
        ("arguments", "<u4"),  # digest of the stored request's callback and data
        ("tokens", "<u4"),  # digests of its URL, and of its headers and cookies
        ("callback", "<u2"),  # digest of its name
        ("priority", "<i4"),
        ("rule", "<u2"),
        ("failures", "u1"),  # in a row
        ("misses", "u1"),  # visits in a row that found it missing, or without its items
        ("content", "<u2"),  # digests of the stored version and its bytes, to check duplicates by
        ("body", "<u2"),
        ("popularity", "i1"),  # ranks and factors are in the steps of ``importance``
        ("authority", "i1"),
        ("hub", "i1"),
        ("yields", "u1"),  # how often revisits have lately found new pages, in 255ths
        *MODEL_COLUMNS,
        ("lastmod", "<f8"),  # the latest date that a source gave, on the site's clock
        ("sitemap", "<u4"),  # the source that names it, while a card vouches for it
        ("version", "<u4"),  # digest of the request's fedfresh_version
        ("log", "<i8"),  # the change log that covers it, as the page itself has said
        ("digest", "<u4"),  # of its words, as that log last gave them
        ("twin", "<i8"),  # the page with the same content that is revisited for both
        ("notice", "<u4"),  # digest of its placeholder: the text shown in place of its items
        ("worth", "<f4"),  # the request's fedfresh_importance
        ("demotion", "i1"),
        ("relevance", "u1"),
        ("barren", "u1"),  # irrelevant pages in a row on the way here
        ("more_items", "<u2"),  # than one
        ("field_age", "<u2"),  # a mark of ``FieldAges``
        ("passed_at", "<f8"),  # through a whole run or by a miss, if workers share the state
        ("told_s", "<f4"),  # how far past its fetch other members' notices of no change reach
        ("quiet_s", "<f4"),  # the part of that time which they cover
        ("alarm", "u1"),  # that a change which they found came after its fetch, in 255ths
    ]
)
# From the model's last column on, all are 0 in a crawl that has no use for them. A row is
# therefore kept as a head and a tail, and tails take no memory until they are needed.
_CUT = (PAGE.names or ()).index("source")
HEAD, TAIL = np.dtype(PAGE.descr[:_CUT]), np.dtype(PAGE.descr[_CUT:])
HALVES = np.dtype([("head", f"V{HEAD.itemsize}"), ("tail", f"V{TAIL.itemsize}")])

ORPHAN = 0
START = 1
#: In place of a page's key: the run, which has the items that no page yields, and no row.
RUN = 2

_HOST = re.compile(r"[^:/]+://(?:[^/?#]*@)?([^/?#]*)")


class Flag:
    """Bits of the ``flags`` column. Plain integers, since numpy is slow with enums.

    Bits 7 and 28 are kept for ``storage/old_sources.py``.
    """

    FETCHED = 1  # a version is stored
    GONE = 2
    HELD = 4  # a hold has stopped what its last visit found
    UNDELIVERED = 8  # users may hold items that the stored version does not describe
    STEPS = 16
    CARRIES_DATA = 32  # the request has cb_kwargs or meta from its parent
    KEPT = 64  # it is unlinked, and a hold may yet stop its removal
    DROPPED = 256  # the row of a page that is no longer known
    MIRROR = 512
    SUSPECT = 1024  # it may be part of a trap
    UNLINKED = 1 << 11  # no start request, seed or ``add`` leads to it
    DETACHED = 1 << 12  # its parent no longer links to it
    STARTED = 1 << 13  # ``Spider.start`` has yielded it
    SEEDED = 1 << 14  # a seed or ``add`` named it, so it needs no link
    IN_MEMORY = 1 << 15  # a start request that is not stored, as its body may hold a password
    HAS_ITEMS = 1 << 16
    CONTEXT = 1 << 17  # the pages under it need it to have run in their process
    ALWAYS = 1 << 18  # its request says so
    EXPIRES = 1 << 19  # its request holds a token
    REPARSE = 1 << 20  # its next fetch is without validators
    SENT = 1 << 21  # its first fetch has begun, so users may hold its items
    REPORTED_GONE = 1 << 22  # ``page_gone`` may have fired
    MANY_ITEMS = 1 << 23
    INDEXED = 1 << 24  # the dataset has the items that its record claims
    ELSEWHERE = 1 << 25  # dropped from this worker's table alone, and so never stored
    UNSTORED = 1 << 26  # only the spider can make its request, which may hold credentials
    ARCHIVED = 1 << 27  # it was unlinked when such pages were kept by default
    SHELVED = 1 << 29  # an unlinked list, which keeps its items and is not fetched again


#: The flags that a page takes from the request that its parent gives.
STATED = Flag.ALWAYS | Flag.UNSTORED
#: Those that it loses when a link to it is found.
WITHOUT_LINK = Flag.DETACHED | Flag.UNLINKED | Flag.SHELVED | Flag.ARCHIVED | Flag.KEPT
#: Those that only the steps of ``life`` change.
LIFE = WITHOUT_LINK | Flag.FETCHED | Flag.GONE | Flag.HELD | Flag.STARTED | Flag.SEEDED


class Outcome(IntEnum):
    """How a fetch ended. The numbers are part of the stored format."""

    NEW = 0
    CHANGED = 1
    UNCHANGED = 2
    GONE = 3
    FAILED = 4
    CACHED = 5


def page_key(fingerprint: bytes) -> int:
    return xxh3_64_intdigest(fingerprint) - 2**63


def host_id(host: str) -> int:
    return xxh32_intdigest(host.encode())


def host_name(url: str) -> str:
    """Return the host and port, without credentials."""
    match = _HOST.match(url)
    return match[1].lower() if match else ""


def section_of(url: str) -> list[str]:
    """Return a URL's host and first two directories. A closing slash does not make one."""
    directories = url.partition("?")[0].rstrip("/").split("/")[3:-1][:2]
    # A number is more often a page's own id or date than a section.
    return [host_name(url), *("0" if any(map(str.isdigit, x)) else x for x in directories)]


def place(url: str) -> tuple[int, int]:
    """Return the ids of a URL's host and section."""
    names = section_of(url)
    return host_id(names[0]), xxh32_intdigest("/".join(names).encode())


def is_stored(flags: Records) -> Bools:
    """Say which pages have a version that is to be kept fresh."""
    stored: Bools = flags & Flag.FETCHED > 0
    return stored


def is_new(flags: Records) -> Bools:
    """Say which pages have never been fetched, nor found to be gone."""
    new: Bools = flags & (Flag.FETCHED | Flag.GONE) == 0
    return new


def is_shelved(flags: Records | int) -> Bools:
    """Say which pages only a new link would have fetched again."""
    shelved: Any = (flags & Flag.UNLINKED > 0) & (flags & (Flag.GONE | Flag.SHELVED) > 0)
    return cast(Bools, shelved)


def have_one_item(flags: Records) -> Bools:
    one: Bools = flags & (Flag.HAS_ITEMS | Flag.MANY_ITEMS) == Flag.HAS_ITEMS
    return one


def have_only_links(pages: Records) -> Bools:
    only: Bools = (pages["flags"] & Flag.HAS_ITEMS == 0) & (pages["outlinks"] > 0)
    return only


def are_bare_lists(pages: Records) -> Bools:
    """Say which pages show cards of others, and have no items of their own."""
    bare: Bools = (pages["hint"] & Hint.LIST > 0) & (pages["flags"] & Flag.HAS_ITEMS == 0)
    return bare


def without(cells: Records, bits: int) -> Records:
    cleared: Records = cells & ~cells.dtype.type(bits)
    return cleared


def grown(array: Records, length: int) -> Records:
    """Return ``array``, or a copy with room for ``length`` rows and some to spare."""
    if length <= len(array):
        return array
    # Spare rows take no memory until they are written, whereas a copy briefly doubles it.
    spare = 7 * length + 64 if length < 8192 else 2**21 + length // 4
    larger = np.zeros(length + spare, array.dtype)
    if array.view(np.uint8).any():
        larger[: len(array)] = array
    return larger


def parts(length: int, size: int = 2**16) -> list[slice]:
    """Cut many rows into parts, which bounds the memory that working on them takes."""
    return [slice(start, start + size) for start in range(0, length, size)]


class Page:
    """One row, to read and write by column."""

    __slots__ = ("_columns", "_table", "row")

    def __init__(self, table: "PageTable", columns: dict[str, Records], row: int) -> None:
        self._table = table
        self._columns = columns
        self.row = row

    def __getitem__(self, column: str) -> Any:
        return self._columns[column][self.row]

    def __setitem__(self, column: str, value: Any) -> None:
        if value or self[column]:  # writing a zero would make an unused tail take memory
            self._columns[column][self.row] = value
        self._table.mark_dirty(self.row)


class PageTable:
    """The rows and their index. One thread writes, and any thread may call ``peek``.

    Columns are read-only. Writes go through the table, so that it knows which rows to commit.
    """

    def __init__(self) -> None:
        self._keep(np.zeros(0, HALVES["head"]), np.zeros(0, HALVES["tail"]))
        self._length = 0
        self._dirty: set[int] | None = None
        self.writes = 0  # counts rows as they are written, tracked or not
        self.dropped = 0  # rows whose keys count as unknown
        self.elsewhere = 0  # pages of the frontier that only other workers have rows for
        # A dict costs some 100 bytes a key, so it holds only the newest keys.
        self._index: tuple[Rows, Rows, dict[int, int]] = (
            np.empty(0, np.int64),
            np.empty(0, np.uint32),
            {},
        )

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, column: str) -> Records:
        return self._views[column][: self._length]

    @property
    def share(self) -> float:
        """The share of the frontier's pages that are in this table."""
        return 1 - self.elsewhere / (self.elsewhere + max(self._length - self.dropped, 1))

    @property
    def heads(self) -> Records:
        """The columns that every crawl uses, without a copy."""
        return _read_only(self._heads[: self._length].view(HEAD))

    def take(self, rows: Rows) -> Records:
        halves = np.empty(len(rows), HALVES)
        halves["head"], halves["tail"] = self._heads.take(rows), self._tails.take(rows)
        return halves.view(PAGE)

    def track_writes(self) -> None:
        """Note dirty rows from here on. A table that is never stored has no need to."""
        self._dirty = set()

    @contextmanager
    def untracked(self) -> Iterator[None]:
        """Make writes that cause no commit. They are stored when their rows next are."""
        dirty, self._dirty = self._dirty, None
        try:
            yield
        finally:
            self._dirty = dirty

    def mark_dirty(self, rows: Rows | int) -> None:
        self.writes += getattr(rows, "size", 1)
        if self._dirty is None:
            return
        if isinstance(rows, int):
            self._dirty.add(rows)
        else:
            self._dirty.update(rows.tolist())

    def drain_dirty(self) -> Records:
        """Return the rows that were written since the last call."""
        assert self._dirty is not None
        rows, self._dirty = np.fromiter(self._dirty, np.int64), set()
        return self.take(rows[self["flags"][rows] & Flag.ELSEWHERE == 0] if self.dropped else rows)

    def set(self, column: str, rows: Rows | int, values: Any) -> None:
        self._columns[column][rows] = values
        self.mark_dirty(rows)

    def set_bits(self, column: str, rows: Rows | int, on: int = 0, *, off: int = 0) -> None:
        assert not (column == "flags" and (on | off) & LIFE)
        cells = self._columns[column]
        self.set(column, rows, without(cells[rows], off) | on)

    def put(self, rows: Rows, pages: Records) -> None:
        self._write(rows, pages)
        self.mark_dirty(rows)

    def reserve(self, rows: int) -> None:
        """Make room for more rows. A large table that grows in steps is copied at each."""
        if (end := self._length + rows) > len(self._heads):
            self._keep(grown(self._heads, end), grown(self._tails, end))

    def append(self, pages: Records, *, indexed: bool = True) -> Rows:
        """Add rows. Those not ``indexed`` cannot be found until ``reindex`` is called."""
        start, end = self._length, self._length + len(pages)
        self.reserve(len(pages))
        self._write(slice(start, end), pages)
        self._length = end
        if indexed:
            self.reindex()
        self.mark_dirty(rows := np.arange(start, end))
        return rows

    def add(self, pages: Records, *, indexed: bool = True) -> Rows:
        """Add unknown pages. One that was dropped gets its old row back."""
        if not self.dropped:
            return self.append(pages, indexed=indexed)
        rows = self._search_all(np.ascontiguousarray(pages["key"]))
        self.put(rows[rows >= 0], pages[rows >= 0])
        self.dropped -= int(np.count_nonzero(rows >= 0))
        rows[rows < 0] = self.append(pages[rows < 0], indexed=indexed)
        return rows

    def drop(self, rows: Rows, flags: int = 0) -> None:
        """Blank rows. They keep the key and the host, which say where the pages were stored."""
        blank = np.zeros(len(rows), PAGE)
        blank["key"], blank["host"] = self["key"][rows], self["host"][rows]
        blank["flags"] = Flag.DROPPED | flags
        self.dropped += len(np.unique(rows[self["flags"][rows] & Flag.DROPPED == 0]))
        self.put(rows, blank)

    def reindex(self) -> None:
        keys, rows, newest = self._index
        if self._length - len(keys) < 4096 + self._length // 32:
            start = len(keys) + len(newest)
            newest.update(zip(self["key"][start:].tolist(), count(start)))
            return
        new_keys = self["key"][len(keys) :].astype(np.int64)
        new_rows = np.arange(len(keys), self._length, dtype=np.uint32)
        if (new_keys[1:] < new_keys[:-1]).any():  # a store may have given them in order
            new_rows = new_rows[new_keys.argsort()]
            new_keys.sort()
        if len(keys):
            at = keys.searchsorted(new_keys)
            new_keys, new_rows = np.insert(keys, at, new_keys), np.insert(rows, at, new_rows)
        self._index = (new_keys, new_rows, {})

    def find(self, key: int, *, dropped: bool = False) -> int | None:
        keys, rows, newest = self._index
        row = newest.get(key)
        if row is None and len(keys):
            # Unlike ``searchsorted``, this keeps the GIL, which the other thread may be wanting.
            at = bisect_left(view := keys.data, key)
            if at < len(view) and view[at] == key:
                row = int(rows[at])
        if row is None or dropped or not self.dropped:
            return row
        return None if int(self._columns["flags"][row]) & Flag.DROPPED else row

    def find_all(self, wanted: Rows) -> Rows:
        """Return the row of each key, or -1."""
        found = self._search_all(wanted)
        if self.dropped:
            found[self["flags"][found] & Flag.DROPPED > 0] = -1
        return found

    def rows(self, keys: Iterable[int]) -> Rows:
        """Return the rows of those keys that are known."""
        return np.array([row for row in map(self.find, keys) if row is not None], np.int64)

    def peek(self, key: int) -> Any:
        """Return a ``Page``, or None if it is not known."""
        row = self.find(key)
        return None if row is None else Page(self, self._columns, row)

    def _search_all(self, wanted: Rows) -> Rows:
        keys, rows, newest = self._index
        found = np.fromiter(map(newest.get, wanted.tolist(), repeat(-1)), np.int64, len(wanted))
        if len(keys):
            at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
            found = np.where(keys[at] == wanted, rows[at], found)
        return found

    def _write(self, rows: Rows | slice, pages: Records) -> None:
        halves = pages.view(HALVES)
        self._heads[rows] = halves["head"]
        if halves["tail"].tobytes() != self._tails[rows].tobytes():
            self._tails[rows] = halves["tail"]

    def _keep(self, heads: Records, tails: Records) -> None:
        self._heads, self._tails = heads, tails
        halves = heads.view(HEAD), tails.view(TAIL)
        self._columns = {name: half[name] for half in halves for name in half.dtype.names or ()}
        self._views = {name: _read_only(cells) for name, cells in self._columns.items()}


def _read_only(array: Records) -> Records:
    view = array.view()
    view.flags.writeable = False
    return view
