"""One state's rows in the mirror's table and in its history, during one transaction."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from scrapy_fedfresh.dataset.mirror import columns
from scrapy_fedfresh.dataset.mirror.dialects import Dialect
from scrapy_fedfresh.dataset.mirror.layout import Column, Layout, Owner, Shape, text
from scrapy_fedfresh.dataset.mirror.schema import MOST_KEY_LENGTH, table_of
from scrapy_fedfresh.dataset.values import Fields
from scrapy_fedfresh.storage.items import Event

T = TypeVar("T")

KEYS_PER_STATEMENT = 500
#: Each transaction reads them all. With more, the next review reads the whole table instead.
MOST_ARRIVALS = 500


class Place(NamedTuple):
    page: int  # or 0 while no page yields the item
    url: str


class Row(NamedTuple):
    fields: Fields
    place: Place
    added_at: float
    changed_at: float
    is_change: bool = False  # or else the table may have these values from an earlier state


class MirrorTable:
    def __init__(self, dialect: Dialect, layout: Layout, owner: Owner) -> None:
        assert layout.history
        self.owner = owner
        self._dialect, self._execute = dialect.name, dialect.connection.execute
        self._shape, self._history_shape = layout.rows, layout.history
        self._table = _table(text(layout.rows), dialect.name)
        self._history = _table(text(layout.history), dialect.name)
        self._c = self._table.c
        self._is_ours = self._c["_state"] == owner.label
        self._text = columns.converter(columns.Kind.TEXT, dialect.name)

    def count(self) -> int:
        query = sa.select(sa.func.count()).select_from(self._table).where(self._is_ours)
        return self._execute(query).scalar_one()

    def keys_after(self, last: str | None) -> list[str]:
        key = self._c["_key"]
        query = sa.select(key).where(self._is_ours).order_by(key).limit(KEYS_PER_STATEMENT)
        return list(self._execute(query if last is None else query.where(key > last)).scalars())

    def delete(self, keys: Iterable[str]) -> None:
        for chosen in self._among("_key", map(row_key, keys)):
            self._execute(self._table.delete().where(chosen))

    def retire(self, keys: Collection[str], now: float) -> None:
        """Move rows to the history, for which the dataset has no event."""
        plan = [(f"c{n}", x.field) for n, x in enumerate(self._shape.columns) if x.stored]
        for chosen in self._among("_key", keys):
            events, items = [], []
            for row in self._execute(self._table.select().where(chosen)).all():
                cells = dict(zip(self._c.keys(), row, strict=True))
                fields = {field: cells[key] for key, field in plan if field is not None}
                other = next((cells[key] for key, field in plan if field is None), None)
                items.append(fields | (other or {}))
                key, url = cells["_key"], cells["_url"]
                events.append(Event(0, now, "remove", key, url, None, None, [], 0))
            self.log(events, items)
            self._execute(self._table.delete().where(chosen))

    def upsert(self, items: Mapping[str, Row]) -> None:
        """Rows are updated in place, since the user's own columns and tables may rest on them."""
        known: dict[str, dict[str, Any]] = {}
        for chosen in self._among("_key", map(row_key, items)):
            for found in self._execute(self._table.select().where(chosen)):
                known[found[0]] = dict(zip(self._c.keys(), found, strict=True))
        changed, added = [], []
        values = self._values(self._shape, (row.fields for row in items.values()))
        for (key, row), cells in zip(items.items(), values, strict=True):
            old, at = known.get(row_key(key), {}), _moment(row.changed_at)
            is_same = old and not row.is_change and all(_equal(old[x], cells[x]) for x in cells)
            cells.update(
                _url=self._text(row.place.url),
                _page=row.place.page,
                _added_at=_utc(old.get("_added_at")) or _moment(row.added_at),
                _changed_at=(_utc(old["_changed_at"]) if is_same else None) or at,
                _checked_at=max(_utc(old.get("_checked_at")) or at, at),
            )
            if old:
                changed.append(cells | {"known": row_key(key)})
            else:
                added.append(cells | {"_key": row_key(key), "_state": self.owner.label})
        self._update("_key", changed)
        if added:
            self._execute(self._table.insert(), added)

    def log(self, events: list[Event], items: Iterable[Fields]) -> None:
        rows = list(self._values(self._history_shape, items))
        for event, cells in zip(events, rows, strict=True):
            cells.update(
                _key=row_key(event.key),
                _state=self.owner.label,
                _url=self._text(event.url),
                _op=event.op,
                _at=_moment(event.at),
            )
        if rows:
            self._execute(self._history.insert(), rows)

    def trim(self, before: float) -> None:
        c = self._history.c
        is_old = (c["_at"] <= _moment(max(before, 0))) & (c["_state"] == self.owner.label)
        self._execute(self._history.delete().where(is_old))

    def pages(self) -> dict[int, float]:
        """Return when the rows of each page were checked, at the earliest."""
        page, checked_at = self._c["_page"], sa.func.min(self._c["_checked_at"])
        query = sa.select(page, checked_at).where(self._is_ours, page.is_not(None)).group_by(page)
        return {page: x.timestamp() if (x := _utc(at)) else 0 for page, at in self._execute(query)}

    def move(self, places: Mapping[str, Place | None]) -> None:
        """Write the places that differ. A row that has none loses its page, and keeps its URL."""
        query = sa.select(self._c["_key"], self._c["_page"], self._c["_url"])
        rows = []
        for chosen in self._among("_key", places):
            for key, *old in self._execute(query.where(chosen)).all():
                page, url = places[key] or (0, old[1])
                if [page, url := self._text(url)] != old:
                    rows.append({"known": key, "_page": page, "_url": url})
        self._update("_key", rows)
        if self.owner.arrivals is not None:
            pages = sorted({*self.owner.arrivals, *(row["_page"] for row in rows)})
            self.owner.arrivals = pages if len(pages) <= MOST_ARRIVALS else None

    def confirm(self, times: Mapping[int, float]) -> None:
        """Note when pages were confirmed. One reading of a sitemap may confirm thousands."""
        pages = defaultdict(list)
        for page, at in times.items():
            pages[_moment(at)].append(page)
        is_older = self._c["_checked_at"] < sa.bindparam("at")
        update = self._table.update().where(is_older).values(_checked_at=sa.bindparam("at"))
        if lone := [{"at": at, "known": x[0]} for at, x in pages.items() if len(x) == 1]:
            is_known = self._c["_page"] == sa.bindparam("known")
            self._execute(update.where(self._is_ours, is_known), lone)
        for moment, group in pages.items():
            for chosen in self._among("_page", group if len(group) > 1 else ()):
                self._execute(update.where(chosen), {"at": moment})

    def _update(self, column: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            is_known = self._c[column] == sa.bindparam("known")
            self._execute(self._table.update().where(self._is_ours, is_known), rows)

    def _among(self, column: str, values: Iterable[Any]) -> Iterator[sa.ColumnElement[bool]]:
        return (self._is_ours & self._c[column].in_(chunk) for chunk in chunks(list(values)))

    def _values(self, shape: Shape, items: Iterable[Fields]) -> Iterator[dict[str, Any]]:
        plan = [(f"c{n}", x.field, self._converter(x)) for n, x in enumerate(shape.columns)]
        fields = {column.field for column in shape.columns}
        for item in items:
            other = {x: item[x] for x in item if x not in fields} if None in fields else None
            yield {
                key: convert((other or None) if field is None else item.get(field))
                for key, field, convert in plan
            }

    def _converter(self, column: Column) -> Callable[[Any], Any]:
        convert = columns.converter(column.stored, self._dialect)
        if not column.must_widen:
            return convert
        kind = columns.narrowest(column.stored)  # a view keeps it as it is
        return lambda x: convert(x) if columns.kinds_of(x, self._dialect) & kind else None


def row_key(key: str) -> str:
    if len(key) <= MOST_KEY_LENGTH:
        return key
    return key[: MOST_KEY_LENGTH - 32] + sha256(key.encode()).hexdigest()[:32]


def chunks(values: list[T], size: int = KEYS_PER_STATEMENT) -> Iterator[list[T]]:
    return (values[n : n + size] for n in range(0, len(values), size))


@lru_cache(8)
def _table(shape: str, dialect: str) -> sa.Table:
    """SQLAlchemy compiles a statement once for each ``Table``."""
    return table_of(msgspec.convert(json.loads(shape), Shape), dialect)


def _moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def _utc(moment: datetime | None) -> datetime | None:
    """SQLite and MySQL keep no time zone."""
    return moment.replace(tzinfo=UTC) if moment and moment.tzinfo is None else moment


def _equal(stored: Any, value: Any) -> bool:
    if isinstance(stored, datetime) and isinstance(value, datetime):
        return _utc(stored) == _utc(value)
    is_rounded = isinstance(value, Decimal) and isinstance(stored, float)
    return bool(stored == (float(value) if is_rounded else value))
