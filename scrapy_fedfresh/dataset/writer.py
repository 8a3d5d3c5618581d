"""Adds the dataset's part to each commit, and keeps it in line with the settings."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import takewhile

import msgspec

from scrapy_fedfresh.dataset import keys
from scrapy_fedfresh.dataset.claims import Lookup, PageClaims
from scrapy_fedfresh.dataset.entries import Update
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.errors import StateError, reading
from scrapy_fedfresh.storage.base import DATASET_TABLES, Batch, Store, Table
from scrapy_fedfresh.storage.items import (
    EVENTS_PER_READ,
    HEAD,
    MIRROR,
    WEBHOOK,
    Doubt,
    Event,
    Head,
    ItemReader,
    entry_id,
)

logger = logging.getLogger(__name__)

Edit = Callable[[Update], None]


class DatasetWriter:
    """Workers share one head. A commit that finds it changed is worked out again."""

    def __init__(self, store: Store, options: Options) -> None:
        self.reader = ItemReader(store)
        self.head = self.reader.head() or Head(dict(options.key))
        self._store = store
        self._options = options
        self._claims: list[tuple[PageClaims, Callable[[], Doubt]]] = []
        self._edits: list[tuple[list[int], Edit]] = []
        # It begins with the events whose signals a kill has prevented.
        self._unsignalled = deque(range(first, last + 1) for first, last in self.head.unsignalled)
        self._last_before = 0

    def open(self, commit: Callable[[], None], unindex: Callable[[], None]) -> None:
        """Bring the dataset in line with the key and the pages. After a kill, it goes on."""
        key = dict(self._options.key)
        if self.head.key != key:
            logger.warning(
                "FEDFRESH_ITEM_KEY has changed from %s to %s, so the dataset is rebuilt: its %d "
                "items are added again under their new keys, and then removed under the old.",
                keys.describe(self.head.key),
                keys.describe(key),
                self.head.items,
            )

        def begin(update: Update) -> None:
            head = update.head
            if head.key != key:
                head.key, head.stale, head.rekeying = key, True, True
            if not self.head.revision and head.revision == 1:
                head.stale = True  # the pages may have been part of another dataset

        self.edit(begin)
        commit()
        if self.head.stale:
            unindex()
            for entries in self.reader.all_entries():
                self.edit(_detaching(list(entries)), list(entries))
                commit()
            # All of them: the dump of a running crawl may hold some that no entry counts.
            for cells in self._store.scan(Table.HOLDERS):
                self.edit(partial(_clear_reserve, list(cells)))
                commit()
            self.edit(_end_detaching)
            commit()

    def claim(self, claims: PageClaims, doubt: Callable[[], Doubt]) -> None:
        self._claims.append((claims, doubt))

    def edit(self, edit: Edit, entries: list[int] | None = None) -> None:
        """Have the next commit make an edit, for which some entries must be loaded."""
        self._edits.append((entries or [], edit))

    def write(self, batch: Batch, now: float) -> Update | None:
        """Put in the batch all that has come since the last commit, but for the head."""
        if not (self._claims or self._edits):
            return None
        stored = self._store.document(HEAD.name)
        head = self.head if stored is None else HEAD.decode(stored)
        update = Update(self.reader, head, self._options.detection, now)
        update.load_claimed([page for page, _ in self._claims])
        for page, doubt in self._claims:
            update.claim(page, doubt)
        for entries, edit in self._edits:
            update.load(entries)
            edit(update)
        if update.head.key != self._options.key:
            raise StateError(
                f"Another worker has changed FEDFRESH_ITEM_KEY to {keys.describe(head.key)}. "
                "Start all workers with the same key."
            )
        self._last_before = head.last
        if update.head.last > head.last:
            update.head.unsignalled = [*update.head.unsignalled, (head.last + 1, update.head.last)]
        for table in DATASET_TABLES:
            batch.cells[table] = update.cells[table]
        batch.expected[HEAD.name] = stored
        batch.claimed = [page.page for page, _ in self._claims]
        return update

    def leave_out(self, pages: list[int]) -> None:
        """Forget the visits to pages that another worker has taken over."""
        self._claims = [claim for claim in self._claims if claim[0].page not in pages]

    def forget_claims(self) -> None:
        self._claims = []

    def committed(self, update: Update | None) -> None:
        if update:
            self.head, self._claims, self._edits = update.head, [], []
            self._unsignalled.append(range(self._last_before + 1, update.head.last + 1))

    def refresh(self) -> Head:
        """Read what other workers have done."""
        self.head = self.reader.head() or self.head
        return self.head

    def look_up(self, lookups: list[Lookup]) -> None:
        digests = [digest for lookup in lookups for digest in lookup.digests]
        found = self._store.cells(Table.DIGESTS, digests)
        with reading("dataset"):
            for lookup in lookups:
                for digest in found.keys() & lookup.digests:
                    lookup.entries[digest] = msgspec.msgpack.decode(found[digest], type=int)

    @property
    def has_unsignalled(self) -> bool:
        return any(self._unsignalled)

    def to_signal(self, most: float, *, wanted: bool) -> list[Event]:
        """Return the next of this worker's events. The next commit counts them as done."""
        events: list[Event] = []
        while self._unsignalled and len(events) < most:
            cursors = self._unsignalled.popleft()
            if wanted and cursors:
                self._unsignalled.appendleft(cursors[EVENTS_PER_READ:])
                cursors = cursors[:EVENTS_PER_READ]
                events += self.reader.events(cursors[0] - 1, cursors[-1])
            if cursors:
                self.edit(partial(_count_as_signalled, cursors))
        return events

    def trim(self, now: float) -> bool:
        """Have the next commit drop some events that are too old, and say whether there are any."""
        head = self.refresh()
        last = min([head.last, *(first - 1 for first, _ in head.unsignalled)])
        if self._options.webhook:
            delivery = WEBHOOK.read(self._store)
            last = min(last, delivery.cursor if delivery else 0)
        # A mirror that is away can be filled again, but one that keeps up should not have to be.
        if self._options.mirror and (mirror := MIRROR.read(self._store)) and not mirror.problem:
            last = min(last, mirror.cursor)
        oldest = self.reader.events(head.first - 1, min(last, head.first + EVENTS_PER_READ - 1))
        if events := list(takewhile(lambda x: x.at <= now - self._options.history_s, oldest)):
            ids = [entry_id(event.key) for event in events]
            self.edit(lambda update: update.trim(events, ids), ids)
        return bool(events)


def _detaching(entries: list[int]) -> Edit:
    def detach(update: Update) -> None:
        for number in entries if update.head.stale else ():  # another worker may have finished
            update.detach(number, rekeying=update.head.rekeying)

    return detach


def _clear_reserve(cells: list[int], update: Update) -> None:
    if update.head.stale:  # another worker may have finished
        update.cells[Table.HOLDERS].update(dict.fromkeys(cells))


def _count_as_signalled(cursors: range, update: Update) -> None:
    update.head.unsignalled = [
        (max(first, cursors.stop) if first in cursors else first, last)
        for first, last in update.head.unsignalled
        if not (first in cursors and last in cursors)
    ]


def _end_detaching(update: Update) -> None:
    if update.head.stale:
        update.head.stale, update.head.rekeying, update.head.keyless = False, False, 0
        update.head.refills += 1


def mark_stale(store: Store) -> bool:
    """Note that pages are changing without the dataset, and say whether that is news."""
    head = HEAD.read(store)
    if head is None or head.stale:
        return False
    head.stale, head.revision = True, head.revision + 1
    store.commit(Batch(documents={HEAD.name: HEAD.encode(head)}))
    return True
