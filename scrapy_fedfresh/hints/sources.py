"""The sitemaps, feeds and change logs that the add-on reads for itself. They are not pages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scrapy_fedfresh.graph.pages import ORPHAN, PAGE, START, Flag, host_id, host_name
from scrapy_fedfresh.model.columns import Hint, Records, source_id


class Candidate(NamedTuple):
    """A source that a setting, an index or a site names."""

    key: int
    url: str
    above: tuple[int, ...] = ()
    is_feed: bool = False
    adapter: int = 0
    dated: tuple[float, float] = (0.0, 0.0)  # the times between which its index says it changed


class Source(Struct, frozen=True, omit_defaults=True):
    """All that is known of one source. The names are part of the stored format."""

    key: int  # as a page of its URL would have
    url: str
    above: tuple[int, ...] = ()  # the indexes that lead to it, ending with its own
    adapter: int = 0  # the one that reads it, if it is a change log
    is_feed: bool = False
    is_index: bool = False
    is_named: bool = False  # the settings lead to it, so it is read whether it pays or not
    # Its trial:
    was_found: bool = False
    strikes: int = 0  # readings in a row that have not paid
    fault: str = ""  # why it was dropped, as a ``trials.Fault``
    dropped_at: float = 0.0
    drops: int = 0
    pages: int = 0  # that its host had then
    # Its readings:
    read_at: float = 0.0  # the last that succeeded
    failures: int = 0  # in a row
    retry_at: float = 0.0
    size_bytes: int = 0
    validators: bytes = b""  # a packed ``PageRecord``
    needs_body: bool = False  # a 304 will not do next time
    indexed_since: float = 0.0  # if it is a search index, it tells of all changes since then
    run: str = ""  # in which a worker last claimed it
    claimed_at: float = 0.0  # unless that claim has ended
    # What its index says:
    lastmod: float = 0.0
    is_dated: bool = False
    is_moved: bool = False  # since its last reading
    is_stray: bool = False  # it has had news of which the index did not tell

    @property
    def is_found(self) -> bool:
        """Whether it is read for as long as it pays."""
        return self.was_found and not self.fault

    @property
    def is_used(self) -> bool:
        return self.is_named or self.is_found

    @property
    def index(self) -> int:
        """The key of its index, or else START if a setting names it, or ORPHAN."""
        return self.above[-1] if self.above else START if self.is_named else ORPHAN

    @property
    def host(self) -> int:
        return host_id(host_name(self.url))


# What a source loses when it goes out of use.
_FIELDS = Source.__struct_fields__
_UNREAD = {name: getattr(Source(0, ""), name) for name in _FIELDS[_FIELDS.index("read_at") :]}


class SourceTable:
    """Those in use and those that were dropped. One thread writes, and any may call ``get``.

    Until they are stored, edits are kept by field, and so outlast what other workers write.
    """

    def __init__(self) -> None:
        self._sources: dict[int, Source] = {}
        self._edits: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        self._changed: set[int] = set()
        self.writes = 0

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Source]:
        return iter(self._sources.values())

    def __getitem__(self, key: int) -> Source:
        return self._sources[key]

    def get(self, key: int) -> Source | None:
        return self._sources.get(key)

    def used(self, key: int) -> Source | None:
        source = self._sources.get(key)
        return source if source and source.is_used else None

    def in_use(self) -> list[Source]:
        return [source for source in self if source.is_used]

    def found(self) -> list[Source]:
        return [source for source in self if source.is_found]

    def add(self, candidate: Candidate, **fields: Any) -> None:
        """Enter a source, which keeps its past if it has been here before."""
        key, url, above, is_feed, adapter, _ = candidate
        self._sources.setdefault(key, Source(key, url))
        self.update(key, above=above, is_feed=is_feed, adapter=adapter, **fields)

    def update(self, key: int, **fields: Any) -> None:
        source = self._sources[key]
        if edits := {name: x for name, x in fields.items() if getattr(source, name) != x}:
            self._edits[key] |= edits
            self._put(replace(source, **edits))

    def retire(self, key: int, now: float, **fields: Any) -> None:
        self.update(key, **_UNREAD, is_named=False, dropped_at=now, **fields)

    def rewind(self, now: float) -> None:
        """Take back the times that lie ahead, since the clock has gone back."""
        for source in self.in_use():
            self.update(source.key, read_at=min(source.read_at, now), retry_at=0.0)

    def load(self, stored: Iterable[Source]) -> None:
        for source in stored:
            self._put(replace(source, **self._edits.get(source.key, {})))

    def unsaved(self) -> list[Source]:
        return [self._sources[key] for key in self._edits]

    def saved(self, deleted: Iterable[int]) -> None:
        self._edits.clear()
        for key in deleted:
            del self._sources[key]

    def drain_changed(self) -> list[Source]:
        """Return the sources that any worker has written since the last call."""
        keys, self._changed = self._changed, set()
        return [self._sources[key] for key in keys if key in self._sources]

    def _put(self, source: Source) -> None:
        self._sources[source.key] = source
        self._changed.add(source.key)
        self.writes += 1


_COLUMNS = ["key", "parent", "host", "fetched_at", "retry_at", "failures", "size_bytes", "hint"]


def as_rows(sources: Sequence[Source]) -> Records:
    """Describe sources to the model and the pacing, which compare them with pages that hint."""
    values = [
        (x.key, x.index, x.host, x.read_at, x.retry_at, min(x.failures, 30), x.size_bytes, _hint(x))
        for x in sources
    ]
    rows = np.zeros(len(sources), PAGE)
    rows[_COLUMNS] = np.array(values, [(name, PAGE[name]) for name in _COLUMNS])
    rows["flags"] = Flag.FETCHED * (rows["fetched_at"] > 0)
    rows["source"] = source_id(rows["parent"]) * ~np.isin(rows["parent"], (START, ORPHAN))
    return rows


def _hint(source: Source) -> int:
    told = Hint.VOUCHED * source.is_dated | Hint.MOVED * source.is_moved
    return Hint.SOURCE | told | Hint.STRAY * source.is_stray
