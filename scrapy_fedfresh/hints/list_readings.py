"""Stores the cards that a list page shows, and says which of its entries have come and gone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import have_only_links
from scrapy_fedfresh.hints.card_news import Carded, CardNews
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.cards.values import card_values
from scrapy_fedfresh.hints.interface import Fetches, Heard, HintKind, Visited
from scrapy_fedfresh.hints.item_values import note_items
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


class ListReadings(HintKind):
    def __init__(self, frontier: Frontier, table: CardTable) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._table = table
        self._news = CardNews(frontier.model, table)
        self._readings: list[tuple[int, Visited, Reading]] = []

    def before(self, fetches: Fetches) -> None:
        rows, pages, found, visits, revisited = fetches
        if (lists := revisited & (pages["hint"] & Hint.LIST > 0)).any():
            gaps_s = np.maximum(found["at"] - pages["fetched_at"], 0)[lists]
            self._frontier.model.lists.watched(source_id(pages["key"][lists]), gaps_s)
        self._take_in(list(zip(rows.tolist(), visits, revisited, strict=True)))
        fetched = zip(pages["key"].tolist(), (visit.findings for visit in visits), strict=True)
        carded = [(key, x) for key, x in fetched if x and self._table.get(key)]
        note_items(self._frontier, self._table, carded)

    def hear(self, visits: Sequence[tuple[int, Heard]]) -> None:
        self._take_in([(row, visit, visit.is_revisit) for row, visit in visits])

    def after(self, rows: Rows) -> None:
        """Count a new entry or a removal as news of its list."""
        frontier = self._frontier
        while self._readings:
            row, visit, reading = self._readings.pop()
            born_at = self._pages["born_at"][self._pages.rows(reading.entries)]
            if reading.removed or (born_at >= frontier.since(visit.at)).any():
                frontier.model.lists.found(source_id(self._pages["key"][[row]]))

    def _take_in(self, visits: list[tuple[int, Visited, bool]]) -> None:
        linked = [key for _, x, _ in visits for key in chain(x.cards or (), x.dropped or ())]
        self._table.load_rows(self._pages.rows(linked))
        for row, visit, is_revisit in visits:
            reading = Reading()
            if visit.cards is not None and (visit.cards or self._pages["hint"][row] & Hint.LIST):
                dropped = self._pages.rows(visit.dropped or ())
                reading = self._read(row, visit.at, visit.cards, dropped)
            if is_revisit and visit.links:
                self._readings.append((row, visit, reading))

    def _read(self, row: int, at: float, cards: dict[int, list[Card]], dropped: Rows) -> Reading:
        """Take in the cards of each page that a list links to."""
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
