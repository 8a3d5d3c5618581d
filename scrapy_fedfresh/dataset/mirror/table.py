"""The mirror's table during one transaction, and the row that marks it as ours."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import msgspec
import sqlalchemy as sa

from scrapy_fedfresh.dataset.mirror import columns
from scrapy_fedfresh.dataset.values import Fields
from scrapy_fedfresh.errors import SettingError

KEY, OTHER_FIELDS = "_key", "_other"
MOST_KEY_LENGTH = 600  # an entry of PostgreSQL's indexes has at most 2,704 bytes
MOST_COLUMNS = 300  # and one of its rows 8 kB, less what it can move elsewhere
KEYS_PER_STATEMENT = 500

MARKS = sa.Table(
    "_fedfresh_mirrors",
    sa.MetaData(),
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("cursor", sa.BigInteger),
    sa.Column("event_at", sa.Double),
    sa.Column("columns", sa.Text, nullable=False),
)


class Column(msgspec.Struct):
    name: str
    kinds: int  # those that all its values have fitted


class MirrorTable:
    """Making one locks the table against other workers, and creates it if need be."""

    def __init__(self, connection: sa.Connection, name: str, state: str) -> None:
        self.cursor: int | None = None  # unless its rows are of no known cursor
        self.event_at: float | None = None
        self._connection, self._dialect = connection, connection.dialect.name
        self._name = name = columns.identifier(name)
        self._quote = connection.dialect.identifier_preparer.quote_identifier
        #: By field. None stands for those that have come too late for a column of their own.
        self._columns: dict[str | None, Column] = {}
        self._taken = [KEY]
        inspector, mark = sa.inspect(connection), None
        if inspector.has_table(MARKS.name):
            query = MARKS.select().where(MARKS.c.name == name).with_for_update()
            mark = connection.execute(query).first()
        if inspector.has_table(name):
            self._taken = [column["name"] for column in inspector.get_columns(name)]
            self._adopt(mark, state)
        else:
            MARKS.create(connection, checkfirst=True)
            connection.execute(MARKS.delete().where(MARKS.c.name == name))
            connection.execute(MARKS.insert().values(name=name, state=state, columns="[]"))
            self._table().create(connection)

    def save(self, cursor: int, event_at: float | None) -> None:
        layout = json.dumps([(field, x.name, x.kinds) for field, x in self._columns.items()])
        update = MARKS.update().where(MARKS.c.name == self._name)
        self._connection.execute(update.values(cursor=cursor, event_at=event_at, columns=layout))

    def count(self) -> int:
        query = sa.select(sa.func.count()).select_from(self._table())
        return self._connection.execute(query).scalar_one()

    def keys(self) -> Iterator[list[str]]:
        """Yield the rows' keys in chunks. Rows may be deleted meanwhile."""
        key = self._table().c.key
        query = rest = sa.select(key).order_by(key).limit(KEYS_PER_STATEMENT)
        while keys := list(self._connection.scalars(rest)):
            yield keys
            rest = query.where(key > keys[-1])

    def make_room(self, items: Iterable[Fields]) -> bool:
        """Add and widen columns for some items. Return False if that has emptied a column."""
        needs: dict[str | None, int] = {}
        free = MOST_COLUMNS - len(self._columns)
        for item in items:
            for field, value in item.items():
                if field not in needs and field not in self._columns and (free := free - 1) < 0:
                    needs[None] = columns.Kind.JSON.value
                else:
                    kinds = columns.kinds_of(value, self._dialect).value
                    needs[field] = needs.get(field, kinds) & kinds
        return all([self._fit(field, kinds) for field, kinds in needs.items()])  # noqa: C419

    def delete(self, keys: Collection[str]) -> None:
        table = self._table()
        for chunk in _chunks([_row_key(key) for key in keys]):
            self._connection.execute(table.delete().where(table.c.key.in_(chunk)))

    def upsert(self, items: Mapping[str, Fields]) -> None:
        """Write items for which there is room."""
        table, execute = self._table(), self._connection.execute
        rows = dict(zip(map(_row_key, items), self._rows(items.values()), strict=True))
        known: set[str] = set()
        for chunk in _chunks(list(rows)):
            known.update(execute(sa.select(table.c.key).where(table.c.key.in_(chunk))).scalars())
        if changed := [row | {"known": key} for key, row in rows.items() if key in known]:
            execute(table.update().where(table.c.key == sa.bindparam("known")), changed)
        if added := [row | {"key": key} for key, row in rows.items() if key not in known]:
            execute(table.insert(), added)

    def _adopt(self, mark: sa.Row[Any] | None, state: str) -> None:
        if mark is None or KEY not in self._taken:
            raise SettingError(
                f"The database of FEDFRESH_MIRROR has a table {self._name!r} that scrapy-fedfresh "
                "did not make. It was left as it is. Set FEDFRESH_MIRROR_TABLE to another name."
            )
        if mark.state != state:
            raise SettingError(
                f"The table {self._name!r} mirrors the state {mark.state!r}, and this crawl has "
                f"the state {state!r}. It was left as it is. Set FEDFRESH_MIRROR_TABLE to another "
                "name, or drop the table."
            )
        layout = json.loads(mark.columns)
        self._columns = {x: Column(name, kinds) for x, name, kinds in layout if name in self._taken}
        if len(self._columns) == len(layout):
            self.cursor, self.event_at = mark.cursor, mark.event_at

    def _table(self) -> sa.Table:
        # Parameters are named after the columns' keys, and so hold nothing of a field's name.
        return sa.Table(
            self._name,
            sa.MetaData(),
            sa.Column(KEY, sa.String(MOST_KEY_LENGTH), key="key", primary_key=True),
            *(
                sa.Column(x.name, columns.sql_type(x.kinds), key=f"c{number}", quote=True)
                for number, x in enumerate(self._columns.values())
            ),
            quote=True,
            implicit_returning=False,
        )

    def _rows(self, items: Iterable[Fields]) -> Iterator[dict[str, Any]]:
        plan = [
            (f"c{number}", field, columns.converter(column.kinds, self._dialect))
            for number, (field, column) in enumerate(self._columns.items())
        ]
        for item in items:
            other = {field: value for field, value in item.items() if field not in self._columns}
            yield {
                key: convert((other or None) if field is None else item.get(field))
                for key, field, convert in plan
            }

    def _fit(self, field: str | None, kinds: int) -> bool:
        if (column := self._columns.get(field)) is None:
            name = columns.identifier(OTHER_FIELDS if field is None else field, self._taken)
            self._columns[field] = Column(name, kinds)
            self._taken.append(name)
            self._alter("ADD {column} {type}", self._columns[field])
            return True
        before, column.kinds = column.kinds, column.kinds & kinds
        if columns.narrowest(before) == columns.narrowest(column.kinds):
            return True
        # The values come anew from the dataset, since casts differ and may round.
        if self._dialect == "postgresql":
            self._alter("ALTER {column} TYPE {type} USING NULL", column)
        else:
            with self._without_dependants():
                self._alter("DROP COLUMN {column}", column)
                self._alter("ADD {column} {type}", column)
        return before == columns.ANY

    def _alter(self, action: str, column: Column) -> None:
        sql_type = columns.sql_type(column.kinds).compile(self._connection.dialect)
        action = action.format(column=self._quote(column.name), type=sql_type)
        self._connection.exec_driver_sql(f"ALTER TABLE {self._quote(self._name)} {action}")

    @contextmanager
    def _without_dependants(self) -> Iterator[None]:
        """SQLite drops no column that an index, a view or a trigger uses."""
        run = self._connection.exec_driver_sql
        query = (
            "SELECT type, name, sql FROM sqlite_master WHERE type IN ('view', 'trigger')"
            " OR type = 'index' AND sql NOT NULL AND tbl_name = ? ORDER BY rowid"
        )
        dependants = run(query, (self._name,)).all() if self._dialect == "sqlite" else []
        for kind, name, _ in dependants:
            run(f"DROP {kind} IF EXISTS {self._quote(name)}")
        yield
        for _, _, sql in dependants:
            run(sql)


def _row_key(key: str) -> str:
    if len(key) <= MOST_KEY_LENGTH:
        return key
    return key[: MOST_KEY_LENGTH - 32] + sha256(key.encode()).hexdigest()[:32]


def _chunks(keys: list[str]) -> Iterator[list[str]]:
    return (keys[n : n + KEYS_PER_STATEMENT] for n in range(0, len(keys), KEYS_PER_STATEMENT))
