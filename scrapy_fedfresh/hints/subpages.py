"""What a page's change says of the few pages that only it leads to, such as its variants.

If a hint has called the page in vain, the change may be on one of those, as on a topic's last page.
"""

from collections.abc import Iterator

import numpy as np

from scrapy_fedfresh.graph.lists import MOST_SUBPAGES
from scrapy_fedfresh.graph.pages import PageTable
from scrapy_fedfresh.hints.interface import Clue, HintKind, Revisit
from scrapy_fedfresh.hints.stored_cards import channel_id, cue_id

SUBPAGE_PART = "a change of the page that leads to it"


class Subpages(HintKind):
    def __init__(self, pages: PageTable) -> None:
        self._pages = pages

    def clues(self, revisit: Revisit) -> Iterator[Clue]:
        pages, row, links = self._pages, revisit.row, self._pages.rows(revisit.links)
        rows = links[pages["parent"][links] == pages["key"][row]]
        if len(rows) > MOST_SUBPAGES:
            return
        rows = rows[pages["inlinks"][rows] <= len(rows)]  # subpages may link to each other
        kind = f"{pages['callback'][row]}{'' if revisit.has_changed else ' unchanged'}"
        channel = channel_id(int(pages["host"][row]), kind)
        for callback in np.unique(callbacks := pages["callback"][rows]).tolist():
            yield Clue(rows[callbacks == callback], cue_id(channel, callback), SUBPAGE_PART)
