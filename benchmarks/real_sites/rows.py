"""Compares the mirrored table with the items of a stock run."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Container
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, object]


@dataclass(frozen=True)
class Differences:
    #: How many keys stock gave.
    rows: int
    #: For each key, the fields that differ, with both values.
    wrong: dict[str, dict[str, Row]]
    missing: list[Row]
    extra: list[Row]


def read_feed(path: Path) -> list[Row]:
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def read_mirror(path: Path, table: str) -> list[Row]:
    """Return the rows without the add-on's own columns. A table that is absent has none."""
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
            return []
        rows = map(dict, database.execute(f'SELECT * FROM "{table}"'))
        return [{name: row[name] for name in row if not name.startswith("_")} for row in rows]


def key_of(row: Row, key: str) -> str:
    return "|".join(str(row.get(field)) for field in key.split(","))


def compare(stock: list[Row], mirror: list[Row], key: str) -> Differences:
    """Where stock gives several items for one key, any of them is right."""
    unmatched = defaultdict(list)
    for item in stock:
        unmatched[key_of(item, key)].append(item)
    rows, wrong, extra = len(unmatched), {}, []
    for row in mirror:
        items = unmatched.pop(key_of(row, key), None)
        if items is None:
            extra.append(row)
        elif fields := min((_differing_fields(item, row) for item in items), key=len):
            wrong[key_of(row, key)] = fields
    return Differences(rows, wrong, [items[0] for items in unmatched.values()], extra)


def count_wrong(differences: Differences, but_for: Container[str]) -> int:
    """Count the rows that are wrong in a field other than these."""
    return sum(any(name not in but_for for name in row) for row in differences.wrong.values())


def _differing_fields(item: Row, row: Row) -> dict[str, Row]:
    return {
        name: {"stock": item.get(name), "mirror": row.get(name)}
        for name in item | row
        if item.get(name) != row.get(name)
    }
