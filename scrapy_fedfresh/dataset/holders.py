"""Keeps an entry small, however many pages yield its item.

An entry lists a few of its pages. The others are in reserve, each in a cell of its own, so a claim
costs the same whether ten pages name a seller or a million do. A page that has news comes out of
the reserve, and when a listed page lets the item go, one from the reserve takes its place.

Pages whose item passed the pipelines and pages whose item was dropped are counted apart, so an
entry lists one of the former as long as there is any. Each kind's reserve is a stack without gaps,
and a second cell for each page gives its place there.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from scrapy_fedfresh.storage.items import (
    Entry,
    Holder,
    ItemReader,
    Place,
    decode_holders,
    decode_place,
    encode,
    holders_cell,
    place_cell,
)

#: Pages of each kind. More would be surer witnesses in a doubt, but each then costs a fetch, and
#: each is written again with every claim.
MOST_LISTED = 8
PAGES_PER_READ = 1000


class Reserve:
    """The reserves of all entries, as one commit sees them. Holders here are never folded."""

    def __init__(self, reader: ItemReader, writes: dict[int, bytes | None]) -> None:
        self._reader = reader
        self._writes = writes
        self._stored: dict[int, bytes | None] = {}

    def load(self, entries: dict[int, Entry], claims: Iterable[tuple[int, int]]) -> None:
        """Read in bulk what claims, each an entry's id and a page, are likely to need."""
        claims = [(n, page) for n, page in claims if n in entries and any(entries[n].reserve)]
        self._load(place_cell(number, page) for number, page in claims)
        places = [(n, place) for n, page in claims if (place := self._place(n, page))]
        for number, count in Counter(number for number, _ in claims).items():
            for dropped in (False, True):
                top = range(entries[number].reserve[dropped])[-count:]
                places += [(number, Place(dropped, index)) for index in top]
        self._load(holders_cell(number, place) for number, place in places)

    def find(self, number: int, entry: Entry, page: int) -> list[Holder]:
        """Return a page's holders, if it is in reserve."""
        place = self._place(number, page) if any(entry.reserve) else None
        return self._holders(number, place) if place else []

    def with_values(self, number: int, entry: Entry) -> Iterator[list[Holder]]:
        """Yield the holders of each page whose item was not dropped, the latest first."""
        for stop in range(entry.reserve[False], 0, -PAGES_PER_READ):
            places = [Place(False, n) for n in reversed(range(stop)[-PAGES_PER_READ:])]
            self._load(holders_cell(number, place) for place in places)
            yield from (self._holders(number, place) for place in places)

    def remove(self, number: int, entry: Entry, page: int) -> None:
        """Take a page out of the reserve. The one on top fills the gap."""
        if place := self._place(number, page):
            top = self._pop(number, entry, place.dropped)
            if top[0].page != page:
                self._put(number, place, top)
                self._writes[place_cell(number, page)] = None

    def refill(self, number: int, entry: Entry, holders: list[Holder]) -> list[Holder]:
        """Return the holders, followed by as many from the reserve as there is room for."""
        if not any(entry.reserve):
            return holders
        refilled = list(holders)
        for dropped, pages in _by_kind(holders).items():
            for _ in range(min(MOST_LISTED - len(pages), entry.reserve[dropped])):
                refilled += self._pop(number, entry, dropped)
        return refilled

    def shorten(self, number: int, entry: Entry, holders: list[Holder]) -> list[Holder]:
        """Return the holders that stay listed, and put the others in reserve."""
        if len(holders) <= MOST_LISTED:
            return holders
        unlisted = set()
        for dropped, pages in _by_kind(holders).items():
            for page in reversed(_by_importance(pages)[MOST_LISTED:]):
                self._put(number, Place(dropped, entry.reserve[dropped]), pages[page])
                _resize(entry, dropped, 1)
                unlisted.add(page)
        return [holder for holder in holders if holder.page not in unlisted]

    def _pop(self, number: int, entry: Entry, dropped: bool) -> list[Holder]:
        _resize(entry, dropped, -1)
        place = Place(dropped, entry.reserve[dropped])
        holders = self._holders(number, place)
        self._writes[holders_cell(number, place)] = None
        self._writes[place_cell(number, holders[0].page)] = None
        return holders

    def _put(self, number: int, place: Place, holders: list[Holder]) -> None:
        self._writes[holders_cell(number, place)] = encode(holders)
        self._writes[place_cell(number, holders[0].page)] = encode(place)

    def _place(self, number: int, page: int) -> Place | None:
        cell = self._cell(place_cell(number, page))
        return None if cell is None else decode_place(cell)

    def _holders(self, number: int, place: Place) -> list[Holder]:
        return decode_holders(self._cell(holders_cell(number, place)) or b"")

    def _cell(self, cell: int) -> bytes | None:
        self._load([cell])
        return self._writes[cell] if cell in self._writes else self._stored[cell]

    def _load(self, cells: Iterable[int]) -> None:
        if unknown := {x for x in cells if x not in self._stored and x not in self._writes}:
            self._stored |= dict.fromkeys(unknown) | self._reader.reserve_cells(unknown)


def _by_kind(holders: list[Holder]) -> dict[bool, dict[int, list[Holder]]]:
    """Group holders by whether all their page's items were dropped, and then by page."""
    with_value = {holder.page for holder in holders if holder.value}
    kinds: dict[bool, dict[int, list[Holder]]] = {False: {}, True: {}}
    for holder in holders:
        kinds[holder.page not in with_value].setdefault(holder.page, []).append(holder)
    return kinds


def _by_importance(pages: dict[int, list[Holder]]) -> list[int]:
    """The first page, whose value stands; the latest with each other item; the rest, latest first.

    A page that disagrees thus stays listed, however many come after it.
    """
    order = list(pages)
    seen: set[int] = set()
    distinct: list[int] = []
    repeating: list[int] = []
    for page in [*order[:1], *reversed(order[1:])]:
        digests = {holder.digest for holder in pages[page]}
        (repeating if digests <= seen else distinct).append(page)
        seen |= digests
    return distinct + repeating


def _resize(entry: Entry, dropped: bool, change: int) -> None:
    with_value, without = entry.reserve
    entry.reserve = (with_value, without + change) if dropped else (with_value + change, without)
