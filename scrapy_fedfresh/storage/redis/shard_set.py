"""The shards of one state, each a ``RedisStore`` in a slot of its own, and which are away."""

import logging
import math
import threading
from binascii import crc_hqx
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from time import monotonic, sleep
from typing import TypeVar

from redis import exceptions

from scrapy_fedfresh.errors import AwayError, StateError
from scrapy_fedfresh.storage.base import Batch, Table
from scrapy_fedfresh.storage.redis import connection
from scrapy_fedfresh.storage.redis.store import RedisStore
from scrapy_fedfresh.storage.schema import SHARD_PROGRESS, ShardProgress

logger = logging.getLogger(__name__)
T = TypeVar("T")

SLOTS = 16_384
# A crawl goes on without a shard that has not answered for this long.
AWAY_AFTER_S = 3.0
PROBE_PAUSE_S = 0.5


def shard_names(state: str, shards: int) -> list[str]:
    """Return hash tags whose slots lie evenly around the cluster. The first is the state's name."""

    def part(name: str) -> int:
        distance = crc_hqx(name.encode(), 0) - crc_hqx(state.encode(), 0)
        return round(distance % SLOTS * shards / SLOTS) % shards

    names = {0: state}
    for number in count(1):
        if len(names) == shards:
            break
        names.setdefault(part(name := f"{state}#{number}"), name)
    return [names[shard] for shard in range(shards)]


class ShardSet:
    """Until it ``goes_on_without`` shards, a call waits for its shard as on any store."""

    def __init__(
        self, link: connection.RedisLink, state: str, first: RedisStore, *, write: bool
    ) -> None:
        self._link, self._write = link, write
        self._names = shard_names(state, first.shards)
        self._stores = {0: first}
        self._tolerant = False
        self._probe: threading.Thread | None = None
        self._answering: set[int] = set()
        #: Since when, on the monotonic clock.
        self.away: dict[int, float] = {}
        self._problem = ""
        if write and SHARD_PROGRESS.read(first) is None:
            self._create()

    def __len__(self) -> int:
        return len(self._names)

    @property
    def open_stores(self) -> dict[int, RedisStore]:
        return {shard: x for shard, x in self._stores.items() if shard not in self.away}

    def goes_on_without(self) -> None:
        """From here on, a shard that does not answer counts as away until it is ``recovered``."""
        self._tolerant, self._link.patience_s = True, AWAY_AFTER_S

    def ask(self, shard: int, call: Callable[[RedisStore], T]) -> T | None:
        """Return a call's result, or None if the shard is away."""
        if shard in self.away:
            return None
        try:
            return call(self._stores.get(shard) or self._open(shard))
        except AwayError as error:
            if not self._tolerant:
                raise
            self._lose(shard, error)
            return None

    def each(self, shard: int, call: Callable[[RedisStore], Iterator[T]]) -> Iterator[T]:
        """Yield what a call yields. It ends early if the shard goes away."""
        values = self.ask(shard, call) or iter(())
        while (value := self.ask(shard, lambda _: next(values, None))) is not None:
            yield value

    def table(self, shard: int, table: Table) -> dict[int, bytes]:
        chunks = self.each(shard, lambda store: store.scan(table))
        return {number: value for cells in chunks for number, value in cells.items()}

    def try_asking(self, shard: int, call: Callable[[RedisStore], T]) -> T | None:
        """Like ``ask``, but it judges no shard to be away, and so any thread may call it."""
        if not self._tolerant:
            return self.ask(shard, call)
        with suppress(AwayError):
            if shard not in self.away and shard in self._stores:
                return call(self._stores[shard])
        return None

    def recovered(self) -> list[int]:
        """Join anew the shards that answer again. This never waits for one that does not."""
        if not self.away or (self._probe and self._probe.is_alive()):
            return []
        back = [shard for shard in self._answering & self.away.keys() if self._rejoin(shard)]
        self._answering = set()
        if self.away:
            self._probe = threading.Thread(target=self._look, args=[list(self.away)], daemon=True)
            self._probe.start()
        return back

    def require_all(self, patience_s: float = 0) -> None:
        """Raise if a shard has been away for so long."""
        if monotonic() - min(self.away.values(), default=math.inf) >= patience_s:
            raise StateError(
                f"{len(self.away)} of {len(self)} shards are away, so the crawl is not complete. "
                f"{self._problem}"
            )

    def close(self) -> None:
        for store in reversed(self.open_stores.values()):
            store.close()

    def _create(self) -> None:
        """The first shard is marked last. From then on, a missing one has been lost."""
        for shard in reversed(range(len(self))):
            store = self._stores.get(shard) or self._join(shard)
            if SHARD_PROGRESS.read(store) is None:
                progress = SHARD_PROGRESS.encode(ShardProgress([0] * len(self)))
                store.commit(Batch(documents={SHARD_PROGRESS.name: progress}))

    def _open(self, shard: int) -> RedisStore:
        store = RedisStore(self._link, self._names[shard], write=False)
        if not store.exists:
            raise StateError(
                f"Shard {shard} of the frontier {self._names[0]!r} has vanished: its keys "
                f"fedfresh:{{{self._names[shard]}}}:* were deleted or evicted, or their node "
                "restarted without its data. Bring them back, or `scrapy fedfresh load` a dump "
                "under another FEDFRESH_STATE."
            )
        return self._join(shard) if self._write else self._stores.setdefault(shard, store)

    def _join(self, shard: int) -> RedisStore:
        patience_s = self._link.patience_s
        store = RedisStore(self._link, self._names[shard], write=True, shards=len(self))
        self._link.patience_s = patience_s
        return self._stores.setdefault(shard, store)

    def _lose(self, shard: int, error: AwayError) -> None:
        """Try the other shards at once, or each on that node would hold up the crawl in turn."""
        lost = [x for x in range(len(self)) if x not in self.away]
        lost = [x for x in lost if x == shard or not self._answers(x)]
        self.away |= dict.fromkeys(lost, monotonic())
        self._problem = str(error)
        logger.warning(
            "Shards %s are away or have lost writes, and are read anew when they answer. "
            "The others go on.",
            ", ".join(map(str, lost)),
        )

    def _look(self, shards: list[int]) -> None:
        sleep(PROBE_PAUSE_S)
        self._answering = set(filter(self._answers, shards))

    def _answers(self, shard: int) -> bool:
        try:
            self._link.client.exists(f"fedfresh:{{{self._names[shard]}}}:meta")
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError):
            return False
        return True

    def _rejoin(self, shard: int) -> bool:
        try:
            self._stores[shard].rejoin() if shard in self._stores else self._open(shard)
        except AwayError:
            self._answering.clear()
            return False
        del self.away[shard]
        logger.info("Shard %d is back.", shard)
        return True
