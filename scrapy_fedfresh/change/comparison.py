"""One fetch of a page, set against the stored version of the fetch before."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.change.content import Body, content_digest
from scrapy_fedfresh.change.detection import Detection
from scrapy_fedfresh.change.faults import Fault, FieldWatch, gains, losses, shows, wordings
from scrapy_fedfresh.change.pdf import is_pdf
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
    is_date,
    matches_clock,
    may_hold_noise,
    spellings_of_today,
    without_noise,
)

_MAX_WAITING_BYTES = 16 * 2**20  # A page with many steps must not keep them all in memory.

_MAX_READ_ITEMS = 8
_MAX_RETIRED = 64  # Items keyed by ever new ids must not grow the version without end.
_NOTHING_IGNORED = Detection()
_ANY_TIME = bytes(CELL_BYTES)


@dataclass(frozen=True, slots=True)
class Verdict:
    #: To be stored, and handed to the page's next comparison.
    version: bytes
    changed: bool
    #: The previous version was made under other settings or is unreadable.
    rebased: bool
    items_added: int
    items_removed: int
    fields: tuple[str, ...]
    #: Lines for the log, free of URLs and values so that each can be logged once.
    notes: tuple[str, ...]
    #: The strings of the first item that differed, or else a lone number or time, by field.
    texts: dict[str, str] = field(default_factory=dict)
    #: The whole paths of ``fields``. An empty one stands for any that the items have lost.
    paths: tuple[Path, ...] = ()


class Reparse(NamedTuple):
    """What is known when the bytes of the stored version are parsed again."""

    drifting: frozenset[str]  # fields whose dates are wrong unless the bytes are new
    has_new_code: bool
    steady: frozenset[str] | None = None  # if given, the dates of all other fields drift

    def drifts(self, name: str) -> bool:
        return name in self.drifting or (self.steady is not None and name not in self.steady)


class Comparison:
    """Collects the items, requests and bodies of a page and its steps."""

    def __init__(
        self, detection: Detection, previous: bytes | None, reparse: Reparse | None = None
    ) -> None:
        self._detection = detection
        self._notes: set[str] = set()
        self._previous = None if previous is None else self._read(previous)
        self._rebased = previous is not None and (
            self._previous is None or self._previous.settings != detection.digest
        )
        self._items = ItemTable(detection, self._previous, self._notes, reparse)
        self._requests: set[tuple[int, int]] = set()
        self._waiting: list[Body] = []
        self._waiting_bytes = 0
        self._body_digests: set[int] = set()
        # The same with PDFs as bytes, which is how a stored version may have them.
        self._verbatim_digests: set[int] = set()

    @property
    def has_items(self) -> bool:
        return bool(self._items.rows or self._items.incomparable)

    @property
    def item_count(self) -> int:
        return len(self._items.rows) + self._items.incomparable

    @property
    def are_sections(self) -> bool:
        return self._detection.sections

    @property
    def subject_count(self) -> int:
        """How many things the page is about. Several suggest a list."""
        return int(self.has_items) if self.are_sections else self.item_count

    @property
    def had_items(self) -> bool:
        return self._previous is not None and self._previous.had_items

    @property
    def has_requests(self) -> bool:
        return bool(self._requests)

    @property
    def had_requests(self) -> bool:
        return self._previous is not None and self._previous.had_requests

    def add_items(self, items: Sequence[object], started: float, now: float) -> list[bool]:
        """For each item, whether it is new or changed. The callback ran from ``started``."""
        return self._items.add(items, started, now, self._waiting)

    def add_request(self, key: int, args: int) -> None:
        self._requests.add((key, args))

    def add_body(self, body: Body) -> None:
        self._waiting.append(body)
        self._waiting_bytes += len(body.data)
        if self._waiting_bytes > _MAX_WAITING_BYTES and len(self._waiting) > 1:
            self._digest_waiting()

    def item_digests(self, url: str = "") -> list[int]:
        """A digest of each item, less its scrape times and any field that is just ``url``."""
        return self._items.digests(cell_of([((), self._detection.cut(url))]) if url else _ANY_TIME)

    def latest_digests(self) -> list[list[int]]:
        """For each item last added, a digest that is the same on any page, less scrape times.

        Any that the previous version may have given it follow. An incomparable item has none.
        """
        masks = [self._items.scrape_columns]
        if self._previous and self._previous.clocks:
            masks += [x for x in (set(self._previous.clocks), set()) if x != masks[0]]
        return [
            [_signed_digest(_masked(row, clocks, set())) for row in rows for clocks in masks]
            for rows in self._items.latest
        ]

    def first_items(self) -> list[Fields]:
        """The values of the page's first few items, less their scrape times."""
        if not (clocks := self._items.scrape_columns):
            return self._items.first
        return [
            {path: values for path, values in fields.items() if column_of(path) not in clocks}
            for fields in self._items.first
        ]

    def paths(self) -> Iterable[Path]:
        """The path of each field that any of its items has."""
        return self._items.paths

    def latest_moved_dates(self) -> list[dict[str, bytes]]:
        """For each item last added, the dates that the same bytes did not give before, by field."""
        return self._items.latest_moved

    def has_value(self, value: bytes) -> bool:
        """Whether an item has a value that ``latest_moved_dates`` gave in another comparison."""
        return any(value == b"".join(pair) for row in self._items.rows for pair in row.pairs())

    def is_as_stored(self) -> bool:
        """Whether the stored version could stand in for this one."""
        if self._previous is None or self._rebased or self._items.incomparable:
            return False
        return self._items.clocks == self._previous.clocks and not self.differs()

    def differs(self) -> bool:
        """Whether ``finish`` would report a change if nothing more were added."""
        if self._previous is None or self._rebased:
            return False
        if self._compares_items() and any(self._items.difference()):
            return True
        if self._content() == self._previous.content:
            return False
        return not self._compares_bodies() or (
            _set_digest(self._verbatim_digests) != self._previous.content
        )

    def field_faults(self, limit: float) -> dict[Fault, int]:
        """What has befallen more than a share of the items so far, and how many."""
        watch = self._items.watch
        return watch.faults(limit) if watch and not self._items.incomparable else {}

    def field_name(self, fault: Fault) -> str:
        return self._items.watch.names.get(fault.column, "") if self._items.watch else ""

    def shows(self, fault: Fault) -> bool:
        """Whether all the items last added look like those with a fault."""
        is_concerned = fault.item_class in self._items.classes
        return is_concerned and all(rows and shows(rows[0], fault) for rows in self._items.latest)

    def wordings(self) -> set[Fault]:
        """What the first item says in words, as the faults that a wall could have given it."""
        items = self._items
        if not items.rows:
            return set()
        return wordings(items.rows[0], items.first[0], next(iter(items.classes)))

    def losses(self, limit: float) -> dict[Fault, int]:
        return losses(self._previous.classes, self._items.classes, limit) if self._previous else {}

    def gains(self) -> dict[str, int]:
        return gains(self._previous.classes if self._previous else {}, self._items.classes)

    @contextmanager
    def keeping_latest(self) -> Iterator[None]:
        """Have the same items count as the last added, whatever other steps add meanwhile."""
        latest = self._items.latest, self._items.latest_moved
        yield
        self._items.latest, self._items.latest_moved = latest

    def finish(self) -> Verdict:
        items = self._items
        came, went = items.difference()
        version = Version(
            settings=self._detection.digest,
            content=self._content(),
            had_items=self.has_items,
            had_requests=self.has_requests,
            clocks=frozenset(items.clocks),
            retired=items.retired(),
            rows=items.rows,
            classes=dict(sorted(items.classes.items())),
        )
        for name in items.scrape_times():
            self._notes.add(
                f"The item field {name!r} is taken for a scrape time, "
                "and is ignored for as long as it matches the clock"
            )
        paths = items.differing_paths(came, went) if went else ()
        fields = tuple(sorted({path[0] for path in paths if path}))
        return Verdict(
            version=version.pack(),
            changed=self.differs(),
            rebased=self._rebased,
            items_added=len(came) + items.incomparable,
            items_removed=len(went),
            fields=fields,
            notes=tuple(sorted(self._notes)),
            texts=items.texts(fields),
            paths=paths,
        )

    def _read(self, stored: bytes) -> Version | None:
        try:
            return Version.unpack(stored)
        except ValueError:
            self._notes.add("A page's stored version is unreadable, so it gets a new baseline")
            return None

    def _compares_items(self) -> bool:
        return self._detection.mode in ("auto", "items")

    def _compares_bodies(self) -> bool:
        if not self._compares_items() or self._items.incomparable:
            return True
        return not (self._items.rows or self._requests or self._detection.mode == "items")

    def _content(self) -> int | None:
        """A digest of what is compared besides the items, if anything is."""
        if self._compares_bodies():
            self._digest_waiting()
            return _set_digest(self._body_digests)
        if self._items.rows or self._detection.mode == "items":
            return None
        return _set_digest(self._requests)

    def _digest_waiting(self) -> None:
        for body in self._waiting:
            digest = verbatim = xxh3_64_intdigest(body.data)
            if self._detection.mode != "body":
                digest = content_digest(self._detection, body, self._notes)
            self._body_digests.add(digest)
            self._verbatim_digests.add(verbatim if is_pdf(body.data) else digest)
        self._waiting.clear()
        self._waiting_bytes = 0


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

    def digests(self, blanked: bytes) -> list[int]:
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


def _set_digest(digests: set[int] | set[tuple[int, int]]) -> int:
    return xxh3_64_intdigest(repr(sorted(digests)).encode())


def _row(fields: Fields) -> Row:
    cells = sorted([(column_of(path), cell_of(values)) for path, values in fields.items()])
    return Row(b"".join([pair[0] for pair in cells]), b"".join([pair[1] for pair in cells]))


def _compared_columns(version: Version) -> list[bytes]:
    """The columns that have failed to match the clock, those seen last coming first."""
    shapes = {row.columns for row in version.rows}
    present = {column for shape in shapes for column in split(shape, COLUMN_BYTES)}
    return [*sorted(present - version.clocks), *version.retired]
