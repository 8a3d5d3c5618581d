"""Keeps the number of pages within FEDFRESH_MAX_PAGES, by dropping the least important."""

import math
from time import monotonic

import numpy as np
from cachetools import FIFOCache

from scrapy_fedfresh.coordinator.messages import LeftOut, Link
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.importance import link_factors, product, weight_factors
from scrapy_fedfresh.frontier.scoring import CHUNK
from scrapy_fedfresh.graph.pages import START, Flag
from scrapy_fedfresh.model.columns import Floats, Hint, Records, Rows
from scrapy_fedfresh.storage.schema import REPLACED, REPLACED_PAGE, ReplacedPages

# A page must be this much more important to replace another, or near equals would take turns.
MARGIN = 1.25
SHORTLIST = 4096
REMEMBERED_PAGES = 20_000
GONE = 1e-3
# Start pages and sitemaps lead to all the others, so no other page outranks them.
_ROOT = 1e60
# What only a fetch can show of a page.
_LEARNED = ("relevance", "links_to_blocked", "duplicate", "finds_new_pages", "gone")

SAVE_INTERVAL_S = 30.0
MOST_REFUSED = 2000
# By then a worker knows of the room that others have made in their shards.
HEARD_WITHIN_S = 2.0


class Capacity:
    """A new page takes the place of a known one that matters less, once that is not leased."""

    def __init__(self, transaction: Transaction, most: int) -> None:
        self._transaction = transaction
        self._frontier = transaction.frontier
        self._pages = transaction.frontier.pages
        self._most = most
        self._least: Rows = np.empty(0, np.int64)
        self._listed_at = -np.inf
        self._waiting: list[Link] = []
        self._refused: FIFOCache[int, Link] = FIFOCache(MOST_REFUSED)
        self._rankings = 0
        # What fetches had shown of replaced pages, lest they come back looking promising.
        self._replaced: FIFOCache[int, float] = FIFOCache(REMEMBERED_PAGES)
        self._unsaved = False
        self._save_at = 0.0
        self._evicted_s = -math.inf  # on the monotonic clock
        self.left_out: list[LeftOut] = []
        self._merge_stored()

    @property
    def has_waiting(self) -> bool:
        """Whether new pages wait for the end of a lease on those that they replace, or pages over
        the limit for news of the room that other workers have made.
        """
        return bool(self._waiting) or self._is_excess_unsure()

    def room(self) -> int:
        """Return how many more pages fit."""
        room = 0 if self._is_excess_unsure() else self._all_room()
        # Workers that hold other shards fill the same room, or make it, at the same time.
        return int(math.copysign(math.ceil(abs(room) * self._pages.share), room))

    def admit(self, links: list[Link], pages: Records, now: float) -> Rows:
        """Make room for new pages, and return the places of those that may come in now."""
        admitted, waiting, evicted = self._choose(pages, now)
        if len(evicted):
            self._unsaved, self._evicted_s = True, monotonic()
            for key, url in self._transaction.drop(evicted, now).items():
                self._transaction.duplicates.lose(key)
                self.left_out.append(LeftOut(key, url, "replaced"))
        self._waiting += [links[place] for place in waiting.tolist()]
        for place in np.delete(np.arange(len(links)), np.append(admitted, waiting)).tolist():
            link = links[place]
            self._refused.pop(link.key, None)  # so that it is listed last
            self._refused[link.key] = link
            self.left_out.append(LeftOut(link.key, link.url, "max_pages"))
        return admitted

    def contenders(self) -> list[Link]:
        """Return the links that wait, and after a new ranking those that were lately refused.

        The page that brought them may have dropped its links to the pages that they can replace.
        """
        links, self._waiting = self._waiting, []
        if self._rankings != self._transaction.ranking.rankings:
            self._rankings = self._transaction.ranking.rankings
            links += self._refused.values()
            self._refused.clear()
        return links

    def reconsider(self) -> None:
        """Note that known pages have lost their importance, as after a new ranking."""
        self._rankings, self._listed_at = -1, -np.inf

    def save(self, now: float, *, last: bool) -> None:
        if self._unsaved and (last or now >= self._save_at):
            self._unsaved, self._save_at = False, now + SAVE_INTERVAL_S
            self._merge_stored()  # other workers may have replaced pages too
            pages = np.array(list(self._replaced.items()), REPLACED_PAGE).tobytes()
            REPLACED.put(self._transaction.batch.documents, ReplacedPages(pages))

    def _all_room(self) -> int:
        pages = self._pages
        return self._most - len(pages) + pages.dropped - pages.elsewhere

    def _is_excess_unsure(self) -> bool:
        is_recent = monotonic() < self._evicted_s + HEARD_WITHIN_S
        return is_recent and self._pages.elsewhere > 0 and self._all_room() < 0

    def _choose(self, new: Records, now: float) -> tuple[Rows, Rows, Rows]:
        """Return the places of the new pages to take, and of those that must wait for a lease to
        end, and the rows that must go: for them, or to meet the limit.
        """
        room, promise = self.room(), self._promise(new)
        ranked = np.argsort(-promise, kind="stable")
        fitting, contenders = np.split(ranked, [max(room, 0)])
        excess = max(-room, 0)
        rows, keep = self._least_important(excess + len(contenders), now)
        rivals = keep[excess:]
        wins = int(np.count_nonzero(promise[contenders[: len(rivals)]] > MARGIN * rivals))
        rows, winners = rows[: excess + wins], contenders[:wins]
        evicted = rows[~self._frontier.is_busy(rows)]
        self._remember(self._pages.take(evicted))
        placed, waiting = np.split(winners, [max(len(evicted) - excess, 0)])
        admitted = np.sort(np.append(fitting, placed))
        return admitted, waiting, evicted

    def _least_important(self, count: int, now: float) -> tuple[Rows, Floats]:
        """Return the rows that are least worth keeping, in that order, and their worths."""
        rows = self._least[self._pages["flags"][self._least] & Flag.DROPPED == 0]
        is_old = now > self._listed_at + len(self._pages) / 10_000
        if is_old or len(self._pages) <= SHORTLIST or len(rows) < count:
            rows = np.flatnonzero(self._pages["flags"] & Flag.DROPPED == 0)
            self._listed_at = now
        chunks = np.array_split(rows, len(rows) // CHUNK + 1)
        keep = np.concatenate([self._keep(self._pages.take(chunk)) for chunk in chunks])
        # Keys break ties, so that workers who share the pages choose alike.
        order = np.lexsort((self._pages["key"][rows], keep))
        self._least = rows[order[: count + SHORTLIST]]
        return self._least[:count], keep[order[:count]]

    def _keep(self, pages: Records) -> Floats:
        keep = product(self._factors(pages))
        # Of two equal pages, the one that was never fetched is less of a loss.
        keep[pages["flags"] & Flag.FETCHED > 0] *= 1.001
        keep[self._frontier.limits.blocked[pages["rule"]]] = 0
        return keep

    def _promise(self, new: Records) -> Floats:
        factors = self._factors(new)
        expected = product({name: factors.pop(name) for name in _LEARNED})
        for place, key in enumerate(new["key"].tolist()):
            expected[place] = self._replaced.get(key) or expected[place]
        return expected * product(factors)

    def _remember(self, pages: Records) -> None:
        pages = pages[(pages["flags"] & (Flag.FETCHED | Flag.GONE) > 0) | (pages["misses"] > 0)]
        factors = self._factors(pages)
        shown = product({name: factors[name] for name in _LEARNED})
        self._replaced.update(zip(pages["key"].tolist(), shown.tolist(), strict=True))

    def _factors(self, pages: Records) -> dict[str, Floats]:
        flags = pages["flags"]
        gone = (flags & Flag.GONE > 0) | ((pages["misses"] > 0) & (flags & Flag.FETCHED == 0))
        root = (pages["parent"] == START) | (pages["hint"] & Hint.SOURCE > 0)
        return {
            **weight_factors(pages, self._frontier.limits),
            **link_factors(pages),
            "gone": np.where(gone, GONE, 1),
            "root": np.where(root, _ROOT, 1),
        }

    def _merge_stored(self) -> None:
        if stored := REPLACED.read(self._transaction.store):
            theirs = np.frombuffer(stored.pages, REPLACED_PAGE).tolist()
            self._replaced.update([*theirs, *self._replaced.items()])
