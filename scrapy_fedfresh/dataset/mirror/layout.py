"""What a database records of each mirror: its two tables, and the states that write to them."""

import json
from functools import cache

import msgspec
import sqlalchemy as sa

from scrapy_fedfresh.dataset.mirror.columns import Kind, narrowest, sql_type


@cache
def marks(dialect: str) -> sa.Table:
    """Return the table that has a row for each mirror in a database."""
    return sa.Table(
        "_fedfresh_mirrors",
        sa.MetaData(),
        sa.Column("name", sa.String(255), primary_key=True),
        # Earlier releases kept a table's only state in these three. They refuse an empty one.
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("cursor", sa.BigInteger),
        sa.Column("event_at", sa.Double),
        sa.Column("columns", sql_type(Kind.TEXT, dialect), nullable=False),
    )


class Column(msgspec.Struct):
    field: str | None  # None stands for those that have come too late for a column of their own
    name: str
    kinds: int  # those that all its values have fitted
    stored: int = 0  # the same when it was last altered, or 0 if it has yet to be added
    has_gaps: bool = False  # a view has kept it from widening, so values may have been left out

    @property
    def must_widen(self) -> bool:
        return narrowest(self.stored) != narrowest(self.kinds)


class Shape(msgspec.Struct):
    """A table. MySQL commits each alteration at once, so it is recorded before it is made."""

    name: str
    own: dict[str, str] = {}  # our columns' names, which differ where a table had one already
    columns: list[Column] = []


class Owner(msgspec.Struct):
    """A state, and how far its rows have followed it."""

    label: str  # in the column ``_state``
    state: str
    project: str | None = None  # an earlier release did not say
    root: str = ""
    cursor: int = 0
    event_at: float | None = None  # tells that event from the one with its cursor in another state
    logged: int = 0  # the history's cursor
    moves: int = 0  # the latest move that it has followed,
    moved_at: float | None = None  # and its time, or None if any row may be on another page
    #: The pages that rows have moved to since the last review, or None if that may be any.
    arrivals: list[int] | None = None
    needs_fill: bool = True
    inherited: int = 0  # the rows that a lost state had left, until those not found again have gone


class Layout(msgspec.Struct):
    rows: Shape
    history: Shape | None = None
    owners: list[Owner] = []


def read(connection: sa.Connection, name: str) -> Layout | None:
    table = marks(connection.dialect.name)
    mark = connection.execute(table.select().where(table.c.name == name)).first()
    if mark is None:
        return None
    # Only the standard library takes a field's name that has a lone surrogate.
    stored = json.loads(mark.columns)
    if isinstance(stored, list):  # by an earlier release
        owner = Owner(mark.state, mark.state, cursor=mark.cursor or 0, event_at=mark.event_at)
        columns = [Column(field, column, kinds, kinds) for field, column, kinds in stored]
        return Layout(Shape(name, columns=columns), owners=[owner])
    return msgspec.convert(stored, Layout)


def write(connection: sa.Connection, layout: Layout) -> None:
    table = marks(connection.dialect.name)
    name, values = layout.rows.name, {"state": "", "columns": text(layout)}
    if not connection.execute(table.update().where(table.c.name == name), values).rowcount:
        connection.execute(table.insert(), values | {"name": name})


def text(layout: Layout | Shape) -> str:
    return json.dumps(msgspec.to_builtins(layout))
