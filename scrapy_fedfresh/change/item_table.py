"""A page's items as rows of digests, matched as they come against the stored rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.change.clock import is_date, matches_clock, spellings_of_today
from scrapy_fedfresh.change.content import Body
from scrapy_fedfresh.change.detection import Detection
from scrapy_fedfresh.change.faults import FieldWatch
from scrapy_fedfresh.change.rows import (
    CELL_BYTES,
    COLUMN_BYTES,
    Row,
    Version,
    cell_of,
    column_of,
    split,
)
from scrapy_fedfresh.change.values import (
    Fields,
    IncomparableError,
    Path,
    Position,
    flatten,
    may_hold_noise,
    without_noise,
)

_MAX_READ_ITEMS = 8
_MAX_RETIRED = 64  # Items keyed by ever new ids must not grow the version without end.
_NOTHING_IGNORED = Detection()
_ANY_TIME = bytes(CELL_BYTES)


class Reparse(NamedTuple):
    """What is known when the bytes of the stored version are parsed again."""

    drifting: frozenset[str]  # fields whose dates are wrong unless the bytes are new
    has_new_code: bool
    steady: frozenset[str] | None = None  # if given, the dates of all other fields drift

    def drifts(self, name: str) -> bool:
        return name in self.drifting or (self.steady is not None and name not in self.steady)


class ItemTable:
    """Items as rows of digests, with a column for each path to a value."""

    def __init__(
        self,
        detection: Detection,
        previous: Version | None,
        notes: set[str],
        reparse: Reparse | None,
    ) -> None:
        self.rows: list[Row] = []
        self.latest: list[list[Row]] = []  # the forms of each item last added
        self.first: list[Fields] = []
        self.incomparable = 0
        self.classes: Counter[str] = Counter()
        self.watch: FieldWatch | None = None  # once a stored item has changed
        self.latest_moved: list[dict[str, bytes]] = []
        self.clocks: set[bytes] = set()
        self._shown: set[bytes] = set()  # those of them that the page shows, as the site's own
        self._reparse = reparse
        self._dateless_under: set[bytes] = set()
        self._old_by_dateless: defaultdict[Row, list[Row]] = defaultdict(list)
        self._detection = detection
        self._notes = notes
        self._paths: dict[bytes, Path] = {}
        self._old_rows = previous.rows if previous else ()
        self._old_clocks = previous.clocks if previous else frozenset()
        self._old_compared = _compared_columns(previous) if previous else []
        self._compared = set(self._old_compared)
        # Only a version made under other settings can hold columns that are ignored now.
        self._rebased = previous is not None and previous.settings != detection.digest
        self._ignored: set[bytes] = set()
        # The rows again, each in the form in which the previous version holds it, if it does.
        self._as_stored: list[Row] = []
        self._row_classes: list[str] = []
        self._first_unmatched: Fields = {}
        self._unmatched: Counter[Row] = Counter()
        self._old_by_masked: dict[Row, Row] = {}
        self._unmatched_under: tuple[set[bytes], set[bytes]] | None = None

    @property
    def paths(self) -> Iterable[Path]:
        return self._paths.values()

    @property
    def scrape_columns(self) -> set[bytes]:
        return self.clocks - self._shown if self._shown else self.clocks

    def add(
        self, items: Sequence[object], started: float, now: float, bodies: Sequence[Body]
    ) -> list[bool]:
        """For each item, whether the previous version lacks it."""
        # All rows come first: one item that fails to match the clock speaks for the whole field.
        forms = [self._forms(item, started, now) for item in items]
        self.latest, self.latest_moved = [rows for rows, _ in forms], [{} for _ in forms]
        if self.clocks and forms:
            self._find_shown(forms[0][1], now, bodies)
        if self._old_rows:
            self._refresh_unmatched()
        flags = []
        for item, (rows, fields), moved in zip(items, forms, self.latest_moved, strict=True):
            self.classes[item_class := type(item).__name__] += 1
            match = next(filter(self._take_match, rows), None) if self._old_rows else None
            if match is None and rows and self._reparse:
                match = self._match_but_for_dates(rows, fields, moved, self._reparse)
            flags.append(match is None)
            if match is None and not self._first_unmatched:
                self._first_unmatched = fields
            if rows:
                if self._old_rows and (match is None or self.watch):
                    self._watch().add(match or rows[0], item_class, None if match else fields)
                if len(self.first) < _MAX_READ_ITEMS:
                    self.first.append(fields)
                self._row_classes.append(item_class)
                self.rows.append(rows[0])
                self._as_stored.append(match or rows[0])
            if match and self.clocks:  # the page may have shown its date when it was stored
                rows.append(self._old_by_masked.get(self._masked(match), match))
        return flags

    def difference(self) -> tuple[list[Row], list[Row]]:
        """The rows that came and the rows that went."""
        if not self._old_rows:
            return self.rows, []
        new, old = self._count(self._as_stored), self._count(self._old_rows)
        return list((new - old).elements()), list((old - new).elements())

    def differing_paths(self, came: list[Row], went: list[Row]) -> tuple[Path, ...]:
        """The fields that differ, if the rows that came may be edits of the others."""
        if len(came) != len(went):
            return ()
        new, old = (Counter(pair for row in rows for pair in row.pairs()) for rows in (came, went))
        return tuple({self._paths.get(column, ()) for column, _ in (new - old) + (old - new)})

    def latest_digests(self) -> list[list[int]]:
        masks = [self.scrape_columns]
        if self._old_clocks:
            masks += [x for x in (set(self._old_clocks), set()) if x != masks[0]]
        return [
            [_signed_digest(_masked(row, clocks, set())) for row in rows for clocks in masks]
            for rows in self.latest
        ]

    def first_items(self) -> list[Fields]:
        if not (clocks := self.scrape_columns):
            return self.first
        return [
            {path: values for path, values in fields.items() if column_of(path) not in clocks}
            for fields in self.first
        ]

    def digests(self, url: str) -> list[int]:
        blanked = cell_of([((), self._detection.cut(url))]) if url else _ANY_TIME
        digests = []
        for row in map(self._masked, self.rows):
            cells = [
                _ANY_TIME if cell == blanked else cell for cell in split(row.cells, CELL_BYTES)
            ]
            digests.append(xxh3_64_intdigest(b"".join([row.columns, *cells])))
        return digests

    def texts(self, names: tuple[str, ...]) -> dict[str, str]:
        strings: dict[str, list[str]] = {}
        numbers: dict[str, str] = {}
        for path, values in self._first_unmatched.items():
            if path and path[0] in names:
                for _, value in values:
                    members = value if isinstance(value, list | tuple) else [value]
                    strings.setdefault(path[0], []).extend(x for x in members if isinstance(x, str))
                    is_count = type(value) is int and abs(value) < 2**64
                    if len(path) == 1 and (is_count or isinstance(value, float | date)):
                        numbers[path[0]] = str(value)
        cut = self._detection.cut
        return numbers | {name: "\n".join(map(cut, x)) for name, x in strings.items() if x}

    def scrape_times(self) -> list[str]:
        return [".".join(self._paths[column]) for column in self.scrape_columns]

    def retired(self) -> list[bytes]:
        return [column for column in self._old_compared if column not in self._paths][:_MAX_RETIRED]

    def _watch(self) -> FieldWatch:
        if self.watch is None:
            self.watch = FieldWatch(_masked(row, set(), self._ignored) for row in self._old_rows)
            for row, item_class in zip(self._as_stored, self._row_classes, strict=True):
                self.watch.add(row, item_class, None)
        return self.watch

    def _forms(self, item: object, started: float, now: float) -> tuple[list[Row], Fields]:
        """The item's row, then any that a stored version may hold instead, and its fields."""
        try:
            fields = flatten(item, self._detection)
            rows = [_row(form) for form in self._with_ever_more_noise(fields)]
        except Exception as error:  # The spider's own classes run here.
            known = isinstance(error, IncomparableError)
            reason = error if known else f"reading it raised {type(error).__name__}"
            self._notes.add(
                f"An item of type {type(item).__name__} cannot be compared, because {reason}. "
                "It is emitted on every fetch; FEDFRESH_IGNORE_FIELDS can leave the field out"
            )
            self.incomparable += 1
            return [], {}
        for path, values in fields.items():
            self._observe(path, values, started, now)
        if self._rebased:
            self._ignored.update(map(column_of, flatten(item, _NOTHING_IGNORED).keys() - fields))
        return rows, fields

    def _with_ever_more_noise(self, fields: Fields) -> Iterator[Fields]:
        """So that a setting that cuts more repeats no item that has stayed the same."""
        detection = self._detection
        if may_hold_noise(fields, detection):
            yield without_noise(fields, detection)
            patterns = detection.ignore_patterns
            if self._rebased:
                yield without_noise(fields, replace(detection, ignore_params=()))
                for count in reversed(range(len(patterns))):
                    yield without_noise(
                        fields, replace(detection, ignore_patterns=patterns[:count])
                    )
            elif detection.cuts:
                return
        yield fields

    def _observe(
        self, path: Path, values: list[tuple[Position, Any]], started: float, now: float
    ) -> None:
        column = column_of(path)
        self._paths[column] = path
        if column not in self._compared and all(matches_clock(x, started, now) for _, x in values):
            self.clocks.add(column)
        else:
            self.clocks.discard(column)
            self._compared.add(column)

    def _find_shown(self, fields: Fields, now: float, bodies: Sequence[Body]) -> None:
        """A date that stands in the page is the site's own, even while it is today's."""
        for path, values in fields.items():
            if (column := column_of(path)) in self.clocks and column not in self._shown:
                spellings = spellings_of_today(values[0][1], now)
                if any(spelling in body.data for body in bodies for spelling in spellings):
                    self._shown.add(column)

    def _match_but_for_dates(
        self, rows: list[Row], fields: Fields, moved: dict[str, bytes], reparse: Reparse
    ) -> Row | None:
        """Note in ``moved`` an item's new dates. If they merely drift, give it its stored row."""
        dates = {
            column: ".".join(path)
            for path, values in fields.items()
            if (column := column_of(path)) not in self.clocks and any(is_date(x) for _, x in values)
        }
        if not dates:
            return None
        hidden = self.scrape_columns.union(dates)
        if hidden != self._dateless_under:
            self._dateless_under, self._old_by_dateless = hidden, defaultdict(list)
            for old in self._old_rows:
                self._old_by_dateless[_masked(old, hidden, self._ignored)].append(old)
        alike = self._old_by_dateless[_masked(rows[0], hidden, self._ignored)]
        before = next((old for old in alike if self._unmatched[self._masked(old)]), None)
        known = set(before.pairs()) if before else self._old_pairs
        for column, cell in set(rows[0].pairs()) - known:
            if (name := dates.get(column)) and (
                before or reparse.has_new_code or reparse.drifts(name)
            ):
                moved[name] = column + cell
        if before and moved and all(map(reparse.drifts, moved)) and self._take_match(before):
            rows[0] = before
            return before
        return None

    @cached_property
    def _old_pairs(self) -> set[tuple[bytes, bytes]]:
        return {pair for row in self._old_rows for pair in row.pairs()}

    def _refresh_unmatched(self) -> None:
        if self._unmatched_under != (self.scrape_columns, self._ignored):
            self._unmatched_under = (set(self.scrape_columns), set(self._ignored))
            self._unmatched = self._count(self._old_rows) - self._count(self._as_stored)
            if self.clocks:
                self._old_by_masked = {self._masked(row): row for row in self._old_rows}

    def _take_match(self, row: Row) -> bool:
        key = self._masked(row)
        if not self._unmatched[key]:
            return False
        self._unmatched[key] -= 1
        return True

    def _count(self, rows: Iterable[Row]) -> Counter[Row]:
        return Counter(map(self._masked, rows))

    def _masked(self, row: Row) -> Row:
        return _masked(row, self.scrape_columns, self._ignored)


def _masked(row: Row, clocks: set[bytes], ignored: set[bytes]) -> Row:
    """``row`` without its ignored fields, and with all scrape times alike."""
    if not clocks and not ignored:
        return row
    kept = [pair for pair in row.pairs() if pair[0] not in ignored]
    return Row(
        b"".join([column for column, _ in kept]),
        b"".join([_ANY_TIME if column in clocks else cell for column, cell in kept]),
    )


def _signed_digest(row: Row) -> int:
    return xxh3_64_intdigest(row.columns + row.cells) - 2**63


def _row(fields: Fields) -> Row:
    cells = sorted([(column_of(path), cell_of(values)) for path, values in fields.items()])
    return Row(b"".join([pair[0] for pair in cells]), b"".join([pair[1] for pair in cells]))


def _compared_columns(version: Version) -> list[bytes]:
    """The columns that have failed to match the clock, those seen last coming first."""
    shapes = {row.columns for row in version.rows}
    present = {column for shape in shapes for column in split(shape, COLUMN_BYTES)}
    return [*sorted(present - version.clocks), *version.retired]
