"""Ends the endless parts of a site: calendars, paginations, filters and paths that loop.

A page is *empty* if neither it nor a page that it links to shows anything new. Only links that
were found on empty pages alone are ever left out, after hundreds of empty pages of their shape in
a row, and even then a few are let through each day. Memory is bounded, and what is forgotten costs
fetches rather than pages.

On shards, each page of a chain may go to another worker. They tell each other their *sightings*.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote_plus

from msgspec import Struct

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.discovery.recent import Pairs, Recent, digest, merge_pairs
from scrapy_fedfresh.discovery.traps.shapes import DATE_WORDS, shape_of, year_of
from scrapy_fedfresh.graph.pages import host_name

# Empty pages of one shape in a row. Higher numbers cost fetches, and lower ones delay real pages.
SUSPECT_AFTER = 25
LONGEST_CHAIN = 400  # each linked from the one before: over a year of days
MOST_EMPTY = {
    "calendar": 5000,
    "endless_parameters": 1000,
    "repeating_path": 1000,
    "url_too_long": SUSPECT_AFTER,
}
PROBES_PER_DAY = 10

# What a page counts for if it may be a real one that says no more than its number,
_NUMBERED = 0.2
# and if it is dated so far ahead that no calendar is filled in.
_FAR_AHEAD, _FAR_YEARS = 16.0, 10
_WORD = re.compile(r"[^\W_]+")


class Seen(NamedTuple):
    """A page that has been fetched, and is new or has changed."""

    key: int
    url: str
    parent: int
    text: Callable[[], str]
    items: Sequence[int]  # digests, in which the page's own URL does not count
    exact_items: Sequence[int]
    new_links: int


class Sighting(Struct, array_like=True):
    """How a page was judged. Shards store these for each other, so add new fields at the end."""

    key: int
    parent: int
    shape: int
    weight: float  # how much it counts against its shape, which is 0 for a real page
    branches: bool
    has_items: bool


class _Shape(Struct, array_like=True):
    empty: float = 0.0  # pages since the last real one
    had_items: bool = False
    probes: int = 0
    probes_at: float = 0.0


class _Empty(NamedTuple):
    shape: int
    chain: float  # empty pages in a row, up to and with this one
    branches: bool


class StoredTraps(Struct):
    shapes: list[tuple[int, _Shape]] = []
    empty: list[tuple[int, _Empty]] = []
    contents: Pairs = []
    vouched: Pairs = []
    cut: Pairs = []

    def parent_of(self, url: str) -> int | None:
        """Return the page on which a URL was found, if it was lately left out."""
        return dict(self.cut).get(digest(url))

    def merged(self, before: "StoredTraps", mine: "StoredTraps", *, pooled: bool) -> "StoredTraps":
        """Return this with one worker's changes, within the usual bounds."""
        both = StoredTraps(
            merge_pairs(before.shapes, mine.shapes, self.shapes, partial(_add_shapes, pooled)),
            merge_pairs(before.empty, mine.empty, self.empty),
            merge_pairs(before.contents, mine.contents, self.contents),
            merge_pairs(before.vouched, mine.vouched, self.vouched),
            merge_pairs(before.cut, mine.cut, self.cut),
        )
        return Traps(both).dump()


def _add_shapes(pooled: bool, before: _Shape | None, mine: _Shape, theirs: _Shape) -> _Shape:
    """Empty pages add up, unless this worker has met a real one since.

    Workers that have ``pooled`` their sightings have counted the same pages.
    """
    added = mine.empty - (before.empty if before else 0)
    total = max(theirs.empty, mine.empty) if pooled else theirs.empty + added
    empty = total if added >= 0 and mine.empty else mine.empty
    return _Shape(empty, mine.had_items or theirs.had_items, mine.probes, mine.probes_at)


class Traps:
    def __init__(self, stored: StoredTraps) -> None:
        self._shapes = Recent(5000, stored.shapes)
        self._empty = Recent(20_000, stored.empty)
        self._contents = Recent(50_000, stored.contents)  # texts and items, by who had them first
        self._vouched = Recent(20_000, stored.vouched)
        self._cut = Recent(1000, stored.cut)
        # The latest empty pages, by parent, as news of that one may yet come from another worker.
        self._below: Recent[list[Sighting]] = Recent(1000)

    def __bool__(self) -> bool:
        """Say whether any page is known to be empty."""
        return bool(self._empty)

    def is_empty(self, key: int) -> bool:
        return key in self._empty

    def suspects(self, url: str) -> bool:
        shape = self._shapes.get(_name(url)) if self._empty else None
        return shape is not None and shape.empty >= SUSPECT_AFTER

    def cuts(self, key: int, url: str, parent: int, depth: int, now: float) -> bool:
        """Say whether to leave out a page that is about to be fetched for the first time."""
        above = self._empty.get(parent)
        if above is None or key in self._vouched or not (shape := self._shapes.get(_name(url))):
            return False
        # One list must not be cut at its first empty page because others like it are endless.
        # Its depth stands in for a chain of which other workers have fetched parts.
        spreads = above.branches or above.chain >= SUSPECT_AFTER or depth >= LONGEST_CHAIN
        too_many = spreads and shape.empty >= MOST_EMPTY[shape_of(url)[0]]
        if not too_many and min(above.chain, shape.empty) < LONGEST_CHAIN:
            return False
        if abs(now - shape.probes_at) >= DAY_S:
            shape.probes, shape.probes_at = PROBES_PER_DAY if shape.probes_at else 0, now
        if shape.probes:
            shape.probes -= 1
            return False
        self._cut[digest(url)] = parent
        return True

    def vouch(self, keys: Iterable[int]) -> None:
        """Note pages that were found on empty pages, and to which a real page links as well."""
        self._vouched.update(dict.fromkeys(keys, 1))

    def reopen(self, url: str) -> None:
        """Forget the empty pages that were counted against URLs like this one."""
        if shape := self._shapes.get(_name(url)):
            shape.empty = shape.probes_at = 0.0

    def see(self, page: Seen, this_year: int) -> Sighting | None:
        """Judge a page. Return the sighting, if it would be news to another worker."""
        name = _name(page.url)
        shape = self._shapes.get(name) or _Shape()
        weight = self._emptiness(page, shape, this_year)
        is_news = weight or shape.empty or page.key in self._empty or page.parent in self._empty
        has_items = bool(page.items)
        sighting = Sighting(page.key, page.parent, name, weight, page.new_links > 1, has_items)
        self.note(sighting)
        return sighting if is_news else None

    def note(self, page: Sighting) -> None:
        """Take in a sighting. It may be a repeat, or come after those of the pages below it."""
        shape = self._shapes[page.shape] = self._shapes.get(page.shape) or _Shape()
        if page.weight:
            if page.key not in self._empty:
                shape.empty += page.weight
                self._below.setdefault(page.parent, []).append(page)
            self._lengthen_chains(page)
            return
        # A page that leads to a real one was worth its fetch too.
        above = self._empty.get(page.parent)
        for real in (shape, above and self._shapes.get(above.shape)):
            if real:
                real.empty = real.probes_at = 0.0
                real.had_items |= page.has_items
        self._empty.pop(page.key, None)
        self._empty.pop(page.parent, None)

    def dump(self) -> StoredTraps:
        return StoredTraps(
            self._shapes.newest(),
            self._empty.newest(),
            self._contents.newest(5000),
            self._vouched.newest(),
            self._cut.newest(),
        )

    def _lengthen_chains(self, top: Sighting) -> None:
        waiting, done = [top], set()
        while waiting:
            done.add((page := waiting.pop()).key)
            above = self._empty.get(page.parent)
            chain = page.weight + (above.chain if above else 0)
            empty = _Empty(page.shape, chain, page.branches)
            if empty != self._empty.get(page.key):
                below = self._below.get(page.key) or ()
                waiting += [x for x in below if x.key in self._empty and x.key not in done]
            self._empty[page.key] = empty

    def _emptiness(self, page: Seen, shape: _Shape, this_year: int) -> float:
        """Return how much a page counts against its shape, which is 0 for a real page."""
        has_new_urls = page.exact_items != page.items and self._are_new(page.exact_items, page)
        if self._are_new(page.items, page):
            return 0.0
        year = year_of(page.url)
        if year and year > this_year + _FAR_YEARS and not has_new_urls:
            return _FAR_AHEAD
        if page.items and not has_new_urls:
            return 1.0
        text, host = page.text(), host_name(page.url)
        is_unique = self._are_new([digest(f"{host} {text}")], page)
        if self._are_new([digest(f"{host}\n{_gist(text, page.url, dated=bool(year))}")], page):
            return 0.0
        may_be_real = (is_unique or not text) and not (year or shape.had_items)
        return _NUMBERED if may_be_real else 1.0

    def _are_new(self, contents: Sequence[int], page: Seen) -> bool:
        """Say whether this page was the first to have any of these."""
        return page.key in [self._contents.setdefault(content, page.key) for content in contents]


def _name(url: str) -> int:
    return digest(" ".join(shape_of(url)))


def _gist(text: str, url: str, *, dated: bool) -> str:
    """Return a text less what it repeats of its URL, and a calendar's less all dates."""
    words = _WORD.findall(text.lower())
    if dated:
        words = [word for word in words if not (word[0].isdigit() or word in DATE_WORDS)]
    own = set(_WORD.findall(unquote_plus(url).lower()))
    # Links to the previous and the next page show the neighbouring numbers.
    numbers = [int(word) for word in own if word.isdecimal() and len(word) < 10]
    own.update(str(number + step) for number in numbers for step in (-1, 0, 1))
    return " ".join([word for word in words if word not in own])
