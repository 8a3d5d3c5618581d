"""Keeps the values of each carded page's item, and learns which of them its cards show."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.hints.cards.values import field_value, restlessness, shows
from scrapy_fedfresh.hints.interface import Findings
from scrapy_fedfresh.hints.stored_cards import (
    LONGEST_NAME,
    UNLISTED,
    CardTable,
    StoredCard,
    field_id,
)
from scrapy_fedfresh.model.estimator.shown_fields import SIGHTING

MOST_FIELDS = 64
#: Stands for the fields beyond those, which no card is taken to show.
_REST = "(rest)"


def note_items(
    frontier: Frontier, table: CardTable, fetched: Iterable[tuple[int, Findings]]
) -> None:
    """Take in what fetches have found, by the keys of pages whose cards are loaded."""
    sightings = []
    for key, findings in fetched:
        cards = table[key]
        cards[:] = [card for card in cards if not card.fields]
        fields = list(_fields(frontier, findings))
        for card in {x.channel: x for x in cards if x.place != UNLISTED}.values():
            values, channel = card.value_set, card.channel
            sightings += [
                (field_id(channel, name), channel, weight, shows(values, value), changed)
                for name, value, weight, changed in fields
            ]
        if item := {name: value for name, value, _, _ in fields if value}:
            cards.append(StoredCard(0, fields=item))
    if sightings:
        frontier.model.trust.fields.observe(np.array(sightings, SIGHTING))


def _fields(frontier: Frontier, findings: Findings) -> Iterable[tuple[str, bytes, float, bool]]:
    item, is_slow = findings.item or {}, frontier.limits.field_ages.is_slow
    for path, values in islice(item.items(), MOST_FIELDS):
        name, value = ".".join(path)[-LONGEST_NAME:], values[0][1]
        weight = 0 if is_slow(path) else restlessness(name, value)
        digest = field_value(value) if len(values) == 1 else b""
        yield name, digest, weight, path in findings.changed
    if len(item) > MOST_FIELDS:
        yield _REST, b"", len(item) - MOST_FIELDS, False
