"""Text that several pages' items hold: a snippet, an excerpt on an archive, a category's name.

When one page loses a block, the others that hold it have probably lost it too. A site's own hints
seldom say so, as it dates only the snippet. Each page's record has digests of its blocks, and a
host's are indexed when they are first needed.
"""

import logging
import math
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change.values import Fields, Path
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.hints.interface import Clue, HintKind, Revisit
from scrapy_fedfresh.hints.stored_cards import reasoned_cue
from scrapy_fedfresh.hints.witnesses import likeliest, uncalled
from scrapy_fedfresh.model.columns import Rows

logger = logging.getLogger(__name__)

BLOCK_PART = "text that another page has lost"
SHORTEST_BYTES = 4
# A block this long is a sentence, which pages share because it has one source.
SENTENCE_BYTES = 40
MOST_CHARACTERS = 100_000  # of a value
MOST_BLOCKS = 256  # of a page. Those with the lowest digests are kept, so that pages agree
# Indexing reads each page's record, so a process does it for no more pages than this.
MOST_INDEXED = 100_000
ROWS_PER_RECORD = 1000  # a search of so many rows of the table costs as much as one record
INDEX_LIFE_S = 6 * 3600.0
# A block may leave one page alone. So a few holders are fetched first, and then all or none.
WITNESSES = 2
# Each of its holders may lose a block in turn, and must not have all the others looked up again.
MOST_SEARCHES = 8
SAMPLE = 1000
# Sentences that this many pages hold, and this share of a host's, are watched on every run.
LEAST_HOLDERS, LEAST_SHARE = 5, 0.02
PAGES_PER_SENTINEL = 100

_BLOCK = struct.Struct("<I")
_ENDS = (b"\n", b"? ", b"! ", "\u3002".encode())


def blocks_of(items: Iterable[Fields], is_slow: Callable[[Path], bool]) -> set[int]:
    """Digest each sentence or short text. The lowest bit tells which it is."""
    texts: list[object] = []
    for fields in items:
        for path, values in fields.items():
            for _, value in () if is_slow(path) else values:
                texts += value if isinstance(value, list | tuple) else [value]
    data = ". ".join([x[:MOST_CHARACTERS] for x in texts if isinstance(x, str)]).encode(
        errors="replace"
    )
    for end in _ENDS:
        data = data.replace(end, b". ")
    pieces = [piece.strip(b". ") for piece in data.split(b". ")]
    return {
        xxh32_intdigest(piece) & ~1 | (len(piece) >= SENTENCE_BYTES)
        for piece in pieces
        if len(piece) >= SHORTEST_BYTES
    }


def has_sentences(packed: bytes) -> bool:
    return any(block & 1 for block in unpack_blocks(packed))


def keeps_text(before: Collection[int], lost: Collection[int]) -> bool:
    had, has_lost = (sum(block & 1 for block in blocks) for blocks in (before, lost))
    return had > 1 and has_lost <= had // 5


def pack_blocks(blocks: Collection[int]) -> bytes:
    return b"".join(map(_BLOCK.pack, sorted(blocks)[:MOST_BLOCKS]))


def unpack_blocks(data: bytes) -> list[int]:
    return [block for (block,) in _BLOCK.iter_unpack(data)]


class _Index(NamedTuple):
    """The blocks that several of a host's pages hold, in order, once for each holder."""

    blocks: Rows
    rows: Rows
    pages: int
    searches: Counter[tuple[int, bool]]  # by block, and by whether its loss had been confirmed

    @property
    def many(self) -> float:
        return max(LEAST_HOLDERS, LEAST_SHARE * self.pages)

    def holders(self, block: int) -> Rows:
        ends = (self.blocks.searchsorted(np.uint32(block), side) for side in ("left", "right"))
        return self.rows[slice(*ends)]

    def search(self, lost: Collection[int], is_confirmed: bool) -> Iterable[tuple[int, Rows]]:
        """Return lost blocks with their holders. The sentences of one paragraph count as one."""
        groups = {}
        for block in sorted(lost, key=lambda block: (block & 1, block)):
            holders = self.holders(block)
            if len(holders) and self.searches[block, is_confirmed] < MOST_SEARCHES:
                self.searches[block, is_confirmed] += 1
                groups[holders.tobytes()] = block, holders
        return groups.values()


class SharedBlocks(HintKind):
    def __init__(self, frontier: Frontier, read: Callable[[list[int]], dict[int, bytes]]) -> None:
        """``read`` gives the packed blocks of pages, by their keys."""
        self._frontier, self._pages = frontier, frontier.pages
        self._read = read
        self._indexes: dict[int, _Index] = {}  # by host
        self._indexed_at = -math.inf  # since when those are kept
        self._allowance = MOST_INDEXED
        self._has_passed_over = False

    def clues(self, revisit: Revisit) -> Iterator[Clue]:
        if not (revisit.findings and revisit.findings.lost_blocks):
            return
        host, pages = int(self._pages["host"][revisit.row]), self._pages
        index, field = self._index(host, revisit.at), min(revisit.findings.changed, default=())
        relies_on = self._frontier.model.trust.relies_on
        is_shift = (
            revisit.has_dropped_links and not relies_on(pages.take(np.array([revisit.row])))[0]
        )
        is_confirmed = BLOCK_PART in revisit.called_by
        for block, holders in index.search(revisit.findings.lost_blocks, is_confirmed):
            is_as_indexed = pages["changed_at"][holders] < self._indexed_at
            rows = uncalled(self._frontier, holders[is_as_indexed], revisit.at)
            is_wide = len(holders) >= LEAST_HOLDERS
            if is_wide and not is_confirmed:
                rows = likeliest(self._frontier, rows, WITNESSES)
            is_vouched = relies_on(pages.take(rows))
            for vouched in set(is_vouched.tolist()):
                # Each sort earns its own trust. An archive follows a post that is edited, for
                # instance, but the post does not follow an archive that drops it.
                sort = field, block & 1, is_wide, is_confirmed, bool(is_shift), vouched
                yield Clue(rows[is_vouched == vouched], reasoned_cue(host, str(sort)), BLOCK_PART)

    def is_watched(self, row: int, blocks: Collection[int], now: float) -> bool:
        """Say whether any of a page's blocks is a sentence that many pages of its source share."""
        index, sources = self._index(int(self._pages["host"][row]), now), self._pages["source"]
        step = index.pages // SAMPLE + 1
        samples = (index.holders(block)[::step] for block in blocks if block & 1)
        return any(
            step * np.count_nonzero(sources[x] == sources[row]) >= index.many for x in samples
        )

    def sentinels(self, now: float) -> Rows:
        """Choose a holder of each widely shared sentence that this run has yet to see."""
        pages, chosen = self._pages, []
        rows = np.flatnonzero(pages["flags"] & Flag.HAS_ITEMS)
        if len(rows) <= MOST_INDEXED:
            rows = uncalled(self._frontier, rows, now)
            hosts, sizes = np.unique(pages["host"][rows], return_counts=True)
            for host in hosts[sizes >= LEAST_HOLDERS].tolist():
                chosen += self._sentinels(self._index(host, now), now)
        return np.array(chosen, np.int64)

    def _sentinels(self, index: _Index, now: float) -> list[int]:
        blocks, counts = np.unique(index.blocks, return_counts=True)
        is_wide = (blocks & 1 > 0) & (counts >= index.many)
        if not is_wide.any():
            return []
        is_seen = self._pages["fetched_at"] >= self._frontier.ancestors.began_at
        is_seen |= self._pages["reasons"] > 0
        chosen: list[int] = []
        for block in blocks[is_wide][np.argsort(-counts[is_wide], kind="stable")].tolist():
            if len(chosen) > index.pages // PAGES_PER_SENTINEL:
                break
            if not is_seen[holders := index.holders(block)].any():
                rows = likeliest(self._frontier, uncalled(self._frontier, holders, now), 1)
                is_seen[rows] = True
                chosen += rows.tolist()
        return chosen

    def _index(self, host: int, now: float) -> _Index:
        if now > self._indexed_at + INDEX_LIFE_S:
            self._indexes, self._indexed_at, self._allowance = {}, now, MOST_INDEXED
        if host not in self._indexes:
            self._indexes[host] = self._build(self._affordable(host))
        return self._indexes[host]

    def _affordable(self, host: int) -> Rows:
        """Return a host's pages with items, or none if there are too many to index."""
        pages = self._pages
        if self._allowance <= 0:
            return pages.rows([])
        rows = np.flatnonzero((pages["host"] == host) & (pages["flags"] & Flag.HAS_ITEMS > 0))
        self._allowance -= len(pages) // ROWS_PER_RECORD
        if fits := len(rows) <= self._allowance:
            self._allowance -= len(rows)
        elif not self._has_passed_over:
            self._has_passed_over = True
            logger.info("Text that pages share is followed on at most %d pages.", MOST_INDEXED)
        return rows if fits else rows[:0]

    def _build(self, rows: Rows) -> _Index:
        """The store still has the records from before the present batch of fetches."""
        keys = self._pages["key"][rows].tolist()
        stored = self._read(keys)
        packed = [stored.get(key, b"") for key in keys]
        blocks = np.frombuffer(b"".join(packed), "<u4")
        holders = rows.astype(np.uint32).repeat([len(x) // 4 for x in packed])
        _, places, counts = np.unique(blocks, return_inverse=True, return_counts=True)
        shared = np.flatnonzero(counts[places] > 1)
        shared = shared[blocks[shared].argsort(kind="stable")]
        return _Index(blocks[shared], holders[shared], len(rows), Counter())
