"""Stores the cards that a list page shows, and says which of its entries have come and gone."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import have_only_links
from scrapy_fedfresh.hints.card_news import Carded, CardNews
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.cards.values import card_values
from scrapy_fedfresh.hints.stored_cards import (
    UNLISTED,
    CardTable,
    StoredCard,
    channel_id,
    digests,
)
from scrapy_fedfresh.model.columns import Bools, Hint, Records, Rows, source_id

_FETCH = ["key", "fetched_at", "changed_at"]


@dataclass
class Reading:
    """How a list's entries differ from those of its last reading. All are keys of pages."""

    entries: list[int] = field(default_factory=list)  # those with its commonest kind of card
    removed: list[int] = field(default_factory=list)  # and not merely pushed off its end


class ListReadings:
    def __init__(self, frontier: Frontier, table: CardTable) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._table = table
        self._news = CardNews(frontier.model, table)

    def read(self, row: int, at: float, cards: dict[int, list[Card]], dropped: Rows) -> Reading:
        """Take in the cards of each page that a list links to. Stored ones must be loaded."""
        source, host = int(source_id(self._pages["key"][[row]])[0]), int(self._pages["host"][row])
        rows = self._pages.rows(cards)
        rows = rows[(rows != row) & _take_cards(self._pages.take(rows))]
        pages = self._pages.take(rows)
        kinds = Counter(card.kind for key in pages["key"].tolist() for card in cards[key])
        channels = {kind: channel_id(host, kind) for kind in kinds}
        # Every card is taken down, and those that are still shown are put up again.
        places = self._take_down(source, [*cards, *self._pages["key"][dropped].tolist()])
        shown: dict[int, list[int]] = {channel: [] for channel in channels.values()}
        busy = self._frontier.is_busy(rows).tolist()
        listed: list[tuple[Carded, Card, StoredCard]] = []
        for page, is_busy in zip(pages[_FETCH].tolist(), busy, strict=True):
            for card in cards[page[0]]:
                keys = shown[channel := channels[card.kind]]
                new = StoredCard(channel, source, len(keys), kinds[card.kind], digests(card))
                new.values = b"".join(sorted(card_values(card)))
                listed.append((Carded._make((*page, is_busy)), card, new))
                keys.append(page[0])
        self._news.begin(host, at, listed)
        for each in listed:
            self._news.put_up(*each)
        if len(rows) or self._pages["hint"][row] & Hint.LIST:
            self._pages.set_bits("hint", row, Hint.LIST * bool(len(rows)), off=Hint.LIST)
        return self._compare(places, shown)

    def _take_down(self, source: int, keys: list[int]) -> dict[int, dict[int, int]]:
        """Return where the list had each page, by channel."""
        places: dict[int, dict[int, int]] = {}
        for key in keys:
            for card in self._table.get(key):
                if card.place == UNLISTED or card.source == source:
                    places.setdefault(card.channel, {}).setdefault(key, UNLISTED)
                if card.source == source:
                    places[card.channel][key], card.place = card.place, UNLISTED
        return places

    def _compare(self, before: dict[int, dict[int, int]], shown: dict[int, list[int]]) -> Reading:
        if not shown:
            return Reading()
        channel, keys = max(shown.items(), key=lambda pair: len(pair[1]))
        reading, places = Reading(keys), before.get(channel, {})
        stayed = [places[key] for key in keys if places.get(key, UNLISTED) != UNLISTED]
        last = max(stayed, default=UNLISTED - 1) if len(stayed) < len(keys) else np.inf
        for key in places.keys() - keys:
            is_listed = any(x.channel == channel and x.place != UNLISTED for x in self._table[key])
            if not is_listed and places[key] <= last:
                reading.removed.append(key)
        return reading


def _take_cards(pages: Records) -> Bools:
    """Say which pages a card could tell of. A page of links alone has no items to change."""
    takes: Bools = ~have_only_links(pages) & (pages["hint"] & Hint.SOURCE == 0)
    return takes
