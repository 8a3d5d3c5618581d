"""What SQLite, PostgreSQL and MySQL each need to be locked and altered without blocking readers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

import sqlalchemy as sa

from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.dataset.mirror import columns
from scrapy_fedfresh.dataset.mirror.columns import Kind
from scrapy_fedfresh.dataset.mirror.layout import Column

#: New readers queue behind a statement that waits for an old one, so it soon gives up.
YIELD_MS = 200
#: The wait for another writer, which keeps no reader waiting.
WAIT_S = 5
_NUMBERS = Kind.INTEGER | Kind.FLOAT | Kind.NUMERIC
_SPARE = "_fedfresh_spare"


class Dialect:
    """A connection, with the statements that differ between databases."""

    name: str
    most_columns = 300  # a row of PostgreSQL has 8 kB, less what it can move elsewhere

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.quote = connection.dialect.identifier_preparer.quote_identifier
        self._run = connection.exec_driver_sql

    @contextmanager
    def transaction(self, table: str) -> Iterator[None]:
        """Keep out all other states and workers that write to a table."""
        raise NotImplementedError

    def table_options(self) -> dict[str, Any]:
        return {}

    def alter(self, table: str, action: str) -> None:
        self._run(f"ALTER TABLE {self.quote(table)} {action}")

    def add(self, table: str, column: sa.Column[Any]) -> None:
        definition = sa.schema.CreateColumn(column).compile(dialect=self.connection.dialect)
        self.alter(table, f"ADD {definition}")

    def views_of(self, table: str, column: str) -> list[str]:
        """Name the views that keep a column from being widened."""
        return []

    def widen(self, table: str, column: Column) -> None:
        """Give a column the type that it needs, and convert its values."""
        raise NotImplementedError

    def extend_key(self, table: str, state: str, key: str) -> None:
        """Make the primary key one of two columns."""
        raise NotImplementedError

    def _type(self, kinds: int) -> str:
        return columns.sql_type(kinds, self.name).compile(self.connection.dialect)


class Sqlite(Dialect):
    name = "sqlite"

    @contextmanager
    def transaction(self, table: str) -> Iterator[None]:
        with self.connection.begin():
            # Readers are locked out only by the commit, unless pages are written before it.
            self._run("PRAGMA cache_spill = OFF")
            self._run("PRAGMA cache_size = -32000")
            self._run(f"PRAGMA busy_timeout = {WAIT_S * 1000}")
            # The driver would begin only at the first row, after the changes of columns.
            self._run("BEGIN IMMEDIATE")
            self._run(f"PRAGMA busy_timeout = {YIELD_MS}")
            yield

    def widen(self, table: str, column: Column) -> None:
        dialect, name = self.connection.dialect, self.quote(column.name)
        old = columns.sql_type(column.stored, self.name).dialect_impl(dialect)
        new = columns.sql_type(column.kinds, self.name).dialect_impl(dialect)

        read, bind = old.result_processor(dialect, None), new.bind_processor(dialect)
        convert = columns.converter(column.kinds, self.name)

        def widened(value: Any) -> Any:
            value = convert(read(value) if read else value)
            return bind(value) if bind else value

        driver: Any = self.connection.connection.driver_connection
        driver.create_function("widened", 1, widened)
        with self._without_dependants(table):
            self.alter(table, f"ADD {_SPARE} {self._type(column.kinds)}")
            self._run(f"UPDATE {self.quote(table)} SET {_SPARE} = widened({name})")  # noqa: S608
            self.alter(table, f"DROP COLUMN {name}")
            self.alter(table, f"RENAME COLUMN {_SPARE} TO {name}")

    def extend_key(self, table: str, state: str, key: str) -> None:
        """SQLite alters no key, so the table is copied, with the user's own columns."""
        query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?"
        sql = self._run(query, (table,)).scalar_one()
        wider = f"PRIMARY KEY ({self.quote(state)}, {self.quote(key)})"
        query = "SELECT name FROM pragma_table_info(?)"  # which leaves out generated columns
        names = ", ".join(map(self.quote, self._run(query, (table,)).scalars()))
        with self._without_dependants(table):
            self._run("PRAGMA legacy_alter_table = ON")  # or foreign keys would follow the old one
            self.alter(table, f"RENAME TO {_SPARE}")
            self._run("PRAGMA legacy_alter_table = OFF")
            self._run(re.sub(rf'PRIMARY KEY \("?{key}"?\)', lambda _: wider, sql))
            self._run(f"INSERT INTO {self.quote(table)} ({names}) SELECT {names} FROM {_SPARE}")  # noqa: S608
            self._run(f"DROP TABLE {_SPARE}")

    @contextmanager
    def _without_dependants(self, table: str) -> Iterator[None]:
        """SQLite drops no column that an index, a view or a trigger uses."""
        query = (
            "SELECT type, name, sql FROM sqlite_master WHERE type IN ('view', 'trigger')"
            " OR type = 'index' AND sql NOT NULL AND tbl_name = ? ORDER BY rowid"
        )
        dependants = self._run(query, (table,)).all()
        for kind, name, _ in dependants:
            self._run(f"DROP {kind} IF EXISTS {self.quote(name)}")
        yield
        for _, _, sql in dependants:
            self._run(sql)


class Postgresql(Dialect):
    """Nothing here outlasts a transaction, since a pooler may give the next another session."""

    name = "postgresql"

    @contextmanager
    def transaction(self, table: str) -> Iterator[None]:
        with self.connection.begin():
            self._run(f"SET LOCAL lock_timeout = '{WAIT_S}s'")
            self._run(f"SELECT pg_advisory_xact_lock({crc32(table.encode())})")
            yield

    def alter(self, table: str, action: str) -> None:
        self._run(f"SET LOCAL lock_timeout = {YIELD_MS}")
        super().alter(table, action)

    def views_of(self, table: str, column: str) -> list[str]:
        query = sa.text(
            "SELECT DISTINCT CAST(CAST(ev_class AS regclass) AS text) FROM pg_depend"
            " JOIN pg_rewrite ON pg_rewrite.oid = objid"
            " JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid"
            " WHERE refobjid = to_regclass(quote_ident(:table)) AND attname = :column ORDER BY 1"
        )
        return list(self.connection.scalars(query, {"table": table, "column": column}))

    def widen(self, table: str, column: Column) -> None:
        name, kind = self.quote(column.name), self._type(column.kinds)
        is_binary = columns.narrowest(column.stored) == Kind.BINARY
        value = f"replace(encode({name}, 'base64'), chr(10), '')" if is_binary else name
        value = f"to_jsonb({value})"
        if columns.narrowest(column.kinds) != Kind.JSON:
            value = f"CAST({value} #>> '{{}}' AS {kind})"
        self.alter(table, f"ALTER {name} TYPE {kind} USING {value}")

    def extend_key(self, table: str, state: str, key: str) -> None:
        old = self.quote(str(sa.inspect(self.connection).get_pk_constraint(table)["name"]))
        new = f"{self.quote(state)}, {self.quote(key)}"
        self.alter(table, f"DROP CONSTRAINT {old}, ADD PRIMARY KEY ({new})")


class Mysql(Dialect):
    """MariaDB too. An alteration ends the transaction, so the lock belongs to the session."""

    name = "mysql"
    most_columns = 150  # InnoDB keeps up to 40 bytes of each in a row of 8 kB

    @contextmanager
    def transaction(self, table: str) -> Iterator[None]:
        lock = f"CONCAT('fedfresh ', CRC32(DATABASE()), ' {crc32(table.encode())}')"
        try:
            with self.connection.begin():
                self._run(f"SET lock_wait_timeout = 1, innodb_lock_wait_timeout = {WAIT_S}")
                if not self._run(f"SELECT GET_LOCK({lock}, {WAIT_S})").scalar():
                    raise TargetError("Another crawl is writing to its table.")
                yield
        finally:
            if not self.connection.invalidated:
                self._run(f"DO RELEASE_LOCK({lock})")

    def table_options(self) -> dict[str, Any]:
        """The default collations take keys for equal that differ in case or in trailing spaces."""
        dialect: Any = self.connection.dialect
        collation = "utf8mb4_nopad_bin" if dialect.is_mariadb else "utf8mb4_0900_bin"
        options = {"charset": "utf8mb4", "collate": collation, "row_format": "DYNAMIC"}
        return {f"{dialect.name}_{name}": value for name, value in options.items()}

    def widen(self, table: str, column: Column) -> None:
        name, kind = self.quote(column.name), self._type(column.kinds)
        old, new = columns.narrowest(column.stored), columns.narrowest(column.kinds)
        if new in _NUMBERS or column.stored == columns.ANY:
            self.alter(table, f"MODIFY {name} {kind}")
            return
        value = {
            Kind.BOOLEAN: f"ELT({name} + 1, 'false', 'true')",
            Kind.BINARY: f"REPLACE(TO_BASE64({name}), CHAR(10 USING ascii), '')",
            Kind.TIMESTAMP: f"REPLACE({name}, ' ', 'T')",
            Kind.TIMESTAMP_UTC: f"CONCAT(REPLACE({name}, ' ', 'T'), '+00:00')",
        }.get(old, f"CAST({name} AS CHAR)")
        if new == Kind.JSON and old not in _NUMBERS | Kind.BOOLEAN:
            value = f"JSON_QUOTE({value})"
        if any(x["name"] == _SPARE for x in sa.inspect(self.connection).get_columns(table)):
            self.alter(table, f"DROP {_SPARE}")  # an attempt has been cut short
        self.alter(table, f"ADD {_SPARE} {self._type(Kind.TEXT)}")
        self._run(f"UPDATE {self.quote(table)} SET {_SPARE} = {value}")  # noqa: S608
        # MySQL's instant way fails on a long name.
        self.alter(table, f"DROP {name}, CHANGE {_SPARE} {name} {kind}, ALGORITHM = COPY")

    def extend_key(self, table: str, state: str, key: str) -> None:
        new = f"{self.quote(state)}, {self.quote(key)}"
        self.alter(table, f"DROP PRIMARY KEY, ADD PRIMARY KEY ({new})")


DIALECTS = {"sqlite": Sqlite, "postgresql": Postgresql, "mysql": Mysql, "mariadb": Mysql}
