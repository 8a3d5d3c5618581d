"""Compares the cards on a list page with those that were stored, and says what is news."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import have_only_links
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.stored_cards import (
    MOST_MOVED,
    UNLISTED,
    CardTable,
    StoredCard,
    channel_id,
    digests,
    forerunner,
    moved_parts,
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
        self._model = frontier.model
        self._table = table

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
        for page, is_busy in zip(pages[_FETCH].tolist(), busy, strict=True):
            for card in cards[page[0]]:
                keys = shown[channel := channels[card.kind]]
                new = StoredCard(channel, source, len(keys), kinds[card.kind], digests(card))
                self._put_up(page, card, new, at, host, is_busy=is_busy)
                keys.append(page[0])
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

    def _put_up(
        self,
        page: tuple[int, float, float],
        card: Card,
        new: StoredCard,
        at: float,
        host: int,
        *,
        is_busy: bool,
    ) -> None:
        key, fetched_at, changed_at = page
        cards = self._table[key]
        old = forerunner(cards, new)
        new.vouches = not 0 < fetched_at < at
        cards.append(new)
        if old is None:
            return
        if old.place == UNLISTED:
            cards.remove(old)
        new.vouches |= old.vouches
        new.moved, new.tries, new.excused = old.moved, old.tries, old.excused
        if 0 < fetched_at < at and (parts := old.differences(new.parts)):
            moved = moved_parts(card, new.channel, sorted(parts)) | old.moved
            precision, is_proven = self._model.cards.precision, self._model.cards.is_proven
            ranked = sorted(moved.items(), key=lambda pair: -precision(pair[0], host))
            new.moved = dict(islice(ranked, MOST_MOVED))
            read_at = self._model.trust.read_at(np.array([old.source, new.source], np.uint32)).min()
            new.excused = old.excused or bool(changed_at > read_at > 0)
            # A fetch that is under way may predate the change, and a cache may hide it for a time.
            new.tries = 1 + (is_busy or (is_proven(ranked[0][0], host) and not new.excused))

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
