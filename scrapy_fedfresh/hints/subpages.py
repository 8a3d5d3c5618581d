"""What a page's change says of the few pages that only it leads to, such as its variants."""

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import IDLE, QUEUED
from scrapy_fedfresh.graph.lists import MOST_SUBPAGES
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.hints.stored_cards import CardTable, StoredCard, channel_id, cue_id
from scrapy_fedfresh.model.columns import Hint, Rows

SUBPAGE_PART = "a change of the page that leads to it"


class Subpages:
    def __init__(self, frontier: Frontier, table: CardTable) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._table = table

    def hint(self, row: int, links: Rows) -> None:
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
