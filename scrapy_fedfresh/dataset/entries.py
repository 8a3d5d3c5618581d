"""Works out what claims do to entries, and the events that follow. It reads, but writes nothing.

An entry has the value of its first holder. When that page lets it go, the next one's stands. Where
none is left, or holders disagree, the entry is in doubt: it stays as it is until the pages
concerned have been read again, and is then settled. Only the holders that an entry lists have a
say in that: see ``holders.py``.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from scrapy_fedfresh.change import Comparison, Detection
from scrapy_fedfresh.dataset import values
from scrapy_fedfresh.dataset.claims import Claim, PageClaims
from scrapy_fedfresh.dataset.holders import Reserve
from scrapy_fedfresh.storage.base import Cells, Table
from scrapy_fedfresh.storage.items import (
    Doubt,
    Entry,
    Event,
    Head,
    Holder,
    ItemReader,
    Move,
    Op,
    encode,
)

MOST_FIELDS = 1000
#: Each takes about 30 bytes. A mirror that falls further behind must look at all its rows.
MOST_MOVES = 100_000
# A scrape time may have been read off the clock this long before its item was stored.
_STAMPING_S = 600.0


class Update:
    """The writes of one commit. If another worker is quicker, it is made again."""

    def __init__(self, reader: ItemReader, head: Head, detection: Detection, now: float) -> None:
        self.head = replace(head, revision=head.revision + 1, fields=list(head.fields))
        self.cells: Cells = defaultdict(dict)
        #: Pages that claim an item as known, which no entry has any more.
        self.misinformed: set[int] = set()
        self.arrivals: set[int] = set()  # pages that an item has come to from another
        self.conflicts: list[Entry] = []
        self.counts: Counter[str] = Counter()  # of events
        self._reader = reader
        self._detection = detection
        self._now = now
        self._fields = set(head.fields)
        self._entries: dict[int, Entry] = {}
        self._origins: dict[int, tuple[int, str]] = {}  # of the items, before this commit
        self._reserve = Reserve(reader, self.cells[Table.HOLDERS])

    def load(self, ids: Iterable[int]) -> None:
        entries = self._reader.entries(set(ids).difference(self._entries))
        self._entries |= entries
        self._origins |= {number: x.origin for number, x in entries.items() if x.value}

    def load_claimed(self, pages: list[PageClaims]) -> None:
        claims = [(number, page.page) for page in pages for number in page.claims]
        self.load(number for number, _ in claims)
        self._reserve.load(self._entries, claims)

    def claim(self, page: PageClaims, doubt: Callable[[], Doubt]) -> None:
        """Take in a visit, whose entries have been loaded."""
        self.head.keyless += page.more_keyless
        for number, claims in page.claims.items():
            entry = self._entries.get(number)
            if entry is None and not any(claim.key for claim in claims):
                self.misinformed.update([page.page] if claims else [])
                continue
            entry = entry or self._entries.setdefault(number, Entry(claims[0].key, holders=[]))
            reserved = self._reserve.find(number, entry, page.page)
            before = _unfolded(entry) + reserved
            own = [x for claim in claims if (x := self._holder(number, entry, before, page, claim))]
            others = [holder for holder in before if holder.page != page.page]
            place = next((n for n, x in enumerate(before) if x.page == page.page), len(before))
            if own and len(others) == len(before) and entry.value is not None:
                self.arrivals.add(page.page)
            holders = [*others[:place], *own, *others[place:]]
            if holders != before or any(claim.value for claim in claims):
                if reserved:
                    self._reserve.remove(number, entry, page.page)
                holders = self._reserve.refill(number, entry, holders)
                self._take(number, entry, holders, page, doubt)

    def settle(self, number: int, standing: Callable[[int], float]) -> None:
        """End a doubt, with the value of the page whose standing is highest.

        A page that has failed, or lost its links, stands below zero, and what it says is no
        conflict. Pages that stand equally keep their order.
        """
        self.cells[Table.DOUBTS][number] = None
        if (entry := self._entries.get(number)) is None or not entry.in_doubt:
            return
        self._set_doubt(number, entry, None)
        holders = _unfolded(entry)
        if not any(holder.value and standing(holder.page) >= 0 for holder in holders):
            holders += self._take_sound(number, entry, standing)
        holders.sort(key=lambda holder: -standing(holder.page))
        valued = [holder for holder in holders if holder.value]
        self._set_value(entry, valued[0] if valued else None)
        sound = [holder for holder in valued if standing(holder.page) >= 0]
        self._set_conflict(entry, self._disagree(entry, sound))
        self._store(number, entry, holders)

    def detach(self, number: int, *, rekeying: bool) -> None:
        """Forget which pages yield an entry. The cells of its reserve are the caller's to clear."""
        if (entry := self._entries.get(number)) is None:
            return
        entry.reserve = (0, 0)
        self._set_conflict(entry, conflict=False)
        if rekeying:  # its item must pass the pipelines again, to get its new key
            self._set_emitted(number, entry, 0)
            entry.digest = 0
        self._set_doubt(number, entry, None if entry.value is None else Doubt(0, self._now))
        self._store(number, entry, [])

    def trim(self, events: list[Event], ids: list[int]) -> None:
        """Drop the oldest events, whose entries have been loaded."""
        for event, number in zip(events, ids, strict=True):
            self.cells[Table.EVENTS][event.cursor] = None
            self.head.first = max(self.head.first, event.cursor + 1)
            self.head.trimmed_at = max(self.head.trimmed_at, event.at)
            entry = self._entries.get(number)
            if entry and entry.cursor == event.cursor and not (entry.value or entry.holders):
                self.cells[Table.ENTRIES][number] = None

    def _holder(
        self, number: int, entry: Entry, before: list[Holder], page: PageClaims, claim: Claim
    ) -> Holder | None:
        if not claim.was:
            if claim.value:
                entry.item_class = claim.item_class
                self._set_emitted(number, entry, claim.digest)
                if not self._fields.issuperset(claim.fields):
                    self._add_fields(claim.fields)
            holder = Holder(page.page, claim.digest, claim.value, page.url)
            if claim.value and entry.value and claim.digest == entry.digest:
                holder.value = claim.value if self._changes(entry, holder) else entry.value
            return holder
        known = [holder for holder in before if holder.digest == claim.was]
        known.sort(key=lambda holder: (holder.page != page.page, not holder.value))
        if not known and (entry.value is None or entry.digest != claim.was):
            self.misinformed.add(page.page)
            return None
        if entry.emitted == claim.was:
            self._set_emitted(number, entry, claim.digest)
        return Holder(page.page, claim.digest, known[0].value if known else entry.value, page.url)

    def _take(
        self,
        number: int,
        entry: Entry,
        holders: list[Holder],
        page: PageClaims,
        doubt: Callable[[], Doubt],
    ) -> None:
        valued = [holder for holder in holders if holder.value]
        own = [holder for holder in valued if holder.page == page.page]
        # Another page's value may be old, so it does not take over before that page is read.
        if own and (valued[0] is own[0] or entry.value is None):
            self._set_value(entry, own[0])
        if entry.value is not None and (not own or self._disagree(entry, valued)):
            self._set_doubt(number, entry, doubt())
        else:
            self._set_conflict(entry, conflict=False)
            if len(own) == len(valued):
                self._set_doubt(number, entry, None)
        self._store(number, entry, holders)

    def _take_sound(
        self, number: int, entry: Entry, standing: Callable[[int], float]
    ) -> list[Holder]:
        """Take a sound page out of the reserve, if it has any, and return its holders."""
        for holders in self._reserve.with_values(number, entry):
            if standing(holders[0].page) >= 0:
                self._reserve.remove(number, entry, holders[0].page)
                return holders
        return []

    def _disagree(self, entry: Entry, holders: list[Holder]) -> bool:
        return any(x.digest != entry.digest and self._changes(entry, x) for x in holders)

    def _set_value(self, entry: Entry, holder: Holder | None) -> None:
        if holder is None:
            if entry.value is not None:
                self._log("remove", entry, None, [])
            return
        entry.url = holder.url
        if entry.value is None:
            self._log("add", entry, holder.value, [])
        elif fields := self._changes(entry, holder):
            self._log("change", entry, holder.value, fields)
        entry.digest, holder.value = holder.digest, entry.value

    def _changes(self, entry: Entry, holder: Holder) -> list[str]:
        """Name the fields that differ. Noise and scrape times count only if nothing else does,
        and the spider's item is another.
        """
        if holder.value == entry.value or holder.value is None or entry.value is None:
            return []
        before, after = (_without_status(values.unpack(x)) for x in (entry.value, holder.value))
        differing, telling = [], []
        for name in after | before:
            old, new = ({name: x[name]} if name in x else {} for x in (before, after))
            if values.pack(old) != values.pack(new):
                differing.append(name.encode(errors="replace").decode())
                earlier = Comparison(self._detection, None)
                earlier.add_items([old], entry.at - _STAMPING_S, entry.at)
                later = Comparison(self._detection, earlier.finish().version)
                if later.add_items([new], self._now - _STAMPING_S, self._now)[0]:
                    telling.append(differing[-1])
        return telling or (differing if holder.digest != entry.digest else [])

    def _log(self, op: Op, entry: Entry, after: bytes | None, fields: list[str]) -> None:
        head = self.head
        head.last += 1
        self.counts[op] += 1
        head.items += (after is not None) - (entry.value is not None)
        event = Event(
            head.last, self._now, op, entry.key, entry.url, entry.value, after, fields, entry.cursor
        )
        self.cells[Table.EVENTS][head.last] = encode(event)
        entry.added_at = self._now if op == "add" else entry.added_at
        entry.value, entry.at, entry.cursor = after, self._now, head.last

    def _log_move(self, number: int) -> None:
        self.head.moves += 1
        moves = self.cells[Table.MOVES]
        moves[self.head.moves] = encode(Move(self._now, number))
        if self.head.moves > MOST_MOVES:
            moves[self.head.moves - MOST_MOVES] = None

    def _set_doubt(self, number: int, entry: Entry, doubt: Doubt | None) -> None:
        if doubt or entry.in_doubt:
            self.head.doubts += (doubt is not None) - entry.in_doubt
            self.cells[Table.DOUBTS][number] = None if doubt is None else encode(doubt)
            entry.in_doubt = doubt is not None

    def _set_conflict(self, entry: Entry, conflict: bool) -> None:
        self.head.conflicts += conflict - entry.conflict
        self.conflicts += [entry] * conflict
        entry.conflict = conflict

    def _set_emitted(self, number: int, entry: Entry, digest: int) -> None:
        if digest != entry.emitted:
            digests = self.cells[Table.DIGESTS]
            digests.update({entry.emitted: None} if entry.emitted else {})
            digests.update({digest: encode(number)} if digest else {})
            entry.emitted = digest

    def _add_fields(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._fields and len(self._fields) < MOST_FIELDS:
                with suppress(UnicodeEncodeError):
                    self.head.fields.append(name.encode().decode())
                self._fields.add(name)

    def _store(self, number: int, entry: Entry, holders: list[Holder]) -> None:
        if entry.value is None:
            self._set_emitted(number, entry, 0)
        entry.holders = [
            Holder(
                x.page,
                x.digest,
                b"" if x.value and x.value == entry.value else x.value,
                "" if x.url == entry.url else x.url,
            )
            for x in self._reserve.shorten(number, entry, holders)
        ]
        if entry.value and number in self._origins and self._origins[number] != entry.origin:
            del self._origins[number]  # one move stands for all of this commit's
            self._log_move(number)
        is_kept = holders or entry.value or entry.cursor >= self.head.first
        self.cells[Table.ENTRIES][number] = encode(entry) if is_kept else None


def _without_status(fields: values.Fields) -> values.Fields:
    """A media pipeline says whether it has just downloaded a file, which is no part of the item."""
    for value in fields.values():
        for file in value if isinstance(value, list) else ():
            if isinstance(file, dict) and file.keys() >= {"url", "path", "checksum"}:
                file.pop("status", None)
    return fields


def _unfolded(entry: Entry) -> list[Holder]:
    """Return an entry's holders, each with a value and a URL of its own."""
    return [
        Holder(x.page, x.digest, entry.value if x.value == b"" else x.value, x.url or entry.url)
        for x in entry.holders
    ]
