"""Documents to which every worker adds, such as what is known of traps."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from scrapy_fedfresh.storage.base import Batch, Outdated, Store
from scrapy_fedfresh.storage.schema import Document

T = TypeVar("T")


@dataclass(frozen=True)
class Merge(Generic[T]):
    """One worker's save of such a document. It shares nothing with the event loop."""

    document: Document[T]
    before: T | None  # as this worker last read or saved it
    mine: T
    #: Adds this worker's changes to a version that others have written to.
    onto: Callable[[T], T]

    def commit(self, store: Store) -> None:
        """Workers end together, so another may well write between our reading and writing."""
        while True:
            plain = store.document(self.document.name)
            stored = None if plain is None else self.document.decode(plain)
            merged = self.mine if stored is None or stored == self.before else self.onto(stored)
            batch = Batch(expected={self.document.name: plain})
            self.document.put(batch.documents, merged)
            with suppress(Outdated):
                return store.commit(batch)
