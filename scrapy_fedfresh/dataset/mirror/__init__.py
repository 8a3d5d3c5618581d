"""Keeps a table in the user's database equal to the dataset. It needs the ``mirror`` extra."""

import logging
from collections.abc import Generator
from functools import cache
from pathlib import Path

from sqlalchemy import Connection

from scrapy_fedfresh.dataset.mirror.database import Database
from scrapy_fedfresh.dataset.mirror.table import MirrorTable
from scrapy_fedfresh.dataset.values import unpack
from scrapy_fedfresh.storage.items import (
    EVENTS_PER_READ,
    MIRROR,
    Delivery,
    Head,
    ItemReader,
    entry_id,
)

logger = logging.getLogger(__name__)


class Mirror:
    """See ``follower.Target``. The cursor that counts is the one in the database."""

    document = MIRROR

    def __init__(self, url: str, root: Path, table: str) -> None:
        self._state = ""
        self._database = Database(url, root)
        self._name = table
        self._has_counted = False
        self._warn = cache(logger.warning)  # once, though a fill may be tried many times
        self.address = self._database.digest(table)

    def begin(self, state: str, cursor: int) -> None:
        self._state = state

    def deliver(self, reader: ItemReader, delivery: Delivery) -> Generator[Delivery]:
        goal, cursor = _head(reader).last, -1
        while cursor < goal:
            with self._database.transaction() as connection:
                cursor = yield from self._advance(connection, reader)
            yield Delivery(self.address, cursor)

    def close(self) -> None:
        self._database.close()

    def _advance(
        self, connection: Connection, reader: ItemReader
    ) -> Generator[Delivery, None, int]:
        table = MirrorTable(connection, self._name, self._state)
        head = _head(reader)
        cursor = self._follow(table, reader, head)
        if cursor == head.last and not self._has_counted and table.count() != head.items:
            self._warn("Rows of the mirror were added or deleted, so it is filled again.")
            cursor = None
        if cursor is None:
            cursor = head.last
            yield from self._fill(table, reader, cursor)
        table.save(cursor, _time_of(cursor, reader))
        self._has_counted |= cursor == head.last
        return cursor

    def _follow(self, table: MirrorTable, reader: ItemReader, head: Head) -> int | None:
        """Apply the next events and return their last cursor, or None if a fill is needed."""
        if table.cursor is None or table.cursor < head.first - 1:
            return None
        if table.cursor > head.last or table.event_at != _time_of(table.cursor, reader):
            self._warn("The mirror has followed another dataset, so it is filled from this.")
            return None
        last = min(head.last, table.cursor + EVENTS_PER_READ)
        events = list(reader.events(table.cursor, last))
        values = {event.key: event.after for event in events}
        items = {key: unpack(value) for key, value in values.items() if value}
        if len(events) < last - table.cursor or not table.make_room(items.values()):
            return None
        table.delete(values.keys() - items.keys())
        table.upsert(items)
        return last

    def _fill(self, table: MirrorTable, reader: ItemReader, cursor: int) -> Generator[Delivery]:
        """Rows are updated in place, since the user's own tables may refer to them."""
        done = 0
        for keys in table.keys():  # noqa: SIM118
            entries = reader.entries(map(entry_id, keys)).values()
            table.delete(set(keys) - {entry.key for entry in entries if entry.value})
            yield Delivery(self.address, filled=(done := done + len(keys)))
        is_whole = False
        while not is_whole:
            is_whole = True
            for chunk in reader.items(cursor):
                items = {entry.key: unpack(entry.value) for entry in chunk if entry.value}
                is_whole &= table.make_room(items.values())
                if is_whole:
                    table.upsert(items)
                yield Delivery(self.address, filled=(done := done + len(chunk)))


def _head(reader: ItemReader) -> Head:
    head = reader.head()
    assert head is not None
    return head


def _time_of(cursor: int, reader: ItemReader) -> float | None:
    """An event's time tells it from the one that has its cursor in another state."""
    if event := next(reader.events(cursor - 1, cursor), None):
        return event.at
    head = _head(reader)
    return head.trimmed_at if cursor == head.first - 1 else None
