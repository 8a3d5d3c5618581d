"""The ways in which a page's new items can be worse than its stored ones."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from scrapy_fedfresh.change.clock import is_date
from scrapy_fedfresh.change.rows import COLUMN_BYTES, Row, cell_of, column_of
from scrapy_fedfresh.change.values import Fields, Path

# A page that has given so many items is judged by them, before the rest have come.
_FAIR_SAMPLE = 10
_READ_CHARACTERS = 200
_MOST_SHAPES = 16
_BLANKS: list[object] = [None, "", " ", "\n", "None", [], [""], [None], {}]
BLANK_CELLS = frozenset(cell_of([((), value)]) for value in _BLANKS)

Classes = Mapping[str, int]  # numbers of items, by the name of their class or else by ""


class Fault(NamedTuple):
    kind: Literal["gone", "empty", "same"]
    item_class: str
    mark: bytes = b""  # the field's column, and then the cell that all items would have

    @property
    def column(self) -> bytes:
        return self.mark[:COLUMN_BYTES]

    def with_any_words(self) -> "Fault":
        return Fault("same", self.item_class, self.column)


def gains(before: Classes, after: Classes) -> dict[str, int]:
    """Count the items that a page has gained, or lost. To change their class is neither."""
    net = sum(after.values()) - sum(before.values())
    if "" in before:
        return {next(iter(after), ""): net} if net else {}
    gained = {name: after.get(name, 0) - before.get(name, 0) for name in {*before, *after}}
    gained = {name: min(max(x, min(net, 0)), max(net, 0)) for name, x in gained.items()}
    return {name: count for name, count in gained.items() if count}


def losses(before: Classes, after: Classes, limit: float) -> dict[Fault, int]:
    """Return the items that a page has lost, of each class that has lost more than a share."""
    return {
        Fault("gone", name): -count
        for name, count in gains(before, after).items()
        if -count > limit * before.get(name, before.get("", 0))
    }


def is_wording(value: object) -> bool:
    """Prices and dates may well become the same on all pages, but words do not."""
    if isinstance(value, (list, tuple)):
        return any(map(is_wording, value))
    if not isinstance(value, str) or is_date(value):
        return False
    letters, digits = (sum(map(x, value[:_READ_CHARACTERS])) for x in (str.isalpha, str.isdigit))
    return letters > (max(3, 2 * digits) if digits else 0)


class FieldWatch:
    """Follows a page's items as they come, for fields that turn empty or all alike."""

    def __init__(self, old_rows: Iterable[Row]) -> None:
        self._before, self._after = _Profile(), _Profile()
        for row in old_rows:
            self._before.add(row)
        self._shapes = [shape for shape, _ in self._before.shapes.most_common(_MOST_SHAPES)]
        self._lost: Counter[bytes] = Counter()  # by items whose nearest old shape had the column
        #: The name of each field that a changed item has.
        self.names: dict[bytes, str] = {}
        self._classes: Counter[str] = Counter()
        self._emptied: dict[bytes, str] = {}  # columns, each with the class of an item
        self._worded: dict[bytes, str] = {}  # marks likewise

    def add(self, row: Row, item_class: str, changed: Fields | None) -> None:
        """Take an item, with its fields if the stored version lacks it."""
        self._after.add(row)
        self._classes[item_class] += 1
        if changed is None:
            return
        cells = dict(row.pairs())
        filled = {column for column, cell in cells.items() if cell not in BLANK_CELLS}
        for path, values in changed.items():
            self.names[column := column_of(path)] = ".".join(path)
            if column in filled:
                filled.update(_enclosing(path))  # a value that has become a record
                is_new = not self._before.marks[mark := column + cells[column]]
                if is_new and self._before.filled[column] and is_wording(values[0][1]):
                    self._worded[mark] = item_class
        for column in self._before.filled.keys() - filled:
            self._emptied.setdefault(column, item_class)
        if self._shapes:
            nearest = min(self._shapes, key=lambda x: (len(x ^ filled), len(x - filled)))
            self._lost.update(nearest - filled)

    def faults(self, limit: float) -> dict[Fault, int]:
        """Return what has befallen more than a share of a class, and how many items."""
        before, after = self._before, self._after
        found = {Fault("same", name, x): after.marks[x] for x, name in self._worded.items()}
        for column, name in self._emptied.items():
            fewer = before.filled[column] - after.filled[column]
            # Items that have gone may account for it, unless they were of another shape.
            lacking = max(fewer + after.items - before.items, self._lost[column])
            found[Fault("empty", name, column)] = min(fewer, lacking)
        scale = max(before.items / after.items, 1) if after.items >= _FAIR_SAMPLE else 1
        return {
            fault: round(count * scale)
            for fault, count in found.items()
            if count > limit * min(self._classes[fault.item_class], before.items)
        }


def wordings(row: Row, fields: Fields, item_class: str) -> set[Fault]:
    """Return the faults that an item would have if other items came to say what it does."""
    worded = {column_of(path) for path, values in fields.items() if is_wording(values[0][1])}
    return {Fault("same", item_class, x + cell) for x, cell in row.pairs() if x in worded}


def shows(row: Row, fault: Fault) -> bool:
    """Say whether an item that has no earlier version looks like those with a fault."""
    cell = dict(row.pairs()).get(fault.column)
    if fault.kind == "empty":
        return cell is None or cell in BLANK_CELLS
    return fault.kind == "same" and cell == fault.mark[COLUMN_BYTES:]


class _Profile:
    def __init__(self) -> None:
        self.items = 0
        self.filled: Counter[bytes] = Counter()
        self.marks: Counter[bytes] = Counter()
        self.shapes: Counter[frozenset[bytes]] = Counter()  # the columns that an item fills

    def add(self, row: Row) -> None:
        pairs = [pair for pair in row.pairs() if pair[1] not in BLANK_CELLS]
        self.items += 1
        self.shapes[shape := frozenset(column for column, _ in pairs)] += 1
        self.filled.update(shape)
        self.marks.update(column + cell for column, cell in pairs)


def _enclosing(path: Path) -> list[bytes]:
    return [column_of(path[:end]) for end in range(1, len(path))]
