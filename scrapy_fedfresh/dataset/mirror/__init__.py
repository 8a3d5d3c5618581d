"""Keeps a table in the user's database equal to the dataset. It needs the ``mirror`` extra.

The database records, for each table, its columns and the states that own rows in it (``layout``).
A state finds its owner there (``owners``), and has the tables made or altered (``schema``, through
``dialects``) in short transactions of their own, since an alteration locks readers out. Events then
go to its rows and to the history (``table``), in one transaction with the owner's cursors. Rows
that cannot follow the events are filled from the dataset, in place. An item's move to another page
is no event, and the dataset logs those apart.

What no log tells is left to a review, at the end of a run and now and then during a long one:
that a page was confirmed, or that a lost state's row has not come back.
"""

import logging
import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import compress
from pathlib import Path
from time import monotonic, time

import numpy as np
from numpy.typing import NDArray

from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.dataset.mirror import columns, layout, owners, schema
from scrapy_fedfresh.dataset.mirror.database import Database
from scrapy_fedfresh.dataset.mirror.dialects import Dialect
from scrapy_fedfresh.dataset.mirror.layout import Layout, Owner
from scrapy_fedfresh.dataset.mirror.schema import Schema
from scrapy_fedfresh.dataset.mirror.source import (
    Coverage,
    Crawl,
    EntryFinder,
    Project,
    added_at,
    head_of,
    place_of,
    time_of_move,
)
from scrapy_fedfresh.dataset.mirror.table import MirrorTable, Place, Row, chunks, row_key
from scrapy_fedfresh.dataset.values import Fields, unpack
from scrapy_fedfresh.storage.holds import EXAMPLES, Hold
from scrapy_fedfresh.storage.items import (
    EVENTS_PER_READ,
    MIRROR,
    Delivery,
    Entry,
    ItemReader,
    entry_id,
)

logger = logging.getLogger(__name__)

#: A review reads every page. It comes this often at most, and takes this share of the time.
REVIEW_S, REVIEW_SHARE = 30.0, 0.02
PAGES_PER_TRANSACTION = 5000
_SAME_TIME_S = 1e-3  # a database rounds times

Steps = Generator[Delivery]


class Mirror:
    """See ``follower.Target``. The cursor that counts is the one in the database."""

    document = MIRROR
    most_polls = 8  # a delivery costs as much CPU as a hundred of its events

    def __init__(
        self, url: str, root: Path, table: str, crawl: Crawl, project: Project, history_s: float
    ) -> None:
        self._database = Database(url, root)
        self._name = columns.identifier(table, dialect=self._database.dialect)
        self._crawl, self._project, self._history_s = crawl, project, history_s
        self._state = self._label = ""
        self._is_open = self._has_counted = False
        self._review_at = math.inf
        #: A digest of each page and its time at the last review, which spares the next the table.
        self._confirmed: NDArray[np.int64] | None = None
        self._warn = cache(logger.warning)  # once, though a delivery may be tried many times
        self.address = self._database.digest(table)

    @property
    def active_at(self) -> float:
        return self._database.active_at

    def begin(self, state: str, cursor: int) -> None:
        self._state, self._review_at = state, monotonic() + REVIEW_S

    def deliver(self, reader: ItemReader, delivery: Delivery) -> Steps:
        # The pages are read first, so that no row is confirmed before it has its latest values.
        is_due = self._crawl.has_ended or monotonic() >= self._review_at
        began_at = monotonic()
        survey = self._crawl.survey(self._database.note_activity) if is_due else None
        surveying_s = monotonic() - began_at
        was_open, self._is_open = self._is_open, False  # after a failure, all is looked at again
        self._confirmed = self._confirmed if was_open else None
        if survey or not was_open:
            self._open(reader)
        owner = yield from self._catch_up(reader, delivery)
        step = Delivery(self.address, owner.cursor)
        yield from (step for _ in self._follow_moves(reader, owner))
        if survey:
            began_at = monotonic() - surveying_s
            yield from (step for _ in self._confirm(survey.confirmed_at))
            self._settle(reader, survey.coverage)
            self._review_at = monotonic() + max(REVIEW_S, (monotonic() - began_at) / REVIEW_SHARE)
        self._is_open = True

    def close(self) -> None:
        self._database.close()

    def _open(self, reader: ItemReader) -> None:
        with self._database.transaction(self._name) as dialect:
            found = schema.find(dialect, self._name)
            tables = Schema(dialect, found, self._warn)
            owner = owners.find(found.owners, self._state, self._project, reader)
            if owner is None:
                owner = owners.new(found.owners, self._state, self._project)
                if found.owners:
                    tables.check_sharing()
                    logger.info("The table %r gains the _state %r.", self._name, owner.label)
                found.owners.append(owner)
            owner.project, owner.root = self._project.name, self._project.root
            self._label = owner.label
            tables.complete()
            tables.make_room({})
            layout.write(dialect.connection, found)
        with self._changing() as (dialect, found):
            Schema(dialect, found, self._warn).add_indexes()

    def _catch_up(self, reader: ItemReader, delivery: Delivery) -> Generator[Delivery, None, Owner]:
        goal = head_of(reader).last
        while True:
            owner = self._check(reader, delivery)
            if owner.needs_fill:
                yield from self._fill(reader, owner.cursor)
                continue
            if min(owner.cursor, owner.logged) < goal:
                owner = self._follow(reader, owner)
            yield (delivery := Delivery(self.address, min(owner.cursor, owner.logged)))
            is_checked = self._has_counted or owner.cursor < head_of(reader).last
            if delivery.cursor >= goal and is_checked and not owner.needs_fill:
                return owner

    def _check(self, reader: ItemReader, delivery: Delivery) -> Owner:
        """Find out whether the rows can follow the events, or need a fill."""
        with self._rows() as table:
            owner, head = table.owner, head_of(reader)
            if not owners.has_followed(owner, reader):
                was_away = 0 < delivery.cursor == owner.cursor < head.first
                if not was_away and (rows := table.count()):
                    owner.inherited = rows
                    self._warn(
                        "The mirror's table has rows from another dataset. They are updated in "
                        "place, and those that a finished run does not find are then removed."
                    )
                owners.start_over(owner, reader)
            elif owner.cursor == head.last and not (self._has_counted or owner.needs_fill):
                self._has_counted, surplus = True, table.count() - head.items
                if surplus < 0 or (surplus and not owner.inherited):
                    self._warn("Rows of the mirror were added or deleted, so it is filled again.")
                    owner.needs_fill = True
            owner.logged = max(owner.logged, head.first - 1)
            return owner

    def _follow(self, reader: ItemReader, owner: Owner) -> Owner:
        """Apply the next events. The history is behind the rows after a fill."""
        after = min(owner.cursor, owner.logged)
        last = min(head_of(reader).last, after + EVENTS_PER_READ)
        events = list(reader.events(after, last))
        items = {x.cursor: unpack(x.after or x.before or b"") for x in events}
        self._make_room(items.values())
        with self._rows() as table:
            owner = table.owner
            if len(events) < last - after:  # they have been trimmed meanwhile
                return owner
            oldest = time() - self._history_s
            logged = [x for x in events if x.cursor > owner.logged and x.at > oldest]
            table.log(logged, (items[x.cursor] for x in logged))
            news = [x for x in events if x.cursor > owner.cursor]
            latest = {x.key: x for x in news}
            added = {x.key: x.at for x in news if x.op == "add"}
            entries = {x.key: x for x in reader.entries(map(entry_id, latest)).values()}
            table.delete(key for key, x in latest.items() if x.after is None)
            rows = {}
            for key, x in latest.items():
                if x.after is not None:
                    place = place_of(entries[key]) if key in entries else Place(0, x.url)
                    is_change = x.op == "change"
                    rows[key] = Row(items[x.cursor], place, added.get(key, x.at), x.at, is_change)
            table.upsert(rows)
            owner.logged = max(owner.logged, last)
            if news:
                owner.cursor, owner.event_at = last, news[-1].at
            return owner

    def _fill(self, reader: ItemReader, cursor: int) -> Steps:
        """Write every item as it was at a cursor, in a transaction for each chunk."""
        done, is_exact, moves = 0, True, head_of(reader).moves
        moved_at = time_of_move(moves, reader)
        for chunk in reader.items(cursor):
            rows = {
                x.key: Row(unpack(x.value), place_of(x), added_at(x, reader), x.at)
                for x in chunk
                if x.value
            }
            # Rows that have been written are cast when a column widens, and so are written again.
            is_exact &= not (self._make_room(x.fields for x in rows.values()) and done)
            with self._rows() as table:
                table.upsert(rows)
            yield Delivery(self.address, filled=(done := done + len(chunk)))
        with self._rows() as table:
            table.owner.needs_fill, table.owner.arrivals = not is_exact, None
            has_strays, inherited = table.count() > done, table.owner.inherited
            # Rows that were not written have yet to lose their pages.
            table.owner.moves, table.owner.moved_at = moves, None if has_strays else moved_at
        if has_strays and not inherited:
            self._retire(self._strays(reader))

    def _follow_moves(self, reader: ItemReader, owner: Owner) -> Iterator[None]:
        """Give the rows whose items have moved their new pages."""
        last = head_of(reader).moves
        moved_at = time_of_move(last, reader)
        if (owner.moves, owner.moved_at) == (last, moved_at):
            return
        moved = owners.moved_since(owner, last, reader)
        suspects = self._entries_of_rows(reader) if moved is None else _entries(moved, reader)
        for entries in suspects:
            with self._rows() as table:
                table.move({k: place_of(x) if x and x.value else None for k, x in entries.items()})
            yield
        with self._rows() as table:
            table.owner.moves, table.owner.moved_at = last, moved_at

    def _confirm(self, confirmed_at: dict[int, float]) -> Iterator[None]:
        """Write only the rows whose page has been confirmed since they were."""
        digests = np.fromiter(map(hash, confirmed_at.items()), np.int64)
        with self._rows() as table:
            if self._confirmed is None or (arrivals := table.owner.arrivals) is None:
                checked_at = table.pages().items()
                pages = [x for x, at in checked_at if confirmed_at.get(x, 0) > at + _SAME_TIME_S]
            else:
                news = compress(confirmed_at, ~np.isin(digests, self._confirmed))
                pages = [x for x in {*news, *arrivals} if confirmed_at.get(x)]
        for some in chunks(pages, PAGES_PER_TRANSACTION):
            with self._rows() as table:
                table.confirm({page: confirmed_at[page] for page in some})
            yield
        with self._rows() as table:
            table.owner.arrivals = []
        self._confirmed = digests

    def _settle(self, reader: ItemReader, coverage: Coverage) -> None:
        """Drop old history, and the rows of a lost state that this one has not found."""
        with self._rows() as table:
            table.trim(time() - self._history_s)
            inherited = table.owner.inherited
            if inherited and coverage is Coverage.PARTIAL:
                return
        strays = self._strays(reader) if inherited else []
        if strays:
            examples = tuple(strays[:EXAMPLES])
            hold = Hold(
                "mirror", "gone", self._name, count=len(strays), total=inherited, examples=examples
            )
            lost = inherited - head_of(reader).items
            if not self._crawl.may_remove(hold, lost, is_whole=coverage is Coverage.WHOLE):
                return
            self._retire(strays)
        if inherited:
            with self._rows() as table:
                table.owner.inherited = 0
        self._crawl.end_hold()

    def _strays(self, reader: ItemReader) -> list[str]:
        """Return the keys of the rows that have no item, and no event to come."""
        with self._rows() as table:
            cursor = table.owner.cursor
        return [
            key
            for entries in self._entries_of_rows(reader)
            for key, x in entries.items()
            if x is None or not (x.value or x.cursor > cursor)
        ]

    def _entries_of_rows(self, reader: ItemReader) -> Iterator[dict[str, Entry | None]]:
        """Go through all rows in chunks, and hold no lock in between."""
        finder, keys = EntryFinder(reader), list[str]()
        while True:
            with self._rows() as table:
                keys = table.keys_after(keys[-1] if keys else None)
            if not keys:
                return
            entries = finder.find(keys)
            yield {key: entries.get(key) for key in keys}

    def _retire(self, keys: list[str]) -> None:
        if keys:
            with self._changing() as (dialect, found):  # an old row may have any of the columns
                needs = {x.field: x.stored for x in found.rows.columns if x.field is not None}
                Schema(dialect, found, self._warn).make_room(needs)
            for some in chunks(keys):
                with self._rows() as table:
                    table.retire(some, time())
            logger.info("The mirror has removed %d rows that the dataset lacks.", len(keys))

    def _make_room(self, items: Iterable[Fields]) -> bool:
        needs = schema.needs_of(items, self._database.dialect)
        with self._changing() as (dialect, found):
            return Schema(dialect, found, self._warn).make_room(needs)

    @contextmanager
    def _changing(self) -> Iterator[tuple[Dialect, Layout]]:
        """Begin a transaction, which also stores what its block changes in the layout."""
        with self._database.transaction(self._name) as dialect:
            found = layout.read(dialect.connection, self._name)
            if found is None or all(x.label != self._label for x in found.owners):
                raise TargetError("The record of its table has been deleted.")
            before = layout.text(found)
            yield dialect, found
            if layout.text(found) != before:
                layout.write(dialect.connection, found)

    @contextmanager
    def _rows(self) -> Iterator[MirrorTable]:
        with self._changing() as (dialect, found):
            owner = next(x for x in found.owners if x.label == self._label)
            yield MirrorTable(dialect, found, owner)


def _entries(ids: list[int], reader: ItemReader) -> Iterator[dict[str, Entry | None]]:
    """Yield entries in chunks, by the keys of their rows."""
    for some in chunks(ids):
        yield {row_key(x.key): x for x in reader.entries(some).values()}
