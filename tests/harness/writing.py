"""Writes a dataset as a coordinator does, without a crawl."""

from functools import partial
from itertools import count

from scrapy_fedfresh.dataset.claims import Claim, PageClaims
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.dataset.values import pack, unpack
from scrapy_fedfresh.dataset.writer import DatasetWriter
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.items import HEAD, Doubt, entry_id


class Writing:
    def __init__(self, store):
        self.writer = DatasetWriter(store, Options({"": ("name",)}))
        self._store = store
        self._pages = {}
        self._seconds = count(1)
        self.writer.open(self.commit, lambda: None)

    def visit(self, page, prices):
        """Claim what differs from the page's last visit."""
        earlier, self._pages[page] = self._pages.get(page, {}), prices
        claims = {entry_id(key): [] for key in earlier.keys() - prices.keys()}
        for key, price in prices.items() - earlier.items():
            value = pack({"name": key, "price": price})
            digest = entry_id(f"{key} {price}")
            claims[entry_id(key)] = [Claim(digest, entry_id(key), key=key, value=value)]
        self.writer.claim(PageClaims(page, f"/{page}", 0, claims), partial(Doubt, page, 0))

    def settle(self, standing=lambda page: 0):
        numbers = [number for doubts in self.writer.reader.doubts() for number in doubts]
        for number in numbers:
            self.writer.edit(lambda update, n=number: update.settle(n, standing), [number])
        self.commit()

    def commit(self):
        batch = Batch()
        if update := self.writer.write(batch, next(self._seconds)):
            HEAD.put(batch.documents, update.head)
        batch.claimed = []  # no page is leased
        self._store.commit(batch)
        self.writer.committed(update)

    def items(self):
        reader = self.writer.reader
        chunks = reader.items(reader.head().last)
        return {entry.key: unpack(entry.value)["price"] for chunk in chunks for entry in chunk}
