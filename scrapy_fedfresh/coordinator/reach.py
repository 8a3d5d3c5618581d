"""How a coordinator gets at pages that are not in its table. Without shards there are none."""

from collections.abc import Iterable

from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.storage.base import Batch, Change
from scrapy_fedfresh.storage.items import Doubt


class Reach:
    @property
    def is_whole(self) -> bool:
        """Whether every stored page can be read."""
        return True

    @property
    def has_dataset(self) -> bool:
        """Whether the dataset can be read."""
        return True

    def borrow(self, keys: Iterable[int]) -> None:
        """Bring pages into the table, with their ancestors, if they are stored."""

    def route(self, links: list[Link]) -> list[Link]:
        """Send on the links that are another worker's business, and return the rest."""
        return links

    def log(self, batch: Batch, key: int, change: Change) -> None:
        """Add a page's change to the change log."""
        batch.changes.append(change)

    def may_settle(self, doubt: Doubt) -> bool:
        """Say whether this worker knows the pages that an item may have moved to."""
        return True

    def confirm(self, entries: list[int]) -> list[int]:
        """Return those of the entries that wait for no page here, nor for another worker's."""
        return entries

    def share_of(self, host: int) -> float:
        """Return the share of a host's pages that the table has."""
        return 1.0
