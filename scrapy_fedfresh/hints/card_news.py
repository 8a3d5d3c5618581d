"""What is new on a card: parts that have moved, and values that its page's item does not have."""

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.cards.parts import may_be_token
from scrapy_fedfresh.hints.stored_cards import (
    LONGEST_NAME,
    MOST_MOVED,
    UNLISTED,
    CardTable,
    StoredCard,
    digests,
    disagreements,
    forerunner,
    item_of,
    moved_parts,
    reasoned_cue,
)
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.estimator.cues import GUESS, Part

DISAGREES = ", unlike the item's"
TRIES = 2
LEAST_CARDS = 3  # to tell a token by


class Carded(NamedTuple):
    """The page that a card leads to."""

    key: int
    fetched_at: float
    changed_at: float
    is_busy: bool


class CardNews:
    """Leaves cues on the cards of one list after another."""

    def __init__(self, model: ChangeModel, table: CardTable) -> None:
        self._model = model
        self._table = table
        self._host, self._at = 0, 0.0  # of the reading
        self._shown: dict[int, frozenset[int]] = {}  # the fields, by each of its channels

    def begin(self, host: int, at: float, cards: list[tuple[Carded, Card, StoredCard]]) -> None:
        """Look over a reading. A part that is new on every card is a token of this view."""
        self._host, self._at = host, at
        channels = {new.channel for _, _, new in cards}
        self._shown = {x: self._model.trust.fields.of_channel(x) for x in channels}
        moves: defaultdict[int, list[tuple[Card, set[int]]]] = defaultdict(list)
        for page, card, new in cards:
            if page.fetched_at and (old := forerunner(self._table[page.key], new)):
                moves[new.channel].append((card, old.differences(new.parts)))
        for channel, each in moves.items():
            common = set.intersection(*(parts for _, parts in each))
            if common and len(each) >= LEAST_CARDS:
                tokens = common.intersection(*(_opaque_parts(card) for card, _ in each))
                for cue, name in moved_parts(each[0][0], channel, tokens).items():
                    self._model.trust.cues.discredit(cue, Part(name, host, channel))

    def put_up(self, page: Carded, card: Card, new: StoredCard) -> None:
        cards, was_fetched = self._table[page.key], 0 < page.fetched_at < self._at
        old = forerunner(cards, new)
        new.vouches = not was_fetched
        cards.append(new)
        if old:
            if old.place == UNLISTED:
                cards.remove(old)
            new.vouches |= old.vouches
            new.moved, new.tries, new.excused = old.moved, old.tries, old.excused
            new.disagreements = old.disagreements
        if was_fetched and old:
            self._note_moves(page, card, old, new)
        if was_fetched and (item := item_of(cards)):
            self._set_against(item, card, new)

    def _note_moves(self, page: Carded, card: Card, old: StoredCard, new: StoredCard) -> None:
        if not (parts := old.differences(new.parts)):
            return
        moved = moved_parts(card, new.channel, sorted(parts)) | old.moved
        cues = self._model.trust.cues
        ranked = sorted(moved.items(), key=lambda pair: -cues.precision(pair[0], self._host))
        new.moved = dict(islice(ranked, MOST_MOVED))
        read_at = self._model.trust.read_at(np.array([old.source, new.source], np.uint32)).min()
        new.excused = old.excused or bool(page.changed_at > read_at > 0)
        # A fetch that is under way may predate the change, and a cache may hide it for a time.
        is_sure = cues.is_proven(ranked[0][0], self._host) and not new.excused
        new.tries = TRIES if page.is_busy or is_sure else 1

    def _set_against(self, item: dict[str, bytes], card: Card, new: StoredCard) -> None:
        """A card that agrees with its item vouches for it, and one that disagrees calls it."""
        shown = self._shown[new.channel]
        differing = disagreements(new, item, shown)
        new.vouches |= bool(shown) and not differing
        new.disagreements = [x for x in new.disagreements if x in differing]
        cues = {
            reasoned_cue(new.channel, name): f"{card.kind} {name}{DISAGREES}"[-LONGEST_NAME:]
            for digest, name in differing.items()
            if digest not in new.disagreements
        }
        if cues.keys() - new.moved.keys():
            new.tries, new.excused = TRIES, False
        new.moved = {cue: name for cue, name in new.moved.items() if cue & GUESS} | cues


def _opaque_parts(card: Card) -> set[int]:
    parts = {name: value for name, value in card.parts.items() if may_be_token(name, value)}
    return set(digests(card._replace(parts=parts)))
