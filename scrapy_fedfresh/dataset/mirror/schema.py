"""Makes and alters a mirror's two tables. No row is written while an alteration holds its lock."""

from collections.abc import Callable, Iterable
from typing import Any
from zlib import crc32

import sqlalchemy as sa

from scrapy_fedfresh.dataset.mirror import columns, layout
from scrapy_fedfresh.dataset.mirror.columns import Kind
from scrapy_fedfresh.dataset.mirror.dialects import Dialect
from scrapy_fedfresh.dataset.mirror.layout import Column, Layout, Shape
from scrapy_fedfresh.dataset.values import Fields
from scrapy_fedfresh.errors import SettingError

OTHER_FIELDS = "_other"
# An entry of PostgreSQL's indexes has at most 2,704 bytes, and one of MySQL's 768 characters.
MOST_KEY_LENGTH, MOST_LABEL_LENGTH = 600, 160

_LENGTHS = {"_key": MOST_KEY_LENGTH, "_state": MOST_LABEL_LENGTH, "_op": 6}
_KINDS = {
    "_url": Kind.TEXT,
    "_page": Kind.INTEGER,
    "_added_at": Kind.TIMESTAMP_UTC,
    "_changed_at": Kind.TIMESTAMP_UTC,
    "_checked_at": Kind.TIMESTAMP_UTC,
    "_at": Kind.TIMESTAMP_UTC,
}
_OF_ROWS = ("_key", "_state", "_url", "_page", "_added_at", "_changed_at", "_checked_at")
_OF_HISTORY = ("_key", "_state", "_url", "_op", "_at")


def table_of(shape: Shape, dialect: str, **options: Any) -> sa.Table:
    """Parameters are named after the columns' keys, and so hold nothing of a field's name."""
    return sa.Table(
        shape.name,
        sa.MetaData(),
        *(
            sa.Column(x, _own_type(own, dialect), key=own, quote=True)
            for own, x in shape.own.items()
        ),
        *(
            sa.Column(x.name, columns.sql_type(x.stored, dialect), key=f"c{number}", quote=True)
            for number, x in enumerate(shape.columns)
            if x.stored
        ),
        quote=True,
        implicit_returning=False,
        **options,
    )


def _own_type(own: str, dialect: str) -> sa.types.TypeEngine[Any]:
    return sa.String(_LENGTHS[own]) if own in _LENGTHS else columns.sql_type(_KINDS[own], dialect)


def needs_of(items: Iterable[Fields], dialect: str) -> dict[str, int]:
    """Return the kinds of column that each field's values fit."""
    needs: dict[str, int] = {}
    for item in items:
        for field, value in item.items():
            kinds = columns.kinds_of(value, dialect).value
            needs[field] = needs.get(field, kinds) & kinds
    return needs


def find(dialect: Dialect, name: str) -> Layout:
    """Return a table's layout, or that of a new one. Refuse a table that is the user's."""
    connection, marks = dialect.connection, layout.marks(dialect.name)
    inspector = sa.inspect(connection)
    found = layout.read(connection, name) if inspector.has_table(marks.name) else None
    if inspector.has_table(name):
        if found is None or all(x["name"] != "_key" for x in inspector.get_columns(name)):
            raise SettingError(
                f"The database of FEDFRESH_MIRROR has a table {name!r} that scrapy-fedfresh "
                "did not make. It was left as it is. Set FEDFRESH_MIRROR_TABLE to another name."
            )
        return found
    marks.create(connection, checkfirst=True)
    found = found or Layout(Shape(name))
    found.rows = Shape(name)  # the history outlives a table that is dropped
    for owner in found.owners:
        owner.needs_fill, owner.inherited = True, 0
    return found


class Schema:
    def __init__(self, dialect: Dialect, mirror: Layout, warn: Callable[..., None]) -> None:
        self._dialect, self._connection = dialect, dialect.connection
        self._layout = mirror
        self._warn = warn

    def complete(self) -> None:
        """Add the tables and the columns that are missing, and a key that fits all the states."""
        mirror = self._layout
        if mirror.history is None:
            mirror.history = Shape(self._name_for_history())
        if not sa.inspect(self._connection).has_table(mirror.history.name):
            mirror.history = Shape(mirror.history.name)
            for owner in mirror.owners:
                owner.logged = 0
        self._complete(mirror.rows, _OF_ROWS)
        self._complete(mirror.history, _OF_HISTORY)
        if len(mirror.owners) > 1:
            self._extend_key()

    def check_sharing(self) -> None:
        """Refuse a second state while the user's tables take ``_key`` alone to be unique."""
        name, inspector = self._layout.rows.name, sa.inspect(self._connection)
        if referring := [
            table
            for (_, table), keys in inspector.get_multi_foreign_keys().items()
            for key in keys
            if key["referred_table"] == name and len(key["constrained_columns"]) == 1
            if key["referred_columns"] in ([], ["_key"])
        ]:
            raise SettingError(
                f"The table {name!r} mirrors another state, and a foreign key of {referring[0]!r} "
                "keeps its primary key from becoming (_state, _key). It was left as it is. Set "
                "FEDFRESH_MIRROR_TABLE to another name, or drop that foreign key."
            )

    def add_indexes(self) -> None:
        assert self._layout.history
        for shape, keys in (
            (self._layout.rows, ("_page", "_state")),
            (self._layout.history, ("_at",)),
            (self._layout.history, ("_key",)),
        ):
            table = table_of(shape, self._dialect.name)
            name = f"_fedfresh_{crc32(shape.name.encode()):08x}{keys[0]}"
            index = sa.Index(name, *(table.c[key] for key in keys))
            index.create(self._connection, checkfirst=True)

    def make_room(self, needs: dict[str, int]) -> bool:
        """Add and widen columns. Say whether any values had to be cast."""
        assert self._layout.history
        has_cast = False
        for shape in (self._layout.rows, self._layout.history):
            self._plan(shape, needs)
            if new := [column for column in shape.columns if not column.stored]:
                layout.write(self._connection, self._layout)
            for column in new:
                kind = columns.sql_type(column.kinds, self._dialect.name)
                self._add(shape, sa.Column(column.name, kind, quote=True))
                column.stored = column.kinds
            for column in shape.columns:
                has_cast |= self._fit(shape, column)
        return has_cast

    def _name_for_history(self) -> str:
        table, inspector = self._layout.rows.name, sa.inspect(self._connection)
        taken = [table, *inspector.get_table_names(), *inspector.get_view_names()]
        name = columns.identifier(f"{table}_history", taken)
        if name != f"{table}_history":
            self._warn("The history of %r is kept in %r, as its own name is taken.", table, name)
        return name

    def _complete(self, shape: Shape, wanted: tuple[str, ...]) -> None:
        is_rows = shape is self._layout.rows
        if not sa.inspect(self._connection).has_table(shape.name):
            shape.own = {own: own for own in wanted}
            layout.write(self._connection, self._layout)
            table = table_of(shape, self._dialect.name, **self._dialect.table_options())
            if is_rows:
                table.append_constraint(sa.PrimaryKeyConstraint("_key"))
            table.create(self._connection)
        present = self._names(shape)
        shape.own.setdefault("_key", "_key")
        for own in wanted:
            name = shape.own.setdefault(own, columns.identifier(own, present))
            if name not in present:
                layout.write(self._connection, self._layout)
                # The rows that are there belong to the first state, and a default rewrites none.
                default = self._layout.owners[0].label if own == "_state" else None
                kind = _own_type(own, self._dialect.name)
                self._add(shape, sa.Column(name, kind, server_default=default))
                self._ask_for_fill(shape)
        for column in shape.columns:
            if column.name in present:
                column.stored = column.stored or column.kinds
            elif column.stored:
                column.stored = 0
                self._ask_for_fill(shape)

    def _extend_key(self) -> None:
        rows = self._layout.rows
        key = sa.inspect(self._connection).get_pk_constraint(rows.name)
        if len(key["constrained_columns"]) == 1:
            self._dialect.extend_key(rows.name, rows.own["_state"], "_key")

    def _plan(self, shape: Shape, needs: dict[str, int]) -> None:
        known = {column.field: column for column in shape.columns}
        taken: list[str] = []
        for wanted, needed in needs.items():
            fits = wanted in known or len(known) < self._dialect.most_columns
            field, kinds = (wanted, needed) if fits else (None, Kind.JSON.value)
            if field not in known:
                taken = taken or self._names(shape) + [x.name for x in shape.columns]
                name = OTHER_FIELDS if field is None else field
                taken.append(columns.identifier(name, taken, self._dialect.name))
                known[field] = Column(field, taken[-1], kinds)
                shape.columns.append(known[field])
            known[field].kinds &= kinds

    def _fit(self, shape: Shape, column: Column) -> bool:
        if not column.must_widen:
            column.stored = column.kinds
            return False
        if views := self._dialect.views_of(shape.name, column.name):
            self._warn(
                "The column %r of the table %r needs a wider type, but the view %s uses it. Values "
                "that do not fit are NULL meanwhile. Drop the view, run the crawl, and create the "
                "view again.",
                column.name,
                shape.name,
                " and the view ".join(views),
            )
            column.has_gaps = True
            return False
        self._dialect.widen(shape.name, column)
        has_cast, column.stored = column.stored != columns.ANY or column.has_gaps, column.kinds
        column.has_gaps = False
        if has_cast:  # a dataset has the values as they were before
            self._ask_for_fill(shape)
        layout.write(self._connection, self._layout)
        return has_cast

    def _add(self, shape: Shape, column: sa.Column[Any]) -> None:
        sa.Table(shape.name, sa.MetaData(), column)  # MySQL's compiler asks for its table
        self._dialect.add(shape.name, column)

    def _ask_for_fill(self, shape: Shape) -> None:
        for owner in self._layout.owners:
            owner.needs_fill |= shape is self._layout.rows

    def _names(self, shape: Shape) -> list[str]:
        return [x["name"] for x in sa.inspect(self._connection).get_columns(shape.name)]
