"""Carries out FEDFRESH_MAX_PAGES: it drops pages, and holds new ones until their place is free."""

import numpy as np

from scrapy_fedfresh.coordinator.messages import LeftOut, Link
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.discovery.eviction import Collection
from scrapy_fedfresh.discovery.recent import Recent
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.model.columns import Records, Rows

SAVE_INTERVAL_S = 30.0
MOST_REFUSED = 2000

_FORMAT = 1
_REPLACED = np.dtype([("key", "<i8"), ("factor", "<f4")])


class Capacity:
    def __init__(self, transaction: Transaction, twins: Duplicates, most: int) -> None:
        self._transaction = transaction
        self._twins = twins
        self._collection = Collection(transaction.frontier, most)
        self._unsaved = False
        self._save_at = 0.0
        self._waiting: list[Link] = []
        self._refused: Recent[Link] = Recent(MOST_REFUSED)
        self._rankings = 0
        self.left_out: list[LeftOut] = []
        self.room = self._collection.room
        self._restore()

    def admit(self, links: list[Link], pages: Records, now: float) -> Rows:
        """Make room for new pages, and return the places of those that may come in now."""
        admitted, waiting, victims = self._collection.admit(pages, now)
        if len(victims):
            self._unsaved = True
            for key, url in self._transaction.drop(victims, now).items():
                self._twins.lose(key)
                self.left_out.append(LeftOut(key, url, "replaced"))
        self._waiting += [links[place] for place in waiting.tolist()]
        for place in np.delete(np.arange(len(links)), np.append(admitted, waiting)).tolist():
            link = links[place]
            self._refused.put(link.key, link)
            self.left_out.append(LeftOut(link.key, link.url, "max_pages"))
        return admitted

    def contenders(self, rankings: int) -> list[Link]:
        """Return the links that wait, and after a new ranking those that were lately refused.

        The page that brought them may have dropped its links to the pages that they can replace.
        """
        links, self._waiting = self._waiting, []
        if rankings != self._rankings:
            links += [link for _, link in self._refused.dump()]
            self._rankings, self._refused = rankings, Recent(MOST_REFUSED)
        return links

    def save(self, now: float, *, last: bool) -> None:
        if self._unsaved and (last or now >= self._save_at):
            self._unsaved, self._save_at = False, now + SAVE_INTERVAL_S
            self._restore()  # other workers may have replaced pages too
            pages = np.array(self._collection.replaced.dump(), _REPLACED).tobytes()
            self._transaction.batch.documents["replaced"] = {"format": _FORMAT, "pages": pages}

    def _restore(self) -> None:
        if (stored := self._transaction.store.document("replaced")) is None:
            return
        try:
            if stored["format"] != _FORMAT:
                raise StateError(
                    f"The record of replaced pages has format {stored['format']}, and this "
                    f"release reads {_FORMAT}. Upgrade scrapy-fedfresh."
                )
            theirs = np.frombuffer(stored["pages"], _REPLACED).tolist()
        except (ValueError, TypeError, LookupError) as error:
            raise StateError(
                f"The record of replaced pages is corrupt ({error!r}). Restore a backup."
            ) from error
        replaced = self._collection.replaced
        for key, factor in theirs + replaced.dump():
            replaced.put(key, factor)
