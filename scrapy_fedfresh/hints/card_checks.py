"""Sets cards against what fetches find, and marks on each page what its cards are then worth."""

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, without
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.interface import Clue
from scrapy_fedfresh.hints.marks import source_naming
from scrapy_fedfresh.hints.stored_cards import (
    MOST_CARDS,
    UNLISTED,
    CardTable,
    StoredCard,
    disagreements,
    item_of,
)
from scrapy_fedfresh.model.columns import Hint, Records, Rows
from scrapy_fedfresh.model.estimator.cues import Part
from scrapy_fedfresh.model.estimator.precision import CALLING_PRECISION, WORTHLESS

# Of channels whose coverage is this close, the one with the longer lists vouches for a page.
COVERAGE_STEP = 0.2
_VOUCHING = ("hint", "source", "channel", "sitemap")
_MARKS = ["hint", "source", "channel", "chance"]


class CardChecks:
    def __init__(self, frontier: Frontier, table: CardTable) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._model = frontier.model
        self._table = table

    def learn(self, rows: Rows, found: Records) -> None:
        """Take in revisits of pages with cards, before they are entered into the rows."""
        pages, model = self._pages.take(rows), self._model
        hazard, changed = model.unhinted_hazard(pages, found["at"]), found["example"]["changed"]
        self._learn_coverage(
            pages[found["taught"]], found[found["taught"]], hazard[found["taught"]]
        )
        told = found["taught"] & changed & (pages["chance"] >= 255 * CALLING_PRECISION)
        model.lists.found(pages["source"][told & (pages["channel"] > 0)])
        doubted = set()
        for page, taught, each, has_changed in zip(
            pages[["key", "host"]].tolist(), found["taught"], hazard, changed, strict=True
        ):
            moved = self._check(*page, is_news=bool(has_changed or not taught))
            is_test = taught and moved
            if is_test and model.trust.cues.observe(moved, each, changed=bool(has_changed)):
                doubted.add(page[1])
        if doubted:  # other pages may be waiting for a fetch on the word of the same parts
            hinted = np.flatnonzero(self._pages["chance"])
            self._table.load_rows(hinted[np.isin(self._pages["host"][hinted], list(doubted))])

    def believed(self, row: int) -> list[str]:
        """Name the cues that call a page whose cards are loaded."""
        key, host = (int(self._pages[column][row]) for column in ("key", "host"))
        cues = (cue for card in self._table.get(key) for cue in card.moved.items())
        precision = self._model.trust.cues.precision
        return [name for cue, name in cues if precision(cue, host) >= CALLING_PRECISION]

    def add(self, clue: Clue) -> None:
        """Treat a clue as a move on a card of each of its pages."""
        channel = clue.cue >> 32
        self._table.load_rows(clue.rows)
        for key in self._pages["key"][clue.rows].tolist():
            cards = self._table[key]
            cards[:] = [card for card in cards if card.channel != channel]
            cards.append(StoredCard(channel, moved={clue.cue: clue.name}, tries=1))

    def mark(self) -> None:
        """Give each page in the table its voucher and its chance of a change, and call it."""
        rows = self._pages.rows(self._table.keys)
        old = self._pages.take(rows)
        cards = [self._table[key] for key in old["key"].tolist()]
        new, trust = old.copy(), self._model.trust
        new["chance"] = list(map(self._chance, cards, old["host"].tolist()))
        new["chance"] *= old["flags"] & Flag.FETCHED > 0
        new[["source", "channel"]], coverage = self._vouchers(cards)
        was_carded, is_carded = old["channel"] > 0, new["channel"] > 0
        named_by = source_naming(old)
        new["source"] = np.where(is_carded, new["source"], named_by)
        new["sitemap"] = named_by * is_carded
        new["hint"] = without(old["hint"], Hint.VOUCHED) | Hint.VOUCHED * is_carded
        stated = (old["hint"] & Hint.VOUCHED > 0) & (trust.credit(old).coverage >= coverage)
        stated |= (old["hint"] & Hint.SOURCE > 0) | (old["version"] > 0) | ~is_carded
        for column in _VOUCHING:
            new[column] = np.where(stated & ~was_carded, old[column], new[column])
        new["hint"] = without(new["hint"], Hint.CARDED) | [Hint.CARDED * bool(x) for x in cards]
        differs = new != old
        self._pages.put(rows[differs], new[differs])
        was, now = trust.believes(old), trust.believes(new)
        self._frontier.ask(rows[now & (old["reasons"] & Reason.HINT == 0)], Reason.HINT)
        self._frontier.call_off(rows[was & ~now])

    def _learn_coverage(self, pages: Records, found: Records, hazard: Records) -> None:
        """Every channel is judged, and not only the one that vouches for the page."""
        places, marks = [], []
        for place, (key, host) in enumerate(pages[["key", "host"]].tolist()):
            listed = [card for card in self._table[key] if card.place != UNLISTED]
            for channel, card in {x.channel: x for x in listed if x.vouches}.items():
                chance = self._chance([x for x in listed if x.channel == channel], host)
                places.append(place)
                marks.append((Hint.VOUCHED, card.source, channel, chance))
        if places:
            copies, found = pages[places], found[places]
            copies[_MARKS] = marks
            changed = found["example"]["changed"]
            self._model.trust.observe_cards(copies, hazard[places], changed, found["at"])

    def _check(self, key: int, host: int, *, is_news: bool) -> dict[int, Part]:
        """Settle a fetched page's cards, and return the parts whose moves the fetch has tested."""
        cards = self._table[key]
        tested: dict[int, Part] = {}
        for card in cards:
            card.vouches, card.tries = True, max(card.tries - 1, 0)
            if card.moved and card.source and not (is_news or card.tries):
                shown = self._model.trust.fields.of_channel(card.channel)
                card.disagreements = list(disagreements(card, item_of(cards), shown))
            if is_news or not card.tries:
                if is_news or not card.excused:
                    tested |= {cue: Part(x, host, card.channel) for cue, x in card.moved.items()}
                card.settle()
        channels = {card.channel for card in cards if card.place != UNLISTED}
        cards[:] = [
            card
            for card in cards
            if card.place != UNLISTED
            or card.moved
            or card.fields
            or (card.source and card.channel not in channels)
        ]
        return tested

    def _chance(self, cards: list[StoredCard], host: int) -> int:
        precision = self._model.trust.cues.precision
        best = max((precision(cue, host) for card in cards for cue in card.moved), default=0)
        return int(255 * best) if best > WORTHLESS else 0

    def _vouchers(self, pages: list[list[StoredCard]]) -> tuple[list[tuple[int, int]], Records]:
        """Return each page's best list and channel, and the coverage of that. Trim the worst."""
        channels = list({card.channel for cards in pages for card in cards})
        credit = self._model.trust.of_channels(np.array(channels, np.uint32))
        coverage = dict(zip(channels, credit.coverage.tolist(), strict=True)) | {0: 0}

        def rank(card: StoredCard) -> tuple[bool, float, int]:
            usable = card.vouches and card.place != UNLISTED
            return usable, coverage[card.channel] // COVERAGE_STEP, card.size

        vouchers = []
        for cards in pages:
            if len(cards) > 1:
                ranked = sorted(cards, key=rank, reverse=True)
                # Those of no list are the item and the clues.
                cards[:] = ranked[:MOST_CARDS] + [x for x in ranked[MOST_CARDS:] if not x.source]
            usable = cards and rank(cards[0])[0]
            vouchers.append((cards[0].source, cards[0].channel) if usable else (0, 0))
        return vouchers, np.array([coverage[channel] for _, channel in vouchers])


def forget_cards(frontier: Frontier) -> None:
    """Take the marks of cards off all pages, since hints are no longer looked for."""
    pages = frontier.pages
    rows = np.flatnonzero(pages["hint"] & (Hint.LIST | Hint.CARDED))
    vouched = rows[pages["channel"][rows] > 0]
    if len(rows):
        pages.set_bits("hint", vouched, off=Hint.VOUCHED)
        pages.set_bits("hint", rows, off=Hint.LIST | Hint.CARDED)
        pages.set("source", vouched, pages["sitemap"][vouched])
        for column in ("sitemap", "channel", "chance"):
            pages.set(column, rows, 0)
        frontier.reconsider(rows)
