"""A state in several shards, which reads and writes as one store.

A page, with its cards and its responses, is in the shard that ``Placement`` names, and a host's
record and turn are in its home shard. All else is in the first shard. A commit is atomic within
each shard, and so whatever must follow from it in another is sent as mail.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import Flag, PageTable, host_id
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.base import Batch, Change, Detail, News, Outdated, Presence, Table
from scrapy_fedfresh.storage.placement import Placement
from scrapy_fedfresh.storage.redis.connection import RedisLink
from scrapy_fedfresh.storage.redis.locator import Locator
from scrapy_fedfresh.storage.redis.records import joined
from scrapy_fedfresh.storage.redis.shard_set import ShardSet
from scrapy_fedfresh.storage.redis.store import RedisStore
from scrapy_fedfresh.storage.schema import Document

T = TypeVar("T")

_BY_PAGE = (Table.RESPONSES, Table.CARDS)
_OWN_DOCUMENTS = "shard:"
# How long a request waits before it asks again for a turn that is kept in an absent shard.
_TURN_PAUSE_S = 1.0


class Letter(NamedTuple):
    address: str
    data: bytes
    #: A page whose visit it is part of. It is void if that visit is not stored.
    page: int = 0


class ShardedStore:
    """See ``base.Store``. Opening it reads no shard but the first."""

    is_shared = True

    def __init__(self, link: RedisLink, state: str, first: RedisStore, *, write: bool) -> None:
        self.shards, self.numbers = first.shards, range(first.shards)
        self.set = ShardSet(link, state, first, write=write)
        self.placement = Placement(first.shards)
        self.locator = Locator(self.set, self.placement)
        #: Each shard's latest news, without its rows.
        self.latest: dict[int, News] = {}
        self._notes: Callable[[int], bytes] | None = None
        self._first = first
        self._leased = self.locator.leased
        self._refused: defaultdict[int, set[int]] = defaultdict(set)  # by an absent shard
        self._letters: defaultdict[int, list[Letter]] = defaultdict(list)
        self._pending: defaultdict[int, Batch] = defaultdict(Batch)
        self._documents: dict[str, Any] = {}  # the small ones, for while the first shard is away
        self._unpaid = 0
        self._has_budget = False

    def follow(self, table: PageTable, notes: Callable[[int], bytes] | None) -> None:
        """Serve a crawl, which has rows of the pages that it names and outlasts absent shards.

        Its ``notes`` for the other workers go into each shard's commits.
        """
        self._notes = notes
        self.locator.table = table
        self.set.goes_on_without()
        self.locator.require_splits()

    # What only a sharded store has.

    def pages_of(self, shard: int) -> Iterator[Records]:
        """Yield a shard's rows. They end early if it goes away."""
        return (self.locator.seen(pages, shard) for pages in self.set.each(shard, RedisStore.pages))

    def version(self) -> int:
        """Return a digest that is the same for all workers who have had the same news."""
        marks = [(x.run, x.journal, x.last_mail) for _, x in sorted(self.latest.items())]
        return xxh3_64_intdigest(repr(marks).encode())

    def last_mail(self) -> dict[int, int]:
        """Return the number of the last letter in each shard that is not away."""
        return {n: x.last_mail for n, x in self.latest.items() if n not in self.set.away}

    def shared_keys(self) -> list[int]:
        """Return the keys of the pages that were written as ones that every worker keeps."""
        return [key for shard in self.numbers for key in self.set.table(shard, Table.SHARED)]

    def rows(self, keys: Sequence[int], hosts: Sequence[int] = ()) -> Records:
        """Return the rows of those pages that are stored. ``hosts`` are guesses of theirs."""
        found = self.locator.find(keys, hosts).values()
        return joined([row for row, _ in found])

    def read(self, shard: int, document: Document[T]) -> T | None:
        """Return one of a shard's own documents."""
        return self.set.ask(shard, document.read)

    def put(self, shard: int, document: Document[T], value: T) -> None:
        document.put(self._pending[shard].documents, value)

    def send(self, shard: int, letter: Letter) -> None:
        """Have a shard keep a letter, from its next commit on."""
        self._letters[shard].append(letter)

    def trim_mail(self, shard: int, before: int) -> None:
        self._pending[shard].mail_done = before

    def give_up_leases(self, shard: int) -> list[int]:
        """Have the news say that our leases in an absent shard are another's, and return them."""
        keys = [key for key, where in self._leased.items() if where == shard]
        self._refused[shard].update(keys)
        return keys

    def recover(self) -> None:
        """Join the shards that answer again. All that is known of them must be read anew."""
        for shard in self.set.recovered():
            self.locator.read_splits(shard)

    def take_back(self, shards: Sequence[int]) -> None:
        """Lease from shards again, now that they have been read anew."""
        for shard in shards:
            self._refused.pop(shard, None)

    def details_of(self, shard: int) -> Iterator[tuple[int, Detail]]:
        return self.set.each(shard, RedisStore.details)

    def commit_first(self, batch: Batch) -> bool:
        """Write to the first shard alone, and say whether it was there."""
        self.set.ask(0, lambda store: store.commit(batch))
        return 0 not in self.set.away

    # What every store has.

    def pages(self) -> Iterator[Records]:
        return chain.from_iterable(map(self.pages_of, self.numbers))

    def details(self) -> Iterator[tuple[int, Detail]]:
        return chain.from_iterable(map(self.details_of, self.numbers))

    def find(self, keys: Sequence[int]) -> dict[int, tuple[Records, Detail]]:
        return self.locator.find(keys)

    def cells(self, table: Table, numbers: Sequence[int]) -> dict[int, bytes]:
        found: dict[int, bytes] = {}
        by_shard = self.locator.by_shard(numbers) if table in _BY_PAGE else {0: list(numbers)}
        for shard, some in by_shard.items():
            found |= self.set.ask(shard, partial(RedisStore.cells, table=table, numbers=some)) or {}
        return found

    def scan(self, table: Table) -> Iterator[dict[int, bytes]]:
        for shard in self.numbers if table in _BY_PAGE else [0]:
            yield from self.set.each(shard, partial(RedisStore.scan, table=table))

    def document(self, name: str) -> Any:
        value = self.set.ask(0, lambda store: store.document(name))
        if 0 in self.set.away:
            return self._documents.get(name)
        if not isinstance(value, bytes):
            self._documents[name] = value
        return value

    def documents(self) -> dict[str, Any]:
        found = self._first.documents().items()
        return {name: value for name, value in found if not name.startswith(_OWN_DOCUMENTS)}

    def lease(self, keys: Sequence[int], *, paid: bool = True) -> dict[int, Detail]:
        if paid and self._has_budget:
            keys = keys[: self.set.ask(0, lambda store: store.reserve(len(keys))) or 0]
        granted: dict[int, Detail] = {}
        for shard, some in self.locator.by_shard(keys).items():
            lease = partial(RedisStore.lease, keys=some, paid=False)
            found = (None if shard in self._refused else self.set.ask(shard, lease)) or {}
            self._leased |= dict.fromkeys(found, shard)
            granted |= found
            if shard in self.set.away or shard in self._refused:
                self._refused[shard].update(some)
        return granted

    def news(self) -> News | None:
        heard = {n: x for n, store in self.set.open_stores.items() if (x := store.news())}
        if not (heard or self._refused) or (first := heard.get(0) or self.latest.get(0)) is None:
            return None
        pages = [self.locator.seen(x.pages, shard) for shard, x in heard.items() if len(x.pages)]
        self.latest |= {n: replace(x, pages=joined([])) for n, x in heard.items()}
        present = [x for shard, x in self.latest.items() if shard not in self.set.away]
        tokens = 0.0 if 0 in self.set.away else heard[0].tokens if 0 in heard else None
        return replace(
            first,
            pages=joined(pages),
            hosts={name: value for x in heard.values() for name, value in x.hosts.items()},
            rejected=[key for x in heard.values() for key in x.rejected],
            leased=[*chain(*(x.leased for x in present), *self._refused.values())],
            tokens=tokens,
            others=max((x.others for x in present), default=0),
            others_busy=any(x.others_busy for x in present),
            death=any(x.death for x in heard.values()),
        )

    def take_turn(self, host: str, hold_s: float, *, holding: bool = False) -> float:
        take = partial(RedisStore.take_turn, host=host, hold_s=hold_s, holding=holding)
        wait_s = self.set.try_asking(self.placement.home(host_id(host)), take)
        return _TURN_PAUSE_S if wait_s is None else wait_s

    def expect(self, hosts: Records) -> None:
        ids, sizes = np.unique(hosts, return_counts=True)
        for host, pages in zip(ids.tolist(), sizes.tolist(), strict=True):
            if self.placement.is_large(pages, len(ids), len(hosts)):
                self.locator.split(host, np.empty(0, np.int64))

    def last_commit_at(self) -> float | None:
        return self._first.last_commit_at()

    def grow_impatient(self) -> None:
        self._first.grow_impatient()

    def commit(self, batch: Batch) -> None:
        """Write the first shard's part first, so that nothing is written if that is outdated."""
        parts = self._parts(batch)
        for shard in self.numbers if batch.presence else sorted({*parts, *self._letters}):
            part = parts[shard]
            part.presence = batch.presence and self._presence(shard, batch.presence)
            self.set.ask(shard, partial(self._commit, shard, part))
        for shard in self.set.away:
            self._pending.pop(shard, None)
            if letters := self._letters.get(shard):
                letters[:] = [letter for letter in letters if not letter.page]
        for key in batch.released:
            self._leased.pop(key, None)

    def hosts(self) -> dict[str, Any]:
        found = (self.set.ask(shard, RedisStore.hosts) or {} for shard in self.numbers)
        return {name: value for hosts in found for name, value in hosts.items()}

    def host(self, name: str) -> Any:
        return self.set.ask(self.placement.home(host_id(name)), lambda x: x.host(name))

    def observations(self, most: int) -> Records:
        found = self.set.ask(0, lambda store: store.observations(most))
        return np.empty(0, OBSERVATION) if found is None else found

    def observation_count(self) -> int:
        return self._first.observation_count()

    def changes(self, after: int = 0) -> Iterator[tuple[int, Change]]:
        return self._first.changes(after)

    def last_change(self) -> int:
        return self._first.last_change()

    def post(self, orders: Sequence[bytes]) -> None:
        self._first.post(orders)

    def next_order(self) -> tuple[str, bytes] | None:
        return self.set.ask(0, RedisStore.next_order)

    def has_orders(self) -> bool:
        return self._first.has_orders()

    def has_workers(self) -> bool:
        return self._first.has_workers()

    def close(self) -> None:
        self.set.close()

    def _parts(self, batch: Batch) -> defaultdict[int, Batch]:
        parts: defaultdict[int, Batch] = defaultdict(Batch)
        for shard, pending in self._pending.items():
            parts[shard] = Batch(documents=dict(pending.documents), mail_done=pending.mail_done)
        first = parts[0]
        first.documents |= batch.documents
        first.observations, first.orders_done = batch.observations, batch.orders_done
        first.changes, first.changes_skipped = batch.changes, batch.changes_skipped
        first.expected = batch.expected
        first.cells |= {table: x for table, x in batch.cells.items() if table not in _BY_PAGE}
        for name, value in batch.hosts.items():
            parts[self.placement.home(host_id(name))].hosts[name] = value
        where = self._add_rows(batch.pages, parts)
        cells = [(table, batch.cells[table]) for table in _BY_PAGE if table in batch.cells]
        keys = {*batch.requests, *batch.records, *batch.released, *chain(*(x for _, x in cells))}
        for shard, some in self.locator.by_shard(list(keys - where.keys())).items():
            where |= dict.fromkeys(some, shard)
        for key in keys & where.keys():
            part = parts[where[key]]
            if key in batch.requests:
                part.requests[key] = batch.requests[key]
            if key in batch.records:
                part.records[key] = batch.records[key]
            for table, values in cells:
                if key in values:
                    part.cells[table][key] = values[key]
        for key in where.keys() & batch.released:
            parts[where[key]].released.append(key)
        return parts

    def _add_rows(self, pages: Records, parts: defaultdict[int, Batch]) -> dict[int, int]:
        if not len(pages):
            return {}
        self.locator.require_splits()
        shards = self.placement.of_all(pages["host"], pages["key"])
        for shard in np.unique(shards).tolist():
            parts[shard].pages = pages[shards == shard]
        where = dict(zip(pages["key"].tolist(), shards.tolist(), strict=True))
        for key in pages["key"][self.placement.are_shared(pages)].tolist():
            parts[where[key]].cells[Table.SHARED][key] = b"\1"
        for key in pages["key"][pages["flags"] & Flag.DROPPED > 0].tolist():
            parts[where[key]].cells[Table.SHARED][key] = None
        return where

    def _presence(self, shard: int, presence: Presence) -> Presence:
        """The first shard keeps the budget, and is told later of what was spent without it."""
        note = self._notes(shard) if self._notes else b""
        self._has_budget = presence.budget is not None
        if shard or not self._has_budget:
            return Presence(0, 0, presence.busy, None, note)
        self._unpaid += presence.spent
        return replace(presence, spent=self._unpaid, note=note)

    def _commit(self, shard: int, part: Batch, store: RedisStore) -> None:
        letters = self._letters.get(shard, [])
        while True:
            mail: defaultdict[str, list[bytes]] = defaultdict(list)
            for letter in letters:
                mail[letter.address].append(letter.data)
            part.mail = {address: b"".join(data) for address, data in mail.items()}
            part.claimed = list({x.page for x in letters} & self._leased.keys())
            try:
                store.commit(part)
                break
            except Outdated as outdated:
                if not outdated.lost:
                    raise Outdated([]) from None
                letters[:] = [letter for letter in letters if letter.page not in outdated.lost]
        self._letters.pop(shard, None)
        self._pending.pop(shard, None)
        if part.presence and not shard:
            self._unpaid = 0
