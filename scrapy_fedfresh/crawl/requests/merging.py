"""Gives stored pages the keys that they have under a new FEDFRESH_IGNORE_PARAMS.

Pages that come to share a key are merged. A page's key follows from its stored request alone, and
each group moves in one commit, so a merge that was cut short is finished by the next crawl.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, sleep

import numpy as np
from scrapy import Spider
from xxhash import xxh32_digest

from scrapy_fedfresh.change.rows import CELL_BYTES, Version, split
from scrapy_fedfresh.change.url_params import without_params
from scrapy_fedfresh.change.values import encode
from scrapy_fedfresh.coordinator.messages import ADDED
from scrapy_fedfresh.crawl.requests.page_keys import PageKeys
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec, Unreadable
from scrapy_fedfresh.dataset.writer import mark_stale
from scrapy_fedfresh.errors import StateInUseError
from scrapy_fedfresh.graph.pages import (
    PAGE,
    START,
    STATED,
    WITHOUT_LINK,
    Flag,
    parts,
    without,
)
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.base import Batch, Detail, Store, Table
from scrapy_fedfresh.storage.schema import IGNORED_PARAMS, IgnoredParams, PageRecord

logger = logging.getLogger(__name__)

GROUPS_PER_COMMIT = 1000
# Workers that start together all try to merge, and hold each other's pages for a while.
PATIENCE_S = 60.0

_LINK_COLUMNS = ["parent", "depth", "arguments", "tokens", "callback"]
_LINK_FLAGS = WITHOUT_LINK | STATED | Flag.STARTED | Flag.CARRIES_DATA | Flag.EXPIRES
# What holds of the page if it does of any copy.
_KEPT_FLAGS = Flag.UNDELIVERED | Flag.SEEDED

_Pages = list[tuple[Records, Detail]]
_Edit = Callable[[int, _Pages, Batch], Records]


def merge_pages(store: Store, keys: PageKeys, spider: Spider) -> None:
    """Bring a store in line with ``keys``, before a coordinator reads it."""
    deadline = monotonic() + PATIENCE_S
    while (stored := IGNORED_PARAMS.read(store) or IgnoredParams()) != IgnoredParams(keys.ignored):
        stored.merging = tuple(sorted({*stored.merging, *stored.names, *keys.ignored}))
        store.commit(Batch(documents={IGNORED_PARAMS.name: IGNORED_PARAMS.encode(stored)}))
        if _Merge(store, keys, RequestCodec(spider), stored).run():
            done = IGNORED_PARAMS.encode(IgnoredParams(keys.ignored))
            store.commit(Batch(documents={IGNORED_PARAMS.name: done}))
            return
        if monotonic() > deadline:
            raise StateInUseError(
                "FEDFRESH_IGNORE_PARAMS has changed, but other workers hold pages that must be "
                "merged. Stop them, and start all with the same setting."
            )
        sleep(0.2)


@dataclass(eq=False)
class _Merge:
    _store: Store
    _keys: PageKeys
    _codec: RequestCodec
    _stored: IgnoredParams

    def __post_init__(self) -> None:
        self._moves: dict[int, int] = {}
        self._cells: dict[bytes, bytes] = {}  # digests of URLs, as items hold them

    def run(self) -> bool:
        """Say whether all is done, which it is not if another worker held a page."""
        self._plan()
        if not self._cells:
            return True
        mark_stale(self._store)  # its entries name pages by their keys
        groups = defaultdict(list)
        for old, new in self._moves.items():
            groups[new].append(old)
        logger.info(
            "FEDFRESH_IGNORE_PARAMS has changed, so %d stored URLs become %d pages.",
            len(self._moves),
            len(groups),
        )
        # Pointers go first: once a page has moved, nothing tells what its key was.
        everything = [(key,) for pages in self._store.pages() for key in pages["key"].tolist()]
        # A key may be taken only after the page that has it has moved on.
        free = [(new, *olds) for new, olds in groups.items() if new not in self._moves]
        taken = [(new, *olds) for new, olds in groups.items() if new in self._moves]
        return (
            self._rewrite(everything, self._repoint)
            and self._rewrite(free, _join)
            and self._rewrite(taken, _join)
        )

    def _plan(self) -> None:
        starts, before = set(), self._keys.ignoring(self._stored.names)
        for pages in self._store.pages():
            starts.update(pages["key"][pages["parent"] == START].tolist())
        for key, detail in self._store.details():
            for url in self._affected(detail.url, PageRecord.unpack(detail.record).final_url):
                for text in (url, "/" + url.split("/", 3)[-1]):
                    old = _cell(without_params(text, before.ignored))
                    self._cells[old] = _cell(without_params(text, self._keys.ignored))
            if not any(self._affected(detail.url)):
                continue
            # Start requests that share a URL are told apart by more than what is stored of them.
            is_variant = key in starts and self._key(before, detail) != key
            if not is_variant and (new := self._key(self._keys, detail)) != key:
                self._moves[key] = new

    def _affected(self, *urls: str | None) -> Iterator[str]:
        return (url for url in urls if url and without_params(url, self._stored.merging) != url)

    def _key(self, keys: PageKeys, detail: Detail) -> int:
        if not detail.request.startswith(ADDED):
            with suppress(Unreadable):
                return keys.of(self._codec.decode(detail.request, fallback=True))
        return keys.of_url(detail.url)

    def _rewrite(self, groups: Sequence[tuple[int, ...]], edit: _Edit) -> bool:
        """Have ``edit`` make the page of each group's first key from the pages of all its keys."""
        for part in parts(len(groups), GROUPS_PER_COMMIT):
            keys = [key for group in groups[part] for key in group]
            held = self._store.lease(list(self._store.find(keys)), paid=False)
            found, batch = self._store.find(keys), Batch(released=list(held))
            if ours := held.keys() >= found.keys():
                pages = ((x[0], [found[key] for key in x if key in found]) for x in groups[part])
                rows = [edit(key, copies, batch) for key, copies in pages if copies]
                batch.pages = np.concatenate([batch.pages, *rows])
            self._store.commit(batch)
            if not ours:
                return False
        return True

    def _repoint(self, key: int, copies: _Pages, batch: Batch) -> Records:
        """Bring up to date the keys and URLs that a page holds of other pages and of itself."""
        [(before, detail)] = copies
        row = before.copy()
        for column in ("parent", "target", "twin"):
            row[column] = self._moves.get(int(row[column][0]), row[column][0])
        if detail.record and (record := self._rewritten(detail.record)) != detail.record:
            batch.records[key] = record
            return row
        return row.compress(row != before)

    def _rewritten(self, packed: bytes) -> bytes:
        record = PageRecord.unpack(packed)
        children = record.child_arguments().items()
        record.set_child_arguments({self._moves.get(key, key): x for key, x in children})
        record.set_linked_pages({self._moves.get(key, key) for key in record.linked_pages()})
        with suppress(ValueError):  # the next visit reports an unreadable version
            version = Version.unpack(record.version or b"")
            rows = [row._replace(cells=self._reworded(row.cells)) for row in version.rows]
            record.version = version._replace(rows=rows).pack()
        return record.pack()

    def _reworded(self, cells: bytes) -> bytes:
        return b"".join([self._cells.get(cell, cell) for cell in split(cells, CELL_BYTES)])


def _join(key: int, copies: _Pages, batch: Batch) -> Records:
    """Keep the version that users got last, and the best link that leads to any of the copies."""
    rows = np.concatenate([row for row, _ in copies])
    flags = rows["flags"]
    is_live = flags & (Flag.FETCHED | Flag.GONE) == Flag.FETCHED
    best = np.lexsort((rows["fetched_at"], rows["failures"] == 0, is_live))[-1]
    # The link nearest to the start, or pages that link to each other could hang from each other.
    is_linked = flags & (Flag.DETACHED | Flag.UNLINKED) == 0
    linked = np.lexsort((rows["born_at"], -rows["depth"].astype(int), is_linked))[-1]
    row, detail = rows[[best]], copies[linked][1]
    row["key"], row["born_at"] = key, rows["born_at"].min()
    row[_LINK_COLUMNS] = rows[_LINK_COLUMNS][linked]
    row["flags"] = without(row["flags"], _LINK_FLAGS) | flags[linked] & _LINK_FLAGS
    row["flags"] |= np.bitwise_or.reduce(flags) & _KEPT_FLAGS
    row["reasons"] = np.bitwise_or.reduce(rows["reasons"])
    for column in ("parent", "twin"):
        row[column] *= row[column] != key  # it may have been another of the copies
    batch.requests[key] = (detail.url, detail.request)
    if record := copies[best][1].record:
        batch.records[key] = record
    stale = rows["key"][(rows["key"] != key) | (rows["key"][best] != key)]
    batch.cells[Table.RESPONSES] |= dict.fromkeys(stale.tolist())
    dropped = np.zeros(len(rows), PAGE)
    dropped["key"], dropped["host"], dropped["flags"] = rows["key"], rows["host"], Flag.DROPPED
    return np.concatenate([row, dropped[dropped["key"] != key]])


def _cell(text: str) -> bytes:
    return xxh32_digest(encode(text))
