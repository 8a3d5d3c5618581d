"""Holds the removal of too many keys, which is harm that only the dataset shows in full.

A pipeline may drop items, a key may stop telling them apart, and shards each see a part of a host.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from scrapy_fedfresh.coordinator.cluster import Remote
from scrapy_fedfresh.coordinator.review.holds import WINDOW_S, Holds
from scrapy_fedfresh.dataset.writer import DatasetWriter
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import host_id, host_name
from scrapy_fedfresh.storage.holds import EXAMPLES, LEAST_OF_ALL, Hold, is_too_many
from scrapy_fedfresh.storage.items import Entry

SAMPLE = 2000
# Removals are settled in batches, and one count lets them all through.
PASSES_FOR_S = 60.0

_Group = tuple[str, str]  # a host and an item class


class Removals:
    def __init__(
        self, frontier: Frontier, writer: DatasetWriter, holds: Holds, remote: Remote
    ) -> None:
        self._remote = remote
        self._frontier, self._policy = frontier, frontier.policy
        self._writer, self._reader = writer, writer.reader
        self._holds, self._book = holds, holds.book
        self._counted: tuple[int, int] | None = None  # the dataset, as the next two have it
        self._going: dict[_Group, list[Entry]] = {}
        self._held: dict[_Group, bool] = {}
        self._seen: tuple[int, list[Hold]] | None = None  # the pages and holds, as the next has it
        self._keeps_pages: dict[str, bool] = {}  # by host
        self._passes_until: dict[_Group, float] = {}

    def are_held(self, entry: Entry, now: float) -> bool:
        """Say whether an entry that is ready to be settled must stay as it is."""
        if not _would_go(entry):
            return False
        host, _ = group = _group(entry)
        if self._seen != (seen := (self._frontier.pages.writes, self._book.in_force)):
            self._seen, self._keeps_pages = seen, {}
        if host not in self._keeps_pages:
            self._keeps_pages[host] = self._holds.keeps_pages(host_id(host))
        # The few items that lists have lost themselves are part of the same harm.
        return self._keeps_pages[host] or self._judge(group, now)

    def review(self, now: float, *, may_decide: bool) -> bool:
        """End the holds that are mended, and the approvals that have done their work."""
        if not (may_decide and self._remote.has_dataset):
            return False
        for hold in list(self._book.holds.values()):
            if hold.gate == "dataset":
                group = hold.host, hold.item_class
                if not (self._find().get(group) if hold.approved else self._judge(group, now)):
                    self._book.end(hold)
        return False

    def hosts(self) -> set[int]:
        """Return the hosts that have removals to come."""
        return {host_id(host) for host, _ in self._find()}

    def _find(self) -> dict[_Group, list[Entry]]:
        head = self._writer.refresh()
        if self._counted != (head.last, head.doubts):
            self._counted, self._held = (head.last, head.doubts), {}
            self._going = defaultdict(list)
            for doubts in self._reader.doubts() if head.doubts else ():
                unasked = (number for number, x in doubts.items() if not x.is_forgotten)
                for entry in filter(_would_go, self._reader.entries(unasked).values()):
                    entry.value, entry.holders = b"", []
                    self._going[_group(entry)].append(entry)
        return self._going

    def _judge(self, group: _Group, now: float) -> bool:
        is_approved = any(x.approved and x.host == group[0] for x in self._book.holds.values())
        if is_approved or now < self._passes_until.get(group, 0):
            return False
        if self._counted != (self._writer.head.last, self._writer.head.doubts):
            self._find()
        if group not in self._held:
            self._held[group] = self._hold(group, self._going.get(group, []), now)
        return self._held[group]

    def _hold(self, group: _Group, going: list[Entry], now: float) -> bool:
        if len(going) < LEAST_OF_ALL or self._policy.max_removed >= 1:
            return False
        since = self._frontier.ancestors.began_at
        if self._policy.continuous:
            since = max(now - WINDOW_S, *(entry.added_at + 1 for entry in going))
        earlier = self._book.holds.get(Hold("dataset", "gone", *group).name)
        since = earlier.counts_from if earlier else since
        # Entries are stored by a digest, so the first are as good a sample as any.
        sample = list(islice(self._entries(), SAMPLE))
        total = _ages(sample, group, since)[False] * self._writer.head.items / max(len(sample), 1)
        count = len(going)
        if count > self._policy.max_removed * total / 2:
            ages = _ages(self._entries(), group, since)
            count, total = count - ages[True], ages[False]
        if not is_too_many(count, total, self._policy.max_removed):
            self._passes_until[group] = now + PASSES_FOR_S * (len(going) > SAMPLE)
            return False
        self._book.put(
            Hold(
                "dataset",
                "gone",
                *group,
                count=count,
                total=round(total),
                examples=tuple(entry.key for entry in going[:EXAMPLES]),
                since=now,
                counts_from=since,
            )
        )
        return True

    def _entries(self) -> Iterator[Entry]:
        return (x for entries in self._reader.all_entries() for x in entries.values() if x.value)


def _would_go(entry: Entry) -> bool:
    return entry.value is not None and all(holder.value is None for holder in entry.holders)


def _group(entry: Entry) -> _Group:
    return host_name(entry.url), entry.item_class.rpartition(":")[2].rpartition(".")[2]


def _ages(entries: Iterable[Entry], group: _Group, since: float) -> Counter[bool]:
    """Count a group's entries by whether they have come since a time."""
    return Counter(entry.added_at >= since for entry in entries if _group(entry) == group)
