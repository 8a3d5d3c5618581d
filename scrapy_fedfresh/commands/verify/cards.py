"""Sets the cards that the stock crawl sees against the stored ones."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scrapy.http import Response

from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.crawl.responses.classifier import body_of
from scrapy_fedfresh.hints.cards import find_cards
from scrapy_fedfresh.hints.stored_cards import channel_id, cue_id, digests, unpack
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Hint, Records
from scrapy_fedfresh.model.estimator.precision import CALLING_PRECISION
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE
from scrapy_fedfresh.storage.base import Table


class CardWatch:
    def __init__(self, state: State) -> None:
        self._state = state
        self._links: WeakKeyDictionary[Response, dict[str, int]] = WeakKeyDictionary()
        # For each page whose card was seen, the cues of what has moved since the page's last fetch.
        self._moved: dict[int, tuple[int, ...]] = {}

    def link(self, response: Response, url: str, key: int) -> None:
        self._links.setdefault(response, {})[url] = key

    def read(self, response: Response, row: Records | None) -> None:
        """Look at a response whose callback has ended, if the crawl takes it for a list."""
        links = self._links.pop(response, None)
        if not links or row is None or not row["hint"] & Hint.LIST:
            return
        cells = self._state.store.cells(Table.CARDS, list(links.values()))
        for url, cards in find_cards(body_of(response), response.url, links).items():
            key = links[url]
            shown = {channel_id(int(row["host"]), card.kind): digests(card) for card in cards}
            for old in (x for x in unpack(cells.get(key)) if x.channel in shown):
                cues = (cue_id(old.channel, x) for x in old.differences(shown[old.channel]))
                self._moved[key] = (*self._moved.get(key, ()), *old.moved, *cues)

    def shows_change(self, row: Records) -> bool | None:
        """Say whether a believed part of a page's card has moved, if that card is relied on."""
        moved = self._moved.get(int(row["key"]))
        if moved is None or not row["channel"]:
            return None
        precision = self._model.trust.cues.precision
        if any(precision(cue, int(row["host"])) >= CALLING_PRECISION for cue in moved):
            return True
        return False if self._model.trust.coverage(np.array([row]))[0] >= USEFUL_COVERAGE else None

    @cached_property
    def _model(self) -> ChangeModel:
        return self._state.read_model()
