"""One fetch of a page, set against the stored version of the fetch before."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.change.content import Body, content_digest
from scrapy_fedfresh.change.detection import Detection
from scrapy_fedfresh.change.faults import Fault, gains, losses, shows, wordings
from scrapy_fedfresh.change.item_table import ItemTable, Reparse
from scrapy_fedfresh.change.pdf import is_pdf
from scrapy_fedfresh.change.rows import (
    Version,
)
from scrapy_fedfresh.change.values import (
    Fields,
    Path,
)

__all__ = ["Comparison", "Reparse", "Verdict"]

_MAX_WAITING_BYTES = 16 * 2**20  # A page with many steps must not keep them all in memory.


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
        return self._items.digests(url)

    def latest_digests(self) -> list[list[int]]:
        """For each item last added, a digest that is the same on any page, less scrape times.

        Any that the previous version may have given it follow. An incomparable item has none.
        """
        return self._items.latest_digests()

    def first_items(self) -> list[Fields]:
        """The values of the page's first few items, less their scrape times."""
        return self._items.first_items()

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


def _set_digest(digests: set[int] | set[tuple[int, int]]) -> int:
    return xxh3_64_intdigest(repr(sorted(digests)).encode())
