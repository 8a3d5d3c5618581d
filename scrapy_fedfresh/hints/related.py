"""What one page's news says of others: the next page of a list, and a page's own subpages."""

from collections.abc import Collection

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag, have_only_links
from scrapy_fedfresh.frontier.queues import IDLE, QUEUED
from scrapy_fedfresh.hints.stored_cards import CardTable, StoredCard, channel_id, cue_id
from scrapy_fedfresh.model.columns import Bools, Hint, Records, Rows

# A list overflows when this share of its entries is news. The rest may be pinned to its top.
OVERFLOW_SHARE = 0.75
MOST_SUBPAGES = 7
SUBPAGE_PART = "a change of the page that leads to it"


class RelatedPages:
    def __init__(self, frontier: Frontier, table: CardTable) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._table = table
        #: Rows that were called by an overflow. Their news is that of the page before.
        self.overflowed: set[int] = set()

    def have_news(self, links: Rows, entries: Collection[int], at: float) -> bool:
        """Say whether nearly all of a list's entries are new pages, or have a believed hint."""
        pages = self._pages.take(self._pages.rows(entries) if entries else links)
        pages = pages if entries else pages[~_are_lists(pages)]
        news = self.are_new(pages, at) | self._frontier.model.trust.believes(pages)
        return bool(news.sum() >= max(OVERFLOW_SHARE * len(pages), 2))

    def are_new(self, pages: Records, at: float) -> Bools:
        new: Bools = pages["born_at"] >= self._since(at)
        return new

    def overflow(self, row: int, links: Rows, entries: Collection[int], at: float) -> None:
        """Have the lists that a list leads to read in this run."""
        pages = self._pages.take(links)
        is_list = _are_lists(pages) & ~np.isin(pages["key"], list(entries)) & (links != row)
        is_alike = pages["callback"] == self._pages["callback"][row]
        is_short = is_alike & (pages["section"] == self._pages["section"][row]) & (not entries)
        is_list |= is_short & (self._pages["flags"][row] & Flag.MANY_ITEMS > 0)
        is_list &= is_alike if (is_list & is_alike).any() else True
        is_list &= pages["fetched_at"] < self._since(at)
        rows = links[is_list & self._frontier.limits.revisit[pages["rule"]]]
        self.overflowed.update(rows[self._frontier.states[rows] == IDLE].tolist())
        self._frontier.read_again(rows, at)

    def hint_at_subpages(self, row: int, links: Rows) -> None:
        """Treat a page's change as a move on a card of each page that only it leads to."""
        key, host, callback = self._pages.take(np.array([row]))[["key", "host", "callback"]][
            0
        ].item()
        rows = links[self._pages["parent"][links] == key]
        if len(rows) > MOST_SUBPAGES:
            return
        pages = self._pages.take(rows)
        # Subpages may link to each other.
        own = (pages["inlinks"] <= len(rows)) & (pages["flags"] & Flag.FETCHED > 0)
        pages = pages[own & np.isin(self._frontier.states[rows], (IDLE, QUEUED))]
        channel = channel_id(host, str(callback))
        self._table.load(pages["key"][pages["hint"] & Hint.CARDED > 0].tolist())
        for child, kind in pages[["key", "callback"]].tolist():
            cards = self._table[child]
            cards[:] = [card for card in cards if card.channel != channel]
            moved = {cue_id(channel, kind): SUBPAGE_PART}
            cards.append(StoredCard(channel, moved=moved, tries=1))

    def _since(self, at: float) -> float:
        """Return when the present pass over a list began."""
        return (
            at if self._frontier.policy.continuous else min(self._frontier.ancestors.began_at, at)
        )


def _are_lists(pages: Records) -> Bools:
    lists: Bools = have_only_links(pages) | (pages["flags"] & Flag.MANY_ITEMS > 0)
    lists |= pages["hint"] & Hint.LIST > 0
    return lists
