"""Which page links to which, within fixed bounds, and the PageRank and HITS that follow."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from scrapy_fedfresh.errors import reading, require_format

MAX_LINKS = 512  # of one page
MAX_EDGES = 500_000
MAX_PAGES = 50_000

_KEPT_SHARE = 0.9  # Room is made in batches, since that takes a pass over all pages.
# The scores only order pages, which needs few digits.
_TOLERANCE = 1e-4
_STEPS = 40
DAMPING = 0.85

# Stored as a checksum of the rest, the header, all keys in order, and deflated words: the pages'
# times, their places among the keys, their numbers of links, and each link's place as a step
# from the last. The words' first bytes come first, and so on, which makes long runs of zeros.
_FORMAT = 1
_HEADER = struct.Struct("<HxII")  # format, keys, pages
_MOST_BYTES = 2**26
_WORD = 8  # bytes in a key, a time or the checksum

Nodes = NDArray[np.intp]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Ranks:
    """Scores with a mean of 1 for the sorted ``keys``: recorded pages and all they link to."""

    keys: NDArray[np.uint64]
    popularity: Scores
    authority: Scores
    hub: Scores


class LinkGraph:
    """The latest links of each page, by unsigned 64-bit key. For use by one thread.

    When full, it forgets the pages whose links carried the least PageRank each at the last
    ranking, oldest first. A page recorded since then is taken for a typical one.
    """

    def __init__(self, *, max_edges: int = MAX_EDGES, max_pages: int = MAX_PAGES) -> None:
        self.edges = 0
        #: Edges added or removed since the last ranking.
        self.changed = 0
        self._max_edges = max_edges
        self._max_pages = max_pages
        # An entry is the time and then the links. One without links stays, to outdate older ones.
        self._entries: dict[int, bytes] = {}
        self._ranked: tuple[NDArray[np.uint64], Scores] = (np.empty(0, np.uint64), np.empty(0))

    def __len__(self) -> int:
        """The number of recorded pages."""
        return len(self._entries)

    def record(self, page: int, links: Sequence[int], at: float) -> None:
        """Replace a page's links with the first ``MAX_LINKS`` distinct ones to other pages."""
        distinct = set(links)
        distinct.discard(page)
        if len(distinct) > MAX_LINKS:
            distinct = set([link for link in dict.fromkeys(links) if link != page][:MAX_LINKS])
        self._put(page, _layout(len(distinct)).pack(at, *sorted(distinct)))
        self._make_room()

    def links_of(self, page: int) -> tuple[int, ...]:
        entry = self._entries.get(page)
        return _links(entry) if entry else ()

    def rank(self) -> Ranks:
        keys, own, counts, targets = self._numbered()
        size, sources = len(keys), own.repeat(counts)
        popularity = size * pagerank(sources, targets, size, tolerance=_TOLERANCE, steps=_STEPS)
        hub, authority = hits(sources, targets, size, tolerance=_TOLERANCE, steps=_STEPS)
        in_order = np.sort(own)
        self._ranked = (keys[in_order], popularity[in_order])
        self.changed = 0
        return Ranks(keys, popularity, size * authority, size * hub)

    def dump(self) -> bytes:
        keys, own, counts, targets = self._numbered()
        steps = np.diff(targets, prepend=0) % max(len(keys), 1)
        words = np.concatenate([self._times().view("<i8"), own, counts, steps]).astype("<i8")
        body = _HEADER.pack(_FORMAT, len(keys), len(own)) + keys.tobytes()
        body += zlib.compress(words.view(np.uint8).reshape(-1, _WORD).T.tobytes(), 1)
        return xxh3_64_digest(body) + body

    def merge(self, data: bytes) -> None:
        """Take each page of a dump that is newer than ours. Damaged data changes nothing."""
        with reading("link graph"):
            (version,) = struct.unpack_from("<H", data, _WORD)
            if data[:_WORD] != xxh3_64_digest(memoryview(data)[_WORD:]):
                raise ValueError("its checksum is wrong")
            require_format("The stored link graph", version, _FORMAT)
            entries = list(_read(data[_WORD:]))
        for page, entry in entries:
            ours = self._entries.get(page)
            if ours is None or _time(entry) > _time(ours):
                self._put(page, entry)
        self._make_room()

    def _put(self, page: int, entry: bytes) -> None:
        old = self._entries.get(page)
        self._entries[page] = entry
        if old is None:
            count = _count(entry)
            self.edges += count
            self.changed += count
        elif old[_WORD:] != entry[_WORD:]:
            self.edges += _count(entry) - _count(old)
            self.changed += len(set(_links(old)).symmetric_difference(_links(entry)))

    def _pages(self) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
        """The recorded pages, and how many links each has."""
        entries = self._entries
        sizes = np.fromiter(map(len, entries.values()), np.intp, len(entries))
        return np.fromiter(entries, np.uint64, len(entries)), sizes // _WORD - 1

    def _numbered(self) -> tuple[NDArray[np.uint64], Nodes, Nodes, Nodes]:
        """All keys in order, the recorded pages' places and counts, and their links' places."""
        pages, counts = self._pages()
        links = np.frombuffer(b"".join([entry[_WORD:] for entry in self._entries.values()]), "<u8")
        keys, nodes = np.unique(np.concatenate([pages, links]), return_inverse=True)
        return keys, nodes[: len(pages)], counts, nodes[len(pages) :]

    def _times(self) -> Scores:
        return np.frombuffer(b"".join([entry[:_WORD] for entry in self._entries.values()]), "<f8")

    def _make_room(self) -> None:
        if self.edges <= self._max_edges and len(self._entries) <= self._max_pages:
            return
        (pages, counts), times = self._pages(), self._times()
        worth = self._popularity(pages)
        if self.edges > self._max_edges:
            worth /= np.maximum(counts, 1)
        best_first = np.lexsort((times, worth * (counts > 0)))[::-1]
        fitting = counts[best_first].cumsum().searchsorted(_KEPT_SHARE * self._max_edges, "right")
        dropped = best_first[min(int(fitting), int(_KEPT_SHARE * self._max_pages)) :]
        if len(pages) <= _KEPT_SHARE * self._max_pages:
            dropped = dropped[counts[dropped] > 0]
        for page in pages[dropped].tolist():
            del self._entries[page]
        # A dict does not reuse the slots of deleted keys, and would double in size.
        self._entries = dict(self._entries.items())
        lost = int(counts[dropped].sum())
        self.edges -= lost
        self.changed += lost

    def _popularity(self, pages: NDArray[np.uint64]) -> Scores:
        keys, popularity = self._ranked
        if not len(keys):
            return np.ones(len(pages))
        at = keys.searchsorted(pages).clip(max=len(keys) - 1)
        return np.where(keys[at] == pages, popularity[at], np.median(popularity))


def pagerank(
    sources: Nodes, targets: Nodes, size: int, *, tolerance: float = 1e-9, steps: int = 200
) -> Scores:
    """Return scores that sum to 1. Edge ``i`` leads from ``sources[i]`` to ``targets[i]``.

    A node without links spreads its score over all nodes.
    """
    scores = _even(size)
    if not len(sources):
        return scores
    shares = DAMPING / np.maximum(np.bincount(sources, minlength=size), 1)
    for _ in range(steps):
        previous, scores = scores, _carried(scores * shares, sources, targets)
        scores += (1 - scores.sum()) / size
        if np.abs(scores - previous).sum() < tolerance:
            break
    return scores


def hits(
    sources: Nodes, targets: Nodes, size: int, *, tolerance: float = 1e-9, steps: int = 1000
) -> tuple[Scores, Scores]:
    """Return Kleinberg's hub and authority scores. Each sums to 1, and is even without edges."""
    hubs, authorities = _even(size), _even(size)
    if not len(sources):
        return hubs, authorities
    for _ in range(steps):
        authorities = _carried(hubs, sources, targets)
        authorities /= authorities.sum()
        previous, hubs = hubs, _carried(authorities, targets, sources)
        hubs /= hubs.sum()
        if np.abs(hubs - previous).sum() < tolerance:
            break
    return hubs, authorities


def _even(size: int) -> Scores:
    return np.full(size, 1 / max(size, 1))


def _carried(scores: Scores, origins: Nodes, ends: Nodes) -> Scores:
    """For each node, the sum of the scores at the other end of its edges."""
    return np.asarray(np.bincount(ends, scores.take(origins), len(scores)), np.float64)


@cache
def _layout(count: int) -> struct.Struct:
    return struct.Struct(f"<d{count}Q")


def _count(entry: bytes) -> int:
    return len(entry) // _WORD - 1


def _time(entry: bytes) -> float:
    return float(_layout(0).unpack_from(entry)[0])


def _links(entry: bytes) -> tuple[int, ...]:
    return _layout(_count(entry)).unpack(entry)[1:]


def _read(data: bytes) -> Iterator[tuple[int, bytes]]:
    _, nodes, count = _HEADER.unpack_from(data)
    keys = np.frombuffer(data, "<u8", nodes, _HEADER.size)
    stream = zlib.decompressobj()
    planes = stream.decompress(data[_HEADER.size + keys.nbytes :], _MOST_BYTES)
    if not stream.eof:
        raise ValueError("it is cut short")
    words = np.frombuffer(planes, np.uint8).reshape(_WORD, -1).T.copy().view("<u8").ravel()
    times, pages, counts, steps = np.split(words, [count, 2 * count, 3 * count])
    if (counts > MAX_LINKS).any() or counts.sum() != len(steps) or len(counts) != count:
        raise ValueError("a page's links are malformed")
    if np.isnan(times.view("<f8")).any():
        raise ValueError("a page's time is malformed")
    links = keys[steps.cumsum() % max(nodes, 1)].tobytes()
    ends = (_WORD * counts.cumsum()).tolist()
    stamps = times.view("V8").tolist()
    for page, stamp, start, end in zip(
        keys[pages].tolist(), stamps, [0, *ends], ends, strict=False
    ):
        yield page, stamp + links[start:end]
