"""A dataset that a test writes to without a crawl."""

import time
from contextlib import closing

from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.dataset.claims import Claim, PageClaims
from scrapy_fedfresh.dataset.entries import Update
from scrapy_fedfresh.dataset.events import as_json
from scrapy_fedfresh.dataset.values import pack
from scrapy_fedfresh.storage.base import DATASET_TABLES, Batch
from scrapy_fedfresh.storage.items import HEAD, Delivery, Doubt, Head, ItemReader, entry_id


class Dataset:
    def __init__(self, store):
        self.store, self.reader = store, ItemReader(store)
        self.commit({HEAD.name: HEAD.encode(Head({"": ("name",)}))})

    def commit(self, documents):
        self.store.commit(Batch(documents=documents))

    def write(self, items, page=1):
        """Add or change items by their keys. None removes one, and ... lets one go."""
        update = self._update(items)
        for key, item in items.items():
            number, digest = entry_id(key), update.head.last + 1
            if item is None:
                update.detach(number, rekeying=False)
                update.settle(number, lambda _: 0.0)
            else:
                claims = [] if item is ... else [Claim(digest, number, key=key, value=pack(item))]
                url = f"http://shop.example/{page if page > 1 else ''}"
                update.claim(PageClaims(page, url, 0, {number: claims}), lambda: Doubt(page, 0))
        self._commit(update)

    def settle(self, key, standing):
        update = self._update([key])
        update.settle(entry_id(key), standing)
        self._commit(update)

    def copy(self, other):
        batch = Batch(documents={HEAD.name: other.store.document(HEAD.name)})
        for table in DATASET_TABLES:
            for cells in other.store.scan(table):
                batch.cells[table] |= cells
        self.store.commit(batch)

    def trim(self):
        events = list(self.reader.events(0, self.reader.head().last))
        update = self._update(event.key for event in events)
        update.trim(events, [entry_id(event.key) for event in events])
        self._commit(update)

    def events(self):
        return [as_json(event) for event in self.reader.events(0, self.reader.head().last)]

    def steps(self, target):
        """Have a target catch up, and store and yield each step."""
        delivery = target.document.read(self.store) or Delivery(target.address)
        with closing(target), closing(target.deliver(self.reader, delivery)) as steps:
            for step in steps:
                self.commit({target.document.name: target.document.encode(step)})
                yield step

    def _update(self, keys):
        update = Update(self.reader, self.reader.head(), Detection(), time.time())
        update.load(map(entry_id, keys))
        return update

    def _commit(self, update):
        self.store.commit(
            Batch(cells=update.cells, documents={HEAD.name: HEAD.encode(update.head)})
        )
